//! Keeping the parts in step with their manifest: its deletion, its expiry, and work that was left.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::{advance, drop_parts, proceed, swap};
use crate::Result;
use crate::manifest::Manifest;
use crate::net::Net;
use crate::split::find;
use crate::split::session::{Session, Stop};
use crate::wire::{Holding, PartOp, PartReply, Reply, Request, Response, Step};

/// How long home watches a change for signs of life before it takes over.
const WATCH: Duration = Duration::from_millis(500);

/// `HOTSPLIT.DEL`. `None` if the manifest has changed, and the caller must look again.
pub async fn delete(net: &impl Net, key: &[u8], manifest: &Manifest) -> Result<Option<Reply>> {
    let Some(found) = swap(net, key, manifest, Some(Manifest { deleting: true, ..manifest.clone() })).await?
    else {
        return Ok(None);
    };
    // The key is gone from here on. If a part is out of reach, home deletes it later.
    let _ = proceed(net, key, found, true, |manifest| !manifest.deleting).await;
    Ok(Some(Reply::Integer((!manifest.deleting).into())))
}

/// `HOTSPLIT.EXPIRE` and `HOTSPLIT.PERSIST`. `None` if the caller must look again.
pub async fn expire(
    net: &impl Net,
    key: &[u8],
    manifest: Arc<Manifest>,
    ttl_s: Option<i64>,
) -> Result<Option<Reply>> {
    if manifest.deleting {
        return Ok(Some(Reply::Integer(0)));
    }
    if ttl_s.is_some_and(|seconds| seconds <= 0) {
        return delete(net, key, &manifest).await;
    }
    let generation = manifest.generation;
    if !tell_parts(&Session { net, key, manifest }, Step::Outlive(ttl_s)).await? {
        return Ok(None);
    }
    let Response::Reply(reply) = net.ask(key, &Request::Expire { generation, ttl_s }).await? else {
        return Ok(None);
    };
    // The parts already outlive the manifest. If this fails, home shortens them later.
    let _ = sync_expiry(net, key).await;
    Ok(Some(reply))
}

/// Takes a step on every part that exists. False if the manifest is out of date.
async fn tell_parts(session: &Session<'_, impl Net>, step: Step) -> Result<bool> {
    let replies = session.step_all(&session.manifest.all(), step).await;
    replies.into_iter().try_fold(true, |is_current, reply| match reply {
        Err(Stop::Failed(error)) => Err(error),
        Err(Stop::Stale(_)) => Ok(false),
        _ => Ok(is_current),
    })
}

/// Passes the manifest's expiry on to its parts.
pub async fn sync_expiry(net: &impl Net, key: &[u8]) -> Result<()> {
    let mut found = find(net, key).await?;
    while let Holding::Split(manifest) = found.holding.clone() {
        tell_parts(&Session { net, key, manifest }, Step::Expiry(found.expires_at)).await?;
        let before = std::mem::replace(&mut found, find(net, key).await?);
        if before == found {
            break;
        }
        net.back_off(0).await?;
    }
    Ok(())
}

/// For home, which saw this manifest deleted, overwritten, expired or evicted: deletes its parts,
/// unless it only moved to another node.
pub async fn sweep(net: &impl Net, key: &[u8], gone: &Manifest) -> Result<()> {
    if matches!(find(net, key).await?.holding, Holding::Split(now) if now.generation == gone.generation) {
        return Ok(());
    }
    let manifest = Arc::new(Manifest { deleting: true, ..gone.clone() });
    drop_parts(&Session { net, key, manifest }, &gone.all()).await
}

/// For home, which holds a manifest with work left: does that work if nobody else is doing it.
pub async fn tend(net: &impl Net, key: &[u8]) -> Result<()> {
    let mut seen = None;
    loop {
        let found = find(net, key).await?;
        let Holding::Split(manifest) = found.holding.clone() else { return Ok(()) };
        if !manifest.has_work() {
            return Ok(());
        }
        let session = Session { net, key, manifest };
        let surveys: Vec<_> =
            session.manifest.parts.iter().map(|&part| session.ask(part, PartOp::Survey)).collect();
        let moved = |(_, reply)| if let PartReply::Survey(survey) = reply { survey.moved } else { 0 };
        let now = Some((
            session.manifest.version(),
            try_join_all(surveys).await.into_iter().flatten().map(moved).sum::<u64>(),
        ));
        if std::mem::replace(&mut seen, now) == now {
            return advance(net, key, found, |_| false).await.map(drop);
        }
        net.progressed();
        net.pause(WATCH).await?;
        net.progressed();
    }
}

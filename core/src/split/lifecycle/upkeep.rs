//! Keeping the parts in step with their manifest: its deletion, its expiry, and work that was left.

use std::sync::Arc;
use std::time::Duration;

use super::{advance, drop_parts, proceed, swap};
use crate::Result;
use crate::manifest::Manifest;
use crate::split::attempt::Stop;
use crate::split::net::Net;
use crate::split::session::Session;
use crate::wire::{Expire, FollowExpiry, Holding, Outlive, PartOp, Survey};

/// How long home watches a change for signs of life before it takes over.
const WATCH: Duration = Duration::from_millis(500);

/// `HOTSPLIT.DEL`. `None` if the manifest has changed, and the caller must look again.
pub async fn delete(net: &dyn Net, key: &[u8], manifest: &Manifest) -> Result<Option<bool>> {
    let Some(found) = swap(net, key, manifest, Some(Manifest { deleting: true, ..manifest.clone() })).await?
    else {
        return Ok(None);
    };
    // The key is gone from here on. If a part is out of reach, home deletes it later.
    let _ = proceed(net, key, found, true, |manifest| !manifest.deleting).await;
    Ok(Some(!manifest.deleting))
}

/// `HOTSPLIT.EXPIRE` and `HOTSPLIT.PERSIST`. `None` if the caller must look again.
pub async fn expire(
    net: &dyn Net,
    key: &[u8],
    manifest: Arc<Manifest>,
    ttl_s: Option<i64>,
) -> Result<Option<bool>> {
    if manifest.deleting {
        return Ok(Some(false));
    }
    if ttl_s.is_some_and(|seconds| seconds <= 0) {
        return delete(net, key, &manifest).await;
    }
    let generation = manifest.generation;
    if !tell_parts(&Session::new(net, key, manifest), Outlive(ttl_s)).await? {
        return Ok(None);
    }
    let Some(reply) = net.ask(key, &Expire { generation, ttl_s }).await? else {
        return Ok(None);
    };
    // The parts already outlive the manifest. If this fails, home deletes them when it expires.
    let _ = sync_expiry(net, key).await;
    Ok(Some(reply))
}

/// Takes a step on every part that exists. False if the manifest is out of date.
async fn tell_parts(session: &Session<'_>, step: impl PartOp) -> Result<bool> {
    let replies = session.ask_all(&session.manifest.all(), step).await;
    replies.into_iter().try_fold(true, |is_current, reply| match reply {
        Err(Stop::Failed(error)) => Err(error),
        Err(Stop::Stale(_)) => Ok(false),
        _ => Ok(is_current),
    })
}

/// Passes the manifest's expiry on to its parts.
pub async fn sync_expiry(net: &dyn Net, key: &[u8]) -> Result<()> {
    let mut found = net.find(key).await?;
    while let Holding::Split(manifest) = found.holding.clone() {
        tell_parts(&Session::new(net, key, manifest), FollowExpiry(found.expires_at)).await?;
        let before = std::mem::replace(&mut found, net.find(key).await?);
        if before == found {
            break;
        }
        net.back_off(0).await?;
    }
    Ok(())
}

/// For home, which saw this manifest deleted, overwritten, expired or evicted: deletes its parts,
/// unless it only moved to another node.
pub async fn sweep(net: &dyn Net, key: &[u8], gone: &Manifest) -> Result<()> {
    if matches!(net.find(key).await?.holding, Holding::Split(now) if now.generation == gone.generation) {
        return Ok(());
    }
    let manifest = Arc::new(Manifest { deleting: true, ..gone.clone() });
    drop_parts(&Session::new(net, key, manifest), &gone.all()).await
}

/// For home, which holds a manifest with work left: does that work if nobody else is doing it.
pub async fn tend(net: &dyn Net, key: &[u8]) -> Result<()> {
    let mut seen = None;
    loop {
        let found = net.find(key).await?;
        let Holding::Split(manifest) = found.holding.clone() else { return Ok(()) };
        if !manifest.has_work() {
            return Ok(());
        }
        let session = Session::new(net, key, manifest);
        let surveys = session.ask_all(&session.manifest.parts, Survey).await;
        let moved: u64 = surveys.into_iter().flatten().map(|survey| survey.moved).sum();
        let now = Some((session.manifest.version(), moved));
        if std::mem::replace(&mut seen, now) == now {
            return advance(net, key, found, |_| false).await.map(drop);
        }
        net.progressed();
        net.pause(WATCH).await?;
        net.progressed();
    }
}

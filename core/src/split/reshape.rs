//! `HOTSPLIT.SPLIT`, `HOTSPLIT.MERGE` and `HOTSPLIT.REPAIR`: giving a key other parts.

use serde::{Deserialize, Serialize};

use super::call::{Call, Job, Run};
use super::describe::{self, SubKey};
use super::lifecycle::{Creation, advance, catch_up, proceed, swap};
use super::net::{Net, kind_named, not_split};
use super::session::Session;
use crate::manifest::{MAX_PARTS, Manifest, Part};
use crate::wire::{Adopt, Holding, request};
use crate::{Error, ErrorExt, Result};

/// Spreads the key over today's shards, or over at most this many.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Split(pub Option<usize>);
request!(Split, "split", (), Effect(Class::Write, Resend::Safe, Delay::Move));

impl Call for Split {
    fn command(&self) -> &'static str {
        "hotsplit.split"
    }

    fn creation(&self) -> Creation {
        Creation { parts: self.0, ttl_s: None }
    }
}

impl Run for Split {
    async fn run(&self, job: &mut Job<'_>) -> Result<()> {
        split(job.net, job.key, self.0.unwrap_or(MAX_PARTS).min(MAX_PARTS)).await.map_err(half_done)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Merge;
request!(Merge, "merge", (), Effect(Class::Settle, Resend::Never, Delay::Move));

impl Call for Merge {
    fn command(&self) -> &'static str {
        "hotsplit.merge"
    }
}

impl Run for Merge {
    async fn run(&self, job: &mut Job<'_>) -> Result<()> {
        merge(job.net, job.key).await.map_err(half_done)
    }
}

/// Replaces each lost part by an empty one. The reply lists those parts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Repair;
request!(Repair, "repair", Vec<SubKey>, Effect(Class::Settle, Resend::Never, Delay::Replicas));

impl Call for Repair {
    fn command(&self) -> &'static str {
        "hotsplit.repair"
    }
}

impl Run for Repair {
    async fn run(&self, job: &mut Job<'_>) -> Result<Vec<SubKey>> {
        repair(job.net, job.key).await
    }
}

/// A move that was interrupted is still finished later, by home, so it is not as if nothing had happened.
fn half_done(error: Error) -> Error {
    if matches!(error, Error::TryAgain(_)) { error.after_write() } else { error }
}

/// Finishes the key's unfinished work. Returns its manifest, or what the key holds if it is not split.
async fn at_rest(net: &dyn Net, key: &[u8]) -> Result<Holding> {
    Ok(advance(net, key, net.find(key).await?, |_| false).await?.holding)
}

/// Starts a move to `slots`, and finishes it. False if the manifest changed first.
async fn move_to(
    net: &dyn Net,
    key: &[u8],
    manifest: &Manifest,
    slots: &[u16],
    merging: bool,
) -> Result<bool> {
    let part_in = |&slot: &u16| {
        manifest.parts.iter().find(|part| part.slot == slot).copied().unwrap_or(Part::unborn(slot))
    };
    let next = if slots == manifest.slots() { Vec::new() } else { slots.iter().map(part_in).collect() };
    let Some(found) = swap(net, key, manifest, Some(Manifest { next, merging, ..manifest.clone() })).await?
    else {
        return Ok(false);
    };
    proceed(net, key, found, true, |_| false).await?;
    Ok(true)
}

fn no_such_key() -> Error {
    Error::invalid("no such key")
}

async fn split(net: &dyn Net, key: &[u8], parts: usize) -> Result<()> {
    let mut has_retried = false;
    loop {
        match at_rest(net, key).await? {
            Holding::Missing => return Err(no_such_key()),
            Holding::Plain(_) => net.ask(key, &Adopt).await?,
            Holding::Split(manifest) => {
                let slots = net.topology().replan(key, parts, &manifest.slots());
                // A plan that was cut short can be completed once the retired parts have freed their slots.
                let is_whole = slots.len() == parts.min(net.topology().shards());
                if (slots.is_empty() || move_to(net, key, &manifest, &slots, false).await?)
                    && (is_whole || std::mem::replace(&mut has_retried, true))
                {
                    return Ok(());
                }
            }
        }
        net.back_off(0).await?;
    }
}

async fn merge(net: &dyn Net, key: &[u8]) -> Result<()> {
    let mut holding = net.find(key).await?.holding;
    let was_split = matches!(&holding, Holding::Split(manifest) if !manifest.deleting);
    loop {
        let kind = holding.manifest().map(|manifest| kind_named(net.kinds(), &manifest.kind)).transpose()?;
        if let Some(reason) = kind.and_then(|kind| kind.why_no_plain_form()) {
            return Err(Error::WrongType(reason.into()));
        }
        match holding {
            Holding::Split(manifest) if manifest.has_work() => {}
            Holding::Split(manifest)
                if move_to(net, key, &manifest, &[crate::placement::slot(key)], true).await? =>
            {
                return Ok(());
            }
            Holding::Split(_) => net.back_off(0).await?,
            _ if was_split => return Ok(()),
            Holding::Plain(redis_type) => return Err(not_split(&redis_type)),
            Holding::Missing => return Err(no_such_key()),
        }
        holding = at_rest(net, key).await?;
    }
}

async fn repair(net: &dyn Net, key: &[u8]) -> Result<Vec<SubKey>> {
    loop {
        let manifest = match advance(net, key, net.find(key).await?, Manifest::is_usable).await?.holding {
            Holding::Split(manifest) => manifest,
            Holding::Plain(redis_type) => return Err(not_split(&redis_type)),
            Holding::Missing => return Err(no_such_key()),
        };
        let session = Session::new(net, key, manifest.clone());
        let mut gone = Vec::new();
        for part in manifest.live() {
            match catch_up(&session, part).await {
                Err(Error::PartLost(_)) => gone.push(part),
                checked => checked?,
            }
        }
        let mut next = (*manifest).clone();
        next.parts
            .iter_mut()
            .chain(&mut next.next)
            .filter(|part| gone.contains(part))
            .for_each(|part| part.id = 0);
        if let Some(found) = swap(net, key, &manifest, Some(next)).await? {
            proceed(net, key, found, true, Manifest::is_usable).await.map_err(Error::after_write)?;
            let topology = net.topology();
            return Ok(gone.iter().map(|part| describe::row(&topology, key, part.slot)).collect());
        }
        net.back_off(0).await?;
    }
}

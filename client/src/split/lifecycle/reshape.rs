//! `HOTSPLIT.SPLIT`, `HOTSPLIT.MERGE` and `HOTSPLIT.REPAIR`: giving a key other parts.

use super::{advance, catch_up, proceed, swap};
use crate::manifest::{Kind, Manifest, Part};
use crate::net::Net;
use crate::split::session::Session;
use crate::split::{describe, find, not_split};
use crate::wire::{Answer, Holding, Request};
use crate::{Error, Result};

/// The key's manifest with no work left, or else what is there in its place.
async fn at_rest(net: &impl Net, key: &[u8]) -> Result<Holding> {
    Ok(advance(net, key, find(net, key).await?, |_| false).await?.holding)
}

/// Starts a move to `slots`, and finishes it. False if the manifest changed first.
async fn move_to(
    net: &impl Net,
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

pub async fn split(net: &impl Net, key: &[u8], parts: usize) -> Result<()> {
    let mut has_retried = false;
    loop {
        match at_rest(net, key).await? {
            Holding::Missing => return Err(no_such_key()),
            Holding::Plain(_) => drop(net.ask(key, &Request::Adopt).await?),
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

pub async fn merge(net: &impl Net, key: &[u8]) -> Result<()> {
    let mut holding = find(net, key).await?.holding;
    let was_split = matches!(&holding, Holding::Split(manifest) if !manifest.deleting);
    loop {
        match holding {
            Holding::Split(manifest) if manifest.kind == Kind::Stock => {
                return Err(Error::WrongType(
                    "a stock has no plain form: HOTSPLIT.CLAIMS lists its orders".into(),
                ));
            }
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

/// Replaces each lost part by an empty one. Answers with the parts that were lost.
pub async fn repair(net: &impl Net, key: &[u8]) -> Result<Answer> {
    loop {
        let manifest = match advance(net, key, find(net, key).await?, Manifest::is_usable).await?.holding {
            Holding::Split(manifest) => manifest,
            Holding::Plain(redis_type) => return Err(not_split(&redis_type)),
            Holding::Missing => return Err(no_such_key()),
        };
        let session = Session { net, key, manifest: manifest.clone() };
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
            return Ok(Answer::Plan(
                gone.iter().map(|part| describe::row(&topology, key, part.slot)).collect(),
            ));
        }
        net.back_off(0).await?;
    }
}

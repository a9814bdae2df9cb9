//! Creating, spreading, merging, repairing and deleting a split key. Only nodes run this.
//!
//! Each of them swaps in a manifest that says what is wanted, and then calls [`advance`], which does
//! whatever any manifest says is still to do. So a change that its author left half done is finished
//! by the next caller, with the same code.

mod upkeep;

use std::sync::Arc;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

pub use self::upkeep::{delete, expire, sweep, sync_expiry, tend};
use super::attempt::{Attempt, Stop};
use super::mover;
use super::net::Net;
use super::session::{Session, lost};
use crate::manifest::{MAX_PARTS, Manifest, Part};
use crate::wire::{Birth, CreatePart, Dissolve, DropPart, Found, Holding, Record, Refusal, Survey, Swap};
use crate::{Error, ErrorExt, Result};

/// Options that apply only if the call creates the key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Creation {
    pub ttl_s: Option<i64>,
    pub parts: Option<usize>,
}

/// The manifest for a new key.
pub fn draft(net: &dyn Net, key: &[u8], kind: &str, creation: Creation) -> Result<Manifest> {
    let slots = net.topology().plan(key, creation.parts.unwrap_or(MAX_PARTS).min(MAX_PARTS));
    if slots.is_empty() {
        return Err(Error::TryAgain("no slot has an owner yet".into()));
    }
    Ok(Manifest::new(kind, net.random(), slots.into_iter().map(Part::unborn).collect()))
}

/// Creates the key unless it exists by now. Returns what is there afterwards.
pub async fn create(net: &dyn Net, key: &[u8], manifest: Manifest, creation: Creation) -> Result<Found> {
    let manifest = Arc::new(manifest);
    let request = Swap { from: None, to: Some(Record(manifest.clone())), ttl_s: creation.ttl_s };
    let found = loop {
        if let Some(found) = net.ask(key, &request).await? {
            break found;
        }
        // What was in the way may be gone by now: deleted, or taken back by a failover.
        let found = net.find(key).await?;
        if found.holding != Holding::Missing {
            return Ok(found);
        }
        net.back_off(0).await?;
    };
    match proceed(net, key, found, true, Manifest::is_usable).await {
        Err(refusal @ (Error::Refused(_) | Error::Invalid(_) | Error::ModuleMissing(_))) => {
            let undone = Manifest { deleting: true, ..(*manifest).clone() };
            let Some(found) = swap(net, key, &manifest, Some(undone)).await.map_err(Error::after_write)?
            else {
                return Err(refusal.after_write());
            };
            // If a part is out of reach, home deletes it later.
            let _ = proceed(net, key, found, true, |manifest| !manifest.deleting).await;
            Err(refusal)
        }
        result => result.map_err(Error::after_write),
    }
}

/// Replaces the manifest, unless someone else has. Returns when the replicas have the new one.
pub(super) async fn swap(
    net: &dyn Net,
    key: &[u8],
    from: &Manifest,
    to: Option<Manifest>,
) -> Result<Option<Found>> {
    let revise = |to: Manifest| if to == *from { to } else { Manifest { revision: from.revision + 1, ..to } };
    let to = to.map(|to| Record(Arc::new(revise(to))));
    net.ask(key, &Swap { from: Some(from.version()), to, ttl_s: None }).await
}

/// Does the key's unfinished work, until there is none or its manifest is `good_enough`.
pub async fn advance(
    net: &dyn Net,
    key: &[u8],
    found: Found,
    good_enough: fn(&Manifest) -> bool,
) -> Result<Found> {
    proceed(net, key, found, false, good_enough).await.map_err(Error::before_write)
}

pub(super) async fn proceed(
    net: &dyn Net,
    key: &[u8],
    mut found: Found,
    mut is_durable: bool,
    good_enough: fn(&Manifest) -> bool,
) -> Result<Found> {
    loop {
        let manifest = match &found.holding {
            Holding::Split(manifest) if manifest.has_work() && !good_enough(manifest) => manifest.clone(),
            _ => return Ok(found),
        };
        let session = Session::new(net, key, manifest.clone());
        // A failover could still take back a manifest that was only read. Swapping it for itself first
        // waits until the replicas have it.
        let attempt = match is_durable {
            true => Box::pin(next_step(&session, found.expires_at)).await,
            false => swap(net, key, &manifest, Some((*manifest).clone())).await.map_err(Stop::Failed),
        };
        (found, is_durable) = match attempt {
            Ok(Some(found)) => (found, true),
            Ok(None) => (net.find(key).await?, false),
            Err(Stop::Stale(part) | Stop::Lost(part)) => {
                if is_current(&session).await? {
                    Box::pin(catch_up(&session, part)).await?;
                }
                (net.find(key).await?, false)
            }
            Err(Stop::Failed(error)) => return Err(error),
            Err(Stop::NeedsNode(_)) => return Err(Error::invalid("only a node can change a key's parts")),
        };
        net.back_off(0).await?;
    }
}

async fn is_current(session: &Session<'_>) -> Result<bool> {
    Ok(session.net.find(session.key).await?.holding == Holding::Split(session.manifest.clone()))
}

/// For a part that refuses a manifest which is still the latest.
///
/// If the part is an epoch ahead, a failover took back the swap that began or ended a move, and it is
/// made again. In any other case the part is lost.
pub(super) async fn catch_up(session: &Session<'_>, part: Part) -> Result<()> {
    let Session { net, key, manifest, .. } = session;
    match session.ask(part, Survey).await {
        Ok(_) => Ok(()),
        Err(Stop::Failed(error)) => Err(error),
        Err(_) if !is_current(session).await? => Ok(()),
        Err(Stop::Stale(_)) if manifest.moving => {
            swap(*net, key, manifest, Some(moved(manifest))).await.map(drop)
        }
        Err(Stop::Stale(_)) if !manifest.next.is_empty() => {
            advance(*net, key, net.find(key).await?, |manifest| manifest.moving).await.map(drop)
        }
        Err(_) => Err(lost(part)),
    }
    .map_err(Error::before_write)
}

/// The manifest for when a move has ended.
fn moved(manifest: &Manifest) -> Manifest {
    let retired = manifest.parts.iter().filter(|part| !manifest.next.contains(part)).copied().collect();
    let (parts, epoch) = (manifest.next.clone(), manifest.epoch + 1);
    Manifest { parts, next: Vec::new(), moving: false, retired, epoch, ..manifest.clone() }
}

async fn next_step(session: &Session<'_>, expires_at: Option<i64>) -> Attempt<Option<Found>> {
    let Session { net, key, manifest, .. } = session;
    let next = if manifest.deleting {
        drop_parts(session, &manifest.all()).await?;
        None
    } else if manifest.all().iter().any(|part| part.id == 0) {
        return create_parts(session, expires_at).await;
    } else if manifest.moving {
        mover::carry(session).await?;
        net.progressed();
        Some(moved(manifest))
    } else if !manifest.next.is_empty() {
        Some(Manifest { moving: true, epoch: manifest.epoch + 1, ..(**manifest).clone() })
    } else if !manifest.retired.is_empty() {
        drop_parts(session, &manifest.retired).await?;
        Some(Manifest { retired: Vec::new(), ..(**manifest).clone() })
    } else {
        return match net.ask(key, &Dissolve(manifest.version())).await {
            Ok(Err(Refusal::Lost)) => Err(Stop::Lost(manifest.parts[0])),
            Ok(_) => Ok(None),
            Err(refusal @ Error::Invalid(_)) => {
                swap(*net, key, manifest, Some(Manifest { merging: false, ..(**manifest).clone() })).await?;
                Err(refusal.into())
            }
            Err(error) => Err(error.into()),
        };
    };
    Ok(swap(*net, key, manifest, next).await?)
}

async fn drop_parts(session: &Session<'_>, parts: &[Part]) -> Result<()> {
    session.ask_all(parts, DropPart).await.into_iter().try_for_each(|reply| match reply {
        // A node without the module cannot have been given a part.
        Err(Stop::Failed(error)) if !matches!(error, Error::ModuleMissing(_)) => Err(error),
        _ => Ok(()),
    })
}

async fn create_parts(session: &Session<'_>, expires_at: Option<i64>) -> Attempt<Option<Found>> {
    let Session { net, key, manifest, .. } = session;
    let unborn: Vec<Part> = manifest.all().into_iter().filter(|part| part.id == 0).collect();
    let count = unborn.len() as u64;
    let share = |index: u64| manifest.seed_units / count + u64::from(index < manifest.seed_units % count);
    let births: Vec<_> = unborn
        .iter()
        .zip(0..)
        .map(|(&part, index)| create_part(session, part, share(index), expires_at))
        .collect();
    let born: Vec<Part> = join_all(births).await.into_iter().collect::<Attempt<_>>()?;

    let mut next = Manifest {
        seed_units: 0,
        epoch: manifest.epoch + 1,
        moving: !manifest.next.is_empty(),
        ..(**manifest).clone()
    };
    for part in next.parts.iter_mut().chain(&mut next.next).filter(|part| part.id == 0) {
        *part = born.iter().find(|born| born.slot == part.slot).copied().unwrap_or(*part);
    }
    let swapped = swap(*net, key, manifest, Some(next)).await?;
    match &swapped {
        Some(found) if found.expires_at != expires_at => sync_expiry(*net, key).await?,
        Some(_) => {}
        None => {
            let listed = match net.find(key).await?.holding {
                Holding::Split(now) if !now.deleting => now.all(),
                _ => Vec::new(),
            };
            let is_wanted = |part: &Part| listed.contains(part) || listed.contains(&Part::unborn(part.slot));
            let retired: Vec<Part> = born.into_iter().filter(|part| !is_wanted(part)).collect();
            let manifest = Arc::new(Manifest { retired: retired.clone(), ..(**manifest).clone() });
            drop_parts(&Session::new(*net, key, manifest), &retired).await?;
        }
    }
    Ok(swapped)
}

async fn create_part(
    session: &Session<'_>,
    part: Part,
    units: u64,
    expires_at: Option<i64>,
) -> Attempt<Part> {
    let mut replace = None;
    loop {
        match session.ask(part, CreatePart { units, expires_at, replace }).await? {
            Birth::Born(id) => return Ok(Part { id, ..part }),
            // The manifest is still the latest, after the occupant was seen. So no later manifest has made
            // that occupant: it is a leftover, and may be replaced.
            Birth::Occupied(id) if is_current(session).await? => replace = Some(id),
            Birth::Occupied(_) => return Err(Stop::Stale(part)),
        }
        session.net.back_off(0).await?;
    }
}

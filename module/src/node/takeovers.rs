//! Fences a slot's former owner.
//!
//! A node learns that it has lost a slot from the cluster bus, some time after the new owner has begun to
//! take writes. Until then it would answer with old data. So the new owner tells it, with each of its
//! first revocations, and it redirects callers from then on.

use std::sync::Arc;
use std::time::Duration;

use hotsplit::placement::slot;
use hotsplit::wire::Takeover;
use hotsplit::{Error, Result};

use super::view::{self, View};
use super::{cluster, relay, rounds, settings, sign_in};
use crate::lease::Micros;
use crate::server::{Ctx, Locked, now};

const DEFAULT_NODE_TIMEOUT_MS: u64 = 15_000;

struct Fence {
    takeover: Takeover,
    heard_at: Micros,
    /// If the bus has not confirmed the takeover by then, the new owner has died with it.
    until: Micros,
}

static FENCES: Locked<Vec<Fence>> = Locked::new();

fn overlaps(slots: &[(u16, u16)], first: u16, last: u16) -> bool {
    slots.get(slots.partition_point(|range| range.1 < first)).is_some_and(|range| range.0 <= last)
}

fn has(slots: &[(u16, u16)], slot: u16) -> bool {
    overlaps(slots, slot, slot)
}

pub fn own(view: &View) -> Arc<Takeover> {
    Arc::new(Takeover { owner: view.me.to_string(), epoch: view.epoch_of(&view.me), slots: view.own_slots() })
}

/// Tells those who owned this node's new slots, without waiting for a write.
pub fn announce(ctx: &Ctx, old: &View, new: &View) {
    let takeover = own(new);
    let owners = takeover
        .slots
        .iter()
        .flat_map(|&(first, last)| first..=last)
        .filter_map(|slot| old.topology.owner_index(slot));
    for index in owners.collect::<std::collections::BTreeSet<_>>() {
        let former = new.topology.node(&old.topology.nodes[index].id).filter(|node| *node.id != *new.me);
        let Some(former) = former.cloned() else { continue };
        let (link, takeover) = (relay::link(ctx, 0), takeover.clone());
        let job = async move {
            let patience = Duration::from_micros(settings::lease());
            Ok(tokio::time::timeout(patience, link?.revoke(&former, None, Some(takeover))).await)
        };
        relay::spawn(ctx, job, drop);
    }
}

/// If it is lost, it comes again with the next revocation, or the bus says the same. If it is repeated or
/// late, this node has given up those slots, or has won them back with a higher epoch.
pub fn hear(ctx: &Ctx, takeover: Takeover) {
    let is_known = FENCES.borrow(ctx).iter().any(|fence| fence.takeover == takeover);
    if is_known || !outranks(&cluster::view(ctx), &takeover) {
        return;
    }
    rounds::revoke_where(ctx, |key| has(&takeover.slots, slot(key)));
    let node_timeout_ms = sign_in::own(ctx).node_timeout_ms.unwrap_or(DEFAULT_NODE_TIMEOUT_MS);
    let until = now().saturating_add(node_timeout_ms.saturating_mul(2000));
    let mut fences = FENCES.borrow(ctx);
    fences.retain(|fence| fence.takeover.owner != takeover.owner || fence.takeover.epoch > takeover.epoch);
    fences.push(Fence { takeover, heard_at: now(), until });
}

/// Whether it is the owner's latest word, and one that this node must give way to when the bus brings it.
/// A node that already has the highest epoch takes further slots under that same one.
fn outranks(view: &View, takeover: &Takeover) -> bool {
    let is_other = takeover.owner != *view.me && view.topology.node(&takeover.owner).is_some();
    is_other && takeover.epoch > view.epoch_of(&view.me) && takeover.epoch >= view.epoch_of(&takeover.owner)
}

/// For a new view. A fence has done its job when the view no longer gives this node any of its slots.
pub fn lift_fences(ctx: &Ctx, view: &View) {
    let is_contested =
        |theirs: &[(u16, u16)]| view.own_slots().iter().any(|&(first, last)| overlaps(theirs, first, last));
    FENCES.borrow(ctx).retain(|Fence { takeover, until, .. }| {
        view.read_at < *until && outranks(view, takeover) && is_contested(&takeover.slots)
    });
}

/// Redirects a command that Redis has let in, if its slot is fenced.
#[inline]
pub fn check(ctx: &Ctx, name: &[u8]) -> Result<()> {
    if FENCES.borrow(ctx).is_empty() { Ok(()) } else { check_slot(ctx, slot(name)) }
}

#[cold]
fn check_slot(ctx: &Ctx, slot: u16) -> Result<()> {
    let claimant = || {
        let fences = FENCES.borrow(ctx);
        let fence = fences.iter().find(|fence| has(&fence.takeover.slots, slot))?;
        Some((fence.takeover.owner.clone(), fence.heard_at))
    };
    let Some((_, heard_at)) = claimant() else { return Ok(()) };
    cluster::refresh(ctx, now() - heard_at);
    // A replica, or a node that imports the slot, serves it by other rules.
    let Some((owner, _)) = claimant().filter(|_| cluster::owns(ctx, slot)) else { return Ok(()) };
    Err(match view::read(ctx).topology.node(&owner) {
        Some(node) => {
            Error::Refused(format!("MOVED {slot} {}", sign_in::own(ctx).redirect_to(&node.address)))
        }
        None => Error::TryAgain(format!("slot {slot} has been taken over")),
    })
}

//! Keeps this node's view up to date, and with it how long the node has owned each slot.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hotsplit_core::placement::slot;

use super::ctx::Ctx;
use super::jobs;
use crate::ports::{Micros, Urgency, View};
use crate::state::Strangers;

const MAX_STANDALONE_VIEW_AGE: Micros = 100_000;

/// Reads the view, unless it is younger than `max_age`.
pub fn refresh(ctx: &Ctx, max_age: Micros) {
    let (engine, old) = (ctx.engine, ctx.engine.view.borrow().clone());
    if old.read_at != 0 && ctx.now() - old.read_at < max_age {
        return;
    }
    let view = Arc::new(ctx.read_view());
    engine.view.replace(view.clone());
    if engine.tenure.borrow_mut().poll(
        &view.own_slots(),
        view.latest_epoch(),
        view.read_at,
        ctx.settings().lease,
    ) {
        engine.has_lost_slots.set(true);
    }
    engine.fences.borrow_mut().lift(&view);
    if view.topology != old.topology {
        engine.relays.borrow().values().for_each(|relay| relay.network.set_topology(view.topology.clone()));
        announce(ctx, &old, &view);
    }
}

/// Tells the former owners of this node's new slots that it has them, without waiting for a write.
fn announce(ctx: &Ctx, old: &View, new: &View) {
    let (takeover, patience) = (new.takeover(), Duration::from_micros(ctx.settings().lease));
    let slots = takeover.slots.iter().flat_map(|&(first, last)| first..=last);
    for index in slots.filter_map(|slot| old.topology.owner_index(slot)).collect::<BTreeSet<_>>() {
        let former = new.topology.node(&old.topology.nodes[index].id).filter(|node| *node.id != *new.me);
        let Some(former) = former.cloned() else { continue };
        let (relay, takeover) = (jobs::relay(ctx, 0, new), takeover.clone());
        let job = async move {
            Ok(tokio::time::timeout(patience, relay?.revoke(&former, None, Some(takeover))).await)
        };
        jobs::spawn(ctx, Urgency::Revocation, Bytes::new(), job, drop);
    }
}

/// In a cluster, as of the last poll. A standalone server is not polled, so its view is read on demand.
pub fn view(ctx: &Ctx) -> Arc<View> {
    if !ctx.engine.view.borrow().topology.is_cluster {
        refresh(ctx, MAX_STANDALONE_VIEW_AGE);
    }
    ctx.engine.view.borrow().clone()
}

/// As of the last poll.
pub fn owns(ctx: &Ctx, slot: u16) -> bool {
    ctx.engine.tenure.borrow().owns(slot)
}

/// Whether the slot had been this node's for a whole lease at the last poll. It reads no clock.
#[inline]
pub fn was_steady(ctx: &Ctx, slot: u16) -> bool {
    ctx.engine.tenure.borrow().was_steady(slot, ctx.settings().lease)
}

/// The takeover rule. If the key's slot has only just become this node's: everyone who may hold an earlier
/// owner's lease.
///
/// That includes the nodes that are marked as failed, since the mark outlasts a recovery.
#[inline]
pub fn strangers(ctx: &Ctx, key: &[u8]) -> Option<Strangers> {
    let (slot, lease) = (slot(key), ctx.settings().lease);
    let is_steady = || ctx.engine.tenure.borrow().is_steady(slot, ctx.now(), lease);
    if is_steady() || !ctx.flags().is_cluster {
        return None;
    }
    // After a stall, the commands that queued up run before the timer's poll.
    refresh(ctx, lease / 2);
    let nodes = || view(ctx).topology.nodes.iter().map(|node| node.id.as_str().into()).collect();
    (!is_steady()).then(|| Strangers { nodes: nodes(), until: ctx.now() + lease })
}

pub fn unsteady_slots(ctx: &Ctx) -> usize {
    let view = ctx.engine.view.borrow().clone();
    let mine = view.own_slots().into_iter().filter(|_| view.topology.is_cluster);
    mine.flat_map(|(first, last)| first..=last).filter(|&slot| !was_steady(ctx, slot)).count()
}

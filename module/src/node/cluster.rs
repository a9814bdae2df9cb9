//! Keeps this node's view up to date, and with it how long the node has owned each slot.

use std::sync::Arc;

use hotsplit::placement::slot;

use super::view::{self, View};
use super::{loads, relay, rounds, settings, takeovers, watch};
use crate::lease::{Micros, Strangers, Tenure};
use crate::server::{Ctx, Locked, now};

const MAX_STANDALONE_VIEW_AGE: Micros = 100_000;

#[derive(Default)]
struct Cluster {
    view: Arc<View>,
    tenure: Tenure,
    is_enabled: bool,
}

static CLUSTER: Locked<Cluster> = Locked::new();

/// Reads the view, unless it is younger than `max_age`.
pub fn refresh(ctx: &Ctx, max_age: Micros) {
    let old = CLUSTER.borrow(ctx).view.clone();
    if old.read_at != 0 && now() - old.read_at < max_age {
        return;
    }
    let view = Arc::new(view::read(ctx));
    let has_lost_slots = {
        let mut cluster = CLUSTER.borrow(ctx);
        (cluster.view, cluster.is_enabled) = (view.clone(), view.topology.is_cluster);
        cluster.tenure.poll(&view.own_slots(), view.latest_epoch(), view.read_at, settings::lease())
    };
    takeovers::lift_fences(ctx, &view);
    if view.topology != old.topology {
        relay::set_topology(ctx, &view.topology);
        takeovers::announce(ctx, &old, &view);
    }
    if has_lost_slots && view.topology.is_cluster && !ctx.flags().is_replica() {
        // The new owner hears of no plain write's holders, so they are sent there now.
        let is_gone = |key: &[u8]| !owns(ctx, slot(key));
        rounds::revoke_where(ctx, is_gone);
        watch::forget_where(ctx, is_gone);
        loads::cancel_where(ctx, |_, slot| !owns(ctx, slot));
    }
}

pub fn view(ctx: &Ctx) -> Arc<View> {
    if !CLUSTER.borrow(ctx).is_enabled {
        refresh(ctx, MAX_STANDALONE_VIEW_AGE);
    }
    CLUSTER.borrow(ctx).view.clone()
}

/// As of the last poll.
pub fn owns(ctx: &Ctx, slot: u16) -> bool {
    CLUSTER.borrow(ctx).tenure.owns(slot)
}

/// Counts every slot as just taken.
pub fn start_afresh(ctx: &Ctx) {
    let mut cluster = CLUSTER.borrow(ctx);
    cluster.tenure.reset();
    if !cluster.is_enabled {
        cluster.view = Arc::default();
    }
}

/// Whether the slot had been this node's for a whole lease at the last poll. It reads no clock.
#[inline]
pub fn was_steady(ctx: &Ctx, slot: u16) -> bool {
    CLUSTER.borrow(ctx).tenure.was_steady(slot, settings::lease())
}

/// If the key's slot has only just become this node's: everyone who may hold an earlier owner's lease.
///
/// That includes the nodes that are marked as failed, since the mark outlasts a recovery.
#[inline]
pub fn strangers(ctx: &Ctx, key: &[u8]) -> Option<Strangers> {
    let (slot, lease) = (slot(key), settings::lease());
    let is_steady = || CLUSTER.borrow(ctx).tenure.is_steady(slot, now(), lease);
    if is_steady() || !ctx.flags().is_cluster() {
        return None;
    }
    // After a stall, the commands that queued up run before the timer's poll.
    refresh(ctx, lease / 2);
    let nodes = || view(ctx).topology.nodes.iter().map(|node| node.id.as_str().into()).collect();
    (!is_steady()).then(|| Strangers { nodes: nodes(), until: now() + lease })
}

pub fn unsteady_slots(ctx: &Ctx) -> usize {
    let view = CLUSTER.borrow(ctx).view.clone();
    let mine = view.own_slots().into_iter().filter(|_| view.topology.is_cluster);
    mine.flat_map(|(first, last)| first..=last).filter(|&slot| !was_steady(ctx, slot)).count()
}

//! What befalls the cluster, and what Redis itself loses by it.

use std::rc::Rc;

use hotsplit_core::placement::slot;

use super::chart::{SERVERS, SHARDS, slots};
use super::memory::{Keyspace, Memory};
use super::server::SimServer;
use super::world::{
    KEY, LEASE, MS, after, any_server, below, chance, now, pick, server, servers, sleep, trace, world,
};
use crate::engine::events;
use crate::ports::Micros;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    Migration,
    /// A planned failover: the primary pauses its writes, and the replica catches up first.
    Handover,
    /// The replica promotes itself, while the primary goes on taking writes.
    Usurpation,
    /// A server starts again with all its data, or else its replica has taken over.
    Crash,
    /// A primary starts again from an older snapshot.
    Rollback,
}

pub const PLANNED: &[Mishap] = &[Mishap::Migration, Mishap::Handover];
/// All that a split key stands at any moment, which a rollback is not.
pub const FAILURES: &[Mishap] =
    &[Mishap::Migration, Mishap::Handover, Mishap::Usurpation, Mishap::Crash, Mishap::Crash];

/// Redis has lost what one server wrote from `since` to `until`.
#[derive(Clone, Debug)]
pub struct Loss {
    pub since: Micros,
    pub until: Micros,
    /// When another server, or another process, went on without that.
    pub at: Micros,
    /// What that one had under the key, if it is the key's home.
    pub kept: Option<Rc<Memory>>,
    /// The former primary, if it may have been cut off, and have gone on granting leases.
    cut_off: Option<usize>,
    /// From then on the new primary does not wait for those: it has waited one lease, or a crash has made the
    /// former forget them.
    stale_from: Micros,
}

/// Whether a write that was under way in this span may be among those that Redis has lost.
pub fn may_be_lost(began: Micros, ended: Micros) -> bool {
    let end = |loss: &Loss| loss.until + if loss.cut_off.is_some() { LEASE } else { 0 };
    world().losses.borrow().iter().any(|loss| began <= end(loss) && loss.since <= ended)
}

/// Whether a read that began then may get a copy that a former primary has leased while it was cut off.
pub fn may_be_stale(began: Micros) -> bool {
    let covers = |loss: &Loss| (loss.stale_from..loss.until + LEASE).contains(&began);
    world().losses.borrow().iter().any(|loss| loss.cut_off.is_some() && covers(loss))
}

pub fn owner(slot: u16) -> Rc<SimServer> {
    server(world().chart.borrow().owner(slot))
}

fn record_loss(loser: &SimServer, kept: &Keyspace, since: Micros, lateness: Micros) {
    let kept = (owner(slot(KEY)).id / 2 == loser.id / 2).then(|| kept.get(KEY).cloned().unwrap_or_default());
    let (at, cut_off) = (now(), (lateness > 0 && world().roughness.get() > 0.0).then_some(loser.id));
    let (until, stale_from) = (at + lateness, at + LEASE - LEASE / 64);
    world().losses.borrow_mut().push(Loss { since, until, at, kept, cut_off, stale_from });
}

/// Every server but `except` hears of the latest change, in its own time.
fn gossip(except: usize) {
    for id in (0..SERVERS).filter(|&id| id != except) {
        after(below(pick(&[5 * MS, 50 * MS, LEASE / 2])), move || server(id).learn());
    }
}

fn promote(replica: &SimServer) {
    world().chart.borrow_mut().primaries[replica.id / 2] = replica.id;
    world().chart.borrow_mut().raise_epoch(replica.id / 2);
    replica.learn();
    gossip(replica.id ^ 1);
}

/// On a rough network, makes a server deaf to these others for a while.
pub fn deafen(id: usize, others: impl IntoIterator<Item = usize>) {
    let until = now() + below(LEASE * 3 / 2);
    if world().roughness.get() > 0.0 {
        others.into_iter().for_each(|other| server(id).deaf_until[other].set(until));
    }
}

/// Strikes the shard of this slot.
pub async fn strike(mishap: Mishap, slot: u16) {
    trace(|| format!("{mishap:?} at {}, for slot {slot}", owner(slot).id));
    let (primary, replica) = (owner(slot), owner(slot).partner());
    replica.learn();
    let unreplicated_since = primary.backlog.borrow().front().map(|write| write.0);
    match mishap {
        Mishap::Migration => migrate(slot, below(SHARDS as u64) as usize).await,
        Mishap::Usurpation if !primary.knows_of_replica.get() => {}
        Mishap::Handover | Mishap::Usurpation => {
            // A former primary that no node can reach is stale until it learns, as it is for a plain key.
            // So on a rough network it learns within the lease that the new one waits out.
            let lateness = MS + below(if world().roughness.get() > 0.0 { LEASE * 4 / 5 } else { 2 * LEASE });
            if mishap == Mishap::Handover {
                primary.is_paused.set(true);
                primary.replicate(now());
            } else {
                record_loss(
                    &primary,
                    &replica.keys.borrow(),
                    unreplicated_since.unwrap_or(now()),
                    lateness + MS,
                );
            }
            if chance(0.5) {
                // The two lose touch, and some holders miss the former primary's last revocations.
                deafen(primary.id, [replica.id]);
                let (id, holders) = (primary.id, [any_server(), any_server(), any_server()]);
                after(lateness - MS, move || holders.into_iter().for_each(|holder| deafen(holder, [id])));
            }
            promote(&replica);
            let id = primary.id;
            after(lateness, move || server(id).learn());
        }
        Mishap::Crash => {
            let victim = if chance(0.8) { primary.id } else { replica.id };
            server(victim).crash();
            for loss in world().losses.borrow_mut().iter_mut().filter(|loss| loss.cut_off == Some(victim)) {
                loss.stale_from = loss.stale_from.min(now());
            }
            recover(victim).await;
        }
        Mishap::Rollback => {
            let (snapshot, since) = (primary.keys.borrow().clone(), now());
            sleep(below(LEASE)).await;
            record_loss(&primary, &snapshot, since, 0);
            restore(&primary, snapshot);
        }
    }
}

pub fn restore(server: &SimServer, snapshot: Keyspace) {
    server.crash();
    server.keys.replace(snapshot);
    server.start();
}

async fn recover(id: usize) {
    if !server(id).is_replica() && chance(0.7) {
        let (primary, replica) = (server(id), server(id).partner());
        if let Some(write) = primary.backlog.borrow().front() {
            record_loss(&primary, &replica.keys.borrow(), write.0, 0);
        }
        world().chart.borrow_mut().failed = chance(0.7).then_some(id);
        promote(&replica);
    }
    sleep(below(pick(&[20 * MS, LEASE]))).await;
    world().chart.borrow_mut().failed = None;
    server(id).start();
    gossip(id);
}

/// The keys go first, and the slot follows. Both replicas keep up, or Redis itself could lose the keys.
async fn migrate(slot_to_move: u16, shard: usize) {
    let (from, to) = (owner(slot_to_move), server(world().chart.borrow().primaries[shard]));
    if from.id == to.id {
        return;
    }
    to.partner().learn();
    let (moved, kept): (Keyspace, _) =
        from.keys.borrow().clone().into_iter().partition(|(name, _)| slot(name) == slot_to_move);
    let joined = to.keys.borrow().clone().into_iter().chain(moved).collect();
    world().migration.set(Some((slot_to_move, to.id)));
    for (server, keys) in [(&to, joined), (&from, kept)] {
        server.replace_keys(keys, |_| "restore");
        server.replicate_soon();
        server.replicate(now());
    }
    sleep(below(pick(&[MS, 100 * MS]))).await;
    world().migration.set(None);
    world().chart.borrow_mut().owners.insert(slot_to_move, shard);
    if world().chart.borrow().epochs.iter().any(|&epoch| epoch > world().chart.borrow().epochs[shard]) {
        world().chart.borrow_mut().raise_epoch(shard);
    }
    from.learn();
    to.learn();
    gossip(to.id);
}

/// For each message that this server's relay sends.
pub fn count_step(id: usize) {
    let steps = world().steps_to_crash.get();
    world().steps_to_crash.set(steps.and_then(|steps| steps.checked_sub(1)));
    if steps == Some(0) {
        world().has_crashed_at_step.set(true);
        server(id).crash();
        tokio::spawn(recover(id));
    }
}

/// Makes message faults absent, rare or common.
pub fn roughen(common: f64) {
    world().roughness.set(pick(&[0.0, common / 4.0, common]));
}

/// One mishap after another, for this long. Each shard keeps one of the last slots.
pub async fn keep_striking(mishaps: &[Mishap], span: Micros) {
    let (until, pause) = (now() + span, pick(&[60 * MS, 200 * MS, 2 * LEASE]));
    loop {
        sleep(below(pause)).await;
        if now() >= until {
            return;
        }
        if chance(0.1) {
            deafen(any_server(), 0..SERVERS);
        }
        strike(pick(mishaps), pick(&slots()[..2 * SHARDS])).await;
    }
}

/// Ends the faults. The nodes must then answer every caller and finish every chore by themselves.
pub async fn heal() {
    world().roughness.set(0.0);
    let is_idle = |server: Rc<SimServer>| {
        let levels = server.process().unwrap().with_engine(events::info).unwrap();
        levels.iter().all(|&(name, level)| level == 0 || !["chores", "blocked_callers"].contains(&name))
    };
    // Home takes up an abandoned change only after a while, so one quiet moment proves nothing.
    let mut quiet = 0;
    for _ in 0..200 {
        sleep(LEASE / 2).await;
        quiet =
            if servers().all(|server| server.process().is_some() && is_idle(server)) { quiet + 1 } else { 0 };
        if quiet == 6 {
            return;
        }
    }
    panic!("a caller is still blocked, or a chore is still queued");
}

//! The ways into the engine, apart from commands: the timer, the server's events, and the relay's reports.

use hotsplit_core::placement::slot;
use hotsplit_core::wire::Reply;

use super::ctx::Ctx;
pub use super::ctx::Report;
use super::{chores, cluster, holder, rounds, watch};
use crate::ports::Micros;

const MAX_TICK: Micros = 200_000;
/// A job that makes a plan goes by a slot map that is at most this old.
const MAX_VIEW_AGE_FOR_PLAN: Micros = 10_000;

pub enum Event {
    RoleChanged,
    LoadEnded,
    /// One database, or all of them, is about to be emptied.
    Flush(Option<usize>),
    SwapDb(usize, usize),
    ConfigChanged,
}

/// The time between two calls of [`tick`].
pub fn tick_interval(ctx: &Ctx) -> Micros {
    MAX_TICK.min(ctx.settings().lease / 3)
}

pub fn tick(ctx: &Ctx) {
    let (engine, flags) = (ctx.engine, ctx.flags());
    if flags.is_loading {
        return;
    }
    follow_lease_setting(ctx);
    if flags.is_cluster {
        poll(ctx, 0);
    }
    rounds::sweep(ctx);
    engine.copies.borrow_mut().sweep(ctx.now(), ctx.settings().copy_memory);
    engine.loads.borrow_mut().sweep(ctx.now());
    engine.mailboxes.borrow_mut().sweep(ctx.now());
    if !flags.is_replica {
        watch::sweep(ctx);
    }
    chores::run(ctx);
    let shows_keys = || {
        let setting = ctx.read(&[b"CONFIG", b"GET", b"hide-user-data-from-log"], false);
        !matches!(setting, Reply::Array(pair) if pair.contains(&Reply::text("yes")))
    };
    engine.monitor.lines(ctx.now(), shows_keys).iter().for_each(|line| ctx.warn(line));
}

/// Reads the view, and lets go of the keys in the slots that this node has lost.
fn poll(ctx: &Ctx, max_age: Micros) {
    cluster::refresh(ctx, max_age);
    let flags = ctx.flags();
    if ctx.engine.has_lost_slots.take() && flags.is_cluster && !flags.is_replica {
        // A plain write at the new owner would not reach the holders that only this node knows of. So their
        // copies are revoked now, and they ask the new owner for the next.
        let is_gone = |key: &[u8]| !cluster::owns(ctx, slot(key));
        rounds::revoke_where(ctx, is_gone);
        ctx.engine.manifests.borrow_mut().forget_where(is_gone);
        ctx.engine.loads.borrow_mut().cancel_where(|_, slot| !cluster::owns(ctx, slot));
    }
}

/// A takeover waits out one lease, so no copy may keep a longer one from before a change.
fn follow_lease_setting(ctx: &Ctx) {
    let lease = ctx.settings().lease;
    if ctx.engine.lease.replace(lease) > lease {
        ctx.engine.copies.borrow_mut().revoke_all();
    }
}

/// Runs for every write on the server.
#[inline]
pub fn key_changed(ctx: &Ctx, event: &[u8], key: &[u8]) {
    let db = ctx.db();
    rounds::changed(ctx, key);
    ctx.engine.loads.borrow_mut().cancel(db, key);
    watch::key_changed(ctx, db, event, key);
}

pub fn server_changed(ctx: &Ctx, event: Event) {
    let engine = ctx.engine;
    match event {
        Event::ConfigChanged => {
            follow_lease_setting(ctx);
            // New calls will connect anew, with the present settings.
            engine.relays.take();
        }
        Event::RoleChanged | Event::LoadEnded => {
            rounds::revoke_where(ctx, |_| true);
            engine.loads.borrow_mut().cancel_where(|_, _| true);
            engine.tenure.borrow_mut().reset();
            if ctx.flags().is_cluster {
                // The slots change hands only after this event.
                (engine.reporter)(Report::WantsView(None));
            } else {
                engine.view.take();
                engine.relays.take();
            }
        }
        Event::Flush(flushed) => {
            let is_flushed = |db| flushed.is_none_or(|flushed| flushed == db);
            rounds::revoke_where(ctx, |_| true);
            engine.loads.borrow_mut().cancel_where(|db, _| is_flushed(db));
            // No parts are deleted elsewhere: a flush is how a restore or a full resync begins.
            engine.manifests.borrow_mut().flush(is_flushed);
        }
        Event::SwapDb(first, second) => {
            rounds::revoke_where(ctx, |_| true);
            engine.loads.borrow_mut().cancel_where(|db, _| db == first || db == second);
            engine.manifests.borrow_mut().swap(first, second);
        }
    }
}

pub fn report(ctx: &Ctx, report: Report) {
    match report {
        Report::Fetched { copy, grant } => holder::arrive(ctx, copy, grant),
        Report::Revoked { key, id, has_timed_out } => rounds::end(ctx, &key, id, has_timed_out),
        Report::ChoreEnded(errand, outcome) => {
            chores::ended(ctx, errand, outcome);
            chores::run(ctx);
        }
        Report::WantsView(job) => poll(ctx, job.as_ref().map_or(0, |_| MAX_VIEW_AGE_FOR_PLAN)),
    }
}

/// The fields of `INFO hotsplit`.
pub fn info(ctx: &Ctx) -> Vec<(&'static str, u64)> {
    let engine = ctx.engine;
    let levels = [
        ("copies", engine.copies.borrow().count()),
        ("copy_bytes", engine.copies.borrow().bytes()),
        ("leased_keys", engine.home.borrow().keys().len()),
        ("unsteady_slots", cluster::unsteady_slots(ctx)),
        ("blocked_callers", ctx.waiting()),
        ("split_keys", engine.manifests.borrow().count()),
        ("chores", engine.chores.borrow().count()),
    ];
    engine.monitor.counters().into_iter().chain(levels.map(|(name, level)| (name, level as u64))).collect()
}

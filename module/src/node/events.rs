//! What this node does when the server reports something.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{chores, cluster, holder, loads, mailboxes, relay, rounds, settings, watch};
use crate::server::{Ctx, Event, on_main_thread};

const MAX_TICK_MS: u64 = 200;

static LEASE_IN_USE: AtomicU64 = AtomicU64::new(0);

pub fn tick_ms() -> u64 {
    MAX_TICK_MS.min(settings::lease() / 3000)
}

pub fn tick(ctx: &Ctx) {
    let flags = ctx.flags();
    if flags.is_loading() {
        return;
    }
    follow_lease_setting(ctx);
    if flags.is_cluster() {
        cluster::refresh(ctx, 0);
    }
    rounds::sweep(ctx);
    holder::sweep(ctx);
    loads::sweep(ctx);
    mailboxes::sweep(ctx);
    if !flags.is_replica() {
        watch::sweep(ctx);
    }
    chores::run(ctx);
}

/// A takeover waits out one lease, so no copy may keep a longer one from before a change.
fn follow_lease_setting(ctx: &Ctx) {
    if LEASE_IN_USE.swap(settings::lease(), Relaxed) > settings::lease() {
        holder::revoke_all(ctx);
    }
}

/// Runs for every write on the server.
#[inline]
pub fn key_changed(ctx: &Ctx, event: &[u8], key: &[u8]) {
    let db = ctx.db();
    rounds::changed(ctx, key);
    loads::cancel(ctx, db, key);
    watch::key_changed(ctx, db, event, key);
}

#[inline]
pub fn server_changed(ctx: &Ctx, event: Event) {
    match event {
        Event::ConfigChanged => {
            follow_lease_setting(ctx);
            relay::disconnect(ctx);
        }
        Event::RoleChanged | Event::LoadEnded => {
            rounds::revoke_where(ctx, |_| true);
            loads::cancel_where(ctx, |_, _| true);
            cluster::start_afresh(ctx);
            if ctx.flags().is_cluster() {
                // The slots change hands only after this event.
                on_main_thread(|ctx| cluster::refresh(ctx, 0));
            } else {
                relay::disconnect(ctx);
            }
        }
        Event::Flush(_) | Event::SwapDb(..) => {
            rounds::revoke_where(ctx, |_| true);
            loads::cancel_where(ctx, |db, _| match event {
                Event::Flush(Some(flushed)) => db == flushed,
                Event::SwapDb(first, second) => db == first || db == second,
                _ => true,
            });
            watch::follow(ctx, &event);
        }
    }
}

//! `INFO hotsplit`.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{chores, holder, rounds, watch};
use crate::server::{Blocked, Ctx};

pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    /// Cheaper, for a counter that only the holder of the server's lock adds to.
    #[inline]
    pub fn add_locked(&self, _proof: &Ctx) {
        self.0.store(self.0.load(Relaxed) + 1, Relaxed);
    }
}

macro_rules! counters {
    ($($name:ident)*) => {
        $(pub static $name: Counter = Counter(AtomicU64::new(0));)*
        static COUNTERS: &[(&str, &Counter)] = &[$((stringify!($name), &$name)),*];
    };
}

counters! {
    HITS MISSES FETCHES LEASES_GRANTED ROUNDS ROUND_TIMEOUTS RELAYED_CALLS RELAY_ERRORS PANICS
    LIMIT_COPY_MEMORY LIMIT_LEASES LIMIT_WAITING LIMIT_LOADS LIMIT_CHORES
}

pub fn report(ctx: &Ctx) -> Vec<(String, u64)> {
    let (copies, copy_bytes) = holder::usage(ctx);
    let levels = [
        ("copies", copies),
        ("copy_bytes", copy_bytes),
        ("leased_keys", rounds::leased_keys(ctx)),
        ("unsteady_slots", super::cluster::unsteady_slots(ctx)),
        ("blocked_callers", Blocked::count()),
        ("split_keys", watch::count(ctx)),
        ("chores", chores::count(ctx)),
    ];
    let counters = COUNTERS.iter().map(|(name, counter)| (name.to_lowercase(), counter.0.load(Relaxed)));
    counters.chain(levels.map(|(name, level)| (name.into(), level as u64))).collect()
}

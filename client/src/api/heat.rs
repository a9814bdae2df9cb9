//! Which keys this process uses often, and when it last wrote them, in a fixed amount of memory.
//!
//! Keys share cells by hash. A collision costs speed, never a right answer.

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

const CELLS: usize = 1 << 14;
const WINDOW: Duration = Duration::from_millis(250);
/// A window also ends after this many uses of any key. A key that is a small share of the traffic
/// unbalances no shard, and its copies would cost more to renew than they save.
const USES_A_WINDOW: u64 = 512;
/// Each thread reports its uses this many at a time, which keeps threads off each other's cache line.
const USES_A_REPORT: u64 = 32;
/// Counts halve with each window. So to be hot, a key needs about 16 uses a second, and 1% of all uses.
const HOT_USES: u64 = 8;
const MAX_USES: u64 = 32;
const REQUESTS_A_CHOICE: u32 = 32;

#[derive(Default)]
struct HeatCell {
    /// The key's fingerprint, the window and the count: 32, 24 and 8 bits.
    usage: AtomicU64,
    /// Nanoseconds since `Heat::origin`; 0 for never.
    written_at: AtomicU64,
    requests: AtomicU32,
}

pub struct Heat {
    origin: Instant,
    uses: AtomicU64,
    /// Requests that several callers share, on any key.
    shared_requests: AtomicU32,
    hasher: foldhash::quality::RandomState,
    cells: Box<[HeatCell]>,
}

#[derive(Clone, Copy)]
pub struct Mark<'a> {
    heat: &'a Heat,
    cell: &'a HeatCell,
    hash: u64,
}

impl Heat {
    pub fn new() -> Self {
        let cells = std::iter::repeat_with(HeatCell::default).take(CELLS).collect();
        Self {
            origin: Instant::now(),
            uses: AtomicU64::new(0),
            shared_requests: AtomicU32::new(rand::random()),
            hasher: Default::default(),
            cells,
        }
    }

    #[inline]
    pub fn of(&self, key: &[u8]) -> Mark<'_> {
        let hash = self.hasher.hash_one(key);
        Mark { heat: self, cell: &self.cells[hash as usize % CELLS], hash }
    }
}

impl<'a> Mark<'a> {
    /// Whether the key was hot when it was last counted.
    #[inline]
    pub fn is_hot(self) -> bool {
        let usage = self.cell.usage.load(Relaxed);
        usage >> 32 == self.hash >> 32 && usage & 0xff >= HOT_USES
    }

    /// Counts the uses that one request stands for.
    pub fn touch(self, now: Instant, calls: usize) {
        thread_local!(static UNREPORTED: std::cell::Cell<u64> = const { std::cell::Cell::new(0) });
        let calls = calls as u64;
        UNREPORTED.set(UNREPORTED.get() + calls);
        if UNREPORTED.get() >= USES_A_REPORT {
            self.heat.uses.fetch_add(UNREPORTED.take(), Relaxed);
        }
        let window = (self.nanos(now) / WINDOW.as_nanos() as u64
            + self.heat.uses.load(Relaxed) / USES_A_WINDOW)
            & 0xff_ffff;
        let old = self.cell.usage.load(Relaxed);
        let idle_windows = window.abs_diff(old >> 8 & 0xff_ffff).min(8);
        let uses = (old & 0xff) >> idle_windows;
        let (owner, uses) = match old >> 32 {
            owner if owner == self.hash >> 32 => (owner, MAX_USES.min(uses + calls)),
            owner if uses > calls => (owner, uses - calls),
            _ => (self.hash >> 32, MAX_USES.min(calls)),
        };
        let new = owner << 32 | window << 8 | uses;
        if new != old {
            self.cell.usage.store(new, Relaxed);
        }
    }

    /// Chooses the node for a request: a number that starts at random, and rises by one now and then.
    ///
    /// A key stays with one node for a while, so that a slow reader finds a copy there. A request that several
    /// calls share is for a key that has copies everywhere. All such keys go to the same node at a time, so
    /// that their requests share packets.
    pub fn next_choice(self, calls: usize) -> usize {
        if calls > 1 {
            return (self.heat.shared_requests.fetch_add(1, Relaxed) / REQUESTS_A_CHOICE) as usize;
        }
        (self.hash >> 40) as usize + (self.cell.requests.fetch_add(1, Relaxed) / REQUESTS_A_CHOICE) as usize
    }

    /// Marks the key as written when the guard drops, also if the write is cancelled.
    pub fn writing(self) -> Writing<'a> {
        Writing(self)
    }

    pub fn is_written_since(self, moment: Instant) -> bool {
        let written_at = self.cell.written_at.load(SeqCst);
        written_at != 0 && written_at >= self.nanos(moment)
    }

    fn nanos(self, moment: Instant) -> u64 {
        moment.saturating_duration_since(self.heat.origin).as_nanos() as u64
    }
}

pub struct Writing<'a>(Mark<'a>);

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        self.0.cell.written_at.fetch_max(self.0.nanos(Instant::now()).max(1), SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_key_is_hot_among_cold_ones_and_cools_when_idle() {
        let (heat, now) = (Heat::new(), Instant::now());
        let is_hot_after = |key: &[u8], now, calls| {
            heat.of(key).touch(now, calls);
            heat.of(key).is_hot()
        };
        for cold in 0..200_000_u32 {
            assert!(!is_hot_after(&cold.to_le_bytes(), now, 1));
            if cold % 500 == 0 {
                assert!(!is_hot_after(b"lukewarm", now, 1));
                assert!(is_hot_after(b"merged", now, 50) || cold < 2000);
            }
            if cold % 20 == 0 {
                assert!(is_hot_after(b"hot", now, 1) || cold < 2000);
            }
        }
        assert!(!is_hot_after(b"hot", now + Duration::from_secs(2), 1));
    }
}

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
/// Counts halve with each window, so this takes about 16 uses a second, and 1% of all uses.
const HOT_USES: u64 = 8;
const MAX_USES: u64 = 32;

#[derive(Default)]
struct Cell {
    /// The key's fingerprint, the window and the count: 32, 24 and 8 bits.
    usage: AtomicU64,
    /// Nanoseconds since `Heat::origin`; 0 for never.
    written_at: AtomicU64,
    requests: AtomicU32,
}

pub struct Heat {
    origin: Instant,
    uses: AtomicU64,
    hasher: foldhash::quality::RandomState,
    cells: Box<[Cell]>,
}

#[derive(Clone, Copy)]
pub struct Mark<'a> {
    heat: &'a Heat,
    cell: &'a Cell,
    hash: u64,
}

impl Heat {
    pub fn new() -> Self {
        let cells = std::iter::repeat_with(Cell::default).take(CELLS).collect();
        Self { origin: Instant::now(), uses: AtomicU64::new(0), hasher: Default::default(), cells }
    }

    pub fn of(&self, key: &[u8]) -> Mark<'_> {
        let hash = self.hasher.hash_one(key);
        Mark { heat: self, cell: &self.cells[hash as usize % CELLS], hash }
    }
}

impl<'a> Mark<'a> {
    /// Counts a use, and tells whether the key is hot.
    pub fn touch(self, now: Instant) -> bool {
        thread_local!(static UNREPORTED: std::cell::Cell<u64> = const { std::cell::Cell::new(0) });
        if UNREPORTED.replace((UNREPORTED.get() + 1) % USES_A_REPORT) == 0 {
            self.heat.uses.fetch_add(USES_A_REPORT, Relaxed);
        }
        let window = (self.nanos(now) / WINDOW.as_nanos() as u64
            + self.heat.uses.load(Relaxed) / USES_A_WINDOW)
            & 0xff_ffff;
        let old = self.cell.usage.load(Relaxed);
        let idle_windows = window.abs_diff(old >> 8 & 0xff_ffff).min(8);
        let uses = (old & 0xff) >> idle_windows;
        let (owner, uses) = match old >> 32 {
            owner if owner == self.hash >> 32 => (owner, MAX_USES.min(uses + 1)),
            owner if uses > 1 => (owner, uses - 1),
            _ => (self.hash >> 32, 1),
        };
        let new = owner << 32 | window << 8 | uses;
        if new != old {
            self.cell.usage.store(new, Relaxed);
        }
        owner == self.hash >> 32 && uses >= HOT_USES
    }

    /// A number that starts at random for each key and process, and rises by one every `stay` requests.
    pub fn next_turn(self, stay: u32) -> usize {
        (self.hash >> 40) as usize + (self.cell.requests.fetch_add(1, Relaxed) / stay) as usize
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
        for cold in 0..200_000_u32 {
            assert!(!heat.of(&cold.to_le_bytes()).touch(now));
            if cold % 500 == 0 {
                assert!(!heat.of(b"lukewarm").touch(now));
            }
            if cold % 20 == 0 {
                assert!(heat.of(b"hot").touch(now) || cold < 2000);
            }
        }
        assert!(!heat.of(b"hot").touch(now + Duration::from_secs(2)));
    }
}

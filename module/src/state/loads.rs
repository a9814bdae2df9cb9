//! Whose turn it is to load a missing key. Home keeps this in memory: after a takeover, the worst
//! case is one more load, and a result that is not stored.

use std::cell::RefCell;
use std::rc::Weak;

use hotsplit_core::placement::slot;
use hotsplit_core::wire::{Ending, Note, Turn};

use super::by_key::ByKey;
use super::mailboxes::Mailbox;
use crate::ports::Micros;

pub const MAX_TURN_MS: u64 = 3_600_000;
pub const MAX_LOADS: usize = 200_000;
/// A loader whose turn has ended may still store its result for this long, if nothing else has.
const LATE_RESULT: Micros = 60_000_000;

struct Load {
    slot: u16,
    /// All tickets from this one to the latest are good, until the key is written.
    first_ticket: u64,
    latest_ticket: u64,
    turn_ends_at: Micros,
    /// The mailbox of each process that waits, and its token for the key.
    watchers: Vec<(Weak<RefCell<Mailbox>>, u64)>,
}

impl Load {
    fn wake(&mut self, ending: Option<Ending>) {
        let ending = ending.map(|ending| (self.latest_ticket, ending));
        for (mailbox, token) in self.watchers.drain(..) {
            mailbox.upgrade().inspect(|mailbox| mailbox.borrow_mut().post(Note { token, ending }));
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.wake(None);
    }
}

/// Stands for the key, so that an entry is small whatever the key's length.
fn digest(key: &[u8]) -> [u8; 16] {
    xxhash_rust::xxh3::xxh3_128(key).to_le_bytes()
}

fn end_of_turn(turn_ms: u64, now: Micros) -> Micros {
    now + turn_ms.min(MAX_TURN_MS) * 1000
}

#[derive(Default)]
pub struct Loads(ByKey<Load>);

impl Loads {
    fn of(&mut self, db: usize, key: &[u8]) -> Option<&mut Load> {
        self.0.db(db).get_mut(&digest(key)[..])
    }

    /// `None` if too many keys are being loaded.
    pub fn take_turn(
        &mut self,
        db: usize,
        key: &[u8],
        turn_ms: u64,
        now: Micros,
        random: impl FnOnce() -> u64,
    ) -> Option<Turn> {
        let turn_ends_at = end_of_turn(turn_ms, now);
        if let Some(load) = self.of(db, key) {
            if now < load.turn_ends_at {
                return Some(Turn::Taken { ticket: load.latest_ticket, ends_in_us: load.turn_ends_at - now });
            }
            (load.latest_ticket, load.turn_ends_at) = (load.latest_ticket + 1, turn_ends_at);
            return Some(Turn::Yours { ticket: load.latest_ticket });
        }
        if self.0.count() >= MAX_LOADS {
            return None;
        }
        // Small enough for a JavaScript number.
        let ticket = (random() >> 12).max(1);
        let load = Load {
            slot: slot(key),
            first_ticket: ticket,
            latest_ticket: ticket,
            turn_ends_at,
            watchers: Vec::new(),
        };
        self.0.db(db).insert(digest(key).into(), load);
        Some(Turn::Yours { ticket })
    }

    /// Has a note with this token put into the mailbox if the present turn ends early.
    pub fn watch(&mut self, db: usize, key: &[u8], mailbox: Weak<RefCell<Mailbox>>, token: u64) {
        if let Some(load) = self.of(db, key) {
            load.watchers.retain(|(other, _)| other.strong_count() > 0 && !other.ptr_eq(&mailbox));
            load.watchers.push((mailbox, token));
        }
    }

    /// False if the turn has gone to another, or the key has been written.
    pub fn renew(&mut self, db: usize, key: &[u8], ticket: u64, turn_ms: u64, now: Micros) -> bool {
        let Some(load) = self.of(db, key).filter(|load| load.latest_ticket == ticket) else { return false };
        let before = std::mem::replace(&mut load.turn_ends_at, end_of_turn(turn_ms, now));
        // The waiters sleep until the end that they were told.
        if load.turn_ends_at < before {
            load.wake(None);
        }
        true
    }

    pub fn end(&mut self, db: usize, key: &[u8], ticket: u64, ending: Option<Ending>, now: Micros) {
        if let Some(load) = self.of(db, key).filter(|load| load.latest_ticket == ticket) {
            load.wake(ending);
            // A number that nobody holds, so that a late renewal cannot bring the turn back.
            (load.latest_ticket, load.turn_ends_at) = (ticket + 1, now);
        }
    }

    pub fn is_good(&mut self, db: usize, key: &[u8], ticket: u64) -> bool {
        self.of(db, key).is_some_and(|load| (load.first_ticket..=load.latest_ticket).contains(&ticket))
    }

    #[inline]
    pub fn cancel(&mut self, db: usize, key: &[u8]) {
        if !self.0.db(db).is_empty() {
            self.0.take(db, &digest(key)[..]);
        }
    }

    /// By database and slot.
    pub fn cancel_where(&mut self, is_affected: impl Fn(usize, u16) -> bool) {
        self.0.retain(|db, _, load| !is_affected(db, load.slot));
    }

    pub fn sweep(&mut self, now: Micros) {
        let grace = if self.0.count() > MAX_LOADS / 2 { 0 } else { LATE_RESULT };
        self.0.retain(|_, _, load| now < load.turn_ends_at + grace);
    }
}

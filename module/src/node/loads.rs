//! Whose turn it is to load a missing key. Home keeps this in memory: after a takeover, the worst
//! case is one more load, and a result that is not stored.

use std::cell::RefCell;
use std::rc::Weak;

use hotsplit::placement::slot;
use hotsplit::wire::{BellAddress, Ending, Note, Response};
use hotsplit::{Error, Result};

use super::mailboxes::{self, Mailbox};
use super::{ByKey, stats};
use crate::lease::Micros;
use crate::server::{Ctx, Locked, now};

pub const MAX_TURN_MS: u64 = 3_600_000;
const MAX_LOADS: usize = 200_000;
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

static LOADS: Locked<ByKey<Load>> = Locked::new();

/// Stands for the key, so that an entry is small whatever the key's length.
fn digest(key: &[u8]) -> [u8; 16] {
    xxhash_rust::xxh3::xxh3_128(key).to_le_bytes()
}

fn end_of_turn(turn_ms: u64) -> Micros {
    now() + turn_ms.min(MAX_TURN_MS) * 1000
}

fn with_load<T>(ctx: &Ctx, key: &[u8], change: impl FnOnce(&mut Load) -> T) -> Option<T> {
    LOADS.borrow(ctx).db(ctx.db()).get_mut(&digest(key)[..]).map(change)
}

/// A ticket, unless it is still somebody else's turn. Then `bell` is rung if that turn ends early.
pub fn take_turn(ctx: &Ctx, key: &[u8], turn_ms: u64, bell: Option<BellAddress>) -> Result<Response> {
    let next_turn = |load: &mut Load| {
        let ends_in_us = load.turn_ends_at.saturating_sub(now());
        if ends_in_us == 0 {
            (load.latest_ticket, load.turn_ends_at) = (load.latest_ticket + 1, end_of_turn(turn_ms));
            return Ok(Response::Ticket(load.latest_ticket));
        }
        let Some(BellAddress { mailbox, token }) = bell else { return Ok(Response::NotYet) };
        let mailbox = mailboxes::open(ctx, mailbox)?;
        load.watchers.retain(|(other, _)| other.strong_count() > 0 && !other.ptr_eq(&mailbox));
        load.watchers.push((mailbox, token));
        Ok(Response::Taken { ticket: load.latest_ticket, ends_in_us })
    };
    if let Some(response) = with_load(ctx, key, next_turn) {
        return response;
    }
    let mut loads = LOADS.borrow(ctx);
    if loads.count() >= MAX_LOADS {
        stats::LIMIT_LOADS.add();
        return Err(Error::TryAgain(format!("{MAX_LOADS} keys are already being loaded on this node")));
    }
    // Small enough for a JavaScript number.
    let ticket = rand::random_range(1..1 << 52);
    let load = Load {
        slot: slot(key),
        first_ticket: ticket,
        latest_ticket: ticket,
        turn_ends_at: end_of_turn(turn_ms),
        watchers: Vec::new(),
    };
    loads.db(ctx.db()).insert(digest(key).into(), load);
    Ok(Response::Ticket(ticket))
}

/// False if the turn has gone to another, or the key has been written.
pub fn renew(ctx: &Ctx, key: &[u8], ticket: u64, turn_ms: u64) -> bool {
    let renew = |load: &mut Load| {
        let before = (load.latest_ticket == ticket)
            .then(|| std::mem::replace(&mut load.turn_ends_at, end_of_turn(turn_ms)));
        // The waiters sleep until the end that they were told.
        if before.is_some_and(|before| load.turn_ends_at < before) {
            load.wake(None);
        }
        before.is_some()
    };
    with_load(ctx, key, renew) == Some(true)
}

/// Ends a turn early. One that is repeated or late finds a later ticket, and does nothing.
pub fn pass(ctx: &Ctx, key: &[u8], ticket: u64, ending: Option<Ending>) {
    with_load(ctx, key, |load| {
        if load.latest_ticket == ticket {
            load.wake(ending);
            // A number that nobody holds, so that a late renewal cannot bring the turn back.
            (load.latest_ticket, load.turn_ends_at) = (ticket + 1, now());
        }
    });
}

pub fn is_good(ctx: &Ctx, key: &[u8], ticket: u64) -> bool {
    with_load(ctx, key, |load| (load.first_ticket..=load.latest_ticket).contains(&ticket)) == Some(true)
}

#[inline]
pub fn cancel(ctx: &Ctx, db: usize, key: &[u8]) {
    let mut loads = LOADS.borrow(ctx);
    if !loads.db(db).is_empty() {
        loads.take(db, &digest(key)[..]);
    }
}

/// By database and slot.
pub fn cancel_where(ctx: &Ctx, is_affected: impl Fn(usize, u16) -> bool) {
    LOADS.borrow(ctx).retain(|db, _, load| !is_affected(db, load.slot));
}

pub fn sweep(ctx: &Ctx) {
    let (mut loads, now) = (LOADS.borrow(ctx), now());
    let grace = if loads.count() > MAX_LOADS / 2 { 0 } else { LATE_RESULT };
    loads.retain(|_, _, load| now < load.turn_ends_at + grace);
}

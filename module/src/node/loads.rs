//! Whose turn it is to load a missing key. Home keeps this in memory: after a takeover, the worst
//! case is one more load, and a result that is not stored.

use hotsplit::{Error, Result};

use super::{ByKey, stats};
use crate::lease::Micros;
use crate::server::{Ctx, Event, Locked, now};

pub const MAX_TURN_MS: u64 = 3_600_000;
const MAX_LOADS: usize = 200_000;
/// A loader whose turn has ended may still store its result for this long, if nothing else has.
const LATE_RESULT: Micros = 60_000_000;

struct Load {
    /// All tickets from this one to the latest are good, until the key is written.
    first_ticket: u64,
    latest_ticket: u64,
    turn_ends_at: Micros,
}

static LOADS: Locked<ByKey<Load>> = Locked::new();

/// Stands for the key, so that an entry is small whatever the key's length.
fn digest(key: &[u8]) -> [u8; 16] {
    xxhash_rust::xxh3::xxh3_128(key).to_le_bytes()
}

/// A ticket, unless it is still somebody else's turn.
pub fn take_turn(ctx: &Ctx, key: &[u8], turn_ms: u64) -> Result<Option<u64>> {
    let (mut loads, now) = (LOADS.borrow(ctx), now());
    let turn_ends_at = now + turn_ms.min(MAX_TURN_MS) * 1000;
    if let Some(load) = loads.db(ctx.db()).get_mut(&digest(key)[..]) {
        if now < load.turn_ends_at {
            return Ok(None);
        }
        (load.latest_ticket, load.turn_ends_at) = (load.latest_ticket + 1, turn_ends_at);
        return Ok(Some(load.latest_ticket));
    }
    if loads.count() >= MAX_LOADS {
        stats::LIMIT_LOADS.add();
        return Err(Error::TryAgain(format!("{MAX_LOADS} keys are already being loaded on this node")));
    }
    // Small enough for a JavaScript number.
    let ticket = rand::random_range(1..1 << 52);
    loads
        .db(ctx.db())
        .insert(digest(key).into(), Load { first_ticket: ticket, latest_ticket: ticket, turn_ends_at });
    Ok(Some(ticket))
}

pub fn pass(ctx: &Ctx, key: &[u8], ticket: u64) {
    if let Some(load) =
        LOADS.borrow(ctx).db(ctx.db()).get_mut(&digest(key)[..]).filter(|load| load.latest_ticket == ticket)
    {
        load.turn_ends_at = now();
    }
}

pub fn is_good(ctx: &Ctx, key: &[u8], ticket: u64) -> bool {
    LOADS
        .borrow(ctx)
        .db(ctx.db())
        .get(&digest(key)[..])
        .is_some_and(|load| (load.first_ticket..=load.latest_ticket).contains(&ticket))
}

#[inline]
pub fn cancel(ctx: &Ctx, db: usize, key: &[u8]) {
    let mut loads = LOADS.borrow(ctx);
    if !loads.db(db).is_empty() {
        loads.take(db, &digest(key)[..]);
    }
}

pub fn sweep(ctx: &Ctx) {
    let (mut loads, now) = (LOADS.borrow(ctx), now());
    let grace = if loads.count() > MAX_LOADS / 2 { 0 } else { LATE_RESULT };
    loads.retain(|_, _, load| now < load.turn_ends_at + grace);
}

pub fn follow(ctx: &Ctx, event: &Event) {
    LOADS.borrow(ctx).follow(event);
}

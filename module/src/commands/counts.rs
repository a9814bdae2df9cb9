//! Counters and stock.

use hotsplit::manifest::Kind;
use hotsplit::wire::{Answer, Call, Creation, Item, ItemOp, Order, Outcome, Reply, Scanned};
use hotsplit::{Error, Result};

use super::Caller;
use super::args::Args;
use super::calls::{self, number, ok, outcomes};
use crate::server::Word;
use crate::stored::MAX_UNITS;

const MAX_REPLICAS: u64 = 1000;
/// Ten years.
const MAX_HOLD_S: u64 = 315_360_000;
pub const DEFAULT_SCAN_COUNT: u64 = 10;

pub fn incrby(caller: &Caller, mut args: Args) -> Result<()> {
    let (by, mut creation) = (args.integer()?, Creation::default());
    args.options(|args| args.creation(&mut creation))?;
    calls::make(caller, Call::Incr { by, creation }, ok)
}

pub fn count(caller: &Caller, args: Args) -> Result<()> {
    calls::gather(caller, Call::Count, args.read_options(|_| Ok(false))?, number, 0)
}

pub fn stock(caller: &Caller, mut args: Args) -> Result<()> {
    let units = args.within("units", 1..=MAX_UNITS)?;
    let (mut limit, mut replicas, mut creation) = (None, None, Creation::default());
    args.options(|args| {
        Ok(args.option("LIMIT", 1..=MAX_UNITS, &mut limit)?
            || args.option("REPLICAS", 0..=MAX_REPLICAS, &mut replicas)?
            || args.creation(&mut creation)?)
    })?;
    calls::make(
        caller,
        Call::Stock {
            units,
            limit: limit.unwrap_or(1),
            replicas: replicas.map(|count| count as u32),
            creation,
        },
        ok,
    )
}

pub fn restock(caller: &Caller, mut args: Args) -> Result<()> {
    calls::make(caller, Call::Restock(args.within("units", 1..=MAX_UNITS)?), ok)
}

fn for_buyer(caller: &Caller, buyer: &Word, op: ItemOp) -> Result<()> {
    let call = Call::Items { items: vec![Item { name: buyer.bytes(), op }], creation: Creation::default() };
    calls::make(caller, call, |answer, _| {
        Ok(match outcomes(answer)?.first() {
            Some(Outcome::Granted) => Reply::word("GRANTED"),
            Some(Outcome::Limit) => Reply::word("LIMIT"),
            Some(Outcome::SoldOut) => Reply::word("SOLDOUT"),
            Some(Outcome::Released) => Reply::word("RELEASED"),
            Some(Outcome::Confirmed) => Reply::word("OK"),
            Some(Outcome::Units(units)) => Reply::number(*units),
            _ => return Err(Error::unexpected()),
        })
    })
}

pub fn claim(caller: &Caller, mut args: Args) -> Result<()> {
    let (buyer, order, mut units, mut hold_s) = (args.word()?, args.word()?.bytes(), None, None);
    args.options(|args| {
        Ok(args.option("UNITS", 1..=MAX_UNITS, &mut units)?
            || args.option("HOLD", 1..=MAX_HOLD_S, &mut hold_s)?)
    })?;
    for_buyer(
        caller,
        buyer,
        ItemOp::Claim { order, units: units.unwrap_or(1), hold_ms: hold_s.map(|seconds| seconds * 1000) },
    )
}

pub fn confirm(caller: &Caller, mut args: Args) -> Result<()> {
    for_buyer(caller, args.word()?, ItemOp::Confirm { order: args.word()?.bytes() })
}

pub fn release(caller: &Caller, mut args: Args) -> Result<()> {
    for_buyer(caller, args.word()?, ItemOp::Release { order: args.word()?.bytes() })
}

pub fn claimed(caller: &Caller, mut args: Args) -> Result<()> {
    for_buyer(caller, args.word()?, ItemOp::Claimed)
}

pub fn claims(caller: &Caller, mut args: Args) -> Result<()> {
    let (cursor, mut count) = (args.cursor()?, None);
    args.options(|args| args.option("COUNT", 1..=u64::MAX, &mut count))?;
    let call =
        Call::Scan { kind: Kind::Stock, cursor, count: count.unwrap_or(DEFAULT_SCAN_COUNT), pattern: None };
    calls::make(caller, call, |answer, _| {
        let Answer::Scanned(cursor, Scanned::Orders(orders)) = answer else {
            return Err(Error::unexpected());
        };
        let row = |Order { buyer, order, units, confirmed }| {
            let state = Reply::text(if confirmed { "confirmed" } else { "held" });
            Reply::Array(vec![Reply::Bulk(buyer), Reply::Bulk(order), Reply::number(units), state])
        };
        Ok(Reply::Array(vec![Reply::text(cursor), Reply::Array(orders.into_iter().map(row).collect())]))
    })
}

//! The commands of a stock.

use bytes::Bytes;
use hotsplit_core::Result;
use hotsplit_core::kinds::stock::*;
use hotsplit_core::manifest::Manifest;
use hotsplit_core::split::{Creation, ItemOp, Items, Outcomes, Scan};
use hotsplit_core::wire::Reply;

use crate::commands::calls::{self, Make, ok};
use crate::commands::spec::{Also, CHANGES_AND_TELLS, EX, GROWS, GROWS_AND_TELLS, PARTS, READS};
use crate::commands::{Args, Caller, Spec, command};
use crate::engine::Served;
use crate::engine::parts::Site;
use crate::ports::Access;

const MAX_REPLICAS: u64 = 1000;
/// Ten years.
const MAX_HOLD_S: u64 = 315_360_000;

#[rustfmt::skip]
pub const ALL: &[Spec] = &[
    command!("hotsplit.stock", stock, GROWS, Also::Write, ["key", "units", "[LIMIT n]", "[REPLICAS n]", EX, PARTS],
        "Creates a stock of units for buyers to claim."),
    command!("hotsplit.claim", claim, GROWS_AND_TELLS, Also::Write, ["key", "buyer", "order", "[UNITS n]", "[HOLD seconds]"],
        "Claims units of a stock for a buyer's order: all of them or none."),
    command!("hotsplit.confirm", confirm, CHANGES_AND_TELLS, Also::Write, ["key", "buyer", "order"],
        "Makes a held order final."),
    command!("hotsplit.release", release, GROWS_AND_TELLS, Also::Write, ["key", "buyer", "order"],
        "Puts an order's units back."),
    command!("hotsplit.restock", restock, GROWS, Also::Write, ["key", "units"],
        "Adds units to a stock."),
    command!("hotsplit.claimed", claimed, READS, Also::Nothing, ["key", "buyer"],
        "Returns the units that a buyer holds."),
    command!("hotsplit.claims", claims, READS, Also::Nothing, ["key", "cursor", "[COUNT n]"],
        "Iterates over the orders that hold units."),
];

impl Make for CreateStock {
    const PLANS: bool = true;
}

impl Make for Restock {
    fn fits_part(&self, _: &Manifest, _: u16) -> bool {
        true
    }

    fn on_part(&self, site: &Site, access: Access) -> Result<Served<()>> {
        calls::apply(self, site, access)
    }
}

fn stock(caller: &Caller, mut args: Args) -> Result<()> {
    let units = args.within("units", 1..=MAX_UNITS)?;
    let (mut limit, mut replicas, mut creation) = (None, None, Creation::default());
    args.options(|args| {
        Ok(args.option("LIMIT", 1..=MAX_UNITS, &mut limit)?
            || args.option("REPLICAS", 0..=MAX_REPLICAS, &mut replicas)?
            || args.creation(&mut creation)?)
    })?;
    let (limit, replicas) = (limit.unwrap_or(1), replicas.map(|count| count as u32));
    calls::make(caller, CreateStock { creation, units, limit, replicas }, None, ok)
}

fn restock(caller: &Caller, mut args: Args) -> Result<()> {
    calls::make(caller, Restock(args.within("units", 1..=MAX_UNITS)?), None, ok)
}

fn for_buyer<O: ItemOp>(buyer: Bytes, op: O) -> Items<O> {
    Items::one(buyer, op, Creation::default())
}

fn units<O: ItemOp<Reply = u64>>(outcomes: Outcomes<O>, _: bool) -> Result<Reply> {
    Items::<O>::only(outcomes).map(Reply::number)
}

fn claim(caller: &Caller, mut args: Args) -> Result<()> {
    let (buyer, order, mut units, mut hold_s) = (args.bytes()?, args.bytes()?, None, None);
    args.options(|args| {
        Ok(args.option("UNITS", 1..=MAX_UNITS, &mut units)?
            || args.option("HOLD", 1..=MAX_HOLD_S, &mut hold_s)?)
    })?;
    let claim =
        ClaimOrder { order, units: units.unwrap_or(1), hold_ms: hold_s.map(|seconds| seconds * 1000) };
    calls::make(caller, for_buyer(buyer, claim), None, |outcomes, _| {
        Ok(Reply::word(match Items::<ClaimOrder>::only(outcomes)? {
            Ruling::Granted => "GRANTED",
            Ruling::Limit => "LIMIT",
            Ruling::SoldOut => "SOLDOUT",
            Ruling::Released => "RELEASED",
        }))
    })
}

fn confirm(caller: &Caller, mut args: Args) -> Result<()> {
    calls::make(caller, for_buyer(args.bytes()?, ConfirmOrder(args.bytes()?)), None, |outcomes, _| {
        Ok(Reply::word(if Items::<ConfirmOrder>::only(outcomes)? { "OK" } else { "RELEASED" }))
    })
}

fn release(caller: &Caller, mut args: Args) -> Result<()> {
    calls::make(caller, for_buyer(args.bytes()?, ReleaseOrder(args.bytes()?)), None, units::<ReleaseOrder>)
}

fn claimed(caller: &Caller, mut args: Args) -> Result<()> {
    calls::make(caller, for_buyer(args.bytes()?, Claimed), None, units::<Claimed>)
}

fn claims(caller: &Caller, mut args: Args) -> Result<()> {
    let (cursor, mut count) = (args.cursor()?, None);
    args.options(|args| args.option("COUNT", 1..=u64::MAX, &mut count))?;
    let scan = Scan::<ListedOrder>::new(cursor, count.unwrap_or(Scan::<ListedOrder>::DEFAULT_COUNT), None);
    calls::make(caller, scan, None, |(cursor, orders), _| {
        let row = |ListedOrder { buyer, order, units, confirmed }| {
            let state = Reply::text(if confirmed { "confirmed" } else { "held" });
            Reply::Array(vec![Reply::Bulk(buyer), Reply::Bulk(order), Reply::number(units), state])
        };
        Ok(Reply::Array(vec![Reply::text(cursor), Reply::Array(orders.into_iter().map(row).collect())]))
    })
}

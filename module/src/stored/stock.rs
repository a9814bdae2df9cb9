//! A stock's part: a hash of its units and its buyers' orders. A buyer's part alone decides their claim.

use bytes::Bytes;
use hotsplit::manifest::{Manifest, Part};
use hotsplit::wire::{self, Class, Item, ItemOp, Outcome};
use hotsplit::{Error, Result};
use serde::{Deserialize, Serialize};

use super::Store;
use super::buyer::{Buyer, State, StoredOrder};
use super::holds::{self, Holds};
use super::part::{OpenPart, World};

pub const HEADER_FIELD: &[u8] = b"#";
/// Low enough that the sum over all parts fits in 64 bits.
pub const MAX_UNITS: u64 = 1_000_000_000_000_000;
const MAX_REAPS_A_COMMAND: usize = 256;

/// Part of the stored header.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Books {
    pub units: u64,
    pub buyers: u64,
    pub raises: u64,
    pub holds: Holds,
}

impl Books {
    pub fn has_due_holds(&self, now_ms: i64) -> bool {
        self.holds.next_deadline.is_some_and(|deadline| deadline <= now_ms)
    }

    pub fn put_back(&mut self, units: u64) {
        self.units = self.units.saturating_add(units);
        self.raises += 1;
    }
}

pub fn reap(part: &mut OpenPart<impl Store>, now_ms: i64) -> Result<()> {
    for _ in 0..MAX_REAPS_A_COMMAND {
        let Some(name) = part.header.stock.holds.pop(part.store, now_ms)? else { break };
        part.is_header_changed = true;
        let mut buyer = Buyer::load(part.store, &name)?;
        buyer.release_due(part, now_ms);
        buyer.save(part);
    }
    Ok(())
}

pub fn serve<'a>(
    part: &mut OpenPart<impl Store>,
    items: &'a [Item],
    world: &mut impl World,
) -> Result<Vec<Outcome>> {
    if wire::class_of(items) != Class::Read {
        reap(part, world.now_ms())?;
    }
    // Each buyer is read and written once, however many of the items are theirs.
    let (mut buyers, mut places) = (Vec::with_capacity(items.len()), foldhash::HashMap::default());
    let mut serve = |item: &'a Item| {
        let place = match places.get(&item.name) {
            Some(&place) => place,
            None => {
                buyers.push(Buyer::load(part.store, &item.name)?);
                places.extend((items.len() > 1).then_some((&item.name, buyers.len() - 1)));
                buyers.len() - 1
            }
        };
        serve_one(part, &mut buyers[place], item, world)
    };
    let outcomes = items.iter().map(|item| serve(item).unwrap_or_else(Outcome::Failed)).collect();
    buyers.into_iter().for_each(|buyer| buyer.save(part));
    Ok(outcomes)
}

fn serve_one(
    part: &mut OpenPart<impl Store>,
    buyer: &mut Buyer,
    item: &Item,
    world: &mut impl World,
) -> Result<Outcome> {
    let now_ms = world.now_ms();
    if let Some(elsewhere) = (!buyer.is_stored).then(|| part.elsewhere(&item.name)).flatten() {
        return Ok(elsewhere);
    }
    if item.op == ItemOp::Claimed {
        return Ok(Outcome::Units(buyer.held(now_ms)));
    }
    buyer.release_due(part, now_ms);
    match &item.op {
        ItemOp::Claim { order, units, hold_ms } => claim(part, buyer, order, *units, *hold_ms, world),
        ItemOp::Confirm { order } => match buyer.find(order).map(|index| &mut buyer.orders[index].state) {
            None => Err(Error::invalid("no such order")),
            Some(State::Released) => Ok(Outcome::Released),
            Some(state) => {
                buyer.is_changed |= std::mem::replace(state, State::Confirmed) != State::Confirmed;
                Ok(Outcome::Confirmed)
            }
        },
        ItemOp::Release { order } => match buyer.find(order) {
            None => buyer
                .add(StoredOrder { id: order.clone(), units: 0, state: State::Released })
                .map(|()| Outcome::Units(0)),
            Some(index) => {
                let units = buyer.release(index, part);
                if units > 0 {
                    world.net_rose();
                }
                Ok(Outcome::Units(units))
            }
        },
        _ => Err(part.manifest.kind.wrong_type()),
    }
}

fn claim(
    part: &mut OpenPart<impl Store>,
    buyer: &mut Buyer,
    order: &Bytes,
    units: u64,
    hold_ms: Option<u64>,
    world: &mut impl World,
) -> Result<Outcome> {
    let now_ms = world.now_ms();
    if units == 0 || hold_ms == Some(0) {
        return Err(Error::invalid("the units and the hold must be more than zero"));
    }
    if let Some(index) = buyer.find(order) {
        return resend(&buyer.orders[index], units, hold_ms.is_some());
    }
    if buyer.held(now_ms).saturating_add(units) > part.manifest.limit {
        return Ok(Outcome::Limit);
    }
    let books = &part.header.stock;
    if books.units < units {
        if books.has_due_holds(now_ms) {
            return Ok(Outcome::Busy);
        }
        let own_net = wire::net(books.units.into(), &part.header.flows, &part.manifest.parts);
        let is_sold_out = !part.manifest.moving && world.are_other_nets_below(i128::from(units) - own_net);
        return Ok(if is_sold_out { Outcome::SoldOut } else { Outcome::Short });
    }
    let deadline = hold_ms.map(|hold_ms| holds::deadline(now_ms, hold_ms));
    buyer.add(StoredOrder {
        id: order.clone(),
        units,
        state: deadline.map_or(State::Confirmed, State::Held),
    })?;
    part.header_mut().stock.units -= units;
    if let Some(deadline) = deadline {
        part.header.stock.holds.push(part.store, deadline, buyer.name)?;
    }
    Ok(Outcome::Granted)
}

/// `GRANTED` tells the caller that it has what it asked for, so a resend must ask for no other.
/// A confirmed order may be resent with its hold, since the confirmation may have overtaken the resend.
fn resend(order: &StoredOrder, units: u64, asks_for_hold: bool) -> Result<Outcome> {
    match order.state {
        State::Released => Ok(Outcome::Released),
        _ if order.units != units => Err(Error::invalid(format_args!(
            "the order was granted with UNITS {}, not {units}: resend it as it was, or use a new order id",
            order.units
        ))),
        State::Held(_) if !asks_for_hold => Err(Error::invalid(
            "the order is only held: resend it with HOLD, or make it final with HOTSPLIT.CONFIRM",
        )),
        _ => Ok(Outcome::Granted),
    }
}

pub fn restock(part: &mut OpenPart<impl Store>, units: u64, world: &mut impl World) -> Result<()> {
    if units == 0 || part.header.stock.units.saturating_add(units) > MAX_UNITS {
        return Err(Error::invalid(format_args!(
            "the stock would overflow: a part holds from 1 to {MAX_UNITS} units"
        )));
    }
    part.header_mut().stock.put_back(units);
    world.net_rose();
    Ok(())
}

/// Gives up to `units`, and returns all that this part has ever given to that one.
pub fn give(part: &mut OpenPart<impl Store>, to: Part, units: u64) -> u64 {
    let is_taker = to != part.me && part.manifest.targets().contains(&to);
    let units = if is_taker { units.min(part.header.stock.units) } else { 0 };
    if units > 0 {
        let header = part.header_mut();
        header.stock.units -= units;
        header.flow(to).units_given = header.flow(to).units_given.saturating_add(units);
    }
    wire::flow_with(&part.header.flows, to).units_given
}

/// Takes in whatever of the running total is new, so a repeat or a late credit adds nothing.
pub fn credit(part: &mut OpenPart<impl Store>, from: Part, total: u64) {
    let new = total.saturating_sub(wire::flow_with(&part.header.flows, from).units_received);
    if new > 0 {
        let header = part.header_mut();
        header.flow(from).units_received = total;
        header.stock.units = header.stock.units.saturating_add(new);
    }
}

/// The part's net, and the Unix time at which a hold may raise it. `None` if no bound is known.
pub fn leased_net(
    store: &mut impl Store,
    manifest: &Manifest,
    slot: u16,
    now_ms: i64,
) -> Result<Option<(i64, Option<i64>)>> {
    let Ok(part) = OpenPart::open(store, manifest, slot)? else { return Ok(None) };
    let books = &part.header.stock;
    let net = i64::try_from(wire::net(books.units.into(), &part.header.flows, &manifest.parts)).ok();
    Ok(net.filter(|_| !books.has_due_holds(now_ms)).map(|net| (net, books.holds.next_deadline)))
}

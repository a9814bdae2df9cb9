//! A stock's part: a hash of its units and its buyers' orders. A buyer's part alone decides their claim.

use bytes::Bytes;
use hotsplit::manifest::{Manifest, Part};
use hotsplit::wire::{self, Class, Item, ItemOp, Order, Outcome, Scanned};
use hotsplit::{Error, Result};
use serde::{Deserialize, Serialize};

use super::holds::{self, Holds};
use super::part::{OpenPart, World};
use super::{Store, decode, encode};

pub const HEADER_FIELD: &[u8] = b"#";
/// Low enough that the sum over all parts fits in 64 bits.
pub const MAX_UNITS: u64 = 1_000_000_000_000_000;
const MAX_ORDERS_A_BUYER: usize = 10_000;
const MAX_ORDER_BYTES_A_BUYER: usize = 1 << 20;
const MAX_REAPS_A_COMMAND: usize = 256;

/// Part of the stored header.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Books {
    pub units: u64,
    pub buyers: u64,
    pub raises: u64,
    holds: Holds,
}

impl Books {
    pub fn has_due_holds(&self, now_ms: i64) -> bool {
        self.holds.next_deadline.is_some_and(|deadline| deadline <= now_ms)
    }

    fn put_back(&mut self, units: u64) {
        self.units = self.units.saturating_add(units);
        self.raises += 1;
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum State {
    Confirmed,
    /// Until this Unix time in milliseconds.
    Held(i64),
    Released,
}

/// A buyer's field holds a list of these.
#[derive(Clone, Serialize, Deserialize)]
struct StoredOrder {
    id: Bytes,
    units: u64,
    state: State,
}

impl StoredOrder {
    fn is_due(&self, now_ms: i64) -> bool {
        matches!(self.state, State::Held(deadline) if deadline <= now_ms)
    }

    fn holds_units(&self, now_ms: i64) -> bool {
        self.state != State::Released && !self.is_due(now_ms)
    }
}

fn field(buyer: &[u8]) -> smallvec::SmallVec<[u8; 64]> {
    b"b".iter().chain(buyer).copied().collect()
}

struct Buyer<'a> {
    name: &'a [u8],
    orders: Vec<StoredOrder>,
    is_stored: bool,
    is_changed: bool,
}

impl<'a> Buyer<'a> {
    fn load(store: &mut impl Store, name: &'a [u8]) -> Result<Self> {
        let orders = store.with_field(&field(name), decode).transpose()?;
        Ok(Self { name, is_stored: orders.is_some(), orders: orders.unwrap_or_default(), is_changed: false })
    }

    fn save(self, part: &mut OpenPart<impl Store>) {
        if self.is_changed {
            part.store.set_field(&field(self.name), Some(&encode(&self.orders)));
            part.header_mut().stock.buyers += u64::from(!self.is_stored);
        }
    }

    fn held(&self, now_ms: i64) -> u64 {
        self.orders
            .iter()
            .filter(|order| order.holds_units(now_ms))
            .fold(0, |sum, order| sum.saturating_add(order.units))
    }

    fn find(&self, id: &[u8]) -> Option<usize> {
        self.orders.iter().position(|order| order.id == id)
    }

    fn release(&mut self, index: usize, part: &mut OpenPart<impl Store>) -> u64 {
        let order = &mut self.orders[index];
        if order.state == State::Released {
            return 0;
        }
        (order.state, self.is_changed) = (State::Released, true);
        part.header_mut().stock.put_back(order.units);
        order.units
    }

    /// This needs no revocation: a lease on the part's net ends at the next deadline by itself.
    fn release_due(&mut self, part: &mut OpenPart<impl Store>, now_ms: i64) {
        for index in 0..self.orders.len() {
            if self.orders[index].is_due(now_ms) {
                self.release(index, part);
            }
        }
    }

    fn add(&mut self, order: StoredOrder) -> Result<()> {
        if self.orders.len() >= MAX_ORDERS_A_BUYER {
            return Err(Error::invalid(format_args!(
                "a buyer can have at most {MAX_ORDERS_A_BUYER} orders, released ones included"
            )));
        }
        if self.orders.iter().chain([&order]).map(|order| order.id.len()).sum::<usize>()
            > MAX_ORDER_BYTES_A_BUYER
        {
            return Err(Error::invalid(format_args!(
                "a buyer's order ids can take at most {MAX_ORDER_BYTES_A_BUYER} bytes in all"
            )));
        }
        self.orders.push(order);
        self.is_changed = true;
        Ok(())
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
        return Ok(if buyer.orders[index].state == State::Released {
            Outcome::Released
        } else {
            Outcome::Granted
        });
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

/// Buyers, with their orders as stored.
pub fn scan_entries(store: &mut impl Store, position: u64, count: u64) -> Result<(u64, super::Scanned)> {
    let (position, fields) = store.scan(position, count, Some(b"b*"))?;
    Ok((position, fields.into_iter().map(|(field, orders)| (field.slice(1..), orders)).collect()))
}

pub fn scan(store: &mut impl Store, position: u64, count: u64, now_ms: i64) -> Result<(u64, Scanned)> {
    let (position, buyers) = scan_entries(store, position, count)?;
    let mut found = Vec::new();
    for (buyer, orders) in buyers {
        let orders =
            decode::<Vec<StoredOrder>>(&orders)?.into_iter().filter(|order| order.holds_units(now_ms));
        found.extend(orders.map(|StoredOrder { id, units, state }| Order {
            buyer: buyer.clone(),
            order: id,
            units,
            confirmed: state == State::Confirmed,
        }));
    }
    Ok((position, Scanned::Orders(found)))
}

pub fn take_buyer(part: &mut OpenPart<impl Store>, name: &[u8]) -> Option<Bytes> {
    let orders = part.store.with_field(&field(name), Bytes::copy_from_slice)?;
    part.store.set_field(&field(name), None);
    part.header_mut().stock.buyers = part.header.stock.buyers.saturating_sub(1);
    Some(orders)
}

pub fn put_buyer(part: &mut OpenPart<impl Store>, name: &[u8], orders: &[u8]) -> Result<()> {
    let orders: Vec<StoredOrder> = decode(orders)?;
    for order in &orders {
        if let State::Held(deadline) = order.state {
            part.header.stock.holds.push(part.store, deadline, name)?;
        }
    }
    Buyer { name, orders, is_stored: false, is_changed: true }.save(part);
    Ok(())
}

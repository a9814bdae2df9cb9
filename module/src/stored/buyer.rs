//! A buyer's orders, which are one field of a stock's part.

use bytes::Bytes;
use hotsplit::wire::{Order, Scanned};
use hotsplit::{Error, Result};
use serde::{Deserialize, Serialize};

use super::part::OpenPart;
use super::{Store, decode, encode};

const MAX_ORDERS_A_BUYER: usize = 10_000;
const MAX_ORDER_BYTES_A_BUYER: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum State {
    Confirmed,
    /// Until this Unix time in milliseconds.
    Held(i64),
    Released,
}

/// A buyer's field holds a list of these.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredOrder {
    pub id: Bytes,
    pub units: u64,
    pub state: State,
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

pub struct Buyer<'a> {
    pub name: &'a [u8],
    pub orders: Vec<StoredOrder>,
    pub is_stored: bool,
    pub is_changed: bool,
}

impl<'a> Buyer<'a> {
    pub fn load(store: &mut impl Store, name: &'a [u8]) -> Result<Self> {
        let orders = store.with_field(&field(name), decode).transpose()?;
        Ok(Self { name, is_stored: orders.is_some(), orders: orders.unwrap_or_default(), is_changed: false })
    }

    pub fn save(self, part: &mut OpenPart<impl Store>) {
        if self.is_changed {
            part.store.set_field(&field(self.name), Some(&encode(&self.orders)));
            part.header_mut().stock.buyers += u64::from(!self.is_stored);
        }
    }

    pub fn held(&self, now_ms: i64) -> u64 {
        self.orders
            .iter()
            .filter(|order| order.holds_units(now_ms))
            .fold(0, |sum, order| sum.saturating_add(order.units))
    }

    pub fn find(&self, id: &[u8]) -> Option<usize> {
        self.orders.iter().position(|order| order.id == id)
    }

    pub fn release(&mut self, index: usize, part: &mut OpenPart<impl Store>) -> u64 {
        let order = &mut self.orders[index];
        if order.state == State::Released {
            return 0;
        }
        (order.state, self.is_changed) = (State::Released, true);
        part.header_mut().stock.put_back(order.units);
        order.units
    }

    /// This needs no revocation: a lease on the part's net ends at the next deadline by itself.
    pub fn release_due(&mut self, part: &mut OpenPart<impl Store>, now_ms: i64) {
        for index in 0..self.orders.len() {
            if self.orders[index].is_due(now_ms) {
                self.release(index, part);
            }
        }
    }

    pub fn add(&mut self, order: StoredOrder) -> Result<()> {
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

pub fn take(part: &mut OpenPart<impl Store>, name: &[u8]) -> Option<Bytes> {
    let orders = part.store.with_field(&field(name), Bytes::copy_from_slice)?;
    part.store.set_field(&field(name), None);
    part.header_mut().stock.buyers = part.header.stock.buyers.saturating_sub(1);
    Some(orders)
}

pub fn put(part: &mut OpenPart<impl Store>, name: &[u8], orders: &[u8]) -> Result<()> {
    let orders: Vec<StoredOrder> = decode(orders)?;
    for order in &orders {
        if let State::Held(deadline) = order.state {
            part.header.stock.holds.push(part.store, deadline, name)?;
        }
    }
    Buyer { name, orders, is_stored: false, is_changed: true }.save(part);
    Ok(())
}

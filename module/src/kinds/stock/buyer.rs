//! A buyer's orders, which are one field of a stock's part.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use hotsplit_core::kinds::stock::ListedOrder;
use hotsplit_core::{Error, ErrorExt, Result};

use super::shelf::Shelf;
use crate::ports::{Entries, Store};
use crate::stored::{decode, encode};

const MAX_ORDERS_A_BUYER: usize = 10_000;
const MAX_ORDER_BYTES_A_BUYER: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum OrderState {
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
    pub state: OrderState,
}

impl StoredOrder {
    fn is_due(&self, now_ms: i64) -> bool {
        matches!(self.state, OrderState::Held(deadline) if deadline <= now_ms)
    }

    fn holds_units(&self, now_ms: i64) -> bool {
        self.state != OrderState::Released && !self.is_due(now_ms)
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
    pub fn load(store: &mut dyn Store, name: &'a [u8]) -> Result<Self> {
        let orders = store.with_field(&field(name), decode).transpose()?;
        Ok(Self { name, is_stored: orders.is_some(), orders: orders.unwrap_or_default(), is_changed: false })
    }

    pub fn save(self, shelf: &mut Shelf) {
        if self.is_changed {
            shelf.part.store.set_field(&field(self.name), Some(&encode(&self.orders)));
            shelf.books.buyers += u64::from(!self.is_stored);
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

    pub fn release(&mut self, index: usize, shelf: &mut Shelf) -> u64 {
        let order = &mut self.orders[index];
        if order.state == OrderState::Released {
            return 0;
        }
        (order.state, self.is_changed) = (OrderState::Released, true);
        shelf.books.put_back(order.units);
        order.units
    }

    /// This needs no revocation: a lease on the part's net ends at the next deadline by itself.
    pub fn release_due(&mut self, shelf: &mut Shelf, now_ms: i64) {
        for index in 0..self.orders.len() {
            if self.orders[index].is_due(now_ms) {
                self.release(index, shelf);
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
pub fn scan_entries(store: &mut dyn Store, position: u64, count: u64) -> Result<(u64, Entries)> {
    let (position, fields) = store.scan(position, count, Some(b"b*"))?;
    Ok((position, fields.into_iter().map(|(field, orders)| (field.slice(1..), orders)).collect()))
}

pub fn scan(
    store: &mut dyn Store,
    position: u64,
    count: u64,
    now_ms: i64,
) -> Result<(u64, Vec<ListedOrder>)> {
    let (position, buyers) = scan_entries(store, position, count)?;
    let mut found = Vec::new();
    for (buyer, orders) in buyers {
        let orders =
            decode::<Vec<StoredOrder>>(&orders)?.into_iter().filter(|order| order.holds_units(now_ms));
        found.extend(orders.map(|StoredOrder { id, units, state }| ListedOrder {
            buyer: buyer.clone(),
            order: id,
            units,
            confirmed: state == OrderState::Confirmed,
        }));
    }
    Ok((position, found))
}

pub fn take(shelf: &mut Shelf, name: &[u8]) -> Option<Bytes> {
    let orders = shelf.part.store.with_field(&field(name), Bytes::copy_from_slice)?;
    shelf.part.store.set_field(&field(name), None);
    shelf.books.buyers = shelf.books.buyers.saturating_sub(1);
    Some(orders)
}

pub fn put(shelf: &mut Shelf, name: &[u8], orders: &[u8]) -> Result<()> {
    let orders: Vec<StoredOrder> = decode(orders)?;
    for order in &orders {
        if let OrderState::Held(deadline) = order.state {
            shelf.books.holds.push(shelf.part.store, deadline, name)?;
        }
    }
    Buyer { name, orders, is_stored: false, is_changed: true }.save(shelf);
    Ok(())
}

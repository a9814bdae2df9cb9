//! Buyers of a stock, and what its answers promise them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use hotsplit::Result;
use hotsplit::wire::{Answer, Call, ItemOp, Outcome};

use super::client::Client;
use super::net::World;

const LIMIT: u64 = 3;
const BUYERS: u64 = 10;
const MAX_HOLD_MS: u64 = 60;

#[derive(Clone)]
pub struct Sale {
    units: u64,
    /// For each order whose fate an answer has settled: whether it holds its units.
    promised: Rc<RefCell<BTreeMap<Bytes, bool>>>,
}

impl Sale {
    pub fn new(world: &World, units: u64) -> Self {
        world.cluster().audit.stocked = units;
        Self { units, promised: Rc::default() }
    }

    pub async fn create(&self, client: &mut Client) -> Result<Answer> {
        let creation = client.creation();
        client.call(Call::Stock { units: self.units, limit: LIMIT, replicas: None, creation }).await
    }

    pub async fn claim(
        &self,
        client: &mut Client,
        (buyer, order): (&str, &Bytes),
        units: u64,
        hold_ms: Option<u64>,
    ) -> Result<Outcome> {
        let world = client.world.clone();
        let checks = world.cluster().audit.left.len();
        let failovers = world.cluster().failovers();
        world.cluster().check_stock();
        let outcome = client.item(buyer, ItemOp::Claim { order: order.clone(), units, hold_ms }).await?;
        // A failover puts back the units of unacknowledged claims, and tells no part that it did.
        if outcome == Outcome::SoldOut && world.cluster().failovers() == failovers {
            let least = world.cluster().audit.left[checks..].iter().copied().min();
            assert!(least < Some(units), "SOLDOUT for {units} units, with at least {least:?} left");
        }
        if outcome == Outcome::Granted && hold_ms.is_none() {
            self.promised.borrow_mut().insert(order.clone(), true);
        }
        Ok(outcome)
    }

    /// One order, from its claim to its end, or else a restock.
    pub async fn shop(&self, client: &mut Client) {
        let world = client.world.clone();
        if world.chance(0.1) {
            return drop(client.call(Call::Restock(1 + world.below(3))).await);
        }
        let (buyer, order) = (world.below(BUYERS).to_string(), Bytes::from(world.below(1 << 60).to_string()));
        let (units, hold_ms) =
            (1 + world.below(LIMIT), world.chance(0.4).then(|| 1 + world.below(MAX_HOLD_MS)));
        if self.claim(client, (&buyer, &order), units, hold_ms).await.is_err() {
            _ = self.claim(client, (&buyer, &order), units, hold_ms).await;
        }
        if hold_ms.is_some()
            && world.chance(0.5)
            && let Ok(outcome) = client.item(&buyer, ItemOp::Confirm { order: order.clone() }).await
        {
            self.promised.borrow_mut().insert(order.clone(), outcome == Outcome::Confirmed);
        }
        if world.chance(0.35) {
            self.promised.borrow_mut().remove(&order);
            if client.item(&buyer, ItemOp::Release { order: order.clone() }).await.is_ok() {
                self.promised.borrow_mut().insert(order, false);
            }
        }
    }

    /// For a stock at rest: the answers hold, and every unit that is left can be claimed.
    pub async fn check(&self, client: &mut Client) {
        let world = client.world.clone();
        world.executor.sleep(1000 * (MAX_HOLD_MS + 100)).await;
        world.cluster().check_stock();
        for (order, &is_held) in self.promised.borrow().iter() {
            let is_stored = world.cluster().audit.orders.iter().any(|stored| stored.order == order);
            assert_eq!(is_stored, is_held, "order {order:?} is not as its buyer was told");
        }
        let mut left = *world.cluster().audit.left.last().unwrap();
        assert_eq!(client.call(Call::Count).await, Ok(Answer::Number(Some(left as i64))));
        loop {
            let (buyer, units) = (format!("last {left}"), left.clamp(1, LIMIT));
            let outcome = self.claim(client, (&buyer, &buyer.clone().into()), units, None).await;
            assert_eq!(outcome, Ok(if left > 0 { Outcome::Granted } else { Outcome::SoldOut }));
            let Some(rest) = left.checked_sub(units) else { return };
            left = rest;
        }
    }
}

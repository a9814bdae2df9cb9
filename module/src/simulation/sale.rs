//! Buyers of a stock, and what its answers promise them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::{join_all, join4};
use hotsplit_core::Result;
use hotsplit_core::kinds::stock::{ClaimOrder, ReleaseOrder};

use super::app::{self, any_parts, fair, is_refused, repeat, words};
use super::faults::{self, FAILURES};
use super::world::{LEASE, MS, NEVER, below, chance, now, sleep, world};
use crate::ports::Micros;

const LIMIT: u64 = 3;
const BUYERS: u64 = 10;
const HOLD: Micros = 1000 * MS;
/// Deadlines are rounded up.
const LONGEST_HOLD: Micros = HOLD + 101 * MS;

/// What is known of one order, from the answers alone.
#[derive(Clone, Copy, Debug)]
struct Purchase {
    buyer: u64,
    units: u64,
    /// It surely holds its units from the first time to the second.
    held: (Micros, Micros),
    /// From then on, it surely holds none.
    free_at: Micros,
}

#[derive(Default)]
struct Sale {
    units: u64,
    /// The units of each restock that was not refused, and when it was acknowledged.
    restocks: RefCell<Vec<(u64, Micros)>>,
    /// By id, which is the time of the first claim.
    orders: RefCell<BTreeMap<Micros, Purchase>>,
    is_created: Cell<bool>,
}

impl Sale {
    async fn create(&self) {
        let outcome = app::write(&format!("stock {} LIMIT {LIMIT} PARTS {}", self.units, any_parts())).await;
        assert!(fair(outcome).is_err() || !self.is_created.replace(true), "the stock was created twice");
    }

    /// The units that were surely stocked by then. With `NEVER`, all that may have been.
    fn stocked(&self, at: Micros) -> u64 {
        self.units + self.restocks.borrow().iter().filter(|more| more.1 <= at).map(|more| more.0).sum::<u64>()
    }

    fn sum(&self, counts: impl Fn(Micros, &Purchase) -> bool) -> u64 {
        self.orders
            .borrow()
            .iter()
            .filter(|&(&id, order)| counts(id, order))
            .map(|(_, order)| order.units)
            .sum()
    }

    /// Notes what an answer has shown, and checks that too much is not promised.
    fn update(&self, id: Micros, change: impl FnOnce(&mut Purchase)) {
        change(self.orders.borrow_mut().get_mut(&id).unwrap());
        let (at, buyer) = (now(), self.orders.borrow()[&id].buyer);
        let is_held = |order: &Purchase| (order.held.0..order.held.1).contains(&at);
        assert!(self.sum(|_, order| is_held(order)) <= self.stocked(NEVER), "the stock is oversold");
        assert!(
            self.sum(|_, order| is_held(order) && order.buyer == buyer) <= LIMIT,
            "a buyer is over the limit"
        );
    }

    async fn claim(&self, id: Micros, is_hold: bool) -> Result<String> {
        let (Purchase { buyer, units, .. }, began) = (self.orders.borrow()[&id], now());
        let op = ClaimOrder { order: id.to_string().into(), units, hold_ms: is_hold.then_some(HOLD / MS) };
        let line = format!("claim {buyer} {id} UNITS {units} {}", if is_hold { "HOLD 1" } else { "" });
        let ruling = fair(match chance(0.5) {
            true => {
                app::call_for(&buyer.to_string(), op).await.map(|ruling| format!("{ruling:?}").to_uppercase())
            }
            false => app::write(&line).await.map(|reply| words(reply).concat()),
        })?;
        let may_hold = |other, order: &Purchase| other != id && order.free_at > began;
        match &*ruling {
            "GRANTED" => {
                self.update(id, |order| order.held = (now(), if is_hold { id + HOLD - MS } else { NEVER }))
            }
            "RELEASED" => assert!(is_hold && now() >= id + HOLD - MS, "order {id} was released by nobody"),
            // A failover puts back the units of unacknowledged claims, which other nodes see within a lease.
            _ if faults::may_be_lost(began - LEASE, now()) => {}
            "SOLDOUT" => {
                assert!(self.sum(may_hold) + units > self.stocked(began), "order {id} is not sold out")
            }
            _ => {
                let own = self.sum(|other, order| may_hold(other, order) && order.buyer == buyer);
                assert!(own + units > LIMIT, "order {id} is within the limit");
            }
        }
        Ok(ruling)
    }

    fn order(&self, buyer: u64, units: u64) -> Micros {
        let id = now();
        self.orders.borrow_mut().insert(id, Purchase { buyer, units, held: (NEVER, NEVER), free_at: NEVER });
        id
    }

    /// One order, from its claim to its end.
    async fn shop(&self) {
        let (buyer, is_hold) = (below(BUYERS), chance(0.4));
        let id = self.order(buyer, 1 + below(LIMIT));
        let mut ruling = self.claim(id, is_hold).await;
        if ruling.is_err() {
            ruling = self.claim(id, is_hold).await;
        } else if ruling.as_deref() != Ok("GRANTED") && world().last_silence.get() < id {
            // A refusal stores nothing, so it is final only if no earlier attempt can still be granted.
            self.update(id, |order| order.free_at = now());
        }
        if is_hold && chance(0.5) {
            sleep(if chance(0.2) { HOLD - below(20 * MS) } else { 0 }).await;
            match fair(app::write(&format!("confirm {buyer} {id}")).await).map(words).as_deref() {
                Ok([reply]) if reply == "OK" => self.update(id, |order| order.held = (now(), NEVER)),
                Ok(_) => self.update(id, |order| order.free_at = now()),
                Err(error) => {
                    assert!(ruling.as_deref() != Ok("GRANTED") || !error.to_string().starts_with("ERR"))
                }
            }
        } else if is_hold && ruling.as_deref() == Ok("GRANTED") {
            self.update(id, |order| order.free_at = now() + LONGEST_HOLD);
        }
        if chance(0.35) {
            self.release(buyer, id).await;
        }
    }

    async fn release(&self, buyer: u64, id: Micros) {
        self.update(id, |order| order.held.1 = order.held.1.min(now()));
        let outcome = match chance(0.5) {
            true => app::call_for(&buyer.to_string(), ReleaseOrder(id.to_string().into())).await.map(drop),
            false => app::write(&format!("release {buyer} {id}")).await.map(drop),
        };
        if fair(outcome).is_ok() {
            self.update(id, |order| order.free_at = order.free_at.min(now()));
        }
    }

    async fn restock(&self) {
        let (units, index) = (1 + below(3), self.restocks.borrow().len());
        self.restocks.borrow_mut().push((units, NEVER));
        let outcome = fair(app::write(&format!("restock {units}")).await);
        let acknowledged = if outcome.is_ok() { now() } else { NEVER };
        self.restocks.borrow_mut()[index] = (if is_refused(&outcome) { 0 } else { units }, acknowledged);
    }

    /// A scan lists each order that holds units throughout, and none that holds none.
    async fn list(&self) -> BTreeSet<Micros> {
        let began = now();
        let rows = app::scan("claims", 4).await.unwrap();
        let (listed, ended): (BTreeSet<_>, _) =
            (rows.iter().map(|row| row[1].parse().unwrap()).collect(), now());
        for (id, order) in self.orders.borrow().iter().filter(|_| !faults::may_be_stale(began)) {
            let is_right = match listed.contains(id) {
                true => order.free_at > began,
                false => order.held.0 > began || order.held.1 < ended,
            };
            assert!(is_right, "order {id} is not as its buyer was told: {order:?}");
        }
        listed
    }

    /// For a stock at rest: the answers hold, no unit is missing, and every unit that is left can be claimed.
    async fn close(&self) {
        app::settle().await;
        self.create().await;
        let listed = self.list().await;
        let mut left: u64 = words(app::read("count").await.unwrap())[0].parse().unwrap();
        let all = left + self.sum(|id, _| listed.contains(&id));
        assert!((self.stocked(now())..=self.stocked(NEVER)).contains(&all), "{all} units are accounted for");
        for buyer in 0..BUYERS {
            assert!(self.sum(|id, order| listed.contains(&id) && order.buyer == buyer) <= LIMIT);
        }
        for buyer in BUYERS.. {
            let units = left.clamp(1, LIMIT);
            let ruling = self.claim(self.order(buyer, units), false).await;
            assert_eq!(ruling.unwrap(), if left > 0 { "GRANTED" } else { "SOLDOUT" });
            let Some(rest) = left.checked_sub(units) else { break };
            left = rest;
        }
        // By now nodes say SOLDOUT from their leases, which a release must end.
        let late = self.order(2 * BUYERS + self.stocked(NEVER), 1);
        repeat(4, 10 * MS, async || assert_eq!(self.claim(late, false).await.unwrap(), "SOLDOUT")).await;
        let is_held = |(id, order): &(Micros, Purchase)| listed.contains(id) || order.buyer >= BUYERS;
        let (id, order) = self.orders.borrow().clone().into_iter().find(is_held).unwrap();
        self.release(order.buyer, id).await;
        assert_eq!(self.claim(late, false).await.unwrap(), "GRANTED");
        app::write("del").await.unwrap();
        app::check_no_part_is_left();
    }
}

pub async fn sell() {
    let sale = Sale { units: 1 + below(20), ..Sale::default() };
    faults::roughen(0.04);
    let admin = async |_| {
        repeat(2, 3 * MS, async || sale.create().await).await;
        repeat(below(3), LEASE, app::split).await;
    };
    let buyer =
        |_| repeat(6, 150 * MS, async || if chance(0.1) { sale.restock().await } else { sale.shop().await });
    let lister = repeat(2, LEASE, async || _ = sale.list().await);
    let mishaps = faults::keep_striking(FAILURES, below(3 * LEASE));
    join4(join_all((0..2).map(admin)), join_all((0..4).map(buyer)), lister, mishaps).await;
    sale.close().await;
}

pub async fn crash_during(change: &str, step: u64) {
    let sale = Sale { units: 6, ..Sale::default() };
    if change != "create" {
        app::write(&format!("stock 6 LIMIT {LIMIT}")).await.unwrap();
        repeat(2, MS, async || _ = sale.claim(sale.order(below(BUYERS - 1), 1), false).await).await;
    }
    world().steps_to_crash.set(Some(step));
    match change {
        "create" => sale.create().await,
        "transfer" => _ = sale.claim(sale.order(BUYERS - 1, LIMIT), false).await,
        "split" => _ = fair(app::write(&format!("split PARTS {}", 1 + below(3))).await),
        _ => _ = fair(app::write("del").await),
    }
    world().steps_to_crash.set(None);
    if change == "delete" {
        app::settle().await;
        app::write("del").await.unwrap();
        app::check_no_part_is_left();
    } else {
        // Either the next caller meets the unfinished change, or home must finish it alone.
        repeat(step % 2, MS, async || sale.shop().await).await;
        sale.close().await;
    }
}

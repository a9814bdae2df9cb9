//! Time, the network, the callers and the slot's moves: all that a seed decides.

use std::collections::BTreeMap;

use rand::prelude::*;

use super::history::{History, Op, Value, Violation};
use super::node::{Caller, LEASE, Node, Takeover};
use crate::lease::Micros;

pub const NODES: usize = 3;
const WRITERS: usize = 3;
/// One for each node's copy, and one for the bare key.
const READERS: usize = NODES + 1;
const TICK: Micros = 100_000;
const HEALS_AT: Micros = 7 * LEASE;
/// By then, whatever the faults delayed has arrived or timed out.
pub const CALM_AT: Micros = HEALS_AT + 3 * LEASE;
const LAST_CALL_AT: Micros = CALM_AT + LEASE / 2;
const ENDS_AT: Micros = LAST_CALL_AT + LEASE / 2;

type Event = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub rng: SmallRng,
    /// True time, which no node knows.
    pub now: Micros,
    events: BTreeMap<(Micros, u64), Event>,
    serial: u64,
    /// The share of messages that are lost, and likewise of those that are late or repeated.
    fault_rate: f64,
    /// Until then, all messages to each node are lost.
    deaf_until: [Micros; NODES],
    pub takeover: Takeover,
    pub nodes: [Node; NODES],
    pub owner: usize,
    former_owner: usize,
    /// Counts the slot's moves.
    pub epoch: u64,
    pub value: Option<Value>,
    history: History,
    unanswered: usize,
}

pub fn run(seed: u64, takeover: Takeover) -> Result<(), Violation> {
    let mut rng = SmallRng::seed_from_u64(seed);
    let mut world = World {
        nodes: std::array::from_fn(|_| Node::new(&mut rng)),
        fault_rate: [0.0, 0.05, 0.2][rng.random_range(0..3)],
        rng,
        now: 0,
        events: BTreeMap::new(),
        serial: 0,
        deaf_until: [0; NODES],
        takeover,
        owner: 0,
        former_owner: 1,
        epoch: 0,
        value: None,
        history: History::default(),
        unanswered: 0,
    };
    (0..NODES).for_each(|node| world.keep_ticking(node));
    (0..READERS + WRITERS).for_each(|caller| world.call_soon(caller));
    while let Some(((at, _), event)) = world.events.pop_first().filter(|((at, _), _)| *at < ENDS_AT) {
        world.now = at;
        event(&mut world);
    }
    world.history.check()?;
    (world.unanswered == 0).then_some(()).ok_or(Violation::Unanswered)
}

impl World {
    pub fn serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn after(&mut self, delay: Micros, event: impl FnOnce(&mut Self) + 'static) {
        let place = (self.now + delay.max(1), self.serial());
        self.events.insert(place, Box::new(event));
    }

    fn within(&mut self, most: Micros, event: impl FnOnce(&mut Self) + 'static) {
        let delay = self.rng.random_range(0..most);
        self.after(delay, event);
    }

    pub fn strikes(&mut self, rate: f64) -> bool {
        self.now < HEALS_AT && self.rng.random_bool(rate)
    }

    pub fn send(&mut self, to: usize, message: impl FnOnce(&mut Self) + Copy + 'static) {
        for _ in 0..=u8::from(self.strikes(self.fault_rate)) {
            if self.now >= self.deaf_until[to] && !self.strikes(self.fault_rate) {
                let most = if self.strikes(self.fault_rate) { LEASE * 5 / 4 } else { 2000 };
                self.within(most, message);
            }
        }
    }

    fn keep_ticking(&mut self, node: usize) {
        self.tick(node);
        let stall = if self.strikes(0.02) { self.rng.random_range(0..LEASE) } else { 0 };
        self.after(TICK + stall, move |world| world.keep_ticking(node));
    }

    fn call_soon(&mut self, id: usize) {
        self.within(if id < READERS { LEASE / 3 } else { 3 * LEASE }, move |world| {
            if world.now >= LAST_CALL_AT {
                return;
            }
            world.unanswered += 1;
            let caller = Caller { id, began: world.now };
            match id {
                ..NODES => world.read_copy(id, caller),
                NODES => world.read_at_home(caller),
                _ => world.write_amid_faults(caller),
            }
        });
    }

    /// The faults that matter are those near a write, so that is where they are aimed.
    fn write_amid_faults(&mut self, caller: Caller) {
        if self.strikes(0.4) {
            self.deaf_until[self.rng.random_range(0..NODES)] = self.now + self.rng.random_range(0..LEASE);
        }
        if self.strikes(0.3) {
            let most = [1000, LEASE][self.rng.random_range(0..2)];
            self.within(most, Self::move_slot);
        }
        let expires_at = self.rng.random_bool(0.3).then(|| self.now + self.rng.random_range(1..2 * LEASE));
        let value = Value { id: self.serial(), expires_at };
        let value = self.rng.random_bool(0.9).then_some(value);
        self.write(caller, value);
    }

    fn move_slot(&mut self) {
        let other = (self.owner + self.rng.random_range(1..NODES)) % NODES;
        let to = if self.rng.random() { self.former_owner } else { other };
        self.former_owner = std::mem::replace(&mut self.owner, to);
        self.epoch += 1;
        let is_failover = self.rng.random_bool(0.3);
        for node in [self.former_owner, to] {
            if is_failover {
                self.role_changed(node);
            } else if self.value.is_some() {
                // A migration deletes the key on one node, and restores it on the other.
                self.changed(node);
            }
        }
        if self.strikes(0.3) {
            self.within(LEASE / 2, Self::move_slot);
        }
    }

    /// `None` is an error, which is an answer only until the faults have passed.
    pub fn answer(&mut self, caller: Caller, op: Option<Op>) {
        self.unanswered -= usize::from(op.is_some() || caller.began < CALM_AT);
        op.into_iter().for_each(|op| self.history.record(caller.began, self.now, op));
        self.call_soon(caller.id);
    }
}

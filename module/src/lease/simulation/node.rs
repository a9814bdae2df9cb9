//! [`Home`], [`Copies`] and [`Tenure`], joined as [`crate::node`] joins them, for one key.

use rand::prelude::*;

use super::history::{Op, Value};
use super::world::{NODES, World};
use crate::lease::{Arrival, Copies, Fetch, Home, Micros, NodeId, Revocation, Strangers, Tenure};

pub const LEASE: Micros = 500_000;
const RESEND_AFTER: Micros = 60_000;
const FETCH_TIMEOUT: Micros = 2 * LEASE;
const KEY: &[u8] = b"key";
const SLOT: u16 = 0;
const COPY_MEMORY: usize = 1 << 20;
/// Any two clocks then differ by just under the 1/64 that a holder leaves.
const MAX_DRIFT: f64 = 0.0075;

/// How much of the takeover rule the nodes follow.
#[derive(Clone, Copy, PartialEq)]
pub enum Takeover {
    Whole,
    WithoutClearing,
    Removed,
}

#[derive(Clone, Copy)]
pub struct Caller {
    pub id: usize,
    pub began: Micros,
}

pub struct Node {
    clock_origin: Micros,
    clock_rate: f64,
    home: Home<(Caller, Op)>,
    copies: Copies<Caller, (), Option<Value>>,
    tenure: Tenure,
    /// The fetch that is under way.
    fetch: Option<u64>,
    /// For each revocation that is under way, the holders that it still waits for.
    awaited: Vec<(u64, usize)>,
}

impl Node {
    pub fn new(rng: &mut impl Rng) -> Self {
        Self {
            clock_origin: rng.random_range(0..100 * LEASE),
            clock_rate: 1.0 + MAX_DRIFT * f64::from(rng.random_range(-1..=1)),
            home: Home::default(),
            copies: Copies::default(),
            tenure: Tenure::default(),
            fetch: None,
            awaited: Vec::new(),
        }
    }
}

fn id(node: usize) -> NodeId {
    node.to_string().into()
}

/// Home's side.
impl World {
    fn clock(&self, node: usize) -> Micros {
        self.nodes[node].clock_origin + (self.now as f64 * self.nodes[node].clock_rate) as Micros
    }

    pub fn tick(&mut self, node: usize) {
        let (now, owned) = (self.clock(node), (self.owner == node).then_some((SLOT, SLOT)));
        if self.nodes[node].tenure.poll(owned.as_slice(), self.epoch, now, LEASE) {
            self.changed(node);
        }
        self.nodes[node].home.sweep(now).into_iter().for_each(|(_, id)| self.end(node, id));
        self.nodes[node].copies.sweep(now, COPY_MEMORY);
    }

    pub fn role_changed(&mut self, node: usize) {
        self.changed(node);
        self.nodes[node].tenure.reset();
    }

    pub fn changed(&mut self, node: usize) {
        self.open(node, None);
    }

    fn strangers(&self) -> Option<Strangers> {
        let now = self.clock(self.owner);
        (self.takeover != Takeover::Removed && !self.nodes[self.owner].tenure.is_steady(SLOT, now, LEASE))
            .then(|| Strangers { nodes: (0..NODES).map(id).collect(), until: now + LEASE })
    }

    fn open(&mut self, node: usize, strangers: Option<Strangers>) {
        let began = self.clock(node);
        let Some(Revocation { id: revocation, mut holders }) =
            self.nodes[node].home.written(KEY, began, strangers)
        else {
            return;
        };
        self.nodes[node].copies.revoke(KEY);
        holders.retain(|(holder, _)| *holder != id(node));
        if holders.is_empty() {
            return self.end(node, revocation);
        }
        if self.strikes(0.05) {
            // The relay has failed, and only the sweep is left to end the round.
            return;
        }
        for (index, (holder, until)) in holders.into_iter().enumerate() {
            let awaited = (revocation, index);
            self.nodes[node].awaited.push(awaited);
            self.revoke(node, holder.parse().unwrap(), awaited);
            let timeout = ((until - began) as f64 / self.nodes[node].clock_rate).ceil() as Micros;
            self.after(timeout, move |world| world.stop_awaiting(node, awaited));
        }
    }

    fn revoke(&mut self, node: usize, holder: usize, awaited: (u64, usize)) {
        if self.nodes[node].awaited.contains(&awaited) {
            self.send(holder, move |world| {
                world.nodes[holder].copies.revoke(KEY);
                world.send(node, move |world| world.stop_awaiting(node, awaited));
            });
            self.after(RESEND_AFTER, move |world| world.revoke(node, holder, awaited));
        }
    }

    fn stop_awaiting(&mut self, node: usize, awaited: (u64, usize)) {
        let all = &mut self.nodes[node].awaited;
        let Some(index) = all.iter().position(|other| *other == awaited) else { return };
        all.swap_remove(index);
        if all.iter().all(|other| other.0 != awaited.0) {
            self.end(node, awaited.0);
        }
    }

    fn end(&mut self, node: usize, revocation: u64) {
        let clear_until = self.clock(node) + LEASE;
        for (caller, op) in self.nodes[node].home.end(KEY, revocation, clear_until).unwrap_or_default() {
            self.answer(caller, Some(op));
        }
    }

    fn may_show(&mut self) -> bool {
        let (home, now) = (self.owner, self.clock(self.owner));
        if self.value.take_if(|value| value.is_expired(self.now)).is_some() {
            self.changed(home);
        }
        let needs_clearing =
            self.takeover == Takeover::Whole && self.nodes[home].home.needs_clearing(KEY, now);
        if let Some(strangers) = self.strangers().filter(|_| needs_clearing) {
            self.open(home, Some(strangers));
        }
        !self.nodes[home].home.is_round_open(KEY)
    }

    fn reply_when_settled(&mut self, caller: Caller, op: Op) {
        if self.nodes[self.owner].home.wait(KEY, (caller, op)).is_some() {
            self.answer(caller, Some(op));
        }
    }

    pub fn write(&mut self, caller: Caller, value: Option<Value>) {
        self.value = value;
        self.changed(self.owner);
        self.open(self.owner, self.strangers());
        self.reply_when_settled(caller, Op::Write(value));
    }

    pub fn read_at_home(&mut self, caller: Caller) {
        self.may_show();
        self.reply_when_settled(caller, Op::Read(self.value));
    }

    fn lease(&mut self, holder: usize, fetch: u64, kept: Option<Option<Value>>) {
        if !self.may_show() {
            return;
        }
        let life = self.value.and_then(|value| value.expires_at).map(|at| at - self.now);
        let lease = LEASE.min(life.unwrap_or(Micros::MAX));
        let until = self.clock(self.owner) + lease;
        let is_granted =
            self.strangers().is_none() && self.nodes[self.owner].home.grant(KEY, id(holder), until);
        let lease = if is_granted { lease } else { 0 };
        let content = (kept != Some(self.value)).then_some((self.value, size_of::<Value>()));
        self.send(holder, move |world| world.arrive(holder, fetch, Some(Arrival { content, lease, life })));
    }
}

/// A holder's side.
impl World {
    pub fn read_copy(&mut self, node: usize, caller: Caller) {
        let now = self.clock(node);
        let copies = &mut self.nodes[node].copies;
        let hit = copies.hit(KEY, now, None).map(|(&value, is_due)| (value, is_due));
        if hit.is_none_or(|(_, is_due)| is_due)
            && let Some(fetch) = copies.request(KEY, KEY, || (), hit.is_none().then_some((caller, None)), now)
        {
            self.fetch(node, fetch);
        }
        if let Some((value, _)) = hit {
            self.answer(caller, Some(Op::Read(value)));
        }
    }

    fn fetch(&mut self, node: usize, Fetch { kept, .. }: Fetch<(), Option<Value>>) {
        let fetch = self.serial();
        self.nodes[node].fetch = Some(fetch);
        self.insist(node, fetch, kept);
        self.after(FETCH_TIMEOUT, move |world| world.arrive(node, fetch, None));
    }

    fn insist(&mut self, node: usize, fetch: u64, kept: Option<Option<Value>>) {
        if self.nodes[node].fetch == Some(fetch) {
            self.send(self.owner, move |world| world.lease(node, fetch, kept));
            self.after(RESEND_AFTER, move |world| world.insist(node, fetch, kept));
        }
    }

    fn arrive(&mut self, node: usize, fetch: u64, arrival: Option<Arrival<Option<Value>>>) {
        if self.nodes[node].fetch.take_if(|current| *current == fetch).is_none() {
            return;
        }
        let now = self.clock(node);
        let delivery = self.nodes[node].copies.arrive(KEY, arrival, now, COPY_MEMORY);
        delivery.readers.into_iter().for_each(|reader| self.answer(reader, delivery.content.map(Op::Read)));
        delivery.next.into_iter().for_each(|next| self.fetch(node, next));
    }
}

//! The servers of one split key: requests map onto [`crate::stored`] as they do in [`crate::node`].
//!
//! Leases have a simulation of their own. Here they only keep their promise: what they cover may be
//! out of date until the round ends, and the write's reply waits for that.

use std::collections::BTreeMap;
use std::sync::Arc;

use hotsplit::Result;
use hotsplit::manifest::{Kind, Manifest, Part};
use hotsplit::placement::slot;
use hotsplit::topology::{Node, Topology};
use hotsplit::wire::{
    Class, ItemOp, Outcome, PartOp, PartReply, Reply, Request, Response, Step, View, Write,
};
use rand::prelude::*;

use super::audit::Audit;
use crate::lease::Micros;
use crate::stored::memory::Memory;
use crate::stored::{self, Shape, Store, manifest};

pub const KEY: &[u8] = b"key";
pub const MAX_SHARDS: usize = 5;
const LEASE: Micros = 500_000;
const MAX_ROUND: Micros = 3000;

#[derive(Clone, Default)]
pub struct Keys {
    /// Exists only in its own slot.
    pub key: Memory,
    pub part: Memory,
    /// Counts the requests served.
    offset: u64,
}

/// Each slot has a replica of its own, which promises less than one for a whole shard.
#[derive(Default)]
pub struct Slot {
    pub primary: Keys,
    replica: Keys,
    pub failovers: u64,
    /// Of the part's round.
    round_ends_at: Micros,
    /// By the manifest's version: the part's leased net, and when that lease ends.
    nets: BTreeMap<(u64, u64), (i64, Micros)>,
}

impl Slot {
    pub fn replicate(&mut self, keys: Keys) {
        if keys.offset >= self.replica.offset {
            self.replica = keys;
        }
    }
}

pub struct Served {
    pub response: Result<Response>,
    pub round_ends_at: Micros,
    /// What the replica must have before the reply.
    pub awaited: Option<Keys>,
}

pub struct Cluster {
    pub rng: SmallRng,
    pub now: Micros,
    pub topology: Arc<Topology>,
    pub slots: BTreeMap<u16, Slot>,
    pub manifest: Option<Arc<Manifest>>,
    /// Every part that a manifest has named.
    pub listed: Vec<Part>,
    pub audit: Audit,
    /// What holders may have until the key's round ends.
    old_manifest: Option<Arc<Manifest>>,
    round_ends_at: Micros,
}

impl Cluster {
    pub fn new(seed: u64) -> Self {
        let mut cluster = Self {
            rng: SmallRng::seed_from_u64(seed),
            now: 0,
            topology: Arc::default(),
            slots: BTreeMap::new(),
            manifest: None,
            listed: Vec::new(),
            audit: Audit::default(),
            old_manifest: None,
            round_ends_at: 0,
        };
        cluster.reshard();
        cluster
    }

    /// Deals the slots out afresh, so that some parts come to share a shard.
    pub fn reshard(&mut self) {
        let mut owners: Vec<usize> = (0..16).map(|range| range % MAX_SHARDS).collect();
        owners.shuffle(&mut self.rng);
        let ranges = (0..).zip(owners).map(|(range, owner)| (range * 1024, range * 1024 + 1023, owner));
        self.topology = Arc::new(Topology::cluster(vec![Node::default(); MAX_SHARDS], ranges.collect()));
    }

    pub fn slot(&mut self, slot: u16) -> &mut Slot {
        self.slots.entry(slot).or_default()
    }

    pub fn key(&mut self) -> &mut Memory {
        &mut self.slot(slot(KEY)).primary.key
    }

    pub fn now_ms(&self) -> i64 {
        (self.now / 1000) as i64
    }

    pub fn failovers(&self) -> u64 {
        self.slots.values().map(|slot| slot.failovers).sum()
    }

    pub fn fail_over(&mut self, slot: u16) {
        let slot = self.slot(slot);
        (slot.primary, slot.failovers) = (slot.replica.clone(), slot.failovers + 1);
        slot.nets.clear();
        self.read_manifest();
        self.check_stock();
    }

    /// For a write that a failover may rightly lose, so that the models need not allow for that.
    pub fn replicate_now(&mut self, slot: u16) {
        let slot = self.slot(slot);
        slot.primary.offset += 1;
        slot.replica = slot.primary.clone();
    }

    fn read_manifest(&mut self) {
        self.manifest = manifest::read(self.key()).unwrap();
        self.listed.extend(self.manifest.iter().flat_map(|manifest| manifest.all()));
    }

    pub fn serve(&mut self, slot: u16, request: &Request) -> Served {
        let Slot { primary, failovers, .. } = self.slot(slot);
        (primary.key.is_changed, primary.part.is_changed) = (false, false);
        (primary.offset, primary.part.scan_seed) = (primary.offset + 1, *failovers);
        let response = match request {
            Request::Part(view, op) => self.serve_part(slot, view, op),
            _ => self.serve_key(request),
        };
        if self.slot(slot).primary.key.is_changed {
            if self.round_ends_at <= self.now {
                self.old_manifest = self.manifest.clone();
                self.round_ends_at = self.now + self.rng.random_range(0..MAX_ROUND);
            }
            self.read_manifest();
        }
        let Keys { key, part, .. } = &self.slot(slot).primary;
        if key.is_changed || part.is_changed {
            self.check_stock();
        }
        let round_ends_at = match request {
            _ if request.class() == Class::Read || response == Ok(Response::NotYet) => 0,
            Request::Part(..) => self.slot(slot).round_ends_at,
            _ => self.round_ends_at,
        };
        let awaits_replica = response.as_ref().is_ok_and(|response| awaits_replica(request, response));
        Served { response, round_ends_at, awaited: awaits_replica.then(|| self.slot(slot).primary.clone()) }
    }

    fn serve_key(&mut self, request: &Request) -> Result<Response> {
        let (home, generation) = (Part { slot: slot(KEY), id: self.rng.random() }, self.rng.random());
        let is_round_open = self.now < self.round_ends_at;
        let Keys { key, part, .. } = &mut self.slot(home.slot).primary;
        match request {
            Request::Find if is_round_open => Ok(Response::NotYet),
            Request::Find => manifest::find(key).map(Response::Found),
            Request::Swap { from, to, ttl_s: None } => manifest::swap(key, *from, to.as_deref(), None),
            Request::Adopt => manifest::adopt(key, part, home, generation),
            Request::Dissolve(version) => manifest::dissolve(key, part, *version, home.slot),
            Request::Write { write: Write::Del, .. } if key.shape() == Shape::Hash => {
                manifest::find(key).map(Response::Found)
            }
            Request::Write { write: Write::Del, .. } => {
                let existed = key.shape() != Shape::Missing;
                key.delete();
                self.replicate_now(home.slot);
                Ok(Response::Reply(Reply::Integer(existed.into())))
            }
            _ => panic!("{request:?} is not simulated"),
        }
    }

    fn serve_part(&mut self, slot: u16, view: &View, op: &PartOp) -> Result<Response> {
        let leased = if self.now < self.round_ends_at { &self.old_manifest } else { &self.manifest };
        let manifest = match (view, leased) {
            (View::Given(manifest), _) => manifest.clone(),
            _ if self.rng.random_bool(0.05) => return Ok(Response::NotYet),
            (View::Leased(version), Some(leased)) if leased.version() == *version && leased.is_usable() => {
                leased.clone()
            }
            _ => return Ok(Response::Stale),
        };
        let shows_units = match op {
            PartOp::Items(items) => items.iter().any(|item| matches!(item.op, ItemOp::Claim { .. })),
            _ => matches!(op, PartOp::Survey | PartOp::Step(Step::Give { .. })),
        };
        if shows_units && self.now < self.slot(slot).round_ends_at {
            return Ok(Response::NotYet);
        }
        let mut part = std::mem::take(&mut self.slot(slot).primary.part);
        let mut world = Surroundings { cluster: self, manifest: &manifest, slot };
        let response = stored::apply(&mut part, &manifest, slot, op, &mut world);
        self.slot(slot).primary.part = part;
        if let Ok(Response::Part(_, reply)) = &response {
            let round_ends_at = self.slot(slot).round_ends_at;
            self.audit.note(op, reply, round_ends_at);
            if matches!(op, PartOp::Restock(_)) || (manifest.kind != Kind::Stock && !op.is_idempotent()) {
                self.replicate_now(slot);
            }
        }
        response
    }

    fn lease_net(&mut self, manifest: &Manifest, slot: u16) {
        let (now, now_ms) = (self.now, self.now_ms());
        let Slot { primary, nets, round_ends_at, .. } = self.slot(slot);
        let net = stored::leased_net(&mut primary.part, manifest, slot, now_ms).unwrap();
        if let Some((net, deadline)) = net.filter(|_| *round_ends_at <= now) {
            let until = deadline.map_or(Micros::MAX, |deadline| deadline as Micros * 1000);
            nets.insert(manifest.version(), (net, until.min(now + LEASE)));
        }
    }
}

fn awaits_replica(request: &Request, response: &Response) -> bool {
    let promises = |outcome: &Outcome| {
        matches!(outcome, Outcome::Granted | Outcome::Confirmed | Outcome::Released | Outcome::Units(_))
    };
    match (request, response) {
        _ if request.class() == Class::Read => false,
        (Request::Write { .. }, _) | (_, Response::NotYet | Response::Stale | Response::Lost) => false,
        (_, Response::Part(_, PartReply::Outcomes(outcomes))) => outcomes.iter().any(promises),
        (Request::Part(_, op), _) => !matches!(op, PartOp::Incr(_) | PartOp::Step(Step::Room | Step::Reap)),
        _ => true,
    }
}

struct Surroundings<'a> {
    cluster: &'a mut Cluster,
    manifest: &'a Manifest,
    slot: u16,
}

impl stored::World for Surroundings<'_> {
    fn now_ms(&self) -> i64 {
        self.cluster.now_ms()
    }

    fn random(&mut self) -> u64 {
        self.cluster.rng.random()
    }

    fn process(&self) -> u64 {
        self.cluster.slots[&self.slot].failovers
    }

    fn are_other_nets_below(&mut self, units: i128) -> bool {
        let (now, version) = (self.cluster.now, self.manifest.version());
        let others = self.manifest.slots().into_iter().filter(|&slot| slot != self.slot);
        let net = |slot| {
            let &(net, until) = self.cluster.slots.get(&slot)?.nets.get(&version)?;
            (now < until).then_some(i128::from(net))
        };
        let is_below = others.clone().map(net).sum::<Option<i128>>().is_some_and(|sum| sum < units);
        if !is_below {
            others.for_each(|slot| self.cluster.lease_net(self.manifest, slot));
        }
        is_below
    }

    fn net_rose(&mut self) {
        let (now, span) = (self.cluster.now, self.cluster.rng.random_range(0..MAX_ROUND));
        let Slot { round_ends_at, nets, .. } = self.cluster.slot(self.slot);
        if *round_ends_at <= now {
            *round_ends_at = now + span;
        }
        nets.values_mut().for_each(|(_, until)| *until = (*round_ends_at).min(*until));
    }
}

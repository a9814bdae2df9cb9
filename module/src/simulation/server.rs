//! One stand-in for a Redis server: its process, its redirects, its timer and its replication.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use hotsplit_core::placement::slot;
use hotsplit_core::wire::Reply;
use rand::prelude::*;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::chart::{Chart, SERVERS};
use super::host::{ReturnPath, SimHost};
use super::memory::Keyspace;
use super::world::{KEY, LEASE, MS, after, below, chance, now, pick, server, trace, unix_ms, world};
use crate::commands::Service;
use crate::engine::Ctx;
use crate::engine::events::{self, Event};
use crate::kinds;
use crate::ports::{Access, Host, Micros, Shape};
use crate::stored::manifest;

/// Any two clocks then differ by just under the 1/64 that a holder leaves.
const MAX_DRIFT: f64 = 0.0075;

#[derive(Default)]
pub struct SimServer {
    pub id: usize,
    pub clock_origin: Micros,
    pub clock_rate: f64,
    /// `None` while it is down.
    service: RefCell<Option<Rc<Service>>>,
    pub chart: RefCell<Chart>,
    pub keys: RefCell<Keyspace>,
    pub is_dirty: Cell<bool>,
    /// The keyspace after each write that the replica does not have yet, with the time of the write.
    pub backlog: RefCell<VecDeque<(Micros, Keyspace)>>,
    /// As of the last view that the engine read.
    pub knows_of_replica: Cell<bool>,
    pub blocked: RefCell<Vec<ReturnPath>>,
    pub is_paused: Cell<bool>,
    pub is_loading: Cell<bool>,
    /// Until then, it hears nothing from each other node.
    pub deaf_until: [Cell<Micros>; SERVERS],
}

/// One life of one server. Connections, timers and reports end with it.
#[derive(Clone, Copy, PartialEq)]
pub struct SimProcess(pub usize, u64);

impl SimProcess {
    pub fn is_alive(self) -> bool {
        server(self.0).process() == Some(self)
    }

    /// Runs a command, event or timer, unless the process has ended. What that writes is then replicated.
    pub fn enter<T>(
        self,
        caller: ReturnPath,
        may_write: bool,
        work: impl FnOnce(&SimHost) -> T,
    ) -> Option<T> {
        let server = server(self.0);
        let service = server.service.borrow().clone().filter(|_| self.is_alive())?;
        let host = SimHost { server: server.clone(), service, caller, may_write };
        let outcome = work(&host);
        if server.is_dirty.take() {
            let (manifest, world) = (manifest::read(&mut *host.open(KEY, Access::Peek)).unwrap(), world());
            let is_new = manifest.as_ref() != world.manifests.borrow().last();
            world.manifests.borrow_mut().extend(manifest.filter(|_| is_new));
            server.replicate_soon();
        }
        Some(outcome)
    }

    pub fn with_engine<T>(self, work: impl FnOnce(&Ctx) -> T) -> Option<T> {
        self.enter(ReturnPath::default(), false, |host| work(&host.service.ctx(host)))
    }

    fn keep_ticking(self) {
        let Some(interval) = self.with_engine(|ctx| {
            // The server deletes an expired key at the first look, or else by itself a little later.
            let (mut due, lately) = (server(self.0).keys.borrow().clone(), unix_ms() - below(400) as i64);
            due.retain(|_, value| value.expires_at.is_some_and(|at| at < lately));
            due.keys().for_each(|name| _ = ctx.open(name, Access::Look).shape());
            events::tick(ctx);
            events::tick_interval(ctx)
        }) else {
            return;
        };
        let stall = if chance(world().roughness.get() / 2.0) { below(LEASE) } else { 0 };
        after(interval + stall, move || self.keep_ticking());
    }

    /// Does what Redis does with a command: redirects it, holds it back during a pause, or runs it.
    pub fn receive(self, words: Vec<Vec<u8>>, caller: ReturnPath) {
        let (server, world) = (server(self.0), world());
        let Some(service) = server.service.borrow().clone().filter(|_| self.is_alive()) else { return };
        world.fingerprint.set(xxh3_64_with_seed(&words.concat(), world.fingerprint.get() ^ now()));
        let word = |index: usize| String::from_utf8_lossy(&words[index]).to_lowercase();
        let name = match &*word(0) {
            parent @ ("hotsplit.peer" | "hotsplit.any") => format!("{parent}|{}", word(1)),
            name => name.into(),
        };
        let (index, is_peer) = (service.table.index_of(&name), name.starts_with("hotsplit.peer"));
        let has_key = !name.starts_with("hotsplit.any") && name != "hotsplit.peer|revoke";
        let is_write = has_key && index.is_none_or(|index| service.table.commands[index].spec.0.is_write());
        if is_write && server.is_paused.get() {
            return after(5 * MS, move || self.receive(words, caller));
        }
        let words: Vec<&[u8]> = words.iter().map(|word| &word[..]).collect();
        let slot = has_key.then(|| slot(words[1 + usize::from(is_peer)]));
        let redirect = slot.and_then(|slot| server.redirect(slot, !is_write && !is_peer));
        self.enter(caller, is_write, |host| match (redirect, index) {
            (Some(redirect), _) => host.reply(&redirect),
            (None, Some(index)) => service.run(host, index, &words),
            (None, None) => host.reply(&host.write(&words, false)),
        });
    }
}

impl SimServer {
    pub fn new(id: usize, rng: &mut impl Rng) -> Self {
        let clock_rate = 1.0 + MAX_DRIFT * f64::from(rng.random_range(-1..=1));
        Self { id, clock_origin: rng.random_range(1..100 * LEASE), clock_rate, ..Self::default() }
    }

    pub fn process(&self) -> Option<SimProcess> {
        self.service.borrow().as_ref().map(|service| SimProcess(self.id, service.engine.process))
    }

    pub fn is_replica(&self) -> bool {
        self.chart.borrow().primaries[self.id / 2] != self.id
    }

    /// The other server of its shard.
    pub fn partner(&self) -> Rc<Self> {
        server(self.id ^ 1)
    }

    pub fn is_followed(&self) -> bool {
        !self.is_replica() && self.partner().process().is_some() && self.partner().is_replica()
    }

    /// An application's reads come on a `READONLY` connection, so a replica serves them for its primary.
    fn redirect(&self, slot: u16, is_readonly: bool) -> Option<Reply> {
        let importer = world().migration.get().filter(|migration| migration.0 == slot);
        let owner = importer.map_or_else(|| self.chart.borrow().owner(slot), |migration| migration.1);
        let serves = owner == self.id || (is_readonly && self.is_replica() && owner == self.id ^ 1);
        (!serves).then(|| Reply::Error(format!("MOVED {slot} :{owner}")))
    }

    fn announce(&self, event: Event) {
        self.process().unwrap().with_engine(|ctx| events::server_changed(ctx, event));
    }

    /// Starts a process on the keys that the server has, or as a replica on those of its primary.
    pub fn start(&self) {
        trace(|| format!("{} starts", self.id));
        let process = SimProcess(self.id, below(u64::MAX));
        let reporter =
            move |report| after(0, move || _ = process.with_engine(|ctx| events::report(ctx, report)));
        self.service.replace(Some(Service::new(kinds::ALL, Arc::new(reporter), process.1).into()));
        self.chart.replace(world().chart.borrow().clone());
        if self.is_replica() {
            self.resync();
        } else {
            self.load(self.keys.take());
            if self.is_followed() {
                self.partner().resync();
            }
        }
        after(below(LEASE / 3), move || process.keep_ticking());
    }

    pub fn crash(&self) {
        trace(|| format!("{} crashes", self.id));
        self.cut_off_callers();
        self.service.take();
    }

    fn cut_off_callers(&self) {
        self.blocked.take().iter().for_each(|caller| drop(caller.lock().take()));
    }

    /// The cluster bus brings it up to date.
    pub fn learn(&self) {
        let was_replica = self.is_replica();
        self.chart.replace(world().chart.borrow().clone());
        if self.process().is_none() || self.is_replica() == was_replica {
            return;
        }
        trace(|| format!("{} is now a {}", self.id, if was_replica { "primary" } else { "replica" }));
        self.backlog.take();
        self.cut_off_callers();
        self.announce(Event::RoleChanged);
        if self.is_paused.take() {
            self.partner().replicate(now());
        } else if !was_replica {
            self.resync();
        }
    }

    fn resync(&self) {
        self.announce(Event::Flush(None));
        self.partner().backlog.take();
        self.load(self.partner().keys.borrow().clone());
    }

    fn load(&self, keys: Keyspace) {
        self.keys.take();
        self.is_loading.set(true);
        self.replace_keys(keys, |_| "loaded");
        self.is_loading.set(false);
        self.announce(Event::LoadEnded);
    }

    /// Fires `del` for each key that goes, and the event for its shape for each that comes or changes.
    pub fn replace_keys(&self, new: Keyspace, event: fn(Shape) -> &'static str) {
        let old = self.keys.replace(new.clone());
        self.process().unwrap().enter(ReturnPath::default(), false, |host| {
            old.keys().filter(|name| !new.contains_key(*name)).for_each(|name| host.notify("del", name));
            let changed = new.iter().filter(|&(name, value)| old.get(name) != Some(value));
            changed.for_each(|(name, value)| host.notify(event(value.shape()), name));
        });
    }

    /// A node that knows of no replica waits for none, and so promises nothing of a failover. Its writes
    /// arrive at once, so that the scenarios need not allow for their loss.
    pub fn replicate_soon(&self) {
        let (id, at) = (self.id, now());
        self.backlog.borrow_mut().push_back((at, self.keys.borrow().clone()));
        match self.knows_of_replica.get() {
            true => after(below(pick(&[2, 2, 4, 20]) * MS), move || server(id).replicate(at)),
            false => self.replicate(at),
        }
    }

    /// Brings the replica all that was written until then.
    pub fn replicate(&self, until: Micros) {
        while self.is_followed() && self.backlog.borrow().front().is_some_and(|write| write.0 <= until) {
            let (_, keys) = self.backlog.borrow_mut().pop_front().unwrap();
            self.partner().replace_keys(keys, |shape| match shape {
                Shape::Hash => "hset",
                Shape::SortedSet => "zadd",
                _ => "set",
            });
        }
    }
}

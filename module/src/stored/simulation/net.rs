//! A [`Net`] that loses, delays and repeats messages, and whose callers crash.

use std::cell::{Cell, RefCell, RefMut};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use hotsplit::net::{Net, Turn, timed_out};
use hotsplit::placement::slot;
use hotsplit::topology::Topology;
use hotsplit::wire::{Class, Request, Response};
use hotsplit::{Error, Result, split};
use rand::prelude::*;

use super::cluster::{Cluster, KEY, Served};
use super::executor::{Executor, Task};
use crate::lease::Micros;

const TIMEOUT: Micros = 1_000_000;
const MAX_DELAY: Micros = 500;
const MAX_LATENESS: Micros = 40_000;
const MAX_SENDS: usize = 3;

/// How often each kind of fault strikes.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub message: f64,
    pub crash: f64,
    pub failover: f64,
}

pub struct World {
    pub executor: Executor,
    pub faults: Cell<Faults>,
    /// Whether any caller has.
    pub has_crashed: Cell<bool>,
    cluster: RefCell<Cluster>,
}

impl World {
    pub fn new(seed: u64) -> Rc<Self> {
        let cluster = Cluster::new(seed).into();
        Rc::new(Self {
            executor: Executor::default(),
            faults: Cell::default(),
            has_crashed: Cell::default(),
            cluster,
        })
    }

    pub fn cluster(&self) -> RefMut<'_, Cluster> {
        let mut cluster = self.cluster.borrow_mut();
        cluster.now = self.executor.now();
        cluster
    }

    pub fn below(&self, bound: u64) -> u64 {
        self.cluster().rng.random_range(0..bound)
    }

    pub fn chance(&self, rate: f64) -> bool {
        self.cluster().rng.random_bool(rate)
    }

    pub async fn sleep_below(&self, bound: Micros) {
        self.executor.sleep(self.below(bound)).await;
    }

    fn strikes(&self) -> bool {
        self.chance(self.faults.get().message)
    }

    async fn travel(&self) {
        self.sleep_below(if self.strikes() { MAX_LATENESS } else { MAX_DELAY }).await;
    }

    /// A relay or an application, for one call, which may be doomed to crash.
    pub fn caller(self: &Rc<Self>, is_node: bool) -> Caller {
        let crash_at = self.chance(self.faults.get().crash).then(|| self.below(1 << (1 + self.below(7))));
        let deadline = (self.executor.now() + TIMEOUT).into();
        Caller { world: self.clone(), is_node, deadline, crash_at, steps: Cell::new(0) }
    }

    /// The reply, unless the server dies first.
    fn serve(self: Rc<Self>, slot: u16, request: Request) -> Task<Option<Result<Response>>> {
        Box::pin(async move {
            if let Request::Call { call, .. } = &request {
                let relay = self.caller(true);
                let answer =
                    relay.unless_crashed(split::run(&relay, KEY, &mut None, call, Some(slot))).await?;
                return Some(answer.map(Response::Answer));
            }
            let Served { response, round_ends_at, awaited } = self.cluster().serve(slot, &request);
            let failovers = self.cluster().slot(slot).failovers;
            self.executor.sleep(round_ends_at.saturating_sub(self.executor.now())).await;
            if let Some(keys) = awaited {
                self.travel().await;
                if self.chance(self.faults.get().failover) {
                    self.sleep_below(MAX_LATENESS / 4).await;
                    self.cluster().fail_over(slot);
                }
                let mut cluster = self.cluster();
                (cluster.slot(slot).failovers == failovers).then(|| cluster.slot(slot).replicate(keys))?;
            }
            Some(response)
        })
    }

    fn serve_late(self: &Rc<Self>, slot: u16, request: &Request) {
        let (world, request) = (self.clone(), request.clone());
        self.executor.spawn(async move {
            world.sleep_below(MAX_LATENESS).await;
            world.serve(slot, request).await;
        });
    }
}

pub struct Caller {
    world: Rc<World>,
    is_node: bool,
    deadline: Cell<Micros>,
    /// A step is the sending of a request, or the arrival of its reply.
    pub crash_at: Option<u64>,
    steps: Cell<u64>,
}

impl Caller {
    fn has_crashed(&self) -> bool {
        self.crash_at.is_some_and(|step| self.steps.get() > step)
    }

    /// Drops `call` at the step where this caller crashes.
    pub async fn unless_crashed<T>(&self, call: impl Future<Output = T>) -> Option<T> {
        let mut call = pin!(call);
        std::future::poll_fn(|context| match call.as_mut().poll(context) {
            _ if self.has_crashed() => Poll::Ready(None),
            poll => poll.map(Some),
        })
        .await
    }

    async fn step(&self) {
        self.world.travel().await;
        self.steps.set(self.steps.get() + 1);
        if self.has_crashed() {
            std::future::pending().await
        }
    }

    async fn send(&self, slot: u16, request: &Request) -> Option<Result<Response>> {
        let world = &self.world;
        self.step().await;
        if world.strikes() {
            if world.chance(0.5) {
                world.serve_late(slot, request);
            }
            return None;
        }
        if request.is_idempotent() && world.strikes() {
            world.serve_late(slot, request);
        }
        let reply = world.clone().serve(slot, request.clone()).await;
        self.step().await;
        reply.filter(|_| !world.strikes())
    }
}

impl Net for Caller {
    /// Resends as the router does: only what may run twice.
    async fn ask(&self, name: &[u8], request: &Request) -> Result<Response> {
        let is_write = request.class() != Class::Read;
        for resends in 0..if request.is_idempotent() { MAX_SENDS } else { 1 } {
            match self.send(slot(name), request).await {
                Some(reply) if is_write && resends > 0 => return reply.map_err(Error::after_write),
                Some(reply) => return reply,
                None => {}
            }
        }
        Err(if is_write { Error::Unknown } else { Error::TryAgain }("no reply".into()))
    }

    async fn pause(&self, duration: Duration) -> Result<()> {
        let span = duration.as_micros() as Micros;
        if self.world.executor.now() + span >= self.deadline.get() {
            return Err(timed_out());
        }
        self.world.executor.sleep(span).await;
        Ok(())
    }

    /// Each caller is on a node of its own, so none waits for another.
    async fn alone(&self, _: &[u8]) -> Result<Option<Turn>> {
        Ok(Some(Turn::default()))
    }

    fn progressed(&self) {
        self.deadline.set(self.world.executor.now() + TIMEOUT);
    }

    fn clock(&self) -> Duration {
        Duration::from_micros(self.world.executor.now())
    }

    fn topology(&self) -> Arc<Topology> {
        self.world.cluster().topology.clone()
    }

    fn random(&self) -> u64 {
        self.world.cluster().rng.random()
    }

    fn is_node(&self) -> bool {
        self.is_node
    }
}

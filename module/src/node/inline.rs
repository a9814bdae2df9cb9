//! The network of a standalone server: its own keyspace.
//!
//! The logic of split keys runs to its end inside the command, so it needs no relay and no
//! credentials, and works in `MULTI` and scripts.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hotsplit::manifest::Kind;
use hotsplit::net::{Net, Turn, timed_out};
use hotsplit::topology::Topology;
use hotsplit::wire::{Class, Request, Response, View};
use hotsplit::{Error, Result};

use super::{cluster, serve};
use crate::server::Ctx;

/// Nothing changes while a command runs, so only a call's own progress can be a reason to try again.
const MAX_PAUSES: u32 = 100_000;

pub struct Inline<'a> {
    ctx: &'a Ctx,
    pauses: Cell<u32>,
    replicas: Cell<u32>,
}

impl<'a> Inline<'a> {
    pub fn new(ctx: &'a Ctx) -> Self {
        Self { ctx, pauses: Cell::new(0), replicas: Cell::new(0) }
    }

    pub fn run<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let mut call = std::pin::pin!(call);
        // Joining many futures yields now and then, though none of them ever waits.
        (0..MAX_PAUSES).find_map(|_| call.as_mut().now_or_never()).unwrap_or_else(|| Err(timed_out()))
    }

    /// The replicas that the reply must wait for. On one node, the order of the replication stream
    /// makes that needless between steps, and for anything but stock.
    pub fn replicas(&self) -> u32 {
        self.replicas.get()
    }
}

impl Net for Inline<'_> {
    async fn ask(&self, name: &[u8], request: &Request) -> Result<Response> {
        // A read may have holds to reap, and is not held back by a pause as a write is.
        if request.class() != Class::Read && self.ctx.is_paused() {
            return Err(Error::TryAgain("writes are paused".into()));
        }
        let served = serve::serve(self.ctx, name, request)?;
        if matches!(request, Request::Part(View::Given(manifest), _) if manifest.kind == Kind::Stock) {
            self.replicas.set(self.replicas().max(served.replicas));
        }
        Ok(served.response)
    }

    async fn pause(&self, _: Duration) -> Result<()> {
        if self.pauses.replace(self.pauses.get() + 1) < MAX_PAUSES { Ok(()) } else { Err(timed_out()) }
    }

    async fn alone(&self, _: &[u8]) -> Result<Option<Turn>> {
        Ok(Some(Turn::default()))
    }

    fn progressed(&self) {
        self.pauses.set(0);
    }

    fn clock(&self) -> Duration {
        Duration::ZERO
    }

    fn topology(&self) -> Arc<Topology> {
        cluster::view(self.ctx).topology.clone()
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn is_node(&self) -> bool {
        true
    }
}

//! The network of a standalone server: its own keyspace.
//!
//! The logic of split keys runs to its end inside the command, so it needs no relay and no
//! credentials, and works in `MULTI` and scripts.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use hotsplit_core::gate::Permit;
use hotsplit_core::split::{Kind, Net};
use hotsplit_core::topology::Topology;
use hotsplit_core::wire::{self, Addressee, Basis, Effect, Frame, Heading, Message};
use hotsplit_core::{Error, ErrorExt, Result, kinds};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::ctx::{Ctx, Incoming};
use super::{cluster, serve};

/// Nothing changes while a command runs, so only a call's own progress can be a reason to try again.
const MAX_PAUSES: u32 = 100_000;

/// A key or sub-key, a message for it, and where its reply goes.
type Sent = (Vec<u8>, Vec<u8>, oneshot::Sender<Result<Option<Frame>>>);

/// The call puts its messages here, and [`Inline::run`] serves them between two polls of it.
pub struct Inline {
    sent: Mutex<Vec<Sent>>,
    topology: Arc<Topology>,
    pauses: AtomicU32,
    random: AtomicU64,
}

impl Inline {
    pub fn new(ctx: &Ctx) -> Self {
        let topology = cluster::view(ctx).topology.clone();
        Self { sent: Mutex::default(), topology, pauses: 0.into(), random: ctx.random().into() }
    }

    /// The outcome of a call on this network, and the replicas that its reply must wait for.
    ///
    /// On one node the replication stream keeps all steps in order, so none waits between them. The reply
    /// waits only for a kind whose writes always do.
    pub fn run<T>(&self, ctx: &Ctx, key: &[u8], call: impl Future<Output = Result<T>>) -> Result<(T, u32)> {
        let (mut call, mut replicas) = (std::pin::pin!(call), 0);
        loop {
            if let Some(outcome) = call.as_mut().now_or_never() {
                return outcome
                    .map(|reply| (reply, replicas))
                    .inspect_err(|error| ctx.engine.monitor.note(key, error));
            }
            let sent = std::mem::take(&mut *self.sent.lock());
            // Joining many futures yields now and then, with nothing sent.
            if sent.is_empty() {
                self.count_pause()?;
            }
            for (name, message, reply) in sent {
                let _ = reply.send(answer(ctx, &name, &message, &mut replicas));
            }
        }
    }

    fn count_pause(&self) -> Result<()> {
        if self.pauses.fetch_add(1, Relaxed) < MAX_PAUSES { Ok(()) } else { Err(Error::timed_out()) }
    }
}

fn answer(ctx: &Ctx, name: &[u8], message: &[u8], replicas: &mut u32) -> Result<Option<Frame>> {
    let ((to, request), body) = wire::decode_start::<Heading>(message)?;
    let basis = if let Addressee::Part(basis) = &to { Some(basis) } else { None };
    // A read of a stock may want to release expired holds. Redis lets reads run during a pause, so that write is
    // checked here.
    let admit = |effect: Effect| match effect.is_write() && ctx.is_paused() {
        true => Err(Error::TryAgain("writes are paused".into())),
        false => Ok(()),
    };
    let served =
        serve::message(ctx, request, &Incoming { name, basis, body, admit: &|effect, _| admit(effect) })?;
    if let Some(Basis::Given(manifest)) = basis
        && ctx.engine.layout(&manifest.0)?.waits_for_replicas()
    {
        *replicas = served.replicas.max(*replicas);
    }
    Ok(served.reply)
}

impl Net for Inline {
    fn send<'a>(&'a self, name: &'a [u8], message: &'a Message) -> BoxFuture<'a, Result<Option<Frame>>> {
        let (sender, reply) = oneshot::channel();
        self.sent.lock().push((name.into(), message.bytes.clone(), sender));
        reply.map(|reply| reply.unwrap_or_else(|_| Err(Error::bug()))).boxed()
    }

    fn pause(&self, _: Duration) -> BoxFuture<'_, Result<()>> {
        ready(self.count_pause()).boxed()
    }

    fn alone(&self, _: &[u8]) -> BoxFuture<'_, Result<Option<Permit>>> {
        ready(Ok(Some(Permit::default()))).boxed()
    }

    fn progressed(&self) {
        self.pauses.store(0, Relaxed);
    }

    fn clock(&self) -> Duration {
        Duration::ZERO
    }

    fn topology(&self) -> Arc<Topology> {
        self.topology.clone()
    }

    fn random(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&self.random.fetch_add(1, Relaxed).to_le_bytes())
    }

    fn is_node(&self) -> bool {
        true
    }

    fn has_resent_write(&self) -> bool {
        false
    }

    fn kinds(&self) -> &'static [&'static dyn Kind] {
        kinds::ALL
    }
}

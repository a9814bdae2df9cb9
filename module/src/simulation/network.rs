//! The stand-in for the transport. Messages are lost, late and out of order, and a caller resends those that
//! may run twice, so they are repeated too.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, pending};
use hotsplit_core::gate::{Gate, Permit};
use hotsplit_core::loading::Loading;
use hotsplit_core::placement::slot;
use hotsplit_core::split::{Kind, Net};
use hotsplit_core::topology::{Node, Topology};
use hotsplit_core::transport::{keyed_command, peer_command, peer_message};
use hotsplit_core::wire::{Frame, Message, Reply, Revoke};
use hotsplit_core::{Error, ErrorExt, Result, kinds};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::faults;
use super::server::SimProcess;
use super::world::{
    LEASE, MS, TIMEOUT, after, any_server, below, chance, now, pick, server, sleep, trace, world,
};
use crate::ports::{Identity, Micros, Network, Revoked};

const RETRY_PAUSE: Micros = 20 * MS;
const MAX_ATTEMPTS: u32 = 16;

enum Silence {
    NobodyListens,
    NoReply,
}

fn strikes() -> bool {
    chance(world().roughness.get())
}

fn travel_time() -> Micros {
    below(if strikes() { pick(&[40 * MS, 40 * MS, 200 * MS, LEASE * 5 / 4]) } else { 2 * MS })
}

fn words_of(command: &redis::Cmd) -> Vec<Vec<u8>> {
    let word = |word| if let redis::Arg::Simple(word) = word { Vec::from(word) } else { unreachable!() };
    command.args_iter().map(word).collect()
}

/// One attempt on one server. `from` is `None` for an application.
async fn exchange(
    from: Option<SimProcess>,
    to: usize,
    words: &[Vec<u8>],
    wait: Micros,
) -> Result<Reply, Silence> {
    if from.is_some_and(|from| !from.is_alive()) {
        return pending().await;
    }
    let is_deaf = |id, other: usize| id != other && now() < server(id).deaf_until[other].get();
    let is_unheard = from.is_some_and(|from| is_deaf(to, from.0));
    let Some(process) = server(to).process() else { return Err(Silence::NobodyListens) };
    let ((sender, answer), request, sent) = (oneshot::channel(), words.to_vec(), now() / MS);
    let is_broken = is_unheard || strikes();
    if !is_broken || (!is_unheard && chance(0.5)) {
        // What was sent on a connection that broke can still arrive, and after its repeat.
        let delay = if is_broken { below(pick(&[60 * MS, LEASE])) } else { travel_time() };
        after(delay, move || process.receive(request, Arc::new(Mutex::new(Some(sender)))));
    }
    from.inspect(|from| faults::count_step(from.0));
    let reply = async {
        let reply = if is_broken { None } else { answer.await.ok() };
        sleep(if is_broken { below(10 * MS) } else { travel_time() }).await;
        reply.filter(|_| !strikes() && !from.is_some_and(|from| is_deaf(from.0, to)))
    };
    let reply = timeout(Duration::from_micros(wait), reply).await.ok().flatten();
    let (from, text) = (from.map(|from| from.0), || words.join(&b' ').escape_ascii().to_string());
    trace(|| format!("{from:?} to {to} at {sent}: {} => {reply:?}", text()));
    assert_ne!(reply, Some(Error::bug().into()), "{}", text());
    if reply.is_none() {
        world().last_silence.set(now());
    }
    reply.ok_or(Silence::NoReply)
}

/// A relay's network, or with no process an application's.
#[derive(Clone)]
pub struct SimNetwork {
    process: Option<SimProcess>,
    topology: Arc<Mutex<Arc<Topology>>>,
    gate: Gate,
}

/// The network for one call.
pub struct SimNet {
    network: SimNetwork,
    deadline: AtomicU64,
    has_resent_write: AtomicBool,
}

impl SimNetwork {
    pub fn new(process: Option<SimProcess>, topology: Arc<Topology>) -> Self {
        Self { process, topology: Arc::new(topology.into()), gate: Gate::default() }
    }

    pub fn for_call(&self) -> SimNet {
        SimNet { network: self.clone(), deadline: (now() + TIMEOUT).into(), has_resent_write: false.into() }
    }
}

impl SimNet {
    /// Follows redirects, and resends only what cannot have run, or may run again. Also tells whether an
    /// earlier attempt of a write may have run.
    pub async fn route(
        &self,
        mut to: usize,
        words: &[Vec<u8>],
        is_write: bool,
        may_resend: bool,
    ) -> Result<(Reply, bool)> {
        let (mut may_have_run, mut attempts) = (false, 0);
        loop {
            attempts += 1;
            let wait = self.deadline.load(Relaxed).saturating_sub(now());
            let (cause, is_open, next) =
                match exchange(self.network.process, to, words, wait).await.map(Reply::into_result) {
                    Ok(Ok(reply)) => return Ok((reply, may_have_run)),
                    Ok(Err(Error::Refused(line))) if line.starts_with("MOVED") => {
                        let owner = line.rsplit(':').next().unwrap().parse().ok();
                        (line, false, owner)
                    }
                    Ok(Err(Error::TryAgain(cause))) => (cause, false, None),
                    Ok(Err(Error::Unknown(cause))) => (cause, true, None),
                    Ok(Err(error)) => return Err(error.after_write_if(may_have_run)),
                    Err(silence) => ("no reply".into(), matches!(silence, Silence::NoReply), None),
                };
            may_have_run |= is_open && is_write;
            let pause = if next.is_some() && attempts <= 3 { 0 } else { RETRY_PAUSE };
            let is_late = attempts == MAX_ATTEMPTS || now() + pause >= self.deadline.load(Relaxed);
            if is_late || (may_have_run && !may_resend) {
                return Err(Error::TryAgain(cause).after_write_if(may_have_run));
            }
            sleep(pause).await;
            to = next.unwrap_or_else(|| pick(&[to, any_server()]));
        }
    }
}

#[rustfmt::skip]
impl Net for SimNet {
    fn progressed(&self) { self.deadline.store(now() + TIMEOUT, Relaxed) }
    fn clock(&self) -> Duration { Duration::from_micros(now()) }
    fn topology(&self) -> Arc<Topology> { self.network.topology.lock().clone() }
    fn random(&self) -> u64 { below(u64::MAX) }
    fn is_node(&self) -> bool { self.network.process.is_some() }
    fn has_resent_write(&self) -> bool { self.has_resent_write.load(Relaxed) }
    fn kinds(&self) -> &'static [&'static dyn Kind] { kinds::ALL }

    fn send<'a>(&'a self, name: &'a [u8], message: &'a Message) -> BoxFuture<'a, Result<Option<Frame>>> {
        Box::pin(async move {
            let (to, effect) = (self.topology().owner_index(slot(name)).unwrap_or(0), message.effect);
            let words = words_of(&keyed_command(name, message));
            let (reply, was_resent) = self.route(to, &words, effect.is_write(), effect.may_resend()).await?;
            self.has_resent_write.fetch_or(was_resent && !message.is_step, Relaxed);
            reply.into_frame()
        })
    }

    fn pause(&self, duration: Duration) -> BoxFuture<'_, Result<()>> {
        let is_late = now() + duration.as_micros() as Micros >= self.deadline.load(Relaxed);
        let wait = tokio::time::sleep(duration).map(Ok);
        if is_late { async { Err(Error::timed_out()) }.boxed() } else { wait.boxed() }
    }

    /// It polls, since a gate wakes its waiters in an order that no seed decides.
    fn alone<'a>(&'a self, name: &'a [u8]) -> BoxFuture<'a, Result<Option<Permit>>> {
        Box::pin(async move {
            let unused_deadline = tokio::time::Instant::now().into_std() + Duration::from_secs(60);
            let enter = || self.network.gate.enter(name, unused_deadline).now_or_never();
            if let Some(permit) = enter() {
                return permit;
            }
            while enter().is_none() {
                self.pause(Duration::from_millis(2)).await?;
            }
            Ok(None)
        })
    }
}

#[rustfmt::skip]
impl Network for SimNetwork {
    fn set_topology(&self, topology: Arc<Topology>) { *self.topology.lock() = topology }
    fn net(&self, _: Option<Instant>) -> Box<dyn Net> { Box::new(self.for_call()) }
    fn greet(&self, _: &Node) -> BoxFuture<'static, Result<Identity>> { unimplemented!() }
    fn wait<'a>(&'a self, _: &'a [u8], _: u32, _: Duration) -> BoxFuture<'a, Result<u32>> { unimplemented!() }
    fn await_load<'a>(&'a self, _: &'a [u8], _: Duration, _: Duration)
        -> BoxFuture<'a, Result<Option<Loading>>> { unimplemented!() }

    fn revoke(&self, holder: &Node, message: &Revoke) -> BoxFuture<'static, Revoked> {
        let (from, to) = (self.process, holder.address.port.into());
        let words = words_of(&peer_message(peer_command("REVOKE"), message));
        Box::pin(async move {
            match exchange(from, to, &words, LEASE).await {
                Ok(Reply::Error(_)) | Err(Silence::NoReply) => Revoked::NotYet,
                Ok(_) => Revoked::Yes,
                Err(Silence::NobodyListens) => Revoked::NobodyListens,
            }
        })
    }

    fn count_replicas<'a>(&'a self, node: &Node, _: u32, patience: Duration) -> BoxFuture<'a, Result<u32>> {
        let (id, began) = (node.address.port.into(), now());
        let has_all = move || server(id).backlog.borrow().front().is_none_or(|write| write.0 > began);
        let wait = async move {
            while !(server(id).is_followed() && has_all()) {
                sleep(MS + (now() - began) / 8).await;
            }
        };
        timeout(patience, wait).map(|outcome| Ok(outcome.is_ok().into())).boxed()
    }
}

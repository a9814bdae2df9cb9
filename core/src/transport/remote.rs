//! Peer messages over real connections.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use redis::Value;

use super::{Answered, Destination, Failure, Lane, Peer, Router, Shortcut, keyed_command};
use crate::gate::Permit;
use crate::placement::{parse_sub_key, slot};
use crate::split::{Kind, Net};
use crate::topology::Topology;
use crate::wire::{Delay, Effect, Frame, Message, Reply};
use crate::{Error, ErrorExt, Result, kinds};

/// The real network, for one call.
pub struct Remote {
    router: Arc<Router>,
    started: Instant,
    timeout: Duration,
    deadline: Mutex<Instant>,
    has_resent_write: AtomicBool,
}

impl Remote {
    pub fn new(router: Arc<Router>, started: Instant, timeout: Duration) -> Self {
        Self {
            router,
            started,
            timeout,
            deadline: Mutex::new(started + timeout),
            has_resent_write: false.into(),
        }
    }

    pub fn router(&self) -> &Arc<Router> {
        &self.router
    }

    pub fn deadline(&self) -> Instant {
        *self.deadline.lock()
    }

    /// As [`Net::send`], always over a connection, and tells which node answered.
    pub async fn exchange(&self, name: &[u8], message: &Message) -> Result<(Option<Frame>, Arc<Peer>)> {
        let (effect @ Effect(_, _, delay), slot_of_name) = (message.effect, slot(name));
        let lane = match delay {
            Delay::Move => Lane::Own,
            Delay::Replicas => Lane::wait_on(name),
            Delay::Short if effect.is_write() => Lane::Write,
            Delay::Short if message.is_call => Lane::Copy,
            Delay::Short => Lane::Read,
        };
        let writes =
            effect.is_write().then(|| parse_sub_key(name).map_or(slot_of_name, |(key, _)| slot(&key)));
        let destination = Destination { slot: slot_of_name, lane, writes, may_resend: effect.may_resend() };
        let answered = self.router.send(destination, &keyed_command(name, message), self.deadline()).await;
        let Answered { reply, node, was_resent } =
            answered.map_err(|error| if self.is_node() { explain_to_operator(error) } else { error })?;
        if was_resent && !message.is_step {
            self.has_resent_write.store(true, Relaxed);
        }
        Ok((frame(reply).map_err(|error| error.after_write_if(effect.is_write()))?, node))
    }

    /// `None` if the message must go over a connection.
    async fn take_shortcut(
        &self,
        shortcut: &dyn Shortcut,
        name: &[u8],
        message: &Message,
    ) -> Option<Result<Option<Frame>>> {
        // A write that got no reply may still be on a connection, and only that way keeps a later one behind it.
        if message.effect.is_write() && self.router.abandoned.has_any() {
            return None;
        }
        let topology = self.router.topology();
        let owner = topology.owner(slot(name)).filter(|owner| shortcut.leads_to(owner));
        let reply = owner.map(|_| shortcut.run(keyed_command(name, message)))?;
        let reply = match tokio::time::timeout_at(self.deadline().into(), reply).await {
            Ok(Ok(reply)) => reply,
            Ok(Err(Failure::NoReply(cause))) if !message.effect.may_resend() => {
                return Some(Err(Error::Unknown(cause)));
            }
            Ok(Err(Failure::NoReply(_))) => {
                self.has_resent_write.fetch_or(message.effect.is_write() && !message.is_step, Relaxed);
                return None;
            }
            Ok(Err(_)) => return None,
            Err(_) => {
                let error = Error::TryAgain("this node did not answer its own relay in time".into());
                return Some(Err(error.after_write_if(message.effect.is_write())));
            }
        };
        match reply.into_result() {
            Ok(reply) => {
                Some(reply.into_frame().map_err(|error| error.after_write_if(message.effect.is_write())))
            }
            // Nothing happened, and the router knows how to go on from these.
            Err(Error::Refused(_) | Error::TryAgain(_)) => None,
            Err(error) => Some(Err(error)),
        }
    }
}

/// A relay that is refused is a matter of configuration, not of the caller's own rights.
pub fn explain_to_operator(error: Error) -> Error {
    let Error::NoPerm(cause) = error else { return error };
    // Redis quotes the key in some of these refusals.
    let cause = if cause.contains("' key") { "its user may not access the key" } else { &cause };
    Error::NoPerm(format!(
        "the hotsplit relay was refused ({cause}): set hotsplit.peer-user and hotsplit.peer-password on \
         every node to a user with the ACL `on ~* +hotsplit.peer +asking +wait +select`"
    ))
}

fn frame(reply: Value) -> Result<Option<Frame>> {
    let simple = |value| match value {
        Value::Nil => Reply::Null,
        Value::BulkString(bytes) => Reply::Bulk(bytes.into()),
        _ => Reply::Array(Vec::new()),
    };
    match reply {
        Value::Array(items) => Reply::Array(items.into_iter().map(simple).collect()),
        value => simple(value),
    }
    .into_frame()
}

impl Net for Remote {
    fn send<'a>(&'a self, name: &'a [u8], message: &'a Message) -> BoxFuture<'a, Result<Option<Frame>>> {
        Box::pin(async move {
            if let Some(shortcut) = &self.router.shortcut
                && let Some(outcome) = self.take_shortcut(&**shortcut, name, message).await
            {
                return outcome;
            }
            Ok(self.exchange(name, message).await?.0)
        })
    }

    fn pause(&self, duration: Duration) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            if Instant::now() + duration >= self.deadline() {
                return Err(Error::timed_out());
            }
            if !duration.is_zero() {
                tokio::time::sleep(duration).await;
            }
            Ok(())
        })
    }

    fn alone<'a>(&'a self, name: &'a [u8]) -> BoxFuture<'a, Result<Option<Permit>>> {
        Box::pin(self.router.gate.enter(name, self.deadline()))
    }

    fn progressed(&self) {
        *self.deadline.lock() = Instant::now() + self.timeout;
    }

    fn clock(&self) -> Duration {
        self.started.elapsed()
    }

    fn topology(&self) -> Arc<Topology> {
        self.router.topology()
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn is_node(&self) -> bool {
        self.router.seeds.is_none()
    }

    fn has_resent_write(&self) -> bool {
        self.has_resent_write.load(Relaxed)
    }

    fn kinds(&self) -> &'static [&'static dyn Kind] {
        kinds::ALL
    }
}

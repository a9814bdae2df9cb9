//! Peer messages over real connections.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::TryFutureExt;
use parking_lot::Mutex;
use redis::Value;

use super::{Answered, Lane, Net, Node, Route, Router, Turn, timed_out};
use crate::placement::{parse_sub_key, slot, sub_key};
use crate::topology::Topology;
use crate::wire::{self, Class, Content, Reply, Request, Response};
use crate::{Error, Result};

/// The least that `proto-max-bulk-len` can be.
const MAX_WORD_BYTES: usize = 1 << 20;

/// The real network, for one call.
pub struct Remote {
    router: Arc<Router>,
    is_node: bool,
    started: Instant,
    timeout: Duration,
    deadline: Mutex<Instant>,
    has_resent_write: AtomicBool,
}

impl Remote {
    pub fn new(router: Arc<Router>, is_node: bool, started: Instant, timeout: Duration) -> Self {
        Self {
            router,
            is_node,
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

    /// As [`Net::ask`], and tells which node answered.
    pub async fn exchange(&self, name: &[u8], request: &Request) -> Result<(Response, Arc<Node>)> {
        let is_write = request.class() != Class::Read;
        let lane = match request {
            Request::Call { call, .. } if call.is_long() => Lane::Own,
            _ if request.may_await_replicas() => Lane::wait_on(name),
            _ if is_write => Lane::Write,
            Request::Call { .. } => Lane::Copy,
            _ => Lane::Read,
        };
        let writes = is_write.then(|| parse_sub_key(name).map_or_else(|| slot(name), |(key, _)| slot(&key)));
        let route = Route { slot: slot(name), lane, writes, may_resend: request.is_idempotent() };
        let answered = self.router.send(route, &peer_command(name, request), self.deadline()).await;
        let Answered { reply, node, was_resent } =
            answered.map_err(|error| if self.is_node { explain_to_operator(error) } else { error })?;
        if was_resent && !matches!(request, Request::Part(_, wire::PartOp::Step(_))) {
            self.has_resent_write.store(true, Relaxed);
        }
        Ok((peer_response(reply)?, node))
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

/// `HOTSPLIT.PEER <subcommand>`.
pub fn peer(subcommand: &str) -> redis::Cmd {
    let mut command = redis::Cmd::with_capacity(5, 128);
    command.arg("HOTSPLIT.PEER").arg(subcommand);
    command
}

/// The command that carries `request` to `name`.
pub fn peer_command(name: &[u8], request: &Request) -> redis::Cmd {
    let mut command = peer(match request.class() {
        Class::Read => "READ",
        Class::Write => "WRITE",
        Class::Settle => "SETTLE",
        Class::Convert => "CONVERT",
    });
    command.arg(name);
    if request.class() == Class::Convert {
        command.arg(sub_key(name, slot(name)));
    }
    peer_message(command, request)
}

/// Ends `command` with `message`, in as many words as it takes. A message holds all of its caller's words,
/// so as one word it could pass a limit that none of them does.
pub fn peer_message(mut command: redis::Cmd, message: &impl serde::Serialize) -> redis::Cmd {
    wire::encode(message).chunks(MAX_WORD_BYTES).for_each(|word| _ = command.arg(word));
    command
}

/// Reads the reply to a [`peer_command`].
fn peer_response(reply: Value) -> Result<Response> {
    match reply {
        Value::BulkString(bytes) => wire::decode(&bytes),
        // A string value follows its grant as a bulk of its own, which spares home two copies of it.
        Value::Array(pair) => match <[Value; 2]>::try_from(pair) {
            Ok([Value::BulkString(grant), Value::BulkString(value)]) => match wire::decode(&grant)? {
                Response::Grant(mut grant) => {
                    grant.content = Some(Content::Reply(Reply::Bulk(value.into())));
                    Ok(Response::Grant(grant))
                }
                _ => Err(Error::unexpected()),
            },
            _ => Err(Error::unexpected()),
        },
        _ => Err(Error::unexpected()),
    }
}

impl Net for Remote {
    fn ask(&self, name: &[u8], request: &Request) -> impl Future<Output = Result<Response>> {
        self.exchange(name, request).map_ok(|(response, _)| response)
    }

    async fn pause(&self, duration: Duration) -> Result<()> {
        if Instant::now() + duration >= self.deadline() {
            return Err(timed_out());
        }
        if !duration.is_zero() {
            tokio::time::sleep(duration).await;
        }
        Ok(())
    }

    async fn alone(&self, name: &[u8]) -> Result<Option<Turn>> {
        self.router.gate.enter(name, self.deadline()).await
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
        self.is_node
    }

    fn has_resent_write(&self) -> bool {
        self.has_resent_write.load(Relaxed)
    }
}

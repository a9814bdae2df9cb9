//! Reaching other nodes.

mod gate;
mod merge;
mod node;
mod router;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::Value;

pub use self::gate::{Gate, Turn};
pub use self::merge::Merger;
pub use self::node::{Dialer, Failure, Lane, Node};
pub use self::router::{Route, Router};
use crate::placement::{slot, sub_key};
use crate::topology::Topology;
use crate::wire::{self, Class, Content, Reply, Request, Response};
use crate::{Error, Result};

/// All that the logic of split keys needs from the world. The real network, a standalone server's
/// own keyspace and the simulation each provide it.
#[allow(async_fn_in_trait)]
pub trait Net {
    /// Sends a request to the node that holds `name`.
    async fn ask(&self, name: &[u8], request: &Request) -> Result<Response>;

    /// Waits about this long. Fails once the call's deadline has passed.
    async fn pause(&self, duration: Duration) -> Result<()>;

    /// Lets one caller at a time through, for each name. The others wait for it and get `None`.
    async fn alone(&self, name: &[u8]) -> Result<Option<Turn>>;

    /// Restarts the deadline, for a long job that is getting on.
    fn progressed(&self);

    /// The time since some fixed moment.
    fn clock(&self) -> Duration;

    fn topology(&self) -> Arc<Topology>;

    fn random(&self) -> u64;

    /// Whether it may take the steps that only nodes may take.
    fn is_node(&self) -> bool;

    /// Whether a caller's write was sent again after its reply was lost. From then on, a failure no
    /// longer means that nothing happened.
    fn has_resent_write(&self) -> bool {
        false
    }

    /// Waits before the given attempt: not at all for the first few, as rounds are that short.
    async fn back_off(&self, attempt: u32) -> Result<()> {
        self.pause(Duration::from_millis((attempt / 3).min(10).into())).await
    }

    /// Asks until the answer is other than "not yet".
    async fn insist(&self, name: &[u8], request: &Request) -> Result<Response> {
        let mut attempt = 0;
        loop {
            match self.ask(name, request).await? {
                Response::NotYet => self.back_off(attempt).await?,
                response => return Ok(response),
            }
            attempt += 1;
        }
    }
}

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
}

pub fn timed_out() -> Error {
    Error::TryAgain("the key stayed busy until the call's deadline".into())
}

/// A relay that is refused is a matter of configuration, not of the caller's own rights.
pub fn explain_to_operator(error: Error) -> Error {
    let Error::NoPerm(cause) = error else { return error };
    // Redis quotes the key in some of these refusals.
    let cause = if cause.contains("' key") { "its user may not access the key" } else { &cause };
    Error::NoPerm(format!(
        "the hotsplit relay was refused ({cause}): set hotsplit.peer-user and hotsplit.peer-password on \
         every node to a user with the ACL `on ~* +hotsplit.peer +asking +wait`"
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
    command.arg(wire::encode(request));
    command
}

/// Reads the reply to a [`peer_command`].
pub fn peer_response(reply: Value) -> Result<Response> {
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
    async fn ask(&self, name: &[u8], request: &Request) -> Result<Response> {
        let is_write = request.class() != Class::Read;
        let lane = match request {
            Request::Call { call, .. } if call.is_long() => Lane::Own,
            _ if is_write => Lane::Write,
            Request::Call { .. } => Lane::Copy,
            _ => Lane::Read,
        };
        let route = Route { slot: slot(name), lane, is_write, may_resend: request.is_idempotent() };
        let reply = self.router.send(route, &peer_command(name, request), self.deadline()).await;
        let (reply, was_resent) =
            reply.map_err(|error| if self.is_node { explain_to_operator(error) } else { error })?;
        if was_resent && !matches!(request, Request::Part(_, wire::PartOp::Step(_))) {
            self.has_resent_write.store(true, Relaxed);
        }
        peer_response(reply)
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

//! The server, as one command, event or timer sees it.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use hotsplit_core::Result;
use hotsplit_core::wire::Reply;

use super::Micros;
use super::network::{Identity, Network};
use super::store::{Access, Store};
use super::view::View;

#[derive(Clone, Copy, Debug, Default)]
pub struct Flags {
    pub is_cluster: bool,
    pub is_replica: bool,
    pub is_loading: bool,
    /// Whether the caller speaks RESP3.
    pub is_resp3: bool,
    /// False in `MULTI` and scripts.
    pub can_block: bool,
}

impl Flags {
    /// Whether its writes come from a primary or a file, and not from its own commands.
    pub fn is_following(self) -> bool {
        self.is_replica || self.is_loading
    }
}

#[derive(Clone, Copy)]
pub struct Settings {
    pub lease: Micros,
    /// The deadline of a relayed call.
    pub timeout: Duration,
    pub copy_memory: usize,
}

/// How far a caller is trusted as a node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// This node's own relay, or the user that `hotsplit.peer-user` names.
    Peer,
    /// The default user, while no peer user is set. It may be a node, within its own ACL.
    Default,
    Other,
}

/// A blocked caller. Dropping it answers too, so that nobody waits for ever.
pub trait Waiter: Send {
    fn reply(self: Box<Self>, reply: Reply);
}

/// Which of the relay's two threads a job runs on. Each has its own connections.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// Revocations alone. Writers wait for them, so no large value or long merge may come first.
    Revocation,
    Ordinary,
}

/// Runs tasks one at a time, on a tokio runtime.
pub trait Executor {
    fn spawn(&self, task: BoxFuture<'static, ()>);
}

/// Touching a key may fire a keyspace event, which enters the engine again. So no table of the engine's may
/// be borrowed across [`Host::open`], [`Host::read`], [`Host::write`] or any use of a [`Store`].
pub trait Host {
    /// The clock of leases.
    fn now(&self) -> Micros;
    /// Unix time in milliseconds, as the server's expiries count it.
    fn unix_ms(&self) -> i64;
    fn random(&self) -> u64;
    fn settings(&self) -> Settings;
    fn flags(&self) -> Flags;
    /// Whether writes are paused, as before a handover. Replicating anything now would crash the server.
    fn is_paused(&self) -> bool;
    fn warn(&self, line: &str);

    fn db(&self) -> usize;
    /// Only for a timer, which belongs to no caller.
    fn select(&self, db: usize);
    fn open<'a>(&'a self, name: &[u8], access: Access) -> Box<dyn Store + 'a>;
    /// Runs a command that does not write, with no ACL check. Errors come back as replies.
    fn read(&self, words: &[&[u8]], resp3: bool) -> Reply;
    /// Runs and replicates a write, with no ACL check. Only a command flagged as a write may do this.
    fn write(&self, words: &[&[u8]], resp3: bool) -> Reply;
    /// The positions of the keys in a command, or `None` if there is no such command.
    fn key_positions(&self, words: &[&[u8]]) -> Option<Vec<usize>>;
    /// Trips `WATCH` and invalidates the caches of tracking clients, as a write to the key would.
    fn signal_change(&self, key: &[u8]);
    /// Puts a no-op in the replication stream, on this connection's account. From Redis 7.4, `WAIT`
    /// covers only what its own connection last replicated.
    fn replicate_mark(&self);
    /// As the server reads a score.
    fn parse_score(&self, text: &[u8]) -> Option<f64>;
    /// As the server reads one end of a range of scores, which is laxer.
    fn parse_bound(&self, text: &[u8]) -> Option<f64>;

    fn reply(&self, reply: &Reply);
    fn reply_bulk(&self, bytes: &[u8]);
    /// Encodes a reply once, so that sending it again is one copy, however many elements it has.
    fn render(&self, reply: &Reply, resp3: bool) -> Option<Box<dyn Any>>;
    /// Takes what [`Host::render`] gave.
    fn reply_rendered(&self, rendered: &dyn Any);
    /// Only if [`Flags::can_block`]. `on_hang_up` runs if the caller disconnects before it is answered.
    fn block(&self, on_hang_up: Option<Box<dyn FnOnce()>>) -> Box<dyn Waiter>;
    /// The callers that are blocked now.
    fn waiting(&self) -> usize;
    /// Closes the client with this id, if it has this name. It runs no further command.
    fn close_client_named(&self, id: u64, name: &[u8]);

    fn standing(&self) -> Standing;
    /// Whether a module's commands can be in ACL categories. On Redis 7.0 they cannot.
    fn has_acl_categories(&self) -> bool;
    /// Prepares a command for [`Host::may_run`]. Its words must reach at least to its last key.
    fn phrase(&self, words: &[&[u8]]) -> Box<dyn Any>;
    /// Whether the caller's ACL allows the command, with `key` as its second word if that is given.
    /// `None` if the caller has no user, as another module has not.
    fn may_run(&self, phrase: &mut dyn Any, key: Option<&[u8]>, db: usize) -> Option<bool>;

    /// `None` outside cluster mode.
    fn node_id(&self) -> Option<String>;
    fn identity(&self) -> Identity;
    /// The view as of now. While a command runs, the ports for clients are those for its caller's transport.
    fn read_view(&self) -> View;
    /// A network for this database, with the present settings. It opens its connections when they are needed.
    fn connect(&self, db: usize) -> Result<Arc<dyn Network>>;
    /// Fails if its thread cannot start.
    fn executor(&self, urgency: Urgency) -> Result<&dyn Executor>;
}

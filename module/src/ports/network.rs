//! The other nodes, as the relay reaches them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use hotsplit_core::Result;
use hotsplit_core::loading::Loading;
use hotsplit_core::split::Net;
use hotsplit_core::topology::{Node, Topology};
use hotsplit_core::wire::Revoke;

/// What a node tells of itself: its settings, its version, and the `address` that it believes it has.
pub type Identity = BTreeMap<String, String>;

/// What came of one attempt to revoke.
#[derive(Clone, Copy, PartialEq)]
pub enum Revoked {
    Yes,
    NotYet,
    NobodyListens,
}

pub trait Network: Send + Sync {
    fn set_topology(&self, topology: Arc<Topology>);

    /// For one call, whose deadline counts from `started`, or else from now.
    fn net(&self, started: Option<Instant>) -> Box<dyn Net>;

    /// One attempt.
    fn revoke(&self, holder: &Node, message: &Revoke) -> BoxFuture<'static, Revoked>;

    /// How many of the node's replicas have all that it has written so far: once `wanted` do, or after `patience`.
    fn count_replicas<'a>(
        &'a self,
        node: &Node,
        wanted: u32,
        patience: Duration,
    ) -> BoxFuture<'a, Result<u32>>;

    /// `HOTSPLIT.WAIT`: the least such count among the nodes that have the key or its parts.
    fn wait<'a>(&'a self, key: &'a [u8], wanted: u32, timeout: Duration) -> BoxFuture<'a, Result<u32>>;

    /// Waits until the key has a value, its loader gives up, or it is this caller's turn to load it.
    /// `None` if `patience` runs out first.
    fn await_load<'a>(
        &'a self,
        key: &'a [u8],
        turn: Duration,
        patience: Duration,
    ) -> BoxFuture<'a, Result<Option<Loading>>>;

    fn greet(&self, node: &Node) -> BoxFuture<'static, Result<Identity>>;
}

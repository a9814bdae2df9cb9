//! One node's rules. Commands, events and the time come in, and all effects go out through
//! [`Host`](crate::ports::Host).
//!
//! Three rules keep it simple. Only a command handler writes the keyspace of a cluster node, and only
//! the key that it declared. Nodes talk over ordinary connections. And nothing that a round waits
//! for ever blocks, so nodes cannot deadlock.

mod chores;
pub mod cluster;
mod ctx;
pub mod events;
pub mod holder;
pub mod inline;
pub mod inner;
pub mod jobs;
pub mod leases;
pub mod loads;
pub mod parts;
pub mod rounds;
pub mod serve;
mod steps;
pub mod takeovers;
mod watch;

pub use self::ctx::{Ctx, Endpoint, Engine, Incoming, Needs, Reporter, Served};

/// The peer messages that are not of one kind of key.
pub fn endpoints() -> impl Iterator<Item = &'static Endpoint> {
    [serve::ENDPOINTS, leases::ENDPOINTS, loads::ENDPOINTS, steps::ENDPOINTS].into_iter().flatten()
}

//! Reaching other nodes.

mod abandoned;
mod carrier;
mod connection;
mod dialer;
mod discovery;
mod failure;
mod greeting;
mod peer;
mod pool;
mod remote;
mod router;
mod seeds;
mod send;
#[cfg(feature = "tls")]
mod tls;

use std::hash::BuildHasher;

pub use self::carrier::{keyed_command, peer_command, peer_message};
pub use self::connection::Payload;
pub use self::dialer::Dialer;
pub use self::failure::Failure;
pub use self::peer::Peer;
pub use self::pool::Lane;
pub use self::remote::{Remote, explain_to_operator};
pub use self::router::{Router, Shortcut};
pub use self::seeds::Seeds;
pub use self::send::{Answered, Destination};
#[cfg(feature = "tls")]
pub use self::tls::Tls;

/// Stands for the runtime that the caller is on. One runtime can stand still while another is in use, so
/// callers wait only for the background tasks of their own.
pub fn runtime_tag() -> u64 {
    foldhash::quality::FixedState::default().hash_one(tokio::runtime::Handle::current().id())
}

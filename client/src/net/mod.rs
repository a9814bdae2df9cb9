//! Reaching other nodes.

mod abandoned;
mod dialer;
mod discovery;
mod gate;
mod greeting;
mod link;
mod merge;
mod node;
mod pool;
mod remote;
mod router;
mod send;
#[cfg(feature = "tls")]
mod tls;

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

pub use self::dialer::Dialer;
pub use self::discovery::Seeds;
pub use self::gate::{Gate, Turn};
pub use self::link::Payload;
pub use self::merge::Merger;
pub use self::node::{Failure, Node};
pub use self::pool::Lane;
pub use self::remote::{Remote, explain_to_operator, peer, peer_command, peer_message};
pub use self::router::Router;
pub use self::send::{Answered, Route};
#[cfg(feature = "tls")]
pub use self::tls::Tls;
use crate::topology::Topology;
use crate::wire::{Request, Response};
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

/// Stands for the runtime that the caller is on. One runtime can stand still while another is in use, so
/// callers wait only for the background tasks of their own.
pub fn runtime_tag() -> u64 {
    foldhash::quality::FixedState::default().hash_one(tokio::runtime::Handle::current().id())
}

pub fn timed_out() -> Error {
    Error::TryAgain("the key stayed busy until the call's deadline".into())
}

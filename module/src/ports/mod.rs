//! All that the engine needs from outside. `host` provides it on a real server, and `simulation` in memory.

mod host;
mod network;
mod store;
mod view;

pub use self::host::{Executor, Flags, Host, Settings, Standing, Urgency, Waiter};
pub use self::network::{Identity, Network, Revoked};
pub use self::store::{Access, Entries, Shape, Store};
pub use self::view::View;

/// Microseconds on this node's own steady clock, or a span of them.
pub type Micros = u64;

pub type NodeId = std::sync::Arc<str>;

/// Under test it has no random seed, so that one seed of the simulation always gives the same run.
#[cfg(test)]
pub type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;
#[cfg(not(test))]
pub type Map<K, V> = foldhash::HashMap<K, V>;

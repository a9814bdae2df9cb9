//! Leased copies. Time comes in as an argument and actions come out, so the simulation runs this code as it is.
//!
//! Home knows who holds a copy of a key. A write makes it revoke those copies, and show the new
//! value to nobody until each holder has confirmed or its lease has run out.

mod copies;
mod home;
#[cfg(test)]
mod simulation;
mod tenure;

pub use self::copies::{Arrival, Copies, Fetch};
pub use self::home::{Home, Revocation, Strangers};
pub use self::tenure::Tenure;

/// Microseconds on this node's own steady clock, or a span of them.
pub type Micros = u64;

pub type NodeId = std::sync::Arc<str>;

//! What home tells those who wait for a key to be loaded.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// `HOTSPLIT.PEER LISTEN` is answered after about this long even with no notes, so that both ends can
/// tell when the other has gone.
pub const LISTEN_TIME: Duration = Duration::from_secs(1);

/// Whom to wake when a turn ends early.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BellAddress {
    /// Random, and one for each process or runtime.
    pub mailbox: u64,
    /// Stands for the key, so that a note shows nobody its name.
    pub token: u64,
}

/// Why a loader stored nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Failed,
    FoundNothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    pub token: u64,
    /// With the ticket of the turn. `None` means only that it is worth asking again.
    pub ending: Option<(u64, Ending)>,
}

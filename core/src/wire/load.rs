//! Taking turns to load a missing key.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::reply::Reply;
use super::request::request;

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

/// Asks for the value, or else for the turn to load it. If the turn is another's, home rings the bell when
/// that turn ends early.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TakeTurn {
    pub load_ms: u64,
    pub bell: Option<BellAddress>,
}
request!(TakeTurn, "load.take", Turn, Effect::READ);

/// Whose turn it is to load.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Turn {
    /// Nobody's, as the key has this value.
    Needless(Reply),
    Yours {
        ticket: u64,
    },
    Taken {
        ticket: u64,
        ends_in_us: u64,
    },
}

/// Has a turn end this long from now. The reply says whether it was still the ticket's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RenewTurn {
    pub ticket: u64,
    pub load_ms: u64,
}
request!(RenewTurn, "load.renew", bool, Effect::READ);

/// Ends a turn early. With no `ending`, the next waiter gets the turn. With one, the waiters are told of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EndTurn {
    pub ticket: u64,
    pub ending: Option<Ending>,
}
request!(EndTurn, "load.end", (), Effect::READ);

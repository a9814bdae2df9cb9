//! Messages that are for a node, and name no key. Each has a subcommand of its own.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::fields::{added, bounded};

/// `HOTSPLIT.PEER REVOKE`, from home to a holder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Revoke {
    /// The receiver's id. It keeps a stranger at the holder's old address from confirming in its place.
    pub holder: String,
    #[serde(deserialize_with = "bounded")]
    pub keys: Vec<Bytes>,
    #[serde(deserialize_with = "added")]
    pub takeover: Option<Takeover>,
}

/// From a node that has just taken over slots. It says what the cluster bus is about to say, so that
/// their former owner stops answering for them at once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Takeover {
    pub owner: String,
    /// The owner's config epoch. As on the bus, the higher one wins a slot.
    pub epoch: u64,
    /// All its slots, as first and last of each range, in order.
    #[serde(deserialize_with = "bounded")]
    pub slots: Vec<(u16, u16)>,
}

/// `HOTSPLIT.PEER HANGUP` closes a connection of the sender's own, with whatever it has not run yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HangUp {
    pub client_id: u64,
    /// The connection's name. It starts with [`CONNECTION_NAME`], and its random rest shows whose it is.
    pub name: String,
}

pub const CONNECTION_NAME: &str = "hotsplit-writes-";

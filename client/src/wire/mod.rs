//! The messages of `HOTSPLIT.PEER`, defined once for both ends.
//!
//! A request travels as `HOTSPLIT.PEER <class> <key> <bytes>`, and its reply as one bulk string.
//! Both are postcard encodings. A variant may be added at the end of its enum, so that nodes can be
//! upgraded in turn. Any other change needs a new [`PROTOCOL`].

mod board;
mod call;
mod item;
mod load;
mod part;
mod reply;

use std::sync::Arc;

use bytes::Bytes;
use serde::de::{DeserializeOwned, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

pub use self::board::*;
pub use self::call::*;
pub use self::item::*;
pub use self::load::*;
pub use self::part::*;
pub use self::reply::Reply;
use crate::manifest::{Kind, Manifest};
use crate::{Error, Result};

/// The first byte of every message.
pub const PROTOCOL: u8 = 1;

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(64);
    bytes.push(PROTOCOL);
    // Writing to a Vec cannot fail; an empty message would be refused by `decode`.
    postcard::to_io(message, bytes).unwrap_or_default()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match bytes {
        [PROTOCOL, body @ ..] => postcard::from_bytes(body).map_err(|_| Error::malformed()),
        _ => Err(Error::invalid(format_args!(
            "this side speaks hotsplit protocol {PROTOCOL}, and the other does not"
        ))),
    }
}

/// The most members, buyers or words in one call.
pub const MAX_LIST: usize = 1_000_000;

/// Refuses a longer list before it is built, as an element takes far more memory than message.
fn bounded<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Vec<T>, D::Error> {
    struct List<T>(Vec<T>);
    impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
        type Value = Vec<T>;

        fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
            write!(out, "at most {MAX_LIST} elements")
        }

        fn visit_seq<A: SeqAccess<'de>>(mut self, mut elements: A) -> Result<Vec<T>, A::Error> {
            let length = elements.size_hint().unwrap_or(usize::MAX);
            if length > MAX_LIST {
                return Err(serde::de::Error::invalid_length(length, &self));
            }
            self.0.reserve(length);
            while let Some(element) = elements.next_element()? {
                self.0.push(element);
            }
            Ok(self.0)
        }
    }
    input.deserialize_seq(List(Vec::new()))
}

/// The subcommand that carries a request. Each has its own flags, so Redis applies its own rules
/// for pauses, replicas and memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Read,
    /// A write that Redis refuses when it is out of memory.
    Write,
    /// A write that frees memory, or finishes what a `Write` began.
    Settle,
    /// A write to the key and to the part in its own slot.
    Convert,
}

/// What is at a key, as far as split keys are concerned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Holding {
    Missing,
    /// An ordinary key of this Redis type.
    Plain(String),
    Split(Arc<Manifest>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Found {
    pub holding: Holding,
    /// Unix time in milliseconds.
    pub expires_at: Option<i64>,
}

/// What a copy is a copy of.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Query {
    Value,
    Manifest,
    /// A stock part's net. The key is the part.
    Net(Arc<Manifest>),
    /// A Redis command and its arguments after the key.
    Read {
        #[serde(deserialize_with = "bounded")]
        words: Vec<Bytes>,
        resp3: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    Reply(Reply),
    Found(Found),
    Net(i64),
}

/// A keyed hash of some content, so that a renewal need not carry it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub seed: u64,
    pub hash: u128,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// `None` if the holder's token matches.
    pub content: Option<Content>,
    pub token: Token,
    /// 0 for no lease.
    pub lease_us: u64,
    /// Until the key expires.
    pub life_us: Option<u64>,
}

/// A write to the key itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Write {
    /// The arguments of `SET` after the key. With a ticket, only if nothing has cancelled it.
    Set {
        #[serde(deserialize_with = "bounded")]
        words: Vec<Bytes>,
        ticket: Option<u64>,
    },
    /// A Redis command and its arguments after the key.
    Command {
        #[serde(deserialize_with = "bounded")]
        words: Vec<Bytes>,
    },
    Del,
    /// Seconds to live, or `None` to persist.
    Expire(Option<i64>),
}

/// How a part learns which manifest its caller goes by.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum View {
    /// Accepted if the node's leased copy of the manifest has this version.
    Leased((u64, u64)),
    /// From a relay that read this manifest during the present call.
    Given(Arc<Manifest>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Asks home for content, and for a lease if `holder` is a node's id.
    Lease {
        query: Query,
        holder: Option<String>,
        token: Option<Token>,
        max_bytes: u64,
    },
    Find,
    Describe,
    /// Asks home for the value, or else for the turn to load it.
    Turn {
        load_ms: u64,
    },
    /// Ends a turn early.
    Pass {
        ticket: u64,
    },
    Write {
        write: Write,
        resp3: bool,
    },
    /// Replaces the manifest of version `from`, or a missing key, by `to`, or by nothing.
    Swap {
        from: Option<(u64, u64)>,
        to: Option<Arc<Manifest>>,
        ttl_s: Option<i64>,
    },
    /// Sets or clears the expiry of the manifest of this generation.
    Expire {
        generation: u64,
        ttl_s: Option<i64>,
    },
    /// Turns the plain key into a manifest and one part.
    Adopt,
    /// Turns the manifest of this version and its one part into the plain key.
    Dissolve((u64, u64)),
    Part(View, PartOp),
    /// Has the node's relay make a whole call, as the public commands do.
    Call {
        call: Call,
        max_age_ms: Option<u64>,
    },
    /// As `Turn`. If the turn is another's, home rings this bell when it ends early.
    Watch {
        load_ms: u64,
        bell: BellAddress,
    },
    /// Has a turn end this long from now.
    Renew {
        ticket: u64,
        load_ms: u64,
    },
    /// As `Pass`, and tells the waiters why.
    GiveUp {
        ticket: u64,
        ending: Ending,
    },
}

impl Request {
    pub fn class(&self) -> Class {
        match self {
            Self::Lease { .. } | Self::Find | Self::Describe => Class::Read,
            Self::Turn { .. } | Self::Watch { .. } | Self::Renew { .. } => Class::Read,
            Self::Pass { .. } | Self::GiveUp { .. } => Class::Read,
            Self::Write { write: Write::Set { .. }, .. } | Self::Swap { from: None, .. } => Class::Write,
            Self::Write { .. } | Self::Swap { .. } | Self::Expire { .. } => Class::Settle,
            Self::Adopt | Self::Dissolve(_) => Class::Convert,
            Self::Part(_, op) => op.class(),
            Self::Call { call, .. } => call.class(),
        }
    }

    /// Whether its reply may wait for replicas, and so for seconds if one is down.
    pub fn may_await_replicas(&self) -> bool {
        match self {
            _ if self.class() == Class::Read => false,
            Self::Write { .. } | Self::Part(_, PartOp::Incr(_) | PartOp::Cut(..)) => false,
            Self::Part(_, PartOp::Items(items)) => items.iter().any(|item| item.op.kind() == Kind::Stock),
            _ => true,
        }
    }

    /// Whether it may be sent again when its reply is lost.
    pub fn is_idempotent(&self) -> bool {
        match self {
            Self::Write { .. } | Self::Expire { .. } | Self::Swap { .. } | Self::Dissolve(_) => false,
            Self::Part(_, op) => op.is_idempotent(),
            Self::Call { call, .. } => call.is_idempotent(),
            _ => true,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Response {
    /// A round is open, or a copy is on its way. Nothing happened.
    NotYet,
    /// The caller's manifest is out of date. Nothing happened.
    Stale,
    /// The sub-key does not hold the part that the manifest names.
    Lost,
    Done,
    Grant(Grant),
    Found(Found),
    Described {
        found: Found,
        size: u64,
        holders: Vec<String>,
    },
    Reply(Reply),
    Ticket(u64),
    Part(Transit, PartReply),
    Answer(Answer),
    /// It is the turn of the loader with this ticket.
    Taken {
        ticket: u64,
        ends_in_us: u64,
    },
}

/// Sent by home to a holder, with no key: `HOTSPLIT.PEER REVOKE <bytes>`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revoke {
    /// Keeps a stranger at the holder's old address from confirming in its place.
    pub holder: String,
    pub keys: Vec<Bytes>,
}

/// Follows a [`Revoke`] in the same message, from a node that has just taken over slots. It says what the
/// cluster bus is about to say, so that their former owner stops answering for them at once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Takeover {
    pub owner: String,
    /// The owner's config epoch. As on the bus, the higher one wins a slot.
    pub epoch: u64,
    /// All its slots, as first and last of each range, in order.
    #[serde(deserialize_with = "bounded")]
    pub slots: Vec<(u16, u16)>,
}

/// `HOTSPLIT.PEER HANGUP <bytes>` closes a connection of the sender's own, with whatever it has not run yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HangUp {
    pub client_id: u64,
    /// The connection's name. It starts with [`CONNECTION_NAME`], and its random rest shows whose it is.
    pub name: String,
}

pub const CONNECTION_NAME: &str = "hotsplit-writes-";

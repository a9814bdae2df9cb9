//! Whole calls on a split key, as the public commands and the client's methods make them.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Class, Item, ItemOp, Outcome, Rank, Row, Scanned, Span, class_of};
use crate::manifest::Kind;

/// Options that apply only if the call creates the key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Creation {
    pub ttl_s: Option<i64>,
    pub parts: Option<usize>,
}

/// Which rows of a span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Slice {
    /// Both included; negative counts from the end.
    Ranks(i64, i64),
    /// A negative count means all the rest.
    Limit { offset: i64, count: i64 },
}

impl Slice {
    /// The first index and the number of rows, in a span of `len` rows.
    pub fn resolve(self, len: u64) -> (u64, u64) {
        let len = i128::from(len);
        let from_end = |index: i64| i128::from(index) + if index < 0 { len } else { 0 };
        let (first, end) = match self {
            Self::Ranks(start, stop) => (from_end(start).max(0), from_end(stop) + 1),
            Self::Limit { offset: ..0, .. } => (0, 0),
            Self::Limit { offset, count: ..0 } => (offset.into(), len),
            Self::Limit { offset, count } => (offset.into(), i128::from(offset) + i128::from(count)),
        };
        (first as u64, (end.min(len) - first).max(0) as u64)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Call {
    Incr {
        by: i64,
        creation: Creation,
    },
    Count,
    Stock {
        units: u64,
        limit: u64,
        replicas: Option<u32>,
        creation: Creation,
    },
    Restock(u64),
    /// All of one kind of key.
    Items {
        #[serde(deserialize_with = "super::bounded")]
        items: Vec<Item>,
        creation: Creation,
    },
    Scan {
        kind: Kind,
        cursor: u64,
        count: u64,
        pattern: Option<Bytes>,
    },
    Len(Span),
    Range(Span, Slice),
    /// At most [`MAX_RANKS`](super::MAX_RANKS).
    Ranks {
        #[serde(deserialize_with = "super::bounded")]
        members: Vec<Bytes>,
        reverse: bool,
    },
    Around {
        member: Bytes,
        each_side: u64,
        reverse: bool,
    },
    Trim(i64, i64),
    Plan {
        parts: Option<usize>,
        id: Option<Bytes>,
    },
    Info,
    Split(Option<usize>),
    Merge,
    Repair,
    /// As `Count`, for this kind of key only.
    CountOf(Kind),
}

impl Call {
    pub fn class(&self) -> Class {
        match self {
            Self::Items { items, .. } => class_of(items),
            Self::Incr { .. } | Self::Stock { .. } | Self::Restock(_) | Self::Split(_) => Class::Write,
            Self::Trim(..) | Self::Merge | Self::Repair => Class::Settle,
            Self::Count | Self::CountOf(_) | Self::Scan { .. } | Self::Len(_) | Self::Range(..) => {
                Class::Read
            }
            Self::Ranks { .. } | Self::Around { .. } | Self::Plan { .. } | Self::Info => Class::Read,
        }
    }

    pub fn is_read(&self) -> bool {
        self.class() == Class::Read
    }

    pub fn is_idempotent(&self) -> bool {
        match self {
            Self::Items { items, .. } => items.iter().all(|item| item.op.is_idempotent()),
            Self::Split(_) => true,
            _ => self.is_read(),
        }
    }

    /// Whether it reads all parts, and any two callers may be given one answer.
    pub fn is_gather(&self) -> bool {
        matches!(
            self,
            Self::Count
                | Self::CountOf(_)
                | Self::Len(_)
                | Self::Range(..)
                | Self::Ranks { .. }
                | Self::Around { .. }
        )
    }

    /// Whether it may take as long as moving the key's data takes.
    pub fn is_long(&self) -> bool {
        matches!(self, Self::Split(_) | Self::Merge)
    }

    pub fn fits(&self, kind: Kind) -> bool {
        match self {
            Self::Incr { .. } => kind == Kind::Counter,
            Self::Count => kind != Kind::Leaderboard,
            Self::CountOf(wanted) => kind == *wanted && kind != Kind::Leaderboard,
            Self::Restock(_) => kind == Kind::Stock,
            Self::Items { items, .. } => items.iter().all(|item| item.op.kind() == kind),
            Self::Scan { kind: wanted, .. } => kind == *wanted,
            Self::Len(_) | Self::Range(..) | Self::Ranks { .. } | Self::Around { .. } | Self::Trim(..) => {
                kind == Kind::Leaderboard
            }
            _ => true,
        }
    }

    /// What the call creates if the key is missing.
    pub fn creates(&self) -> Option<(Kind, Creation)> {
        let adds = |item: &Item| matches!(item.op, ItemOp::Add { flags, .. } if !flags.xx);
        match self {
            Self::Incr { creation, .. } => Some((Kind::Counter, *creation)),
            Self::Items { items, creation } if items.iter().any(adds) => Some((Kind::Leaderboard, *creation)),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Number(Option<i64>),
    Outcomes(Vec<Outcome>),
    Scanned(u64, Scanned),
    /// Consecutive rows, and the rank of the first. `None` for a missing member.
    Rows(Option<(u64, Vec<Row>)>),
    Ranks(Vec<Option<Rank>>),
    Plan(Vec<PlanRow>),
    Info(Option<Info>),
}

/// A sub-key and the node that serves it.
///
#[doc = example!(r#"for row in client.plan("doc:plan-row").await? {
    assert_eq!(hotsplit::placement::slot(&row.sub_key), row.slot);
}"#)]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanRow {
    /// The name to use in place of the key.
    pub sub_key: Bytes,
    /// The sub-key's slot.
    pub slot: u16,
    /// The owner's `host:port`; empty if the slot has no owner.
    pub address: String,
    /// The owner's node id; empty outside cluster mode.
    pub node: String,
}

/// What [`Client::info`](crate::Client::info) knows of a key.
///
#[doc = example!(r#"client.counter("doc:info-type").incr(1).await?;
let info = client.info("doc:info-type").await?.expect("it exists");
assert_eq!((&*info.kind, &*info.state, info.needs_split), ("counter", "ready", false));"#)]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Info {
    /// `value`, `counter`, `stock` or `leaderboard`.
    pub kind: String,
    /// `ready`, `creating`, `moving`, `merging` or `deleting`.
    pub state: String,
    /// Unix time in milliseconds.
    pub expires_at: Option<i64>,
    /// Whether a split would spread the key over more shards than it uses now.
    pub needs_split: bool,
    /// During a move: the buyers or members moved so far, and an estimate of all that will move.
    pub progress: Option<(u64, u64)>,
    /// A split key's parts, or a value's home and then its holders.
    pub places: Vec<Place>,
}

/// A part, home or holder.
///
#[doc = example!(r#"client.set("doc:place", "abc").await?;
let home = &client.info("doc:place").await?.expect("it exists").places[0];
assert_eq!((home.size, &*home.state), (Some(3), "home"));"#)]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// Where it is.
    pub row: PlanRow,
    /// A value's length, a counter's share, a stock's units or a leaderboard's members.
    pub size: Option<i64>,
    /// `home`, `leased`, `ready`, `joining`, `leaving`, `lost` or `unreachable`.
    pub state: String,
}

/// A member's bytes take an allocation, and another for their reference count once they are shared.
const MEMBER_OVERHEAD_BYTES: usize = 64;

impl Answer {
    /// Roughly the memory that an answer which can be cached takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Rows(Some((_, rows))) => {
                    let members: usize =
                        rows.iter().map(|row| MEMBER_OVERHEAD_BYTES + row.member.len()).sum();
                    rows.capacity() * size_of::<Row>() + members
                }
                Self::Ranks(ranks) => size_of_val(&ranks[..]),
                _ => 0,
            }
    }
}

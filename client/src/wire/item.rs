//! Calls about one buyer or member, and their outcomes.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Class;
use crate::Error;
use crate::manifest::Kind;

/// The options of `ZADD` that bear on one member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddFlags {
    pub nx: bool,
    pub xx: bool,
    pub gt: bool,
    pub lt: bool,
    pub incr: bool,
}

/// A call about one buyer or member.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub name: Bytes,
    pub op: ItemOp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ItemOp {
    Claim { order: Bytes, units: u64, hold_ms: Option<u64> },
    Confirm { order: Bytes },
    Release { order: Bytes },
    Claimed,
    Add { score: f64, flags: AddFlags },
    Remove,
    Score,
}

impl ItemOp {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Add { .. } | Self::Remove | Self::Score => Kind::Leaderboard,
            _ => Kind::Stock,
        }
    }

    /// The public command that does this, and whose permission it needs.
    pub fn command(&self) -> &'static str {
        match self {
            Self::Claim { .. } => "hotsplit.claim",
            Self::Confirm { .. } => "hotsplit.confirm",
            Self::Release { .. } => "hotsplit.release",
            Self::Claimed => "hotsplit.claimed",
            Self::Add {
                flags: AddFlags { incr: true, nx: false, xx: false, gt: false, lt: false }, ..
            } => "hotsplit.zincrby",
            Self::Add { .. } => "hotsplit.zadd",
            Self::Remove => "hotsplit.zrem",
            Self::Score => "hotsplit.zscore",
        }
    }

    pub fn class(&self) -> Class {
        match self {
            Self::Claimed | Self::Score => Class::Read,
            Self::Confirm { .. } | Self::Remove => Class::Settle,
            Self::Claim { .. } | Self::Release { .. } | Self::Add { .. } => Class::Write,
        }
    }

    /// A repeated release takes nothing, but it would report 0 for the units that it did put back.
    pub fn is_idempotent(&self) -> bool {
        matches!(self, Self::Claim { .. } | Self::Confirm { .. } | Self::Claimed | Self::Score)
    }
}

/// The strictest class among `items`.
pub fn class_of(items: &[Item]) -> Class {
    let has = |class| items.iter().any(|item| item.op.class() == class);
    [Class::Write, Class::Settle].into_iter().find(|&class| has(class)).unwrap_or(Class::Read)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Granted,
    Limit,
    SoldOut,
    Released,
    Confirmed,
    Units(u64),
    /// The score is `None` if an option kept the member as it was.
    Added {
        new: bool,
        changed: bool,
        score: Option<f64>,
    },
    Removed(bool),
    Score(Option<f64>),
    Failed(Error),
    /// Between parts and their callers only: this part has too few units.
    Short,
    /// Between parts and their callers only: ask the part that it is moving to.
    Moved,
    /// Between parts and their callers only: it is in this part's outbox.
    InTransit,
    /// Between parts and their callers only: ask again, as the part is still reaping holds.
    Busy,
}

impl Outcome {
    pub fn is_final(&self) -> bool {
        !matches!(self, Self::Short | Self::Moved | Self::InTransit | Self::Busy)
    }
}

//! The rows, ranges and ranks of a leaderboard, and how one part is asked for them.

use std::cmp::Ordering;
use std::ops::Bound;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::KIND;
use crate::split::Scannable;
pub use crate::wire::Row;
use crate::wire::{bounded, part_op, request};
use crate::{Error, ErrorExt, Result};

/// The most ranks in one request, which bounds how long it holds a server.
pub const MAX_RANKS: usize = 128;

pub fn check_ranks(count: usize) -> Result<()> {
    if count > MAX_RANKS {
        return Err(Error::invalid(format_args!("a request takes at most {MAX_RANKS} ranks")));
    }
    Ok(())
}

impl Scannable for Row {
    const NAME: &'static str = "board.scan";
    const KIND: &'static str = KIND;
    const COMMAND: &'static str = "hotsplit.zscan";
}

/// The members within two scores, lowest first or, reversed, highest first.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub min: Bound<f64>,
    pub max: Bound<f64>,
    pub reverse: bool,
}

impl Span {
    pub fn all(reverse: bool) -> Self {
        Self { min: Bound::Unbounded, max: Bound::Unbounded, reverse }
    }

    pub fn order(&self, left: &Row, right: &Row) -> Ordering {
        if self.reverse { right.order(left) } else { left.order(right) }
    }
}

/// `count` rows of a span, from `offset` rows after the pivot's place, or after the span's start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub span: Span,
    pub pivot: Option<Row>,
    pub offset: i64,
    pub count: u64,
}
request!(Window, "board.window", Rows, Effect::READ);
part_op!(Window, Some(KIND), Caller("hotsplit.zrange"));

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rows {
    /// The part's members in the span.
    pub len: u64,
    /// Those of them before the pivot.
    pub before: u64,
    /// Those of them before `rows`.
    pub start: u64,
    pub rows: Vec<Row>,
}

/// Asks how many of a part's members come before this one: at the given score, or else at its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    pub member: Bytes,
    pub score: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rank {
    /// The members that come first.
    pub before: u64,
    pub score: f64,
}

/// The reply has one rank for each probe: `None` for a member that has no score in this part.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Probes {
    #[serde(deserialize_with = "bounded")]
    pub probes: Vec<Probe>,
    pub reverse: bool,
}
request!(Probes, "board.probes", Vec<Option<Rank>>, Effect::READ);
part_op!(Probes, Some(KIND), Caller("hotsplit.zrange"));

/// Removes a part's members from one row to the other, both included, and replies how many.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cut(pub Row, pub Row);
request!(Cut, "board.cut", u64, Effect(Class::Settle, Resend::Never, Delay::Short));
part_op!(Cut, Some(KIND), Node);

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

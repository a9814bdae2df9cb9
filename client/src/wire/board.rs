//! The rows, ranges and ranks of a leaderboard.

use std::cmp::Ordering;
use std::ops::Bound;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The most ranks in one request, which bounds how long it holds a server.
pub const MAX_RANKS: usize = 128;

pub fn check_ranks(count: usize) -> Result<()> {
    if count > MAX_RANKS {
        return Err(Error::invalid(format_args!("a request takes at most {MAX_RANKS} ranks")));
    }
    Ok(())
}

/// A member and its score.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub score: f64,
    pub member: Bytes,
}

impl Row {
    /// The order of a sorted set.
    pub fn order(&self, other: &Self) -> Ordering {
        self.score
            .partial_cmp(&other.score)
            .unwrap_or(Ordering::Equal)
            .then_with(|| self.member.cmp(&other.member))
    }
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

use std::cmp::Ordering;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// A member of a sorted set, and its score.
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

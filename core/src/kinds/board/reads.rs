//! The calls that read all parts.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::rows::{MAX_RANKS, Rank, Row, Slice, Span, check_ranks};
use super::{KIND, ranges, ranks};
use crate::Result;
use crate::split::{Attempt, Call, OnParts, Session, Sharing};
use crate::wire::{bounded, request};

/// A member's bytes take an allocation, and another for their reference count once they are shared.
const MEMBER_OVERHEAD_BYTES: usize = 64;

/// Consecutive rows. Callers who share a request share them too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Page {
    /// The rank of the first row.
    pub first: u64,
    pub rows: Arc<[Row]>,
}

impl Page {
    fn new((first, rows): (u64, Vec<Row>)) -> Self {
        Self { first, rows: rows.into() }
    }

    fn heap_bytes(&self) -> usize {
        self.rows.iter().map(|row| size_of::<Row>() + MEMBER_OVERHEAD_BYTES + row.member.len()).sum()
    }
}

/// The number of members in a span.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CountMembers(pub Span);
request!(CountMembers, "board.count", u64, Effect::READ);

impl Call for CountMembers {
    fn command(&self) -> &'static str {
        if self.0 == Span::all(false) { "hotsplit.zcard" } else { "hotsplit.zcount" }
    }

    fn kind(&self) -> Option<&str> {
        Some(KIND)
    }

    fn sharing(&self) -> Sharing<'_> {
        Sharing::Equal
    }
}

impl OnParts for CountMembers {
    fn if_missing(&self) -> Result<u64> {
        Ok(0)
    }

    async fn attempt(&self, session: &Session<'_>) -> Attempt<u64> {
        ranges::len(session, self.0).await
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadRange(pub Span, pub Slice);
request!(ReadRange, "board.range", Page, Effect::READ);

impl Call for ReadRange {
    fn command(&self) -> &'static str {
        "hotsplit.zrange"
    }

    fn kind(&self) -> Option<&str> {
        Some(KIND)
    }

    fn sharing(&self) -> Sharing<'_> {
        Sharing::Equal
    }

    fn heap_bytes(page: &Page) -> usize {
        page.heap_bytes()
    }
}

impl OnParts for ReadRange {
    fn if_missing(&self) -> Result<Page> {
        Ok(Page::default())
    }

    async fn attempt(&self, session: &Session<'_>) -> Attempt<Page> {
        ranges::select(session, self.0, self.1).await.map(Page::new)
    }
}

/// A member and its neighbours. The reply is `None` if there is no such member.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadAround {
    pub member: Bytes,
    pub each_side: u64,
    pub reverse: bool,
}
request!(ReadAround, "board.around", Option<Page>, Effect::READ);

impl Call for ReadAround {
    fn command(&self) -> &'static str {
        "hotsplit.zaround"
    }

    fn kind(&self) -> Option<&str> {
        Some(KIND)
    }

    fn sharing(&self) -> Sharing<'_> {
        Sharing::Equal
    }

    fn heap_bytes(page: &Option<Page>) -> usize {
        page.as_ref().map_or(0, Page::heap_bytes)
    }
}

impl OnParts for ReadAround {
    fn if_missing(&self) -> Result<Option<Page>> {
        Ok(None)
    }

    async fn attempt(&self, session: &Session<'_>) -> Attempt<Option<Page>> {
        Ok(ranges::around(session, &self.member, self.each_side, self.reverse).await?.map(Page::new))
    }
}

/// The ranks of at most [`MAX_RANKS`] members.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadRanks {
    #[serde(deserialize_with = "bounded")]
    pub members: SmallVec<[Bytes; 1]>,
    pub reverse: bool,
}
request!(ReadRanks, "board.ranks", Ranks, Effect::READ);

/// `None` for a member that is not there.
pub type Ranks = SmallVec<[Option<Rank>; 1]>;

impl Call for ReadRanks {
    const MAX_JOINED: usize = MAX_RANKS;

    fn command(&self) -> &'static str {
        if self.reverse { "hotsplit.zrevrank" } else { "hotsplit.zrank" }
    }

    fn kind(&self) -> Option<&str> {
        Some(KIND)
    }

    fn validate(&self) -> Result<()> {
        check_ranks(self.members.len())
    }

    fn sharing(&self) -> Sharing<'_> {
        if self.members.len() == 1 { Sharing::Joined } else { Sharing::Alone }
    }

    fn join(calls: &[Self]) -> Self {
        Self {
            members: calls.iter().map(|call| call.members[0].clone()).collect(),
            reverse: calls[0].reverse,
        }
    }

    fn deal(ranks: Self::Reply, _: usize) -> impl Iterator<Item = Result<Self::Reply>> {
        ranks.into_iter().map(|rank| Ok([rank].into()))
    }
}

impl OnParts for ReadRanks {
    fn if_missing(&self) -> Result<Self::Reply> {
        Ok(SmallVec::from_elem(None, self.members.len()))
    }

    async fn attempt(&self, session: &Session<'_>) -> Attempt<Self::Reply> {
        ranks::ranks(session, &self.members, self.reverse).await.map(SmallVec::from_vec)
    }
}

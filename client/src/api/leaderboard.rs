use std::time::Instant;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use redis::ToSingleRedisArg;

use super::calls::{Handle, creation_options};
use super::{Client, Name};
use crate::manifest::Kind;
use crate::wire::{AddFlags, Answer, Call, Item, ItemOp, Outcome, Row, Scanned, Slice, Span};
use crate::{Error, Result};

/// A sorted set spread over every shard, with exact ranks. Rank 0 is the best.
///
#[doc = example!(r#"let today = client.leaderboard("doc:board").expire_in(Duration::from_secs(86_400)).parts(3);
today.set("ada", 30.0).await?;
today.set("bob", 20.0).await?;
let best = &today.top(10).await?[0];
assert_eq!((best.rank, &best.member[..], best.score), (0, &b"ada"[..], 30.0));"#)]
#[derive(Clone)]
pub struct Leaderboard {
    handle: Handle,
    is_highest_first: bool,
}

/// A line of a leaderboard.
///
#[doc = example!(r#"let board = client.leaderboard("doc:entry");
board.set("ada", 5.0).await?;
assert_eq!(board.rank("ada").await?, Some(hotsplit::Entry { rank: 0, member: "ada".into(), score: 5.0 }));"#)]
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// From 0.
    pub rank: u64,
    /// The member's name.
    pub member: Bytes,
    /// The member's score.
    pub score: f64,
}

fn entries(first: u64, rows: &[Row]) -> Vec<Entry> {
    rows.iter()
        .zip(first..)
        .map(|(row, rank)| Entry { rank, member: row.member.clone(), score: row.score })
        .collect()
}

fn index(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

impl Client {
    /// The leaderboard at `key`, highest score first. This sends nothing: the first score creates it.
    ///
    #[doc = example!(r#"assert_eq!(client.leaderboard("doc:no-board").count().await?, 0);"#)]
    pub fn leaderboard(&self, key: impl ToSingleRedisArg) -> Leaderboard {
        Leaderboard { handle: Handle::new(self, Name::key(key)), is_highest_first: true }
    }
}

impl Leaderboard {
    creation_options!("leaderboard", "set(\"ada\", 1.0)");

    /// Ranks the lowest score first, as for lap times. This is the handle's view, and is not stored.
    ///
    #[doc = example!(r#"let laps = client.leaderboard("doc:lowest").lowest_wins();
laps.set("ada", 61.5).await?;
laps.set("bob", 59.9).await?;
assert_eq!(laps.top(1).await?[0].member, "bob");"#)]
    pub fn lowest_wins(self) -> Self {
        Self { is_highest_first: false, ..self }
    }

    /// Replaces a member's score. True if the member is new.
    ///
    #[doc = example!(r#"let board = client.leaderboard("doc:board-set");
assert!(board.set("ada", 5.0).await?);
assert!(!board.set("ada", 1.0).await?);"#)]
    pub async fn set(&self, member: impl ToSingleRedisArg, score: f64) -> Result<bool> {
        Ok(self.submit(Name::of(member), score, AddFlags::default()).await?.0)
    }

    /// Keeps the better of this score and the member's present one. True if this one is better.
    ///
    #[doc = example!(r#"let board = client.leaderboard("doc:best");
assert!(board.best("ada", 5.0).await?);
assert!(!board.best("ada", 1.0).await?);"#)]
    pub async fn best(&self, member: impl ToSingleRedisArg, score: f64) -> Result<bool> {
        let flags = AddFlags { gt: self.is_highest_first, lt: !self.is_highest_first, ..AddFlags::default() };
        Ok(self.submit(Name::of(member), score, flags).await?.1)
    }

    /// Adds to a member's score, and returns the sum. It is never resent.
    ///
    #[doc = example!(r#"let board = client.leaderboard("doc:add");
board.add("ada", 5.0).await?;
assert_eq!(board.add("ada", 1.5).await?, 6.5);"#)]
    pub async fn add(&self, member: impl ToSingleRedisArg, points: f64) -> Result<f64> {
        let flags = AddFlags { incr: true, ..AddFlags::default() };
        self.submit(Name::of(member), points, flags).await?.2.ok_or_else(Error::unexpected)
    }

    async fn submit(&self, member: Name, score: f64, flags: AddFlags) -> Result<(bool, bool, Option<f64>)> {
        if score.is_nan() {
            return Err(Error::invalid("value is not a valid float"));
        }
        match self.handle.item(&member, ItemOp::Add { score, flags }).await? {
            Outcome::Added { new, changed, score } => Ok((new, changed, score)),
            _ => Err(Error::unexpected()),
        }
    }

    /// Removes a member. False if there was none.
    ///
    #[doc = example!(r#"let board = client.leaderboard("doc:remove");
board.set("ada", 5.0).await?;
assert!(board.remove("ada").await?);"#)]
    pub async fn remove(&self, member: impl ToSingleRedisArg) -> Result<bool> {
        Ok(self.handle.item(&Name::of(member), ItemOp::Remove).await? == Outcome::Removed(true))
    }

    /// A member's score, from its one part.
    ///
    #[doc = example!(r#"let board = client.leaderboard("doc:score");
board.set("ada", 5.0).await?;
assert_eq!((board.score("ada").await?, board.score("bob").await?), (Some(5.0), None));"#)]
    pub async fn score(&self, member: impl ToSingleRedisArg) -> Result<Option<f64>> {
        match self.handle.item(&Name::of(member), ItemOp::Score).await? {
            Outcome::Score(score) => Ok(score),
            _ => Err(Error::unexpected()),
        }
    }

    /// The number of members.
    ///
    #[doc = example!(r#"client.leaderboard("doc:count").set("ada", 5.0).await?;
assert_eq!(client.leaderboard("doc:count").count().await?, 1);"#)]
    pub async fn count(&self) -> Result<u64> {
        Ok(self.handle.number(Call::Len(Span::all(false))).await?.map_or(0, i64::unsigned_abs))
    }

    /// The best `n` members.
    ///
    #[doc = example!(r#"let board = client.leaderboard("doc:top");
for player in 0..5 {
    board.set(player, player.into()).await?;
}
let scores: Vec<f64> = board.top(2).await?.iter().map(|entry| entry.score).collect();
assert_eq!(scores, [4.0, 3.0]);"#)]
    pub async fn top(&self, n: u64) -> Result<Vec<Entry>> {
        self.page(0, n).await
    }

    /// `n` members from rank `first` on. A deep page costs a few round trips, however deep it is.
    ///
    #[doc = example!(r#"let board = client.leaderboard("doc:page-of-board");
for player in 0..30 {
    board.set(player, player.into()).await?;
}
assert_eq!(board.page(20, 10).await?[0].score, 9.0);"#)]
    pub async fn page(&self, first: u64, n: u64) -> Result<Vec<Entry>> {
        let slice = Slice::Limit { offset: index(first), count: index(n) };
        self.rows(Call::Range(Span::all(self.is_highest_first), slice)).await
    }

    /// A member's exact rank and score. Concurrent calls from this process share their requests.
    ///
    #[doc = example!(r#"let board = client.leaderboard("doc:rank");
board.set("ada", 5.0).await?;
board.set("bob", 9.0).await?;
assert_eq!(board.rank("ada").await?.map(|entry| entry.rank), Some(1));"#)]
    pub async fn rank(&self, member: impl ToSingleRedisArg) -> Result<Option<Entry>> {
        let member = Name::of(member).bytes();
        let call = Call::Ranks { members: vec![member.clone()], reverse: self.is_highest_first };
        let take =
            |answer: &Answer| if let Answer::Ranks(ranks) = answer { ranks.first().copied() } else { None };
        Ok(self.handle.read(call, take).await?.map(|rank| Entry {
            rank: rank.before,
            member,
            score: rank.score,
        }))
    }

    /// A member with up to `n` neighbours on each side. Empty if there is no such member.
    ///
    #[doc = example!(r#"let board = client.leaderboard("doc:around");
for player in 0..10 {
    board.set(player, player.into()).await?;
}
let ranks: Vec<u64> = board.around(5, 1).await?.iter().map(|entry| entry.rank).collect();
assert_eq!(ranks, [3, 4, 5]);"#)]
    pub async fn around(&self, member: impl ToSingleRedisArg, n: u64) -> Result<Vec<Entry>> {
        self.rows(Call::Around {
            member: Name::of(member).bytes(),
            each_side: n,
            reverse: self.is_highest_first,
        })
        .await
    }

    async fn rows(&self, call: Call) -> Result<Vec<Entry>> {
        let take = |answer: &Answer| match answer {
            Answer::Rows(rows) => {
                Some(rows.as_ref().map_or_else(Vec::new, |(first, rows)| entries(*first, rows)))
            }
            _ => None,
        };
        self.handle.read(call, take).await
    }

    /// A board of just these members, such as a player's friends, ranked among themselves.
    ///
    #[doc = example!(r#"let board = client.leaderboard("doc:among");
for (player, score) in [("ada", 1.0), ("bob", 9.0), ("eve", 5.0)] {
    board.set(player, score).await?;
}
let friends = board.among(["ada", "eve", "nobody"]).await?;
assert_eq!((friends.len(), &friends[0].member[..]), (2, &b"eve"[..]));"#)]
    pub async fn among(
        &self,
        members: impl IntoIterator<Item = impl ToSingleRedisArg>,
    ) -> Result<Vec<Entry>> {
        let names: std::collections::BTreeSet<Bytes> =
            members.into_iter().map(|member| Name::of(member).bytes()).collect();
        let items = names.iter().map(|name| Item { name: name.clone(), op: ItemOp::Score }).collect();
        let mut rows = Vec::new();
        for (member, outcome) in names.into_iter().zip(self.handle.read_items(items, Instant::now()).await) {
            if let Outcome::Score(Some(score)) = outcome? {
                rows.push(Row { score, member });
            }
        }
        rows.sort_by(|left, right| Span::all(self.is_highest_first).order(left, right));
        Ok(entries(0, &rows))
    }

    /// Removes all but the best `n` members, and returns how many went.
    ///
    #[doc = example!(r#"let board = client.leaderboard("doc:keep-top");
for player in 0..10 {
    board.set(player, player.into()).await?;
}
assert_eq!(board.keep_top(3).await?, 7);"#)]
    pub async fn keep_top(&self, n: u64) -> Result<u64> {
        let call =
            if self.is_highest_first { Call::Trim(0, -1 - index(n)) } else { Call::Trim(index(n), -1) };
        match self.handle.delegate(call).await? {
            Answer::Number(Some(removed)) => Ok(removed.unsigned_abs()),
            _ => Err(Error::unexpected()),
        }
    }

    /// All members and their scores, in no order, with the guarantees of `ZSCAN`: one that is there
    /// throughout comes at least once.
    ///
    #[doc = example!(r#"use futures_util::TryStreamExt;
let board = client.leaderboard("doc:members");
board.set("ada", 5.0).await?;
let all: Vec<_> = board.members().try_collect().await?;
assert_eq!(all, [("ada".into(), 5.0)]);"#)]
    pub fn members(&self) -> impl Stream<Item = Result<(Bytes, f64)>> + Send + Unpin + use<> {
        let batches = stream::try_unfold((self.handle.clone(), Some(0)), |(handle, cursor)| async move {
            let Some(cursor) = cursor else { return Ok(None) };
            let (next, Scanned::Rows(rows)) = handle.scan(Kind::Leaderboard, cursor).await? else {
                return Err(Error::unexpected());
            };
            let members = stream::iter(rows.into_iter().map(|row| Ok((row.member, row.score))));
            Ok(Some((members, (handle, Some(next).filter(|&next| next != 0)))))
        });
        Box::pin(batches.try_flatten())
    }
}

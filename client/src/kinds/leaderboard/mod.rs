pub mod blocking;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use hotsplit_core::kinds::board::*;
use hotsplit_core::split::{Creation, Item, Items};
use hotsplit_core::{Error, ErrorExt, Result};
use redis::ToSingleRedisArg;

use crate::api::{Arg, Client, Handle, creation_options};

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

fn valid(score: f64) -> Result<f64> {
    if score.is_nan() { Err(Error::invalid("value is not a valid float")) } else { Ok(score) }
}

fn index(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

impl Client {
    /// The leaderboard at `key`, highest score first. This sends nothing: the first score creates it.
    ///
    #[doc = example!(r#"assert_eq!(client.leaderboard("doc:no-board").count().await?, 0);"#)]
    pub fn leaderboard(&self, key: impl ToSingleRedisArg) -> Leaderboard {
        Leaderboard { handle: Handle::new(self, Arg::key(key)), is_highest_first: true }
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
        Ok(self
            .handle
            .item(Arg::of(member), AddMember { score: valid(score)?, flags: AddFlags::default() })
            .await?
            .new)
    }

    /// Keeps the better of this score and the member's present one. True if this one is better.
    ///
    #[doc = example!(r#"let board = client.leaderboard("doc:best");
assert!(board.best("ada", 5.0).await?);
assert!(!board.best("ada", 1.0).await?);"#)]
    pub async fn best(&self, member: impl ToSingleRedisArg, score: f64) -> Result<bool> {
        let flags = AddFlags { gt: self.is_highest_first, lt: !self.is_highest_first, ..AddFlags::default() };
        Ok(self.handle.item(Arg::of(member), AddMember { score: valid(score)?, flags }).await?.changed)
    }

    /// Adds to a member's score, and returns the sum. It is never resent.
    ///
    #[doc = example!(r#"let board = client.leaderboard("doc:add");
board.add("ada", 5.0).await?;
assert_eq!(board.add("ada", 1.5).await?, 6.5);"#)]
    pub async fn add(&self, member: impl ToSingleRedisArg, points: f64) -> Result<f64> {
        self.handle.item(Arg::of(member), AddToScore(valid(points)?)).await
    }

    /// Removes a member. False if there was none.
    ///
    #[doc = example!(r#"let board = client.leaderboard("doc:remove");
board.set("ada", 5.0).await?;
assert!(board.remove("ada").await?);"#)]
    pub async fn remove(&self, member: impl ToSingleRedisArg) -> Result<bool> {
        self.handle.item(Arg::of(member), RemoveMember).await
    }

    /// A member's score, from its one part.
    ///
    #[doc = example!(r#"let board = client.leaderboard("doc:score");
board.set("ada", 5.0).await?;
assert_eq!((board.score("ada").await?, board.score("bob").await?), (Some(5.0), None));"#)]
    pub async fn score(&self, member: impl ToSingleRedisArg) -> Result<Option<f64>> {
        self.handle.item(Arg::of(member), ReadScore).await
    }

    /// The number of members.
    ///
    #[doc = example!(r#"client.leaderboard("doc:count").set("ada", 5.0).await?;
assert_eq!(client.leaderboard("doc:count").count().await?, 1);"#)]
    pub async fn count(&self) -> Result<u64> {
        self.handle.read(CountMembers(Span::all(false)), |count| *count).await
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
        self.handle
            .read(ReadRange(Span::all(self.is_highest_first), slice), |page| entries(page.first, &page.rows))
            .await
    }

    /// A member's exact rank and score. Concurrent calls from this process share their requests.
    ///
    #[doc = example!(r#"let board = client.leaderboard("doc:rank");
board.set("ada", 5.0).await?;
board.set("bob", 9.0).await?;
assert_eq!(board.rank("ada").await?.map(|entry| entry.rank), Some(1));"#)]
    pub async fn rank(&self, member: impl ToSingleRedisArg) -> Result<Option<Entry>> {
        let member = Arg::of(member).bytes();
        let call = ReadRanks { members: [member.clone()].into(), reverse: self.is_highest_first };
        Ok(self.handle.read(call, |ranks| ranks.first().copied().flatten()).await?.map(|rank| Entry {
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
        let call =
            ReadAround { member: Arg::of(member).bytes(), each_side: n, reverse: self.is_highest_first };
        self.handle
            .read(call, |page| page.as_ref().map_or_else(Vec::new, |page| entries(page.first, &page.rows)))
            .await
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
            members.into_iter().map(|member| Arg::of(member).bytes()).collect();
        let call = Items::new(
            names.iter().map(|name| Item { name: name.clone(), op: ReadScore }),
            Creation::default(),
        );
        let mut rows = Vec::new();
        for (member, outcome) in names.into_iter().zip(self.handle.read_alone(call).await?) {
            if let Some(score) = outcome.map_err(|fault| fault.0)? {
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
        self.handle
            .write(if self.is_highest_first { Trim(0, -1 - index(n)) } else { Trim(index(n), -1) })
            .await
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
            let Some(cursor) = cursor else { return Ok::<_, Error>(None) };
            let (next, rows) = handle.scan::<Row>(cursor).await?;
            let members = stream::iter(rows.into_iter().map(|row| Ok((row.member, row.score))));
            Ok(Some((members, (handle, Some(next).filter(|&next| next != 0)))))
        });
        Box::pin(batches.try_flatten())
    }
}

use std::time::Duration;

use super::Entry;
use crate::facade::{Client, facade};
use bytes::Bytes;
use futures_util::StreamExt;
use hotsplit_core::Result;
use redis::ToSingleRedisArg;

facade!(Leaderboard {
    with expire_in(after: Duration);
    with parts(parts: usize);
    with lowest_wins();
    fn set(member: impl ToSingleRedisArg, score: f64) -> bool;
    fn best(member: impl ToSingleRedisArg, score: f64) -> bool;
    fn add(member: impl ToSingleRedisArg, points: f64) -> f64;
    fn remove(member: impl ToSingleRedisArg) -> bool;
    fn score(member: impl ToSingleRedisArg) -> Option<f64>;
    fn count() -> u64;
    fn top(n: u64) -> Vec<Entry>;
    fn page(first: u64, n: u64) -> Vec<Entry>;
    fn rank(member: impl ToSingleRedisArg) -> Option<Entry>;
    fn around(member: impl ToSingleRedisArg, n: u64) -> Vec<Entry>;
    fn among(members: impl IntoIterator<Item = impl ToSingleRedisArg>) -> Vec<Entry>;
    fn keep_top(n: u64) -> u64;
});

impl Client {
    /// See [`crate::Client::leaderboard`].
    pub fn leaderboard(&self, key: impl ToSingleRedisArg) -> Leaderboard {
        Leaderboard { inner: self.inner.leaderboard(key), runtime: self.runtime.clone() }
    }
}

impl Leaderboard {
    /// See [`crate::Leaderboard::members`].
    pub fn members(&self) -> impl Iterator<Item = Result<(Bytes, f64)>> + use<> {
        let (mut members, runtime) = (self.inner.members(), self.runtime.clone());
        std::iter::from_fn(move || runtime.run(members.next()))
    }
}

use std::time::Duration;

use crate::facade::{Client, facade};
use redis::ToSingleRedisArg;

facade!(Counter {
    with expire_in(after: Duration);
    with parts(parts: usize);
    fn incr(by: i64) -> ();
    fn total() -> Option<i64>;
});

impl Client {
    /// See [`crate::Client::counter`].
    pub fn counter(&self, key: impl ToSingleRedisArg) -> Counter {
        Counter { inner: self.inner.counter(key), runtime: self.runtime.clone() }
    }
}

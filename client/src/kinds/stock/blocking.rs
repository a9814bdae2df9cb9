use std::time::Duration;

use super::{Claim, ClaimOptions, Confirm, Order};
use crate::facade::{Client, facade};
use redis::ToSingleRedisArg;

facade!(Stock {
    with expire_in(after: Duration);
    with parts(parts: usize);
    with limit(limit: u64);
    with replicas(replicas: u32);
    fn create(units: u64) -> ();
    fn claim(buyer: impl ToSingleRedisArg, order: impl ToSingleRedisArg) -> Claim;
    fn claim_with(buyer: impl ToSingleRedisArg, order: impl ToSingleRedisArg, options: ClaimOptions) -> Claim;
    fn confirm(buyer: impl ToSingleRedisArg, order: impl ToSingleRedisArg) -> Confirm;
    fn release(buyer: impl ToSingleRedisArg, order: impl ToSingleRedisArg) -> u64;
    fn restock(units: u64) -> ();
    fn left() -> Option<u64>;
    fn claimed(buyer: impl ToSingleRedisArg) -> u64;
    fn scan(cursor: u64) -> (u64, Vec<Order>);
    fn orders() -> Vec<Order>;
});

impl Client {
    /// See [`crate::Client::stock`].
    pub fn stock(&self, key: impl ToSingleRedisArg) -> Stock {
        Stock { inner: self.inner.stock(key), runtime: self.runtime.clone() }
    }
}

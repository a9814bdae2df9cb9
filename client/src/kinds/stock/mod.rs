pub mod blocking;

use std::time::Duration;

use bytes::Bytes;
use hotsplit_core::Result;
use hotsplit_core::kinds::stock::{
    ClaimOrder, Claimed, ConfirmOrder, CreateStock, KIND, ListedOrder, ReleaseOrder, Restock, Ruling,
};
use hotsplit_core::loading::millis;
use hotsplit_core::split::Count;
use redis::ToSingleRedisArg;
use serde::{Deserialize, Serialize};

use crate::api::{Arg, Client, Handle, creation_options};

/// Units that buyers claim, spread over every shard and never oversold.
///
#[doc = example!(r#"use hotsplit::Claim;
let coupons = client.stock("doc:stock").limit(2).replicas(0).expire_in(Duration::from_secs(60)).parts(2);
coupons.create(2).await?;
assert_eq!(coupons.claim("ada", "order-1").await?, Claim::Granted);
assert_eq!(coupons.claim("ada", "order-2").await?, Claim::Granted);
assert_eq!(coupons.claim("ada", "order-3").await?, Claim::Limit);
assert_eq!(coupons.claim("bob", "order-1").await?, Claim::SoldOut);"#)]
#[derive(Clone)]
pub struct Stock {
    handle: Handle,
    limit: u64,
    replicas: Option<u32>,
}

/// How a claim ended.
///
#[doc = example!(r#"let stock = client.stock("doc:claim-type");
stock.create(1).await?;
stock.release("ada", "cancelled").await?;
assert_eq!(stock.claim("ada", "cancelled").await?, hotsplit::Claim::Released);"#)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Claim {
    /// The order holds its units.
    Granted,
    /// The buyer would pass the limit.
    Limit,
    /// At some moment during the call, the whole stock had too few units.
    SoldOut,
    /// The order was released, or its hold ran out.
    Released,
}

/// How a confirmation ended.
///
#[doc = example!(r#"let stock = client.stock("doc:confirm-type");
stock.create(1).await?;
assert_eq!(stock.claim("ada", "order-1").await?, hotsplit::Claim::Granted);
stock.release("ada", "order-1").await?;
assert_eq!(stock.confirm("ada", "order-1").await?, hotsplit::Confirm::Released);"#)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Confirm {
    /// The order keeps its units.
    Confirmed,
    /// Too late: the order was released, or its hold ran out.
    Released,
}

/// A buyer's order that holds units.
///
#[doc = example!(r#"let stock = client.stock("doc:order");
stock.create(5).await?;
stock.claim("ada", "order-1").await?;
let orders = stock.orders().await?;
assert_eq!((&orders[0].buyer[..], orders[0].units, orders[0].confirmed), (&b"ada"[..], 1, true));"#)]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Order {
    /// Who claimed.
    pub buyer: Bytes,
    /// The order's id.
    pub order: Bytes,
    /// The units that it holds.
    pub units: u64,
    /// False while it is a hold that can still run out.
    pub confirmed: bool,
}

/// The terms of a claim, for [`Stock::claim_with`].
///
/// ```
/// let pair = hotsplit::ClaimOptions { units: 2, ..Default::default() };
/// assert_eq!(pair.hold, None);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClaimOptions {
    /// All of them are granted, or none. 1 by default.
    pub units: u64,
    /// The order is released unless it is confirmed within this time.
    pub hold: Option<Duration>,
}

impl Default for ClaimOptions {
    fn default() -> Self {
        Self { units: 1, hold: None }
    }
}

impl Client {
    /// The stock at `key`. This sends nothing: [`Stock::create`] creates it.
    ///
    #[doc = example!(r#"assert_eq!(client.stock("doc:no-stock").left().await?, None);"#)]
    pub fn stock(&self, key: impl ToSingleRedisArg) -> Stock {
        Stock { handle: Handle::new(self, Arg::key(key)), limit: 1, replicas: None }
    }
}

impl Stock {
    creation_options!("stock", "create(100)");

    /// If this handle creates the stock, one buyer may hold this many units. 1 by default.
    ///
    #[doc = example!(r#"let tickets = client.stock("doc:limit").limit(2);
tickets.create(10).await?;
let three = hotsplit::ClaimOptions { units: 3, hold: None };
assert_eq!(tickets.claim_with("ada", "order-1", three).await?, hotsplit::Claim::Limit);"#)]
    pub fn limit(self, limit: u64) -> Self {
        Self { limit, ..self }
    }

    /// If this handle creates the stock, a grant waits until this many replicas have it. By default
    /// that is one, where the shard has one that has not failed.
    ///
    #[doc = example!(r#"// Quicker, but a crash can lose a grant.
let samples = client.stock("doc:replicas").replicas(0);
samples.create(10).await?;
assert_eq!(samples.claim("ada", "order-1").await?, hotsplit::Claim::Granted);"#)]
    pub fn replicas(self, replicas: u32) -> Self {
        Self { replicas: Some(replicas), ..self }
    }

    /// Creates the stock. Fails if the key exists.
    ///
    #[doc = example!(r#"client.stock("doc:create").create(100).await?;
assert!(client.stock("doc:create").create(100).await.is_err());"#)]
    pub async fn create(&self, units: u64) -> Result<()> {
        let Self { limit, replicas, .. } = *self;
        self.handle.write(CreateStock { creation: self.handle.creation, units, limit, replicas }).await
    }

    /// Claims one unit. The order id makes it safe to repeat, so it is retried until the deadline.
    ///
    /// After [`Error::Unknown`](crate::Error::Unknown), claim again with the same order id, or release it.
    ///
    #[doc = example!(r#"let stock = client.stock("doc:claim");
stock.create(10).await?;
for _ in 0..2 {
    assert_eq!(stock.claim("ada", "order-1").await?, hotsplit::Claim::Granted);
}
assert_eq!(stock.left().await?, Some(9));"#)]
    pub async fn claim(&self, buyer: impl ToSingleRedisArg, order: impl ToSingleRedisArg) -> Result<Claim> {
        self.claim_with(buyer, order, ClaimOptions::default()).await
    }

    /// As [`claim`](Self::claim), for several units or as a hold.
    ///
    #[doc = example!(r#"let seats = client.stock("doc:claim-with").limit(4);
seats.create(10).await?;
let cart = hotsplit::ClaimOptions { units: 3, hold: Some(Duration::from_secs(600)) };
assert_eq!(seats.claim_with("ada", "cart-1", cart).await?, hotsplit::Claim::Granted);"#)]
    pub async fn claim_with(
        &self,
        buyer: impl ToSingleRedisArg,
        order: impl ToSingleRedisArg,
        options: ClaimOptions,
    ) -> Result<Claim> {
        let op = ClaimOrder {
            order: Arg::of(order).bytes(),
            units: options.units,
            hold_ms: options.hold.map(millis),
        };
        Ok(match self.handle.item(Arg::of(buyer), op).await? {
            Ruling::Granted => Claim::Granted,
            Ruling::Limit => Claim::Limit,
            Ruling::SoldOut => Claim::SoldOut,
            Ruling::Released => Claim::Released,
        })
    }

    /// Makes a hold final. Fails if the buyer has no such order.
    ///
    #[doc = example!(r#"let stock = client.stock("doc:confirm");
stock.create(1).await?;
let hold = hotsplit::ClaimOptions { hold: Some(Duration::from_secs(60)), ..Default::default() };
assert_eq!(stock.claim_with("ada", "order-1", hold).await?, hotsplit::Claim::Granted);
assert_eq!(stock.confirm("ada", "order-1").await?, hotsplit::Confirm::Confirmed);"#)]
    pub async fn confirm(
        &self,
        buyer: impl ToSingleRedisArg,
        order: impl ToSingleRedisArg,
    ) -> Result<Confirm> {
        let is_final = self.handle.item(Arg::of(buyer), ConfirmOrder(Arg::of(order).bytes())).await?;
        Ok(if is_final { Confirm::Confirmed } else { Confirm::Released })
    }

    /// Puts an order's units back, and returns how many: 0 on a repeat. If its claim has not arrived
    /// yet, that claim will take nothing.
    ///
    #[doc = example!(r#"let stock = client.stock("doc:release");
stock.create(1).await?;
assert_eq!(stock.claim("ada", "order-1").await?, hotsplit::Claim::Granted);
assert_eq!(stock.release("ada", "order-1").await?, 1);
assert_eq!(stock.release("ada", "order-1").await?, 0);"#)]
    pub async fn release(&self, buyer: impl ToSingleRedisArg, order: impl ToSingleRedisArg) -> Result<u64> {
        self.handle.item(Arg::of(buyer), ReleaseOrder(Arg::of(order).bytes())).await
    }

    /// Adds units. It is never resent.
    ///
    #[doc = example!(r#"let stock = client.stock("doc:restock");
stock.create(1).await?;
stock.restock(9).await?;
assert_eq!(stock.left().await?, Some(10));"#)]
    pub async fn restock(&self, units: u64) -> Result<()> {
        self.handle.write(Restock(units)).await
    }

    /// The units that no order holds. `None` if there is no such key.
    ///
    #[doc = example!(r#"client.stock("doc:left").create(3).await?;
assert_eq!(client.stock("doc:left").left().await?, Some(3));"#)]
    pub async fn left(&self) -> Result<Option<u64>> {
        self.handle.read(Count(Some(KIND.into())), |left| left.map(i64::unsigned_abs)).await
    }

    /// The units that this buyer holds.
    ///
    #[doc = example!(r#"client.stock("doc:claimed").create(3).await?;
assert_eq!(client.stock("doc:claimed").claimed("ada").await?, 0);"#)]
    pub async fn claimed(&self, buyer: impl ToSingleRedisArg) -> Result<u64> {
        self.handle.item(Arg::of(buyer), Claimed).await
    }

    /// One batch of orders and the next cursor, with the guarantees of `SCAN`. Start and end at 0.
    ///
    #[doc = example!(r#"let stock = client.stock("doc:scan-orders");
stock.create(3).await?;
let (_next_cursor, orders) = stock.scan(0).await?;
assert!(orders.is_empty());"#)]
    pub async fn scan(&self, cursor: u64) -> Result<(u64, Vec<Order>)> {
        let (cursor, orders) = self.handle.scan(cursor).await?;
        let order = |ListedOrder { buyer, order, units, confirmed }| Order { buyer, order, units, confirmed };
        Ok((cursor, orders.into_iter().map(order).collect()))
    }

    /// Every order that holds units, each once, by buyer. The client's timeout applies to each batch.
    ///
    #[doc = example!(r#"let stock = client.stock("doc:orders");
stock.create(5).await?;
for buyer in ["bob", "ada"] {
    assert_eq!(stock.claim(buyer, "order-1").await?, hotsplit::Claim::Granted);
}
let buyers: Vec<_> = stock.orders().await?.into_iter().map(|order| order.buyer).collect();
assert_eq!(buyers, ["ada", "bob"]);"#)]
    pub async fn orders(&self) -> Result<Vec<Order>> {
        let (mut cursor, mut all) = (0, std::collections::BTreeMap::new());
        loop {
            let (next, orders) = self.scan(cursor).await?;
            all.extend(orders.into_iter().map(|order| ((order.buyer.clone(), order.order.clone()), order)));
            if next == 0 {
                return Ok(all.into_values().collect());
            }
            cursor = next;
        }
    }
}

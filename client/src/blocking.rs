//! The same client for code that is not async. Each method is its async namesake, run to its end.
//!
//! Threads may share one client; their concurrent calls merge as tasks' calls do. Do not call it
//! from async code: like any blocking call into tokio, it panics there.
//!
//! ```
//! # fn main() -> hotsplit::Result<()> {
//! # let url = std::env::var("REDIS_URL").unwrap();
//! let client = hotsplit::blocking::Client::connect([url])?;
//! client.set("doc:blocking", "hello")?;
//! assert_eq!(client.get::<String>("doc:blocking")?, "hello");
//!
//! client.counter("doc:blocking-views").incr(2)?;
//! assert_eq!(client.counter("doc:blocking-views").total()?, Some(2));
//!
//! let coupons = client.stock("doc:blocking-coupons");
//! coupons.create(1)?;
//! assert_eq!(coupons.claim("ada", "order-1")?, hotsplit::Claim::Granted);
//!
//! let board = client.leaderboard("doc:blocking-board");
//! board.add("ada", 3.0)?;
//! assert_eq!(board.members().count(), 1);
//! # Ok(()) }
//! ```

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::select;
use redis::{Cmd, FromRedisValue, IntoConnectionInfo, SetOptions, ToRedisArgs, ToSingleRedisArg};

use crate::api::Name;
use crate::{Claim, ClaimOptions, Confirm, Entry, Error, Info, Options, Order, PlanRow, Result};

/// Has no thread of its own: the callers do the I/O, which spares each call two thread switches.
struct Runtime(Option<tokio::runtime::Runtime>);

impl Runtime {
    fn run<T>(&self, call: impl Future<Output = T>) -> T {
        self.0.as_ref().expect("taken only on drop").block_on(call)
    }
}

impl Drop for Runtime {
    // The usual drop waits for name lookups, and panics in async code.
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}

/// Declares the blocking twin of a type, with its builder methods and its async methods.
macro_rules! facade {
    ($name:ident {
        $(with $builder:ident($($option:ident: $option_type:ty)?);)*
        $(fn $method:ident$(<$reply:ident>)?($($argument:ident: $type:ty),*) -> $output:ty;)*
    }) => {
        #[doc = concat!("The blocking form of [`crate::", stringify!($name), "`]. The [module](self) has an example.")]
        #[derive(Clone)]
        pub struct $name {
            inner: crate::$name,
            runtime: Arc<Runtime>,
        }

        impl $name {
            $(
                #[doc = concat!("See [`crate::", stringify!($name), "::", stringify!($builder), "`].")]
                pub fn $builder(self $(, $option: $option_type)?) -> Self {
                    Self { inner: self.inner.$builder($($option)?), ..self }
                }
            )*
            $(
                #[doc = concat!("See [`crate::", stringify!($name), "::", stringify!($method), "`].")]
                pub fn $method$(<$reply: FromRedisValue>)?(&self $(, $argument: $type)*) -> Result<$output> {
                    self.runtime.run(self.inner.$method($($argument),*))
                }
            )*
        }
    };
}

facade!(Client {
    fn get<T>(key: impl ToSingleRedisArg) -> T;
    fn get_by_id<T>(key: impl ToSingleRedisArg, id: impl ToSingleRedisArg) -> T;
    fn read<T>(command: &Cmd) -> T;
    fn set(key: impl ToSingleRedisArg, value: impl ToSingleRedisArg) -> ();
    fn set_options<T>(key: impl ToSingleRedisArg, value: impl ToSingleRedisArg, options: SetOptions) -> T;
    fn write<T>(command: &Cmd) -> T;
    fn del(key: impl ToSingleRedisArg) -> bool;
    fn expire(key: impl ToSingleRedisArg, after: Duration) -> bool;
    fn persist(key: impl ToSingleRedisArg) -> bool;
    fn wait(key: impl ToSingleRedisArg, replicas: u32, timeout: Duration) -> u32;
    fn plan(key: impl ToSingleRedisArg) -> Vec<PlanRow>;
    fn info(key: impl ToSingleRedisArg) -> Option<Info>;
    fn split(key: impl ToSingleRedisArg, parts: Option<usize>) -> ();
    fn split_with_progress(key: impl ToSingleRedisArg, parts: Option<usize>, report: impl FnMut(u64, u64)) -> ();
    fn merge(key: impl ToSingleRedisArg) -> ();
    fn merge_with_progress(key: impl ToSingleRedisArg, report: impl FnMut(u64, u64)) -> ();
    fn repair(key: impl ToSingleRedisArg) -> Vec<PlanRow>;
});

facade!(Counter {
    with expire_in(after: Duration);
    with parts(parts: usize);
    fn incr(by: i64) -> ();
    fn total() -> Option<i64>;
});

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
    /// See [`crate::Client::connect`].
    pub fn connect(urls: impl IntoIterator<Item = impl IntoConnectionInfo>) -> Result<Self> {
        Self::connect_with(urls, Options::default())
    }

    /// See [`crate::Client::connect_with`].
    pub fn connect_with(
        urls: impl IntoIterator<Item = impl IntoConnectionInfo>,
        options: Options,
    ) -> Result<Self> {
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let tokio =
            tokio.map_err(|error| Error::TryAgain(format!("cannot start the client's runtime: {error}")))?;
        let runtime = Runtime(Some(tokio));
        Ok(Self {
            inner: runtime.run(crate::Client::connect_with(urls, options))?,
            runtime: Arc::new(runtime),
        })
    }

    /// See [`crate::Client::max_age`].
    pub fn max_age(&self, age: Duration) -> Self {
        Self { inner: self.inner.max_age(age), runtime: self.runtime.clone() }
    }

    /// See [`crate::Client::counter`].
    pub fn counter(&self, key: impl ToSingleRedisArg) -> Counter {
        Counter { inner: self.inner.counter(key), runtime: self.runtime.clone() }
    }

    /// See [`crate::Client::stock`].
    pub fn stock(&self, key: impl ToSingleRedisArg) -> Stock {
        Stock { inner: self.inner.stock(key), runtime: self.runtime.clone() }
    }

    /// See [`crate::Client::leaderboard`].
    pub fn leaderboard(&self, key: impl ToSingleRedisArg) -> Leaderboard {
        Leaderboard { inner: self.inner.leaderboard(key), runtime: self.runtime.clone() }
    }

    /// See [`crate::Client::get_or_load`]. `load` runs on the calling thread, and may use this client.
    /// Meanwhile a second thread keeps its turn.
    pub fn get_or_load<T, E>(
        &self,
        key: impl ToSingleRedisArg,
        ttl: Duration,
        load: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E>
    where
        T: FromRedisValue + ToRedisArgs,
        E: From<Error>,
    {
        let key = Name::key(key);
        let ticket = match self.runtime.run(self.inner.value_or_ticket(&key, ttl))? {
            Ok(value) => return Ok(value),
            Err(ticket) => ticket,
        };
        let loaded = std::thread::scope(|scope| {
            let (_loading, has_ended) = tokio::sync::oneshot::channel::<()>();
            let keep =
                || self.runtime.run(async { drop(select(std::pin::pin!(ticket.keep()), has_ended).await) });
            // Without the thread, the turn can run out, and another caller loads too.
            let _ = std::thread::Builder::new().spawn_scoped(scope, keep);
            load()
        });
        let words = loaded.as_ref().ok().map(T::to_redis_args);
        self.runtime.run(self.inner.redeem(&key, ttl, ticket, words))?;
        loaded
    }
}

impl Leaderboard {
    /// See [`crate::Leaderboard::members`].
    pub fn members(&self) -> impl Iterator<Item = Result<(Bytes, f64)>> + use<> {
        let (mut members, runtime) = (self.inner.members(), self.runtime.clone());
        std::iter::from_fn(move || runtime.run(members.next()))
    }
}

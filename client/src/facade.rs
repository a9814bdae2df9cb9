//! The blocking client, and the macro that makes a blocking type from an async one.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select;
use hotsplit_core::{Error, Result};
use redis::{Cmd, FromRedisValue, IntoConnectionInfo, SetOptions, ToRedisArgs, ToSingleRedisArg};

use crate::api::{Arg, Info, Options, PlanRow};

/// Has no thread of its own: the callers do the I/O, which spares each call two thread switches.
pub struct Runtime(Option<tokio::runtime::Runtime>);

impl Runtime {
    pub fn run<T>(&self, call: impl Future<Output = T>) -> T {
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
        #[doc = concat!("The blocking form of [`crate::", stringify!($name), "`]. The [module](crate::blocking) has an example.")]
        #[derive(Clone)]
        pub struct $name {
            pub(crate) inner: $crate::$name,
            pub(crate) runtime: std::sync::Arc<$crate::facade::Runtime>,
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
                pub fn $method$(<$reply: FromRedisValue>)?(&self $(, $argument: $type)*) -> $crate::Result<$output> {
                    self.runtime.run(self.inner.$method($($argument),*))
                }
            )*
        }
    };
}
pub(crate) use facade;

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
        let key = Arg::key(key);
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

//! Loading a missing value once for the whole cluster.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};
use redis::{FromRedisValue, ToRedisArgs, ToSingleRedisArg, Value};

use super::{Arg, Client, command, millis};
use hotsplit_core::loading::{Loading, Ticket};
use hotsplit_core::wire::{Ending, Reply};
use hotsplit_core::{Error, ErrorExt, Result};

/// A turn is half the client's timeout, so that a waiter can outlast a dead loader. It is never shorter than this.
const MIN_TURN: Duration = Duration::from_millis(500);
/// Millions of years. A longer time to live overflows the server's clock, so the value gets none.
const MAX_TTL_MS: u64 = 1 << 62;

impl Client {
    /// Reads a value. If it is missing, one caller in the whole cluster runs `load` and stores the
    /// result for `ttl`, while the others wait for that, each until the client's timeout.
    ///
    /// | The loader | Those who wait for it |
    /// |---|---|
    /// | Returns a value | Get it. It is not stored if the key was written, or deleted with [`del`](Self::del), meanwhile. |
    /// | Returns `None` | Get `None`. Nothing is stored. |
    /// | Fails | Get [`Error::TryAgain`]. |
    /// | Is cancelled | Let the next one load, at once. |
    /// | Dies, or is not polled | Let the next one load, after half the client's timeout. |
    ///
    /// A loader keeps its turn however long it takes: the timeout does not cut it short.
    ///
    #[doc = example!(r#"let from_database = || async { Ok::<_, hotsplit::Error>("rendered".to_string()) };
let page = client.get_or_load("doc:load", Duration::from_secs(60), from_database).await?;
assert_eq!(page, client.get::<String>("doc:load").await?);

let no_such_row = || async { Ok::<Option<String>, hotsplit::Error>(None) };
assert_eq!(client.get_or_load("doc:load-none", Duration::from_secs(60), no_such_row).await?, None);"#)]
    pub async fn get_or_load<T, E, F>(
        &self,
        key: impl ToSingleRedisArg,
        ttl: Duration,
        load: impl FnOnce() -> F,
    ) -> Result<T, E>
    where
        T: FromRedisValue + ToRedisArgs,
        E: From<Error>,
        F: Future<Output = Result<T, E>>,
    {
        let key = Arg::key(key);
        let ticket = match self.value_or_ticket(&key, ttl).await? {
            Ok(value) => return Ok(value),
            Err(ticket) => ticket,
        };
        let loaded = match select(pin!(load()), pin!(ticket.keep())).await {
            Either::Left((loaded, _)) => loaded,
            Either::Right((never, _)) => match never {},
        };
        let words = loaded.as_ref().ok().map(T::to_redis_args);
        self.redeem(&key, ttl, ticket, words).await?;
        loaded
    }

    pub(crate) async fn value_or_ticket<T: FromRedisValue + ToRedisArgs>(
        &self,
        key: &Arg,
        ttl: Duration,
    ) -> Result<Result<T, Ticket>> {
        if ttl.is_zero() {
            return Err(Error::invalid("the time to live must be more than zero"));
        }
        let (deadline, turn) = (Instant::now() + self.shared.timeout, MIN_TURN.max(self.shared.timeout / 2));
        let mut value = self.get(&**key).await?;
        while value == Value::Nil {
            let late = || Error::TryAgain("the key was still being loaded at the call's deadline".into());
            match Box::pin(self.shared.waiters.wait(key, turn, deadline)).await?.ok_or_else(late)? {
                Loading::Value(Reply::Bulk(bytes)) => value = Value::BulkString(bytes.into()),
                Loading::Value(_) => return Err(Error::malformed()),
                Loading::Yours(ticket) => return Ok(Err(ticket)),
                Loading::Ended(Ending::Failed) => {
                    return Err(Error::TryAgain("the caller that was loading the key failed".into()));
                }
                // The other loader found nothing. If this caller's type cannot be `None`, it goes on to load for
                // itself.
                Loading::Ended(Ending::FoundNothing) => match T::from_redis_value(Value::Nil) {
                    Ok(nothing) if nothing.to_redis_args().is_empty() => return Ok(Ok(nothing)),
                    _ => {}
                },
            }
        }
        Ok(Ok(T::from_redis_value(value)?))
    }

    /// Stores what was loaded, or tells the waiters why not. `loaded` is `None` if the loader failed.
    pub(crate) async fn redeem(
        &self,
        key: &Arg,
        ttl: Duration,
        ticket: Ticket,
        loaded: Option<Vec<Vec<u8>>>,
    ) -> Result<()> {
        match loaded.as_deref() {
            None => ticket.end(Some(Ending::Failed)).await,
            Some([]) => ticket.end(Some(Ending::FoundNothing)).await,
            Some([value]) => {
                let mut set = command("HOTSPLIT.SET", key);
                let expiry = Some(("PX", millis(ttl))).filter(|&(_, ttl_ms)| ttl_ms < MAX_TTL_MS);
                set.arg(value).arg(expiry).arg("TICKET").arg(ticket.number());
                // The caller has its result either way: if this fails, the next one loads.
                match self.send_write::<()>(key, set).await {
                    Ok(()) => _ = ticket.spend(),
                    // Home is in trouble, and the caller must not wait for it a second time.
                    Err(Error::TryAgain(_) | Error::Unknown(_)) => drop(ticket),
                    Err(_) => ticket.end(None).await,
                }
            }
            Some(_) => {
                ticket.end(Some(Ending::Failed)).await;
                return Err(Error::invalid("the loader must return one value or none, not a collection"));
            }
        }
        Ok(())
    }
}

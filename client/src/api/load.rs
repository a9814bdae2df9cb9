//! Loading a missing value once for the whole cluster.

use std::time::{Duration, Instant};

use redis::{FromRedisValue, ToSingleRedisArg, Value};

use super::{Client, Name, command, millis};
use crate::net::Net;
use crate::values::{Loading, await_load};
use crate::wire::{Reply, Request};
use crate::{Error, Result};

/// The turn to load. Dropping it unused lets the next caller go at once.
pub struct Ticket {
    client: Client,
    key: Name,
    ttl: Duration,
    number: Option<u64>,
}

impl Ticket {
    /// Stores what was loaded. The caller has its result either way: if this fails, the next one loads.
    pub fn redeem<T: ToSingleRedisArg>(mut self, loaded: Option<&T>) -> impl Future<Output = ()> + use<T> {
        let set = loaded.map(|value| {
            let mut set = command("HOTSPLIT.SET", &self.key);
            set.arg(value).arg("PX").arg(millis(self.ttl)).arg("TICKET").arg(self.number);
            set
        });
        async move {
            match set {
                Some(set) if self.client.send_write::<()>(&self.key, &set).await.is_ok() => {
                    _ = self.number.take()
                }
                _ => self.pass().await,
            }
        }
    }

    fn pass(&mut self) -> impl Future<Output = ()> + use<> {
        let (net, key, number) =
            (self.client.shared.net(Instant::now()), self.key.clone(), self.number.take());
        async move {
            if let Some(ticket) = number {
                let _ = net.ask(&key, &Request::Pass { ticket }).await;
            }
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let (Some(_), Ok(runtime)) = (self.number, tokio::runtime::Handle::try_current()) {
            runtime.spawn(self.pass());
        }
    }
}

impl Client {
    /// Reads a value. If it is missing, one caller in the whole cluster runs `load` and stores the
    /// result for `ttl`, while the others wait for that.
    ///
    /// If the loader fails or is cancelled, the next caller loads at once; if it dies or takes longer
    /// than the client's timeout, the next one loads then. A result is not stored if the key was
    /// written, or deleted with [`del`](Self::del), while it loaded.
    ///
    #[doc = example!(r#"let from_database = || async { Ok::<_, hotsplit::Error>("rendered".to_string()) };
let page = client.get_or_load("doc:load", Duration::from_secs(60), from_database).await?;
assert_eq!(page, client.get::<String>("doc:load").await?);"#)]
    pub async fn get_or_load<T, E, F>(
        &self,
        key: impl ToSingleRedisArg,
        ttl: Duration,
        load: impl FnOnce() -> F,
    ) -> Result<T, E>
    where
        T: FromRedisValue + ToSingleRedisArg,
        E: From<Error>,
        F: Future<Output = Result<T, E>>,
    {
        let ticket = match self.value_or_ticket(key, ttl).await? {
            Ok(value) => return Ok(value),
            Err(ticket) => ticket,
        };
        let loaded = load().await;
        let redeemed = ticket.redeem(loaded.as_ref().ok());
        redeemed.await;
        loaded
    }

    pub(crate) async fn value_or_ticket<T: FromRedisValue>(
        &self,
        key: impl ToSingleRedisArg,
        ttl: Duration,
    ) -> Result<Result<T, Ticket>> {
        if ttl.is_zero() {
            return Err(Error::invalid("the time to live must be more than zero"));
        }
        let key = Name::key(key);
        let value = match self.get(&*key).await? {
            Value::Nil => {
                match await_load(&self.shared.net(Instant::now()), &key, self.shared.timeout).await? {
                    Loading::Value(Reply::Bulk(bytes)) => Value::BulkString(bytes.into()),
                    Loading::Value(_) => return Err(Error::unexpected()),
                    Loading::Turn(number) => {
                        return Ok(Err(Ticket { client: self.clone(), key, ttl, number: Some(number) }));
                    }
                }
            }
            value => value,
        };
        Ok(Ok(T::from_redis_value(value)?))
    }
}

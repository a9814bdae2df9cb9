//! Writes to the key itself. None is sent twice.

use std::time::{Duration, Instant};

use redis::{Cmd, FromRedisValue, SetOptions, ToSingleRedisArg};

use super::{Client, Name, Shared, command, seconds, unwrap_key};
use crate::Result;

impl Shared {
    async fn set(&self, key: &[u8], set: &Cmd, calls: usize, started: Instant) -> Result<()> {
        let mark = self.heat.of(key);
        mark.touch(started, calls);
        let _writing = mark.writing();
        self.send_home(key, set, true, started).await.map(drop)
    }
}

impl Client {
    /// Sets a string value. When it returns, no node gives a hotsplit reader the older one.
    ///
    /// Concurrent sets of one hot key from this process share a request, in which the last one wins.
    ///
    #[doc = example!(r#"client.set("doc:set", 42).await?;
assert_eq!(client.get::<i32>("doc:set").await?, 42);"#)]
    pub async fn set(&self, key: impl ToSingleRedisArg, value: impl ToSingleRedisArg) -> Result<()> {
        let key = Name::key(key);
        let mut set = command("HOTSPLIT.SET", &key);
        set.arg(value);
        let mark = self.shared.heat.of(&key);
        if !mark.is_hot() {
            return Box::pin(self.shared.set(&key, &set, 1, Instant::now())).await;
        }
        let make_run = || {
            let (shared, key) = (self.shared.clone(), key.clone());
            move |mut sets: Vec<Cmd>, started| {
                let (shared, key, calls, last) =
                    (shared.clone(), key.clone(), sets.len(), sets.pop().unwrap_or_default());
                async move { vec![shared.set(&key, &last, calls, started).await; calls] }
            }
        };
        self.shared.sets.submit(&key, set, Instant::now, make_run).await
    }

    /// As [`set`](Self::set), with the options of `SET`. The reply is also that of `SET`.
    ///
    #[doc = example!(r#"use hotsplit::redis::{ExistenceCheck, SetExpiry, SetOptions};
let once = SetOptions::default().conditional_set(ExistenceCheck::NX).with_expiration(SetExpiry::EX(60));
assert!(client.set_options::<bool>("doc:set-options", "first", once.clone()).await?);
assert!(!client.set_options::<bool>("doc:set-options", "second", once).await?);"#)]
    pub async fn set_options<T: FromRedisValue>(
        &self,
        key: impl ToSingleRedisArg,
        value: impl ToSingleRedisArg,
        options: SetOptions,
    ) -> Result<T> {
        let key = Name::key(key);
        let mut set = command("HOTSPLIT.SET", &key);
        set.arg(value).arg(options);
        self.send_write(&key, &set).await
    }

    /// Runs a Redis command that writes one key, of any type, with the promise of [`set`](Self::set).
    ///
    #[doc = example!(r#"let length: u32 = client.write(&hotsplit::redis::Cmd::rpush("doc:write", &["a", "b"])).await?;
assert_eq!(length, 2);"#)]
    pub async fn write<T: FromRedisValue>(&self, inner: &Cmd) -> Result<T> {
        let (key, words) = unwrap_key(inner)?;
        self.send_write(&key, command("HOTSPLIT.WRITE", &key).arg(words)).await
    }

    /// Deletes a key of any kind, with its copies or parts. False if there was none.
    ///
    #[doc = example!(r#"client.counter("doc:del").incr(1).await?;
assert!(client.del("doc:del").await?);
assert!(!client.del("doc:del").await?);"#)]
    pub async fn del(&self, key: impl ToSingleRedisArg) -> Result<bool> {
        let key = Name::key(key);
        self.send_write(&key, &command("HOTSPLIT.DEL", &key)).await
    }

    /// Lets a key of any kind expire, rounded up to whole seconds. False if there is none.
    ///
    #[doc = example!(r#"client.set("doc:expire", 1).await?;
assert!(client.expire("doc:expire", Duration::from_secs(60)).await?);"#)]
    pub async fn expire(&self, key: impl ToSingleRedisArg, after: Duration) -> Result<bool> {
        let key = Name::key(key);
        self.send_write(&key, command("HOTSPLIT.EXPIRE", &key).arg(seconds(after))).await
    }

    /// Removes a key's expiry. False if it had none.
    ///
    #[doc = example!(r#"client.counter("doc:persist").expire_in(Duration::from_secs(60)).incr(1).await?;
assert!(client.persist("doc:persist").await?);"#)]
    pub async fn persist(&self, key: impl ToSingleRedisArg) -> Result<bool> {
        let key = Name::key(key);
        self.send_write(&key, &command("HOTSPLIT.PERSIST", &key)).await
    }

    pub(super) async fn send_write<T: FromRedisValue>(&self, key: &[u8], command: &Cmd) -> Result<T> {
        let _writing = self.shared.heat.of(key).writing();
        Ok(T::from_redis_value(self.shared.send_home(key, command, true, Instant::now()).await?)?)
    }
}

//! Writes to the key itself. None is sent twice.

use std::time::{Duration, Instant};

use redis::{Cmd, FromRedisValue, SetOptions, ToSingleRedisArg};

use super::batches::Aim;
use super::{Arg, Client, command, millis, seconds, spelled_out, unwrap_key};
use hotsplit_core::Result;
use hotsplit_core::placement::slot;
use hotsplit_core::transport::{Destination, Lane};

/// The server takes no longer timeout than its clock can count.
const MAX_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);

impl Client {
    /// Sets a string value. When it returns, no node gives a hotsplit reader the older one.
    ///
    /// Concurrent sets of one key from this process share a request, in which the last one wins.
    ///
    #[doc = example!(r#"client.set("doc:set", 42).await?;
assert_eq!(client.get::<i32>("doc:set").await?, 42);"#)]
    pub async fn set(&self, key: impl ToSingleRedisArg, value: impl ToSingleRedisArg) -> Result<()> {
        let key = Arg::key(key);
        let mut set = command("HOTSPLIT.SET", &key);
        set.arg(value);
        self.shared.command(&key, set, Aim::Replaces).await.map(drop)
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
        let key = Arg::key(key);
        let mut set = command("HOTSPLIT.SET", &key);
        set.arg(value).arg(options);
        self.send_write(&key, set).await
    }

    /// Runs a Redis command that writes one key, of any type, with the promise of [`set`](Self::set).
    ///
    #[doc = example!(r#"let length: u32 = client.write(&hotsplit::redis::Cmd::rpush("doc:write", &["a", "b"])).await?;
assert_eq!(length, 2);"#)]
    pub async fn write<T: FromRedisValue>(&self, inner: &Cmd) -> Result<T> {
        let inner = spelled_out(inner)?;
        let (key, words) = unwrap_key(&inner)?;
        self.send_write(&key, command("HOTSPLIT.WRITE", &key).arg(words).take()).await
    }

    /// Deletes a key of any kind, with its copies or parts. False if there was none.
    ///
    #[doc = example!(r#"client.counter("doc:del").incr(1).await?;
assert!(client.del("doc:del").await?);
assert!(!client.del("doc:del").await?);"#)]
    pub async fn del(&self, key: impl ToSingleRedisArg) -> Result<bool> {
        let key = Arg::key(key);
        self.change_life(&key, command("HOTSPLIT.DEL", &key)).await
    }

    /// Lets a key of any kind expire, rounded up to whole seconds. False if there is none.
    ///
    #[doc = example!(r#"client.set("doc:expire", 1).await?;
assert!(client.expire("doc:expire", Duration::from_secs(60)).await?);"#)]
    pub async fn expire(&self, key: impl ToSingleRedisArg, after: Duration) -> Result<bool> {
        let key = Arg::key(key);
        self.change_life(&key, command("HOTSPLIT.EXPIRE", &key).arg(seconds(after)).take()).await
    }

    /// Removes a key's expiry. False if it had none.
    ///
    #[doc = example!(r#"client.counter("doc:persist").expire_in(Duration::from_secs(60)).incr(1).await?;
assert!(client.persist("doc:persist").await?);"#)]
    pub async fn persist(&self, key: impl ToSingleRedisArg) -> Result<bool> {
        let key = Arg::key(key);
        self.change_life(&key, command("HOTSPLIT.PERSIST", &key)).await
    }

    /// Waits until this many replicas have every acknowledged write to the key, on every shard that it
    /// uses, or for `timeout`. Returns the least number of replicas that have it, as `WAIT` does.
    ///
    /// The client's own timeout comes on top.
    ///
    #[doc = example!(r#"client.counter("doc:wait").incr(1).await?;
let replicas = client.wait("doc:wait", 9, Duration::from_millis(10)).await?;
assert!(replicas < 9);"#)]
    pub async fn wait(&self, key: impl ToSingleRedisArg, replicas: u32, timeout: Duration) -> Result<u32> {
        let (key, timeout) = (Arg::key(key), timeout.min(MAX_WAIT));
        let wait = command("HOTSPLIT.WAIT", &key).arg(replicas).arg(millis(timeout).max(1)).take();
        let destination = Destination { slot: slot(&key), lane: Lane::Own, writes: None, may_resend: true };
        let answered = self
            .shared
            .router
            .send(destination, &wait, Instant::now() + timeout + self.shared.timeout)
            .await?;
        Ok(redis::from_redis_value(answered.reply)?)
    }

    pub(super) async fn send_write<T: FromRedisValue>(&self, key: &[u8], command: Cmd) -> Result<T> {
        Ok(T::from_redis_value(self.shared.command(key, command, Aim::Other).await?)?)
    }

    async fn change_life(&self, key: &[u8], command: Cmd) -> Result<bool> {
        Ok(redis::from_redis_value(self.shared.command(key, command, Aim::ChangesLife).await?)?)
    }
}

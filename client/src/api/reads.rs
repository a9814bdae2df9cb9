//! Reads of values: straight home while a key is cold, over every shard once it is hot.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::{FutureExt, TryFutureExt};
use redis::{Cmd, FromRedisValue, ToSingleRedisArg, Value};

use super::cache::{Cached, value_bytes};
use super::{Arg, Client, Shared, Sort, command, spelled_out, unwrap_key};
use hotsplit_core::placement::{row_of_id, slot, sub_key};
use hotsplit_core::transport::{Destination, Lane, Peer, Router};
use hotsplit_core::{Error, Result};

/// How long a holder may take before another is asked.
const HOLDER_TIMEOUT: Duration = Duration::from_millis(200);
const TRIAL_TIMEOUT: Duration = Duration::from_secs(5);
const SHUN_WITHOUT_MODULE: Duration = Duration::from_secs(5);
/// A holder that takes this long, twice running, is left alone for a while.
const SLOW_READ: Duration = Duration::from_millis(20);
/// While this process keeps writing a key, each copy would be revoked before it paid off.
const WRITE_SHADOW: Duration = Duration::from_millis(10);

/// A read of one key.
#[derive(Clone, Copy)]
struct Read<'a> {
    key: &'a [u8],
    /// The command and its arguments after the key; none for `GET`.
    words: &'a [&'a [u8]],
    /// The plan row to ask first. Only a `GET` has one.
    row: Option<usize>,
}

impl Read<'_> {
    fn command(self, name: &[u8]) -> Cmd {
        let mut command = command(if self.words.is_empty() { "HOTSPLIT.GET" } else { "HOTSPLIT.READ" }, name);
        for word in self.words {
            command.arg(word);
        }
        command
    }
}

/// Whether two callers may be given one answer. By convention, a module's commands have a dot in their names.
#[inline]
fn is_repeatable(words: &[&[u8]]) -> bool {
    words.first().is_none_or(|name| hotsplit_core::repeatable::is_repeatable(name, name.contains(&b'.')))
}

#[derive(Clone)]
struct OwnedRead {
    shared: Arc<Shared>,
    key: Arc<[u8]>,
    words: Arc<[Vec<u8>]>,
    row: Option<usize>,
}

impl OwnedRead {
    fn new(shared: &Arc<Shared>, read: Read) -> Self {
        let words = read.words.iter().map(|word| word.to_vec()).collect();
        Self { shared: shared.clone(), key: read.key.into(), words, row: read.row }
    }

    async fn spread(self, calls: usize, started: Instant) -> Result<Value> {
        let words: Vec<&[u8]> = self.words.iter().map(Vec::as_slice).collect();
        self.shared.spread(Read { key: &self.key, words: &words, row: self.row }, calls, started).await
    }
}

fn convert<T: FromRedisValue>(value: Arc<Value>) -> Result<T> {
    // Reading the count is cheaper than the failed exchange in `try_unwrap`.
    let own = if Arc::strong_count(&value) == 1 { Arc::try_unwrap(value) } else { Err(value) };
    Ok(own.map_or_else(|shared| T::from_redis_value_ref(&shared), T::from_redis_value)?)
}

impl Client {
    /// Reads a string value, as `GET` does. The answer is never stale, whichever node gives it.
    ///
    #[doc = example!(r#"client.set("doc:get", "hello").await?;
assert_eq!(client.get::<String>("doc:get").await?, "hello");
assert_eq!(client.get::<Option<String>>("doc:get-missing").await?, None);"#)]
    pub async fn get<T: FromRedisValue>(&self, key: impl ToSingleRedisArg) -> Result<T> {
        self.read_as(&mut Arg::key(key), &[], None).await
    }

    /// As [`get`](Self::get), from the plan row that serves this business id.
    ///
    #[doc = example!(r#"client.set("doc:get-by-id", "hello").await?;
let user_id = 1234;
assert_eq!(client.get_by_id::<String>("doc:get-by-id", user_id).await?, "hello");"#)]
    pub async fn get_by_id<T: FromRedisValue>(
        &self,
        key: impl ToSingleRedisArg,
        id: impl ToSingleRedisArg,
    ) -> Result<T> {
        let row = row_of_id(&Arg::of(id), self.shared.router.topology().shards());
        self.read_as(&mut Arg::key(key), &[], Some(row)).await
    }

    /// Runs a Redis command that reads one key, of any type. The reply is in its RESP3 form.
    ///
    #[doc = example!(r#"use hotsplit::redis::Cmd;
client.write::<()>(&Cmd::hset("doc:read", "title", "Hello")).await?;
let page: std::collections::HashMap<String, String> = client.read(&Cmd::hgetall("doc:read")).await?;
assert_eq!(page["title"], "Hello");"#)]
    pub async fn read<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let command = spelled_out(command)?;
        let (mut key, words) = unwrap_key(&command)?;
        self.read_as(&mut key, &words, None).await
    }

    async fn read_as<T: FromRedisValue>(
        &self,
        key: &mut Arg,
        words: &[&[u8]],
        row: Option<usize>,
    ) -> Result<T> {
        let (shared, is_repeatable) = (&self.shared, is_repeatable(words));
        if let Some(max_age) = self.max_age.filter(|_| is_repeatable) {
            let (key, name) = key.qualify(Sort::Read, words);
            let fetch = |started| {
                let (read, asked) = (OwnedRead::new(shared, Read { key, words, row }), Instant::now());
                let cached = move |value: Value| {
                    let bytes = value_bytes(&value);
                    Cached::new(value, bytes, asked)
                };
                read.spread(1, started).map_ok(cached).boxed()
            };
            return Ok(T::from_redis_value_ref(shared.cached(key, name, max_age, fetch).await?.content()?)?);
        }
        let mark = shared.heat.of(key);
        if !mark.is_hot() || !is_repeatable {
            let (command, now) = (Read { key, words, row }.command(key), Instant::now());
            mark.touch(now, 1);
            return Ok(T::from_redis_value(Box::pin(shared.send_home(home_of(key), &command, now)).await?)?);
        }
        let (key, name) = match row {
            None => key.qualify(Sort::Read, words),
            Some(row) => key.qualify(Sort::ReadFromRow, &[&row.to_le_bytes()]),
        };
        let make_run = || {
            let read = OwnedRead::new(shared, Read { key, words, row });
            move |callers: Vec<()>, started| {
                read.clone()
                    .spread(callers.len(), started)
                    .map(move |value| vec![value.map(Arc::new); callers.len()])
            }
        };
        convert(shared.reads.submit(name, (), Instant::now, make_run).await?)
    }
}

fn home_of(key: &[u8]) -> Destination {
    Destination { slot: slot(key), lane: Lane::Read, writes: None, may_resend: true }
}

/// While a round waits for one frozen holder, all the healthy ones are slow too. So a holder that was
/// shunned for being slow is taken back as soon as it answers promptly.
fn retry_shunned(node: Arc<Peer>, lane: Lane, read: Cmd) {
    if node.is_on_trial.swap(true, Relaxed) {
        return;
    }
    tokio::spawn(async move {
        let answers_within = async |time| {
            let (now, payload) = (Instant::now(), hotsplit_core::transport::Payload::One(&read));
            !matches!(node.send(lane, payload, now, now + time).await, Err(_) | Ok(Value::ServerError(_)))
        };
        // A holder's first answer may have waited for a round, which says nothing of its speed.
        if answers_within(TRIAL_TIMEOUT).await && answers_within(SLOW_READ).await {
            node.shun(Duration::ZERO);
        }
        node.is_on_trial.store(false, Relaxed);
    });
}

impl Shared {
    /// Asks a holder, then another, then home, on behalf of this many calls.
    async fn spread(self: &Arc<Self>, read: Read<'_>, calls: usize, started: Instant) -> Result<Value> {
        let mark = self.heat.of(read.key);
        mark.touch(started, calls);
        let is_being_written =
            started.checked_sub(WRITE_SHADOW).is_some_and(|since| mark.is_written_since(since));
        let attempts = if is_being_written || (read.row.is_none() && !mark.is_hot()) { 0 } else { 2 };
        for attempt in 0..attempts {
            let asked = Instant::now();
            let Some((node, slot, lane)) =
                self.holder(read.key, read.row.filter(|_| attempt == 0), calls, asked)
            else {
                break;
            };
            let deadline = (asked + HOLDER_TIMEOUT).min(started + self.timeout);
            let command = read.command(&sub_key(read.key, slot));
            match Router::send_to(&node, lane, &command, deadline).await {
                Ok(value) => {
                    if node.note_pace(asked.elapsed() > SLOW_READ) {
                        retry_shunned(node, lane, command);
                    }
                    return Ok(value);
                }
                Err(error @ Error::WrongType(_)) => return Err(error),
                Err(Error::ModuleMissing(_)) => node.shun(SHUN_WITHOUT_MODULE),
                // Ask home. It refuses the read too, unless only this holder has a wrong ACL or setup.
                Err(Error::NoPerm(_) | Error::Invalid(_)) => break,
                Err(_) => {
                    self.router.refresh_soon(None);
                    if Instant::now() >= deadline {
                        retry_shunned(node, lane, command);
                    }
                }
            }
        }
        Box::pin(self.send_home(home_of(read.key), &read.command(read.key), started)).await
    }

    /// A healthy node to read `key` from, a slot that it serves, and the lane to use.
    pub(super) fn holder(
        &self,
        key: &[u8],
        row: Option<usize>,
        calls: usize,
        now: Instant,
    ) -> Option<(Arc<Peer>, u16, Lane)> {
        let map = self.router.map(now);
        let readers =
            if self.reads_replicas { &map.readers[..] } else { map.readers.get(..map.topology.shards())? };
        if readers.len() < 2 {
            return None;
        }
        if let Some(&slot) = row.and_then(|row| map.topology.plan(key, row + 1).last().copied()).as_ref() {
            let node = &map.nodes[map.topology.owner_index(slot)?];
            if !node.is_shunned(now) {
                return Some((node.clone(), slot, Lane::Copy));
            }
        }
        let first = self.heat.of(key).next_choice(calls) % readers.len();
        let reader =
            readers[first..].iter().chain(&readers[..first]).find(|reader| !reader.node.is_shunned(now))?;
        Some((reader.node.clone(), reader.slot, if reader.is_replica { Lane::Replica } else { Lane::Copy }))
    }
}

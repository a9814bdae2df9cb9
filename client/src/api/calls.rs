//! What the handles of counters, stock and leaderboards share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use super::batches::{Group, Write};
use super::cache::Cached;
use super::order::Touch;
use super::{Client, Name, Shared, Sort};
use crate::placement::sub_key;
use crate::wire::{self, Answer, Call, Class, Creation, Item, ItemOp, Outcome, Scanned};
use crate::{Error, Result, split};

/// Larger increments go alone, so that no sum overflows and none takes others down with it.
const MAX_MERGED_INCREMENT: u64 = 1 << 32;
const SCAN_BATCH: u64 = 1000;

/// A split key, and how to create it.
#[derive(Clone)]
pub struct Handle {
    pub client: Client,
    key: Arc<[u8]>,
    pub creation: Creation,
}

impl Shared {
    /// Makes the call from this process, straight to the parts.
    pub(super) async fn run(
        &self,
        key: &[u8],
        call: &Call,
        near: Option<u16>,
        started: Instant,
    ) -> Result<Answer> {
        let _writing = (!call.is_read()).then(|| self.heat.of(key).writing());
        let cached = self.manifests.get(key);
        let mut known = cached.clone();
        let answer = split::run(&self.net(started), key, &mut known, call, near).await;
        match known {
            Some(manifest) if cached.is_none_or(|cached| !Arc::ptr_eq(&cached, &manifest)) => {
                self.manifests.insert(key.to_vec(), manifest);
            }
            _ => {}
        }
        answer
    }

    /// The result for each of the `count` items in `call`.
    pub(super) async fn items(
        &self,
        key: &[u8],
        call: &Call,
        count: usize,
        started: Instant,
    ) -> Vec<Result<Outcome>> {
        let result = |outcome| if let Outcome::Failed(error) = outcome { Err(error) } else { Ok(outcome) };
        match self.run(key, call, None, started).await {
            Ok(Answer::Outcomes(outcomes)) => outcomes.into_iter().map(result).collect(),
            other => vec![Err(other.err().unwrap_or_else(Error::unexpected)); count],
        }
    }

    /// Has home make the call.
    pub(super) async fn delegate(self: &Arc<Self>, key: &[u8], call: Call) -> Result<Answer> {
        let touch = match call {
            _ if call.is_read() => return split::delegate(&self.net(Instant::now()), key, call, None).await,
            Call::Incr { .. } => Touch::Sum,
            _ => Touch::Whole,
        };
        let group = Group::Call { is_whole: matches!(touch, Touch::Whole) };
        self.write(key, group, touch, |caller| Write::Call(Box::new(call), caller)).await
    }

    /// A read that may be `max_age` old. A node's cache may spend half of that, and this process the rest.
    async fn run_aged(
        self: Arc<Self>,
        key: Arc<[u8]>,
        call: Call,
        max_age: Duration,
        started: Instant,
    ) -> Result<(Cached, Instant)> {
        let asked = Instant::now();
        let node_ms = u64::try_from(max_age.as_millis() / 2).unwrap_or(u64::MAX);
        if let Some(as_of) = asked.checked_sub(Duration::from_millis(node_ms))
            && node_ms > 0
            && !self.heat.of(&key).is_written_since(as_of)
            && let Some((_, slot, _)) = self.holder(&key, None, 1, asked)
            && let Ok(answer) =
                split::delegate(&self.net(started), &sub_key(&key, slot), call.clone(), Some(node_ms)).await
        {
            return Ok((Cached::Answer(answer), as_of));
        }
        Ok((Cached::Answer(self.run(&key, &call, None, started).await?), asked))
    }
}

impl Handle {
    pub fn new(client: &Client, key: Name) -> Self {
        Self { client: client.clone(), key: Arc::from(&*key), creation: Creation::default() }
    }

    fn shared(&self) -> &Arc<Shared> {
        &self.client.shared
    }

    pub async fn delegate(&self, call: Call) -> Result<Answer> {
        self.shared().delegate(&self.key, call).await
    }

    /// A read of all parts, from the cache if the client accepts an age.
    pub async fn read<T>(&self, call: Call, take: impl FnOnce(&Answer) -> Option<T>) -> Result<T> {
        let taken = match self.client.max_age {
            None => {
                let make_run = || {
                    let (shared, key) = (self.shared().clone(), self.key.clone());
                    move |call, started| {
                        let (shared, key) = (shared.clone(), key.clone());
                        async move { shared.run(&key, &call, None, started).await }
                    }
                };
                take(&*self.shared().gatherer.read(&self.key, call, make_run).await?)
            }
            Some(max_age) => {
                let mut name = Name::of(&*self.key);
                let (key, name) = name.qualify(Sort::Call, &[&wire::encode(&call)]);
                let fetch = |started| {
                    self.shared().clone().run_aged(self.key.clone(), call.clone(), max_age, started).boxed()
                };
                match &self.shared().cached(key, name, max_age, fetch).await?.content {
                    Cached::Answer(answer) => take(answer),
                    Cached::Value(_) => None,
                }
            }
        };
        taken.ok_or_else(Error::unexpected)
    }

    pub async fn number(&self, call: Call) -> Result<Option<i64>> {
        self.read(call, |answer| if let Answer::Number(number) = answer { Some(*number) } else { None }).await
    }

    pub async fn incr(&self, by: i64) -> Result<()> {
        if by.unsigned_abs() > MAX_MERGED_INCREMENT {
            return Box::pin(self.delegate(Call::Incr { by, creation: self.creation })).await.map(drop);
        }
        let group = Group::Increments(self.creation);
        self.shared().write(&self.key, group, Touch::Sum, |caller| Write::Increment(by, caller)).await
    }

    /// One call about a buyer or member. Concurrent calls of one command, for one part, share a request.
    pub async fn item(&self, name: &Name, op: ItemOp) -> Result<Outcome> {
        let part = self.shared().manifests.get(&*self.key).map_or(0, |manifest| manifest.source(name).id);
        let (command, item) = (op.command(), Item { name: name.bytes(), op });
        if item.op.class() != Class::Read {
            let group = Group::Items(self.creation, part, command);
            return self
                .shared()
                .write(&self.key, group, Touch::Name(name), |caller| Write::Item(item, caller))
                .await;
        }
        let mut queue = Name::of(&*self.key);
        let (_, queue) = queue.qualify(Sort::Call, &[&part.to_le_bytes(), command.as_bytes()]);
        let make_run = || {
            let handle = self.clone();
            move |items: Vec<Item>, started| {
                let handle = handle.clone();
                async move { handle.read_items(items, started).await }
            }
        };
        self.shared().item_reads.submit(queue, item, Instant::now, make_run).await
    }

    pub async fn read_items(&self, items: Vec<Item>, started: Instant) -> Vec<Result<Outcome>> {
        let (count, call) = (items.len(), Call::Items { items, creation: Creation::default() });
        self.shared().items(&self.key, &call, count, started).await
    }

    pub async fn scan(&self, kind: crate::manifest::Kind, cursor: u64) -> Result<(u64, Scanned)> {
        let call = Call::Scan { kind, cursor, count: SCAN_BATCH, pattern: None };
        match Box::pin(self.shared().run(&self.key, &call, None, Instant::now())).await? {
            Answer::Scanned(cursor, found) => Ok((cursor, found)),
            _ => Err(Error::unexpected()),
        }
    }
}

/// The two options that every handle has for creating its key. The arguments are for their examples: the
/// method that gives the handle, and a call that creates the key.
macro_rules! creation_options {
    ($kind:literal, $create:literal) => {
        /// If this handle creates the key, it expires after this long, rounded up to whole seconds.
        ///
        #[doc = example!(
                    "let key = \"doc:expiring-", $kind, "\";\n",
                    "client.", $kind, "(key).expire_in(Duration::from_secs(60)).", $create, ".await?;\n",
                    "assert!(client.info(key).await?.expect(\"it exists\").expires_at.is_some());"
                )]
        pub fn expire_in(mut self, after: std::time::Duration) -> Self {
            self.handle.creation.ttl_s = Some(super::seconds(after));
            self
        }

        /// If this handle creates the key, it gets at most this many parts, in place of one a shard.
        ///
        #[doc = example!(
                    "let key = \"doc:small-", $kind, "\";\n",
                    "client.", $kind, "(key).parts(2).", $create, ".await?;\n",
                    "assert_eq!(client.plan(key).await?.len(), 2);"
                )]
        pub fn parts(mut self, parts: usize) -> Self {
            self.handle.creation.parts = Some(parts.min(crate::manifest::MAX_PARTS));
            self
        }
    };
}
pub(super) use creation_options;

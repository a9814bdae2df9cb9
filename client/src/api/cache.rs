//! The in-process cache behind [`Client::max_age`](super::Client::max_age).

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use redis::Value;

use hotsplit_core::gate::Gate;
use hotsplit_core::transport::runtime_tag;
use hotsplit_core::{Error, ErrorExt, Result};

use super::Shared;

const ENTRY_OVERHEAD_BYTES: usize = 192;
/// What the allocator adds to each block.
const BLOCK_OVERHEAD_BYTES: usize = 24;

pub struct Cached<T: ?Sized = dyn Any + Send + Sync> {
    /// The content was right at this moment or later.
    as_of: Instant,
    is_refreshing: AtomicBool,
    /// The memory that the content takes.
    bytes: usize,
    content: T,
}

impl Cached {
    pub fn new<T: Send + Sync + 'static>(content: T, heap_bytes: usize, as_of: Instant) -> Arc<Self> {
        Arc::new(Cached { as_of, is_refreshing: false.into(), bytes: size_of::<T>() + heap_bytes, content })
    }

    /// Reads of different types never have the same name, so it is of the type that its reader fetches.
    #[inline]
    pub fn content<T: 'static>(&self) -> Result<&T> {
        self.content.downcast_ref().ok_or_else(Error::bug)
    }
}

pub type Fetching = BoxFuture<'static, Result<Arc<Cached>>>;

#[derive(Clone)]
struct ByBytes;

impl quick_cache::Weighter<Vec<u8>, Arc<Cached>> for ByBytes {
    fn weight(&self, name: &Vec<u8>, entry: &Arc<Cached>) -> u64 {
        (ENTRY_OVERHEAD_BYTES + name.len() + entry.bytes) as u64
    }
}

pub fn value_bytes(value: &Value) -> usize {
    let list = |spare: usize, items: usize| spare * size_of::<Value>() + items;
    let held = match value {
        Value::BulkString(bytes) => bytes.capacity(),
        Value::SimpleString(text) | Value::VerbatimString { text, .. } => text.capacity(),
        Value::Array(items) | Value::Set(items) => {
            list(items.capacity() - items.len(), items.iter().map(value_bytes).sum())
        }
        Value::Map(pairs) => {
            let both = pairs.iter().map(|(key, value)| value_bytes(key) + value_bytes(value));
            list(2 * (pairs.capacity() - pairs.len()), both.sum())
        }
        _ => return size_of::<Value>(),
    };
    size_of::<Value>() + BLOCK_OVERHEAD_BYTES + held
}

pub struct Cache {
    entries: quick_cache::sync::Cache<Vec<u8>, Arc<Cached>, ByBytes, foldhash::quality::RandomState>,
    misses: Gate,
}

impl Cache {
    pub fn new(bytes: u64) -> Self {
        // Few shards, since one entry must fit in one of them.
        let mut options = quick_cache::OptionsBuilder::new();
        let options = options.shards(4).estimated_items_capacity(10_000).weight_capacity(bytes).build();
        let options = options.expect("both capacities are set");
        let entries =
            quick_cache::sync::Cache::with_options(options, ByBytes, Default::default(), Default::default());
        Self { entries, misses: Gate::default() }
    }
}

impl Shared {
    /// The answer to the read of `key` called `name`, at most `max_age` old. `fetch` is told when
    /// the call began, which sets its deadline.
    pub(super) async fn cached(
        self: &Arc<Self>,
        key: &[u8],
        name: &[u8],
        max_age: Duration,
        fetch: impl Fn(Instant) -> Fetching,
    ) -> Result<Arc<Cached>> {
        let now = Instant::now();
        let young = |now: Instant| {
            let entry = self.cache.entries.get(name)?;
            let age = now.saturating_duration_since(entry.as_of);
            (age <= max_age && !self.heat.of(key).is_written_since(entry.as_of)).then_some((entry, age))
        };
        if let Some((entry, age)) = young(now) {
            if age > max_age - max_age / 4 && !entry.is_refreshing.swap(true, Relaxed) {
                tokio::spawn(self.clone().fill(name.to_vec(), fetch(now)));
            }
            return Ok(entry);
        }
        Box::pin(async {
            let permit = self
                .cache
                .misses
                .enter(&[name, &runtime_tag().to_le_bytes()].concat(), now + self.timeout)
                .await?;
            if let Some((entry, _)) = young(Instant::now()) {
                return Ok(entry);
            }
            // As a task, so that those who wait for the permit do not depend on this caller being polled.
            let fill = self.clone().fill(name.to_vec(), fetch(now));
            let filled = tokio::spawn(async move { (fill.await, permit).0 }).await;
            filled.map_err(|_| Error::runtime_stopped())?
        })
        .await
    }

    async fn fill(self: Arc<Self>, name: Vec<u8>, fetch: Fetching) -> Result<Arc<Cached>> {
        let entry = fetch.await?;
        if self.cache.entries.peek(&name).is_none_or(|newest| newest.as_of <= entry.as_of) {
            self.cache.entries.insert(name, entry.clone());
        }
        Ok(entry)
    }
}

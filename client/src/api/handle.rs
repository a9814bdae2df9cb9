//! What the handles of counters, stock and leaderboards share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use hotsplit_core::Result;
use hotsplit_core::placement::sub_key;
use hotsplit_core::split::{Creation, ItemOp, Items, Job, Net, Run, Scan, Scannable, Sharing};
use hotsplit_core::wire;

use super::cache::Cached;
use super::{Arg, Client, Shared, Sort};

const SCAN_BATCH: u64 = 1000;

/// A split key, and how to create it.
#[derive(Clone)]
pub struct Handle {
    client: Client,
    key: Arc<[u8]>,
    pub creation: Creation,
}

impl Shared {
    /// Makes the call from this process, straight to the parts.
    pub(super) async fn run<C: Run>(
        &self,
        key: &[u8],
        call: &C,
        near: Option<u16>,
        started: Instant,
    ) -> Result<C::Reply> {
        let _writing = call.effect().is_write().then(|| self.heat.of(key).writing());
        let (net, cached) = (self.net(started), self.manifests.get(key));
        let mut job = Job::new(&net, key, cached.clone(), near);
        let reply = call.run(&mut job).await;
        if let Some(manifest) =
            job.known.filter(|known| cached.is_none_or(|cached| !Arc::ptr_eq(&cached, known)))
        {
            self.manifests.insert(key.to_vec(), manifest);
        }
        reply
    }

    /// Has home make a call that shares no request. A write takes its place in the key's line.
    pub(super) async fn at_home<C: Run>(self: &Arc<Self>, key: &[u8], call: C) -> Result<C::Reply> {
        if call.effect().is_write() {
            return self.write(key, call).await;
        }
        <dyn Net>::delegate(&self.net(Instant::now()), key, &call, None).await
    }

    /// A read that may be `max_age` old. A node's cache may spend half of that, and this process the rest.
    async fn run_aged<C: Run>(
        self: Arc<Self>,
        key: Arc<[u8]>,
        call: C,
        max_age: Duration,
        started: Instant,
    ) -> Result<Arc<Cached>> {
        let cached = |reply, as_of| {
            let bytes = C::heap_bytes(&reply);
            Cached::new(reply, bytes, as_of)
        };
        let (asked, node_ms) = (Instant::now(), u64::try_from(max_age.as_millis() / 2).unwrap_or(u64::MAX));
        if let Some(as_of) = asked.checked_sub(Duration::from_millis(node_ms))
            && node_ms > 0
            && !self.heat.of(&key).is_written_since(as_of)
            && let Some((_, slot, _)) = self.holder(&key, None, 1, asked)
            && let Ok(reply) =
                <dyn Net>::delegate(&self.net(started), &sub_key(&key, slot), &call, Some(node_ms)).await
        {
            return Ok(cached(reply, as_of));
        }
        Ok(cached(self.run(&key, &call, None, started).await?, asked))
    }
}

impl Handle {
    pub fn new(client: &Client, key: Arg) -> Self {
        Self { client: client.clone(), key: Arc::from(&*key), creation: Creation::default() }
    }

    fn shared(&self) -> &Arc<Shared> {
        &self.client.shared
    }

    /// A write. Concurrent ones that can be [joined](hotsplit_core::split::Call::join) share a request.
    #[inline]
    pub fn write<C: Run>(&self, call: C) -> impl Future<Output = Result<C::Reply>> + use<C> {
        self.shared().write(&self.key, call)
    }

    /// A read that shares no request, and never comes from the cache.
    pub async fn read_alone<C: Run>(&self, call: C) -> Result<C::Reply> {
        Box::pin(self.shared().run(&self.key, &call, None, Instant::now())).await
    }

    /// A read that shares its request with concurrent ones, and never comes from the cache.
    async fn read_shared<C: Run>(&self, call: C) -> Result<C::Reply> {
        let is_for_part = matches!(call.sharing(), Sharing::JoinedFor(_));
        let known = is_for_part.then(|| self.shared().manifests.get(&*self.key)).flatten();
        let make_run = || {
            let (shared, key) = (self.shared().clone(), self.key.clone());
            move |call: C, _, started| {
                let (shared, key) = (shared.clone(), key.clone());
                async move { shared.run(&key, &call, None, started).await }
            }
        };
        self.shared().calls.submit(&self.key, call, known, make_run).await
    }

    /// A read of all parts, from the cache if the client accepts an age.
    pub async fn read<C: Run, T>(&self, call: C, take: impl FnOnce(&C::Reply) -> T) -> Result<T> {
        let Some(max_age) = self.client.max_age else { return Ok(take(&self.read_shared(call).await?)) };
        let mut name = Arg::of(&*self.key);
        let (key, name) = name.qualify(Sort::Call, &[C::NAME.as_bytes(), &wire::encode(&call)]);
        let fetch = |started| {
            self.shared().clone().run_aged(self.key.clone(), call.clone(), max_age, started).boxed()
        };
        self.shared().cached(key, name, max_age, fetch).await?.content().map(take)
    }

    /// One call about a buyer or member. Concurrent calls of one command, for one part, share a request.
    pub async fn item<O: ItemOp>(&self, name: Arg, op: O) -> Result<O::Reply> {
        let call = Items::one(name.bytes(), op, self.creation);
        Items::<O>::only(if O::EFFECT.is_write() {
            self.write(call).await?
        } else {
            Box::pin(self.read_shared(call)).await?
        })
    }

    /// One batch, and the next cursor.
    pub async fn scan<T: Scannable>(&self, cursor: u64) -> Result<(u64, Vec<T>)> {
        self.read_alone(Scan::new(cursor, SCAN_BATCH, None)).await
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
            self.handle.creation.ttl_s = Some($crate::api::seconds(after));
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
            self.handle.creation.parts = Some(parts.min(hotsplit_core::manifest::MAX_PARTS));
            self
        }
    };
}
pub(crate) use creation_options;

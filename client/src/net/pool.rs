//! The connections of one lane to one node.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ConnectionInfo, PushInfo, PushKind, RedisResult};

pub const NUDGE_INTERVAL: Duration = Duration::from_millis(100);
/// A connection that has answered nothing for this long is taken to be held up by a blocked command.
const STALL: Duration = Duration::from_millis(20);
const BLOATED_LIFE: Duration = Duration::from_secs(2);
const MAX_CONNECTIONS: usize = 8;
const MAX_COMMANDS_QUEUED: usize = 4096;

#[derive(Default)]
pub struct Activity {
    is_closed: AtomicBool,
    is_bloated: AtomicBool,
    sent: AtomicU64,
    ended: AtomicU64,
}

impl Activity {
    /// No further command will be sent on its connection.
    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }
}

pub struct Link {
    connection: MultiplexedConnection,
    activity: Arc<Activity>,
    /// When `activity.ended` was last seen to change, and its value then.
    progress: (Instant, u64),
    nudged_at: Instant,
}

impl Link {
    pub async fn connect(info: ConnectionInfo, is_read_only: bool) -> RedisResult<Self> {
        let activity = Arc::new(Activity::default());
        let watched = activity.clone();
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None)
            .set_pipeline_buffer_size(MAX_COMMANDS_QUEUED)
            .set_push_sender(move |push: PushInfo| {
                watched.is_closed.fetch_or(push.kind == PushKind::Disconnection, Relaxed);
                Ok::<(), ()>(())
            });
        let client = redis::Client::open(info)?;
        let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
        if is_read_only {
            redis::cmd("READONLY").exec_async(&mut connection).await?;
        }
        let now = Instant::now();
        Ok(Self { connection, activity, progress: (now, 0), nudged_at: now })
    }

    fn is_moving(&mut self, now: Instant) -> bool {
        let ended = self.activity.ended.load(Relaxed);
        if ended != self.progress.1 || ended == self.activity.sent.load(Relaxed) {
            self.progress = (now, ended);
        }
        now.saturating_duration_since(self.progress.0) < STALL
    }

    pub fn take(&self) -> InUse {
        self.activity.sent.fetch_add(1, Relaxed);
        InUse { connection: self.connection.clone(), activity: self.activity.clone() }
    }
}

/// A connection, for one command.
pub struct InUse {
    pub connection: MultiplexedConnection,
    pub activity: Arc<Activity>,
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.activity.ended.fetch_add(1, Relaxed);
    }
}

#[derive(Default)]
pub struct Pool {
    links: Mutex<Vec<Link>>,
    dialing: tokio::sync::Mutex<()>,
}

impl Pool {
    /// A connection that is not held up, or else any, if there may be no more of them.
    pub fn pick(&self, now: Instant) -> Option<InUse> {
        let mut links = self.links.lock();
        links.retain(|link| !link.activity.is_closed.load(Relaxed));
        if let Some(index) = links.iter_mut().position(|link| link.is_moving(now)) {
            return Some(links[index].take());
        }
        links.last().filter(|_| links.len() >= MAX_CONNECTIONS).map(Link::take)
    }

    /// Adds a connection, unless another caller just has.
    pub async fn grow<E>(&self, dial: impl Future<Output = Result<Link, E>>) -> Result<InUse, E> {
        let _alone = self.dialing.lock().await;
        if let Some(link) = self.pick(Instant::now()) {
            return Ok(link);
        }
        let link = dial.await?;
        let in_use = link.take();
        self.links.lock().push(link);
        Ok(in_use)
    }

    /// Valkey 9.1 stops reading a pipeline when a command blocks while the next ones have only partly
    /// arrived. Any further bytes wake it, and every user may say `HELLO`.
    pub fn nudge(&self, activity: &Arc<Activity>) {
        let (mut links, now) = (self.links.lock(), Instant::now());
        let Some(link) = links.iter_mut().find(|link| Arc::ptr_eq(&link.activity, activity)) else { return };
        if now >= link.nudged_at + NUDGE_INTERVAL / 2 {
            link.nudged_at = now;
            let mut connection = link.connection.clone();
            tokio::spawn(tokio::time::timeout(NUDGE_INTERVAL, async move {
                connection.send_packed_command(&redis::cmd("HELLO")).await
            }));
        }
    }

    /// Commands that are in flight on it by then still get their replies.
    pub fn retire_soon(self: &Arc<Self>, activity: &Arc<Activity>) {
        if !activity.is_bloated.swap(true, Relaxed) {
            let (pool, activity) = (self.clone(), activity.clone());
            tokio::spawn(async move {
                tokio::time::sleep(BLOATED_LIFE).await;
                pool.links.lock().retain(|link| !Arc::ptr_eq(&link.activity, &activity));
            });
        }
    }
}

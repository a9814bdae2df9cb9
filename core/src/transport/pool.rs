//! The connections of one lane to one node.

use std::hash::BuildHasher;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::{self, Handle, RuntimeFlavor};
use tokio::sync::watch;

use super::Failure;
use super::connection::Connection;

pub const NUDGE_INTERVAL: Duration = Duration::from_millis(100);
/// A connection that has owed a reply for this long is taken to be held up by a blocked command.
const STALL: Duration = Duration::from_millis(20);
/// After this long it is taken to be dead. So is an attempt to connect.
const SILENCE: Duration = Duration::from_secs(5);
/// All connections but the first are closed when they have not been needed for this long.
const SPARE_LIFE: Duration = Duration::from_secs(30);
/// A connection that has not been used for this long may have been closed unnoticed.
const IDLE: Duration = Duration::from_millis(2);
const BLOATED_LIFE: Duration = Duration::from_secs(2);
const MAX_CONNECTIONS: usize = 16;

/// A blocked command holds up all that is behind it, so commands share connections only with their like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Reads that home answers.
    Read,
    /// Reads that may wait for a copy.
    Copy,
    /// Reads that a replica may answer.
    Replica,
    /// Writes, which may wait for a round or a pause.
    Write,
    /// Deletes and expiries, which wait for replicas if the key turns out to be split.
    Life,
    /// Writes that may wait for replicas, with a hash of their key. Keys share a connection only when
    /// the pool is full.
    Wait(u32),
    /// One command at a time, which may take minutes.
    Own,
}

impl Lane {
    pub(super) const COUNT: usize = 7;

    pub fn wait_on(name: &[u8]) -> Self {
        Self::Wait(foldhash::fast::FixedState::default().hash_one(name) as u32)
    }

    pub(super) fn index(self) -> usize {
        match self {
            Self::Read => 0,
            Self::Copy => 1,
            Self::Replica => 2,
            Self::Write => 3,
            Self::Wait(_) => 4,
            Self::Own => 5,
            Self::Life => 6,
        }
    }
}

/// Lets the runtime notice the connections that the server has closed, so that no write is lost in one.
/// A runtime without threads of its own, like the blocking client's, looks only while someone waits.
pub async fn notice_closed_connections() {
    if Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread {
        // The first yield polls the sockets, and the second runs the tasks that this woke. It takes a
        // task, since a thread that shares the runtime with another yields without driving it.
        let _ = tokio::spawn(async {
            tokio::task::yield_now().await;
            tokio::task::yield_now().await;
        })
        .await;
    }
}

struct Pooled {
    connection: Arc<Connection>,
    /// The runtime that drives it. Another may be idle or be dropped, so callers keep to their own.
    runtime: runtime::Id,
    /// The lane of the command that it was last taken for, and when that was.
    lane: Lane,
    taken_at: Instant,
    /// When it was last seen to have answered or to owe nothing, and its progress then.
    moved: (Instant, u64),
    nudged_at: Instant,
    is_bloated: bool,
}

impl Pooled {
    fn silence(&mut self, now: Instant) -> Duration {
        let progress = self.connection.progress();
        if progress != self.moved.1 || !self.connection.owes_a_reply() {
            self.moved = (now, progress);
        }
        now.saturating_duration_since(self.moved.0)
    }

    fn has_callers(&self) -> bool {
        Arc::strong_count(&self.connection) > 1
    }

    fn take(&mut self, lane: Lane, now: Instant) -> (Arc<Connection>, u64) {
        (self.lane, self.taken_at) = (lane, now);
        (self.connection.clone(), self.connection.next_number())
    }

    /// Sends `HELLO`, which every user may. Its reply shows that the connection works although its
    /// callers have stopped looking. And Valkey 9.1 needs the bytes: it stops reading a pipeline when a
    /// command blocks while the next ones have only partly arrived.
    fn nudge(&mut self, now: Instant) {
        if now >= self.nudged_at + NUDGE_INTERVAL / 2 {
            self.nudged_at = now;
            let connection = self.connection.clone();
            tokio::spawn(tokio::time::timeout(NUDGE_INTERVAL, async move {
                connection.ask(&redis::cmd("HELLO")).await
            }));
        }
    }
}

#[derive(Default)]
pub struct Pool {
    entries: Mutex<Vec<Pooled>>,
    /// The attempts to connect that are under way. Each sends its failure, or else just ends.
    dials: Mutex<Vec<(runtime::Id, watch::Receiver<Option<Failure>>)>>,
}

impl Pool {
    /// A connection and the number for the next command on it. `None` if another should be opened, or if
    /// the caller must first [`notice_closed_connections`].
    pub fn pick(&self, lane: Lane, now: Instant, has_noticed: bool) -> Option<(Arc<Connection>, u64)> {
        let (runtime, mut entries) = (Handle::current().id(), self.entries.lock());
        // Another runtime's silent connection stays, since that runtime may only be standing still.
        entries.retain_mut(|entry| {
            !entry.connection.is_closed() && (entry.silence(now) < SILENCE || entry.runtime != runtime)
        });
        let index = Self::choose(&mut entries, runtime, lane, now)?;
        let entry = &mut entries[index];
        (has_noticed || now < entry.taken_at + IDLE).then(|| entry.take(lane, now))
    }

    fn choose(entries: &mut Vec<Pooled>, runtime: runtime::Id, lane: Lane, now: Instant) -> Option<usize> {
        let (mut count, mut free, mut deserted, mut best) = (0, None, None, None::<(usize, Duration)>);
        for (index, entry) in entries.iter_mut().enumerate().filter(|(_, entry)| entry.runtime == runtime) {
            let (silence, is_free) =
                (now.saturating_duration_since(entry.moved.0), !entry.connection.owes_a_reply());
            match lane {
                Lane::Wait(_) if !is_free && entry.lane == lane => return Some(index),
                Lane::Wait(_) | Lane::Own => free = free.or(is_free.then_some(index)),
                _ if silence < STALL => return Some(index),
                _ => {}
            }
            if silence >= STALL && lane != Lane::Own {
                deserted = deserted.or((!entry.has_callers()).then_some(index));
                entry.nudge(now);
            }
            best = best.filter(|best| best.1 < silence).or(Some((index, silence)));
            count += 1;
        }
        if free.is_none() && (count < MAX_CONNECTIONS || lane == Lane::Own) {
            return None;
        }
        if let (None, Some(index)) = (free, deserted) {
            entries.remove(index);
            return None;
        }
        free.or(best.map(|best| best.0))
    }

    /// Waits for an attempt to add a connection. It runs as a task of its own, and all who come meanwhile
    /// share it, so it does not depend on any one caller being polled.
    pub async fn grow<F>(self: &Arc<Self>, lane: Lane, dial: impl FnOnce() -> F) -> Result<(), Failure>
    where
        F: Future<Output = Result<Connection, Failure>> + Send + 'static,
    {
        let runtime = Handle::current().id();
        let (mut ended, report) = {
            let mut dials = self.dials.lock();
            dials.retain(|(_, ended)| ended.has_changed().is_ok());
            match dials.iter().find(|dial| dial.0 == runtime) {
                Some((_, ended)) => (ended.clone(), None),
                None => {
                    let (report, ended) = watch::channel(None);
                    dials.push((runtime, ended.clone()));
                    (ended, Some(report))
                }
            }
        };
        if let Some(report) = report {
            let (pool, dial) = (self.clone(), tokio::time::timeout(SILENCE, dial()));
            tokio::spawn(async move {
                match dial.await {
                    Ok(Ok(connection)) => pool.add(connection, runtime, lane),
                    Ok(Err(failure)) => _ = report.send(Some(failure)),
                    Err(_) => {}
                }
            });
        }
        let _ = ended.changed().await;
        ended.borrow().clone().map_or(Ok(()), Err)
    }

    fn add(self: &Arc<Self>, connection: Connection, runtime: runtime::Id, lane: Lane) {
        let (connection, now) = (Arc::new(connection), Instant::now());
        let entry = Pooled {
            connection,
            runtime,
            lane,
            taken_at: now,
            moved: (now, 0),
            nudged_at: now,
            is_bloated: false,
        };
        let (connection, mut entries) = (Arc::downgrade(&entry.connection), self.entries.lock());
        entries.push(entry);
        if entries.len() > 1 {
            tokio::spawn(Self::retire_when_spare(Arc::downgrade(self), connection));
        }
    }

    async fn retire_when_spare(pool: Weak<Self>, connection: Weak<Connection>) -> Option<()> {
        loop {
            tokio::time::sleep(SPARE_LIFE / 2).await;
            let (pool, connection) = (pool.upgrade()?, connection.upgrade()?);
            if pool.with_entry(&connection, |entry| entry.taken_at.elapsed() > SPARE_LIFE)? {
                pool.retire(&connection);
            }
        }
    }

    pub fn busy_connections(&self, runtime: runtime::Id) -> Vec<Arc<Connection>> {
        let entries = self.entries.lock();
        let busy = entries.iter().filter(|entry| entry.runtime == runtime && entry.connection.owes_a_reply());
        busy.map(|entry| entry.connection.clone()).collect()
    }

    pub fn clear(&self) {
        self.entries.lock().clear();
    }

    fn with_entry<T>(
        &self,
        connection: &Arc<Connection>,
        change: impl FnOnce(&mut Pooled) -> T,
    ) -> Option<T> {
        self.entries.lock().iter_mut().find(|entry| Arc::ptr_eq(&entry.connection, connection)).map(change)
    }

    pub fn nudge(&self, connection: &Arc<Connection>) {
        self.with_entry(connection, |entry| entry.nudge(Instant::now()));
    }

    /// Commands that are in flight on it still get their replies, and it closes after the last.
    pub fn retire(&self, connection: &Connection) {
        connection.close();
        self.entries.lock().retain(|entry| !entry.connection.is_closed());
    }

    pub fn retire_soon(self: &Arc<Self>, connection: &Arc<Connection>) {
        if self.with_entry(connection, |entry| std::mem::replace(&mut entry.is_bloated, true)) == Some(false)
        {
            let (pool, connection) = (self.clone(), Arc::downgrade(connection));
            tokio::spawn(async move {
                tokio::time::sleep(BLOATED_LIFE).await;
                connection.upgrade().inspect(|connection| pool.retire(connection));
            });
        }
    }
}

//! Sending one command to one node.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};
use parking_lot::Mutex;
use redis::{Cmd, Value};

use super::connection::{Connection, Payload};
use super::failure::{Failure, refusal};
use super::greeting::{Proof, Target};
use super::pool::{NUDGE_INTERVAL, Pool, notice_closed_connections};
use super::{Dialer, Lane};
use crate::Error;
use crate::topology::Address;

const SHUN_WHEN_SLOW: Duration = Duration::from_secs(1);
/// redis-rs never shrinks a connection's buffers, so one that has carried this much in one piece is replaced.
const BLOATING_BYTES: usize = 256 << 10;

fn is_bloating(payload: Payload, reply: &Value) -> bool {
    let is_large = |value: &Value| matches!(value, Value::BulkString(bytes) if bytes.len() > BLOATING_BYTES);
    let has_large_word = |command: &Cmd| {
        command
            .args_iter()
            .any(|word| matches!(word, redis::Arg::Simple(word) if word.len() > BLOATING_BYTES))
    };
    (match payload {
        Payload::One(command) | Payload::Pair(_, command) => has_large_word(command),
        Payload::Many(all) => all.cmd_iter().any(has_large_word),
    }) || is_large(reply)
        || matches!(reply, Value::Array(items) if items.iter().any(is_large))
}

/// Is told of a write's connection if the call ends, in whatever way, without a reply.
pub(super) type OnLoss<'a> = Option<&'a (dyn Fn(&Arc<Connection>) + Sync)>;

/// A connection, for one command.
struct InUse<'a> {
    pool: &'a Pool,
    connection: Arc<Connection>,
    lane: Lane,
    on_loss: OnLoss<'a>,
}

impl Drop for InUse<'_> {
    fn drop(&mut self) {
        self.on_loss.inspect(|on_loss| on_loss(&self.connection));
        // The server ends a command's wait when its connection closes.
        if self.lane == Lane::Own && self.connection.owes_a_reply() {
            self.pool.retire(&self.connection);
        }
    }
}

/// The connections to one node.
pub struct Peer {
    /// The first of its addresses.
    pub address: Address,
    target: Arc<Target>,
    pools: [Arc<Pool>; Lane::COUNT],
    shunned_until: Mutex<Option<Instant>>,
    was_slow: AtomicBool,
    /// Set by each reply, for whoever wants to know if it is alive.
    pub(super) has_answered: AtomicBool,
    /// Whether a task is timing a trial read, to decide if reads should avoid this node.
    pub is_on_trial: AtomicBool,
}

impl Peer {
    pub(super) fn new(dialer: &Arc<Dialer>, addresses: Vec<Address>, proof: Proof) -> Self {
        Self {
            address: addresses.first().cloned().unwrap_or_default(),
            target: Arc::new(Target { dialer: dialer.clone(), addresses, proof }),
            pools: Default::default(),
            shunned_until: Mutex::default(),
            was_slow: false.into(),
            has_answered: false.into(),
            is_on_trial: false.into(),
        }
    }

    /// Steers reads that have a choice away from this node. No duration at all ends that.
    pub fn shun(&self, duration: Duration) {
        *self.shunned_until.lock() = Some(Instant::now() + duration);
    }

    /// Shuns a node that is slow twice running, and says so: once may be the caller's own hiccup.
    pub fn note_pace(&self, is_slow: bool) -> bool {
        let is_twice = self.was_slow.swap(is_slow, Relaxed) && is_slow;
        if is_twice {
            self.shun(SHUN_WHEN_SLOW);
        }
        is_twice
    }

    pub fn is_shunned(&self, now: Instant) -> bool {
        self.shunned_until.lock().is_some_and(|until| now < until)
    }

    pub fn refusal(&self, error: &redis::ServerError) -> Error {
        refusal(&self.address, error)
    }

    /// Closes its connections, so that the next ones check anew who is there.
    pub(super) fn disconnect(&self) {
        self.pools.iter().for_each(|pool| pool.clear());
        self.has_answered.store(false, Relaxed);
    }

    /// The connections that this runtime drives, and that owe a reply.
    pub(super) fn busy_connections(
        &self,
        runtime: tokio::runtime::Id,
    ) -> impl Iterator<Item = Arc<Connection>> {
        self.pools.iter().flat_map(move |pool| pool.busy_connections(runtime))
    }

    /// For a command that writes no key.
    pub fn send<'a>(
        &'a self,
        lane: Lane,
        payload: Payload<'a>,
        now: Instant,
        deadline: Instant,
    ) -> impl Future<Output = Result<Value, Failure>> + Send {
        self.exchange(lane, payload, now, deadline, None)
    }

    /// Every level of a call copies this future, so its rare branches are boxed.
    pub(super) async fn exchange(
        &self,
        lane: Lane,
        payload: Payload<'_>,
        now: Instant,
        deadline: Instant,
        on_loss: OnLoss<'_>,
    ) -> Result<Value, Failure> {
        let pool = &self.pools[lane.index()];
        let (connection, number) = match (now < deadline).then(|| pool.pick(lane, now, false)).flatten() {
            Some(picked) => picked,
            None => Box::pin(self.open(lane, deadline)).await?,
        };
        let mut in_use = InUse { pool, connection, lane, on_loss };
        let connection = &in_use.connection;
        let mut exchange = pin!(connection.send(number, payload));
        let next_alarm = |now| if lane == Lane::Own { deadline } else { deadline.min(now + NUDGE_INTERVAL) };
        let mut alarm = pin!(tokio::time::sleep_until(next_alarm(now).into()));
        let cause = loop {
            match select(&mut exchange, &mut alarm).await {
                Either::Left((Ok(reply), _)) => {
                    in_use.on_loss = None;
                    if !self.has_answered.load(Relaxed) {
                        self.has_answered.store(true, Relaxed);
                    }
                    if matches!(&reply, Value::ServerError(error) if error.code() == "READONLY") {
                        // The server has become a replica. A new connection may lead to its primary.
                        pool.retire(connection);
                    } else if is_bloating(payload, &reply) {
                        pool.retire_soon(connection);
                    }
                    return Ok(reply);
                }
                Either::Left((Err(error), _)) => {
                    break format!("lost the connection to {}: {error}", self.address);
                }
                Either::Right(_) => {}
            }
            if alarm.deadline() >= deadline.into() {
                break format!("{} did not answer in time", self.address);
            }
            pool.nudge(connection);
            alarm.as_mut().reset(next_alarm(Instant::now()).into());
        };
        pool.retire(connection);
        Err(Failure::NoReply(cause))
    }

    async fn open(&self, lane: Lane, deadline: Instant) -> Result<(Arc<Connection>, u64), Failure> {
        let (pool, address) = (&self.pools[lane.index()], &self.address);
        notice_closed_connections().await;
        loop {
            let now = Instant::now();
            if now >= deadline {
                return Err(Failure::NotSent(format!(
                    "the call's deadline passed before {address} was asked"
                )));
            }
            if let Some(picked) = pool.pick(lane, now, true) {
                return Ok(picked);
            }
            let grown =
                tokio::time::timeout_at(deadline.into(), pool.grow(lane, || self.target.clone().dial(lane)));
            grown
                .await
                .map_err(|_| Failure::NotSent(format!("{address} did not accept a connection in time")))??;
        }
    }
}

//! Sending one command to one node.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, ConnectionInfo, RedisResult, Value};

use super::Dialer;
use super::pool::{InUse, Link, NUDGE_INTERVAL, Pool};
use crate::Error;
use crate::topology::Address;

const SHUN_WHEN_SLOW: Duration = Duration::from_secs(1);
/// redis-rs never shrinks a connection's buffers, so one that has carried this much in one piece is replaced.
const BLOATING_BYTES: usize = 256 << 10;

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
    /// Waits for replicas.
    Wait,
    /// A connection of its own, for a command that may take minutes.
    Own,
}

#[derive(Debug)]
pub enum Failure {
    NotSent(String),
    /// The command may have run.
    NoReply(String),
    /// Trying again would not help.
    Fatal(Error),
}

fn is_bloating(command: &Cmd, reply: &Value) -> bool {
    let is_large = |value: &Value| matches!(value, Value::BulkString(bytes) if bytes.len() > BLOATING_BYTES);
    command.args_iter().any(|word| matches!(word, redis::Arg::Simple(word) if word.len() > BLOATING_BYTES))
        || is_large(reply)
        || matches!(reply, Value::Array(items) if items.iter().any(is_large))
}

/// The first error among the two replies, or else the second reply.
async fn send_both(connection: &mut MultiplexedConnection, first: &Cmd, second: &Cmd) -> RedisResult<Value> {
    let mut both = redis::pipe();
    both.add_command(first.clone()).add_command(second.clone());
    let replies = connection.send_packed_commands(&both, 0, 2).await?;
    let refusal = replies.iter().position(|reply| matches!(reply, Value::ServerError(_)));
    Ok(replies.into_iter().nth(refusal.unwrap_or(1)).unwrap_or_default())
}

pub struct Node {
    pub address: Address,
    info: ConnectionInfo,
    pools: [Arc<Pool>; Lane::Own as usize],
    shunned_until: Mutex<Option<Instant>>,
    was_slow: AtomicBool,
}

impl Node {
    pub fn new(dialer: &Dialer, address: Address) -> Self {
        Self {
            info: dialer.at(&address),
            address,
            pools: Default::default(),
            shunned_until: Mutex::default(),
            was_slow: false.into(),
        }
    }

    /// Steers reads that have a choice away from this node.
    pub fn shun(&self, duration: Duration) {
        *self.shunned_until.lock() = Some(Instant::now() + duration);
    }

    /// Shuns a node that is slow twice running: once may be the caller's own hiccup.
    pub fn note_pace(&self, is_slow: bool) {
        if self.was_slow.swap(is_slow, Relaxed) && is_slow {
            self.shun(SHUN_WHEN_SLOW);
        }
    }

    pub fn is_shunned(&self, now: Instant) -> bool {
        self.shunned_until.lock().is_some_and(|until| now < until)
    }

    /// Sends `command`, straight after `prelude` if there is one. An error in reply to either is returned as a value.
    ///
    /// Every level of a call copies this future, so its rare branches are boxed.
    pub async fn send(
        &self,
        lane: Lane,
        prelude: Option<&Cmd>,
        command: &Cmd,
        now: Instant,
        deadline: Instant,
    ) -> Result<Value, Failure> {
        if now >= deadline {
            return Err(Failure::NotSent(format!(
                "the call's deadline passed before {} was asked",
                self.address
            )));
        }
        let pool = self.pools.get(lane as usize);
        let mut link = match pool.and_then(|pool| pool.pick(now)) {
            Some(link) => link,
            None => Box::pin(self.open(lane, deadline)).await?,
        };
        let InUse { connection, activity } = &mut link;
        let mut exchange = pin!(async {
            match prelude {
                None => connection.send_packed_command(command).await,
                Some(prelude) => Box::pin(send_both(connection, prelude, command)).await,
            }
        });
        let mut alarm = pin!(tokio::time::sleep_until(deadline.min(now + NUDGE_INTERVAL).into()));
        let cause = loop {
            match select(&mut exchange, &mut alarm).await {
                Either::Left((Ok(reply), _)) => {
                    if let Some(pool) = pool.filter(|_| is_bloating(command, &reply)) {
                        pool.retire_soon(activity);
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
            pool.iter().for_each(|pool| pool.nudge(activity));
            alarm.as_mut().reset(deadline.min(Instant::now() + NUDGE_INTERVAL).into());
        };
        activity.close();
        Err(Failure::NoReply(cause))
    }

    async fn open(&self, lane: Lane, deadline: Instant) -> Result<InUse, Failure> {
        let opened = async {
            match self.pools.get(lane as usize) {
                Some(pool) => pool.grow(self.dial(lane)).await,
                None => Ok(self.dial(lane).await?.take()),
            }
        };
        let late = |_| Failure::NotSent(format!("{} did not accept a connection in time", self.address));
        tokio::time::timeout_at(deadline.into(), opened).await.map_err(late)?
    }

    async fn dial(&self, lane: Lane) -> Result<Link, Failure> {
        let address = &self.address;
        Link::connect(self.info.clone(), lane == Lane::Replica).await.map_err(|error| {
            let is_denied = error.kind() == redis::ErrorKind::AuthenticationFailed
                || matches!(error.code(), Some("NOAUTH" | "WRONGPASS" | "NOPERM"));
            if error.is_io_error() {
                Failure::NotSent(format!("cannot connect to {address}: {error}"))
            } else if is_denied {
                Failure::Fatal(Error::NoPerm(format!("{address} does not accept this user and password")))
            } else {
                // The server's own text can quote the greeting, password and all.
                let code = error.code().unwrap_or(error.category());
                Failure::NotSent(format!("cannot connect to {address}: HELLO failed ({code})"))
            }
        })
    }
}

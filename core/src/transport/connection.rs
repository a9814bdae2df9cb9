//! One connection, and how far its replies have come.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, ConnectionInfo, Pipeline, PushInfo, RedisResult, Value};
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;

use crate::wire::HangUp;

/// What is sent in one piece. An error in reply is returned as a value.
#[derive(Clone, Copy)]
pub enum Payload<'a> {
    One(&'a Cmd),
    /// The reply is the second's, unless the first is refused.
    Pair(&'a Cmd, &'a Cmd),
    /// The reply is an array of all theirs.
    Many(&'a Pipeline),
}

/// The connection closes when this is dropped.
pub struct Connection {
    connection: MultiplexedConnection,
    /// How the server knows it, if it is for writes.
    pub name: Option<HangUp>,
    /// The task that reads and writes, where redis-rs has not spawned it.
    driver: Option<AbortHandle>,
    is_closed: Arc<AtomicBool>,
    /// Commands are numbered from 1: the latest to be sent, and the latest whose reply was seen.
    sent: AtomicU64,
    answered: AtomicU64,
}

/// Belongs to the connection's task, which ends when the server hangs up or the runtime is dropped.
struct ClosesOnDrop(Arc<AtomicBool>);

impl Drop for ClosesOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn config(is_closed: &Arc<AtomicBool>) -> AsyncConnectionConfig {
    let guard = ClosesOnDrop(is_closed.clone());
    AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None)
        // In a queue with a limit, a call that is left unpolled would keep its place from the others.
        .set_pipeline_buffer_size(Semaphore::MAX_PERMITS)
        .set_push_sender(move |_: PushInfo| {
            let _lives_as_long = &guard;
            Ok::<(), ()>(())
        })
}

impl Connection {
    fn new(
        connection: MultiplexedConnection,
        driver: Option<AbortHandle>,
        is_closed: Arc<AtomicBool>,
    ) -> Self {
        Self {
            connection,
            name: None,
            driver,
            is_closed,
            sent: AtomicU64::new(0),
            answered: AtomicU64::new(0),
        }
    }

    pub async fn connect(info: ConnectionInfo) -> RedisResult<Self> {
        let (client, is_closed) = (redis::Client::open(info)?, Arc::default());
        let connection = client.get_multiplexed_async_connection_with_config(&config(&is_closed)).await?;
        Ok(Self::new(connection, None, is_closed))
    }

    #[cfg(feature = "tls")]
    pub async fn over(
        stream: impl tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin + Send + 'static,
        settings: &redis::RedisConnectionInfo,
    ) -> RedisResult<Self> {
        let is_closed = Arc::default();
        let (connection, driver) =
            MultiplexedConnection::new_with_config(settings, stream, config(&is_closed)).await?;
        Ok(Self::new(connection, Some(tokio::spawn(driver).abort_handle()), is_closed))
    }

    /// The number to pass to [`Self::send`]. From here on, the connection owes a reply.
    pub fn next_number(&self) -> u64 {
        self.sent.fetch_add(1, Relaxed) + 1
    }

    pub async fn send(&self, number: u64, payload: Payload<'_>) -> RedisResult<Value> {
        let mut connection = self.connection.clone();
        let reply = match payload {
            Payload::One(command) => connection.send_packed_command(command).await?,
            Payload::Pair(first, second) => Box::pin(send_both(&mut connection, first, second)).await?,
            Payload::Many(all) => {
                Value::Array(Box::pin(connection.send_packed_commands(all, 0, all.len())).await?)
            }
        };
        self.answered.fetch_max(number, Relaxed);
        Ok(reply)
    }

    pub async fn ask(&self, command: &Cmd) -> RedisResult<Value> {
        self.send(self.next_number(), Payload::One(command)).await
    }

    /// Changes whenever a reply is seen. A call that is cancelled, or left unpolled, does not change it.
    pub fn progress(&self) -> u64 {
        self.answered.load(Relaxed)
    }

    pub fn owes_a_reply(&self) -> bool {
        self.progress() < self.sent.load(Relaxed)
    }

    /// No further command will be sent on it.
    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.iter().for_each(AbortHandle::abort);
    }
}

/// The first error among the two replies, or else the second reply.
async fn send_both(connection: &mut MultiplexedConnection, first: &Cmd, second: &Cmd) -> RedisResult<Value> {
    let mut both = redis::pipe();
    both.add_command(first.clone()).add_command(second.clone());
    let replies = connection.send_packed_commands(&both, 0, 2).await?;
    let refusal = replies.iter().position(|reply| matches!(reply, Value::ServerError(_)));
    Ok(replies.into_iter().nth(refusal.unwrap_or(1)).unwrap_or_default())
}

//! The connections to one node.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, ConnectionAddr, ConnectionInfo, ProtocolVersion, PushInfo, PushKind, Value,
};

use crate::Error;
use crate::topology::Address;

/// A connection that has answered nothing for this long is taken to be held up by a blocked command.
const STALL: Duration = Duration::from_millis(20);
const NUDGE_INTERVAL: Duration = Duration::from_millis(100);
const SHUN_WHEN_SLOW: Duration = Duration::from_secs(1);
/// redis-rs never shrinks a connection's buffers, so one that has carried this much in one piece is replaced.
const BLOATING_BYTES: usize = 256 << 10;
const BLOATED_LIFE: Duration = Duration::from_secs(2);
const MAX_CONNECTIONS_A_LANE: usize = 8;
const MAX_COMMANDS_QUEUED: usize = 4096;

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

/// The credentials and transport that every node of a cluster is reached with.
#[derive(Clone)]
pub struct Dialer(ConnectionInfo);

impl Dialer {
    pub fn new(info: ConnectionInfo) -> Self {
        #[cfg(feature = "tls")]
        if matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
            // Without a default, rustls panics if the application links a second provider. One that is set stays.
            #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds everywhere")]
            let _ = rustls::crypto::ring::default_provider().install_default();
        }
        // RESP3 is what lets redis-rs report a closed connection before a write is lost in it.
        let redis =
            info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3).set_skip_set_lib_name();
        let tcp = info.tcp_settings().clone().set_nodelay(true);
        Self(info.set_redis_settings(redis).set_tcp_settings(tcp))
    }

    #[cfg(feature = "tls")]
    pub fn with_tls(
        info: ConnectionInfo,
        certificates: redis::TlsCertificates,
        checks_host: bool,
    ) -> Result<Self, Error> {
        let client = redis::Client::build_with_tls(info, certificates)
            .map_err(|error| Error::invalid(format_args!("cannot use the TLS files: {error}")))?;
        let info = client.get_connection_info().clone();
        let mut address = info.addr().clone();
        address.set_danger_accept_invalid_hostnames(!checks_host);
        Ok(Self::new(info.set_addr(address)))
    }

    /// The address in the URL.
    pub fn address(&self) -> Address {
        match self.0.addr() {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                Address { host: host.clone(), port: *port }
            }
            socket => Address { host: socket.to_string(), port: 0 },
        }
    }

    fn at(&self, address: &Address) -> ConnectionInfo {
        let mut target = self.0.addr().clone();
        if address.port != 0 {
            match &mut target {
                ConnectionAddr::TcpTls { host, port, .. } => {
                    (*host, *port) = (address.host.clone(), address.port)
                }
                _ => target = ConnectionAddr::Tcp(address.host.clone(), address.port),
            }
        }
        self.0.clone().set_addr(target)
    }
}

#[derive(Default)]
struct Activity {
    is_closed: AtomicBool,
    is_bloated: AtomicBool,
    sent: AtomicU64,
    ended: AtomicU64,
}

struct Link {
    connection: MultiplexedConnection,
    activity: Arc<Activity>,
    /// When `activity.ended` was last seen to change, and its value then.
    progress: (Instant, u64),
    nudged_at: Instant,
}

impl Link {
    fn is_moving(&mut self, now: Instant) -> bool {
        let ended = self.activity.ended.load(Relaxed);
        if ended != self.progress.1 || ended == self.activity.sent.load(Relaxed) {
            self.progress = (now, ended);
        }
        now.saturating_duration_since(self.progress.0) < STALL
    }

    fn take(&self) -> InUse {
        self.activity.sent.fetch_add(1, Relaxed);
        InUse { connection: self.connection.clone(), activity: self.activity.clone() }
    }
}

struct InUse {
    connection: MultiplexedConnection,
    activity: Arc<Activity>,
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.activity.ended.fetch_add(1, Relaxed);
    }
}

#[derive(Default)]
struct Pool {
    links: Mutex<Vec<Link>>,
    dialing: tokio::sync::Mutex<()>,
}

fn is_bloating(command: &Cmd, reply: &Value) -> bool {
    let is_large = |value: &Value| matches!(value, Value::BulkString(bytes) if bytes.len() > BLOATING_BYTES);
    command.args_iter().any(|word| matches!(word, redis::Arg::Simple(word) if word.len() > BLOATING_BYTES))
        || is_large(reply)
        || matches!(reply, Value::Array(items) if items.iter().any(is_large))
}

impl Pool {
    /// Valkey 9.1 stops reading a pipeline when a command blocks while the next ones have only partly
    /// arrived. Any further bytes wake it, and every user may say `HELLO`.
    fn nudge(&self, activity: &Arc<Activity>) {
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
    fn retire_soon(self: &Arc<Self>, activity: &Arc<Activity>) {
        if !activity.is_bloated.swap(true, Relaxed) {
            let (pool, activity) = (self.clone(), activity.clone());
            tokio::spawn(async move {
                tokio::time::sleep(BLOATED_LIFE).await;
                pool.links.lock().retain(|link| !Arc::ptr_eq(&link.activity, &activity));
            });
        }
    }

    fn pick(&self, now: Instant) -> Option<InUse> {
        let mut links = self.links.lock();
        links.retain(|link| !link.activity.is_closed.load(Relaxed));
        if let Some(index) = links.iter_mut().position(|link| link.is_moving(now)) {
            return Some(links[index].take());
        }
        links.last().filter(|_| links.len() >= MAX_CONNECTIONS_A_LANE).map(Link::take)
    }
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
    pub async fn send(
        &self,
        lane: Lane,
        prelude: Option<&Cmd>,
        command: &Cmd,
        deadline: Instant,
    ) -> Result<Value, Failure> {
        let now = Instant::now();
        if now >= deadline {
            return Err(Failure::NotSent(format!(
                "the call's deadline passed before {} was asked",
                self.address
            )));
        }
        let pool = self.pools.get(lane as usize);
        let mut link = match pool.and_then(|pool| pool.pick(now)) {
            Some(link) => link,
            None => tokio::time::timeout_at(deadline.into(), Box::pin(self.open(lane))).await.map_err(
                |_| Failure::NotSent(format!("{} did not accept a connection in time", self.address)),
            )??,
        };
        let InUse { connection, activity } = &mut link;
        let exchange = async {
            let Some(prelude) = prelude else { return connection.send_packed_command(command).await };
            let mut both = redis::pipe();
            both.add_command(prelude.clone()).add_command(command.clone());
            let mut replies = Box::pin(connection.send_packed_commands(&both, 0, 2)).await?;
            let refusal = replies.iter().position(|reply| matches!(reply, Value::ServerError(_)));
            Ok(replies.drain(..).nth(refusal.unwrap_or(1)).unwrap_or_default())
        };
        let (mut exchange, mut nudge_at) = (std::pin::pin!(exchange), now + NUDGE_INTERVAL);
        let outcome = loop {
            match tokio::time::timeout_at(deadline.min(nudge_at).into(), &mut exchange).await {
                Err(_) if nudge_at < deadline => pool.iter().for_each(|pool| pool.nudge(activity)),
                outcome => break outcome,
            }
            nudge_at = Instant::now() + NUDGE_INTERVAL;
        };
        let cause = match outcome {
            Ok(Ok(reply)) => {
                if let Some(pool) = pool.filter(|_| is_bloating(command, &reply)) {
                    pool.retire_soon(activity);
                }
                return Ok(reply);
            }
            Ok(Err(error)) => format!("lost the connection to {}: {error}", self.address),
            Err(_) => format!("{} did not answer in time", self.address),
        };
        activity.is_closed.store(true, Relaxed);
        Err(Failure::NoReply(cause))
    }

    async fn open(&self, lane: Lane) -> Result<InUse, Failure> {
        let Some(pool) = self.pools.get(lane as usize) else { return Ok(self.dial(lane).await?.take()) };
        let _alone = pool.dialing.lock().await;
        if let Some(link) = pool.pick(Instant::now()) {
            return Ok(link);
        }
        let link = self.dial(lane).await?;
        let in_use = link.take();
        pool.links.lock().push(link);
        Ok(in_use)
    }

    async fn dial(&self, lane: Lane) -> Result<Link, Failure> {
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
        let connected = async {
            let client = redis::Client::open(self.info.clone())?;
            let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
            if lane == Lane::Replica {
                redis::cmd("READONLY").exec_async(&mut connection).await?;
            }
            redis::RedisResult::Ok(connection)
        };
        match connected.await {
            Ok(connection) => {
                Ok(Link { connection, activity, progress: (Instant::now(), 0), nudged_at: Instant::now() })
            }
            Err(error) if error.is_io_error() => {
                Err(Failure::NotSent(format!("cannot connect to {}: {error}", self.address)))
            }
            // The server's own text can quote the greeting, password and all.
            Err(error) => {
                let is_denied = error.kind() == redis::ErrorKind::AuthenticationFailed
                    || matches!(error.code(), Some("NOAUTH" | "WRONGPASS" | "NOPERM"));
                Err(match is_denied {
                    true => Failure::Fatal(Error::NoPerm(format!(
                        "{} does not accept this user and password",
                        self.address
                    ))),
                    false => Failure::NotSent(format!(
                        "cannot connect to {}: HELLO failed ({})",
                        self.address,
                        error.code().unwrap_or(error.category())
                    )),
                })
            }
        }
    }
}

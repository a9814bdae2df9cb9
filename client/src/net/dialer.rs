//! How to reach a node: its transport and credentials.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use redis::{ConnectionAddr, ConnectionInfo, ProtocolVersion, RedisError, RedisResult};
use tokio::runtime::{Handle, RuntimeFlavor};

use super::Failure;
use super::link::Link;
use crate::Error;
use crate::topology::Address;

/// How long the connections may have gone unwatched before a call looks at them.
const MAX_UNWATCHED_US: u64 = 2000;

/// The credentials and transport that every node of a cluster is reached with.
pub struct Dialer {
    info: ConnectionInfo,
    /// Selected in the greeting, where a refusal keeps its error code.
    pub(super) db: i64,
    #[cfg(feature = "tls")]
    tls: Option<Arc<super::Tls>>,
    origin: Instant,
    /// Microseconds since `origin`.
    watched_at: AtomicU64,
}

impl Dialer {
    pub fn new(info: ConnectionInfo) -> Self {
        #[cfg(feature = "tls")]
        if matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
            super::tls::provider();
        }
        let redis = info.redis_settings().clone();
        let db = redis.db();
        // RESP3 is what lets redis-rs report a closed connection before a write is lost in it.
        let redis = redis.set_db(0).set_protocol(ProtocolVersion::RESP3).set_skip_set_lib_name();
        let tcp = info.tcp_settings().clone().set_nodelay(true);
        Self {
            info: info.set_redis_settings(redis).set_tcp_settings(tcp),
            db,
            #[cfg(feature = "tls")]
            tls: None,
            origin: Instant::now(),
            watched_at: AtomicU64::new(0),
        }
    }

    #[cfg(feature = "tls")]
    pub fn with_tls(info: ConnectionInfo, tls: super::Tls) -> Self {
        Self { tls: Some(Arc::new(tls)), ..Self::new(info) }
    }

    /// The address in the URL.
    pub fn address(&self) -> Address {
        match self.info.addr() {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                Address { host: host.clone(), port: *port }
            }
            socket => Address { host: socket.to_string(), port: 0 },
        }
    }

    /// A connection that is signed in.
    pub(super) async fn connect(&self, address: &Address) -> Result<Link, Failure> {
        self.open(address).await.map_err(|error| failure(address, &error))
    }

    async fn open(&self, address: &Address) -> RedisResult<Link> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return tls.connect(address, self.info.redis_settings()).await;
        }
        let mut target = self.info.addr().clone();
        if address.port != 0 {
            match &mut target {
                ConnectionAddr::TcpTls { host, port, .. } => {
                    (*host, *port) = (address.host.clone(), address.port)
                }
                _ => target = ConnectionAddr::Tcp(address.host.clone(), address.port),
            }
        }
        Link::connect(self.info.clone().set_addr(target)).await
    }

    /// Whether a caller must [`watch`](Self::watch) before it sends.
    #[inline]
    pub(super) fn is_unwatched(&self, now: Instant) -> bool {
        self.micros(now) > self.watched_at.load(Relaxed) + MAX_UNWATCHED_US
    }

    /// Lets the runtime notice the connections that the server has closed, so that no write is lost in one.
    /// A runtime without threads of its own, like the blocking client's, looks only while someone waits.
    pub(super) async fn watch(&self, now: Instant) {
        if Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread {
            // The first yield polls the sockets, and the second runs the tasks that this woke. It takes a
            // task, since a thread that shares the runtime with another yields without driving it.
            let _ = tokio::spawn(async {
                tokio::task::yield_now().await;
                tokio::task::yield_now().await;
            })
            .await;
        }
        self.watched_at.fetch_max(self.micros(now), Relaxed);
    }

    fn micros(&self, moment: Instant) -> u64 {
        moment.saturating_duration_since(self.origin).as_micros() as u64
    }
}

/// Why a connection could not be opened or greeted.
pub(super) fn failure(address: &Address, error: &RedisError) -> Failure {
    let cause = |cause: &dyn std::fmt::Display| format!("cannot connect to {address}: {cause}");
    match (error.code(), error.detail().unwrap_or_default()) {
        (Some("NOAUTH" | "WRONGPASS" | "NOPERM"), _) => {
            Failure::Fatal(Error::NoPerm(format!("{address} does not accept this user and password")))
        }
        // The server's own text quotes the greeting, password and all.
        (Some(_), detail) if detail.starts_with("unknown command") => {
            Failure::NotSent(cause(&"it has no HELLO command"))
        }
        (Some(code), detail) => Failure::NotSent(cause(&format_args!("it says {code} {detail}"))),
        _ if error.is_connection_refusal() => Failure::NobodyListens(cause(error)),
        _ if error.is_io_error() => Failure::NotSent(cause(error)),
        _ => Failure::NotSent(cause(&error.category())),
    }
}

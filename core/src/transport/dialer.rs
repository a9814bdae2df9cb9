//! How to reach a node: its transport and credentials.

use redis::{ConnectionAddr, ConnectionInfo, ProtocolVersion, RedisResult};

use super::connection::Connection;
use super::failure::{Failure, failure};
use crate::topology::Address;

/// The credentials and transport that every node of a cluster is reached with.
pub struct Dialer {
    info: ConnectionInfo,
    /// Selected in the greeting, where a refusal keeps its error code.
    pub(super) db: i64,
    #[cfg(feature = "tls")]
    tls: Option<super::Tls>,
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
        }
    }

    #[cfg(feature = "tls")]
    pub fn with_tls(info: ConnectionInfo, tls: super::Tls) -> Self {
        Self { tls: Some(tls), ..Self::new(info) }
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
    pub(super) async fn connect(&self, address: &Address) -> Result<Connection, Failure> {
        self.open(address).await.map_err(|error| failure(address, &error))
    }

    async fn open(&self, address: &Address) -> RedisResult<Connection> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return tls.connect(address, &self.info).await;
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
        Connection::connect(self.info.clone().set_addr(target)).await
    }
}

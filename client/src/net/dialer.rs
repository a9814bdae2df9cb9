//! How to reach a node: its transport and credentials.

use redis::{ConnectionAddr, ConnectionInfo, ProtocolVersion};

#[cfg(feature = "tls")]
use crate::Error;
use crate::topology::Address;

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

    pub(super) fn at(&self, address: &Address) -> ConnectionInfo {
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

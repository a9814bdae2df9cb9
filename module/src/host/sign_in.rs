//! How the relay connects: this server's own address, credentials and TLS files, from its configuration.

use std::collections::BTreeMap;
use std::sync::Arc;

use hotsplit_core::topology::Address;
use hotsplit_core::transport::{Dialer, Tls};
use hotsplit_core::{Error, ErrorExt, Result};
use redis::{ClientTlsConfig, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo, TlsCertificates};

use super::api::{Context, Locked};
use super::settings::{PEER_PASSWORD, PEER_USER};

const DEFAULT_NODE_TIMEOUT_MS: u64 = 15_000;
const TLS_SETTINGS: [&str; 6] = [
    "tls-cert-file",
    "tls-key-file",
    "tls-client-cert-file",
    "tls-client-key-file",
    "tls-ca-cert-file",
    "tls-ca-cert-dir",
];

/// How this server reaches itself, and how it is reached.
#[derive(Default)]
pub struct Own {
    /// With port 0, the host is the path of a Unix socket.
    pub address: Address,
    pub prefers_hostnames: bool,
    /// Whether redirects leave out the host.
    pub hides_hosts: bool,
    pub uses_tls: bool,
    pub node_timeout_ms: u64,
}

static OWN: Locked<Option<Arc<Own>>> = Locked::new();

pub fn forget(context: &Context) {
    *OWN.borrow(context) = None;
}

pub fn own(context: &Context) -> Arc<Own> {
    if let Some(own) = &*OWN.borrow(context) {
        return own.clone();
    }
    let flags = context.flags();
    let port = |name| context.config(name).parse().ok().filter(|&port: &u16| port != 0);
    let uses_tls = match () {
        () if flags.is_cluster() => context.config("tls-cluster") == "yes",
        () if flags.is_replica() => context.config("tls-replication") == "yes",
        () => port("port").is_none() && port("tls-port").is_some(),
    };
    let bind = context.config("bind");
    let host = match bind.split(' ').next().unwrap_or_default().trim_start_matches('-') {
        "" | "*" | "0.0.0.0" => "127.0.0.1",
        "::*" | "::" => "::1",
        host => host,
    };
    let address = match port(if uses_tls { "tls-port" } else { "port" }) {
        None if !flags.is_cluster() => Address { host: context.config("unixsocket"), port: 0 },
        port => Address { host: host.into(), port: port.unwrap_or(0) },
    };
    let endpoint_type = context.config("cluster-preferred-endpoint-type");
    let own = Own {
        address,
        prefers_hostnames: endpoint_type == "hostname",
        hides_hosts: endpoint_type == "unknown-endpoint",
        uses_tls,
        node_timeout_ms: context.config("cluster-node-timeout").parse().unwrap_or(DEFAULT_NODE_TIMEOUT_MS),
    };
    OWN.borrow(context).insert(Arc::new(own)).clone()
}

pub fn dialer(context: &Context, db: usize) -> Result<Dialer> {
    let own = own(context);
    let setting = |value: &[u8]| String::from_utf8_lossy(value).into_owned();
    let (user, mut password) = (PEER_USER.with(context, setting), PEER_PASSWORD.with(context, setting));
    if user.is_empty() && password.is_empty() {
        password = context.config("requirepass");
    }
    let mut redis = RedisConnectionInfo::default().set_db(db as i64);
    if !user.is_empty() || !password.is_empty() {
        redis = redis.set_username(if user.is_empty() { "default" } else { &user }).set_password(password);
    }
    let Address { host, port } = own.address.clone();
    let address = match port {
        _ if own.uses_tls => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
        0 => ConnectionAddr::Unix(host.into()),
        _ => ConnectionAddr::Tcp(host, port),
    };
    let info = address.into_connection_info().map_err(Error::invalid)?.set_redis_settings(redis);
    if !own.uses_tls {
        return Ok(Dialer::new(info));
    }
    let paths = TLS_SETTINGS.map(|name| (name, context.config(name))).into();
    // Like the server's own links, it checks the certificate's authority but not its host name.
    Ok(Dialer::with_tls(info, Tls::new(move || certificates(&paths), false)?))
}

/// Reads the files, given the value of each of [`TLS_SETTINGS`].
fn certificates(paths: &BTreeMap<&str, String>) -> Result<TlsCertificates> {
    let unreadable =
        |name: &str, error| Error::invalid(format_args!("the hotsplit relay cannot read {name}: {error}"));
    let file = |name: &str| {
        let path = &paths[name];
        (!path.is_empty()).then(|| std::fs::read(path).map_err(|error| unreadable(name, error))).transpose()
    };
    let identity = match file("tls-client-cert-file")? {
        Some(certificate) => Some(certificate).zip(file("tls-client-key-file")?),
        None => file("tls-cert-file")?.zip(file("tls-key-file")?),
    };
    let mut authorities: Vec<Vec<u8>> = file("tls-ca-cert-file")?.into_iter().collect();
    let folder = &paths["tls-ca-cert-dir"];
    if !folder.is_empty() {
        let entries = std::fs::read_dir(folder).map_err(|error| unreadable("tls-ca-cert-dir", error))?;
        authorities.extend(entries.flatten().filter_map(|entry| std::fs::read(entry.path()).ok()));
    }
    Ok(TlsCertificates {
        client_tls: identity.map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key }),
        root_cert: (!authorities.is_empty()).then(|| authorities.join(&b'\n')),
    })
}

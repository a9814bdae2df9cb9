use std::time::Duration;

use redis::IntoConnectionInfo;

use hotsplit_core::transport::Dialer;
use hotsplit_core::{Error, ErrorExt, Result};

const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// Settings for [`Client::connect_with`](crate::Client::connect_with).
///
#[doc = example!(r#"let options = hotsplit::Options::default()
    .timeout(Duration::from_secs(1))
    .read_from_replicas()
    .cache_bytes(16 << 20);
let client = hotsplit::Client::connect_with([url], options).await?;
assert_eq!(client.get::<Option<String>>("doc:options").await?, None);"#)]
#[derive(Clone, Debug)]
pub struct Options {
    pub(super) timeout: Duration,
    pub(super) reads_replicas: bool,
    pub(super) cache_bytes: u64,
    #[cfg(feature = "tls")]
    certificates: Option<redis::TlsCertificates>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(5),
            reads_replicas: false,
            cache_bytes: 64 << 20,
            #[cfg(feature = "tls")]
            certificates: None,
        }
    }
}

impl Options {
    /// The deadline of each call, with its redirects and retries. Five seconds by default.
    ///
    #[doc = example!(r#"let options = hotsplit::Options::default().timeout(Duration::from_secs(30));
let patient = hotsplit::Client::connect_with([url], options).await?;
assert!(!patient.del("doc:timeout").await?);"#)]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(MAX_TIMEOUT), ..self }
    }

    /// Spreads hot reads over replicas too. They hold leases, so their answers are just as fresh.
    ///
    #[doc = example!(r#"let options = hotsplit::Options::default().read_from_replicas();
let reader = hotsplit::Client::connect_with([url], options).await?;
client.set("doc:replica-read", "new").await?;
assert_eq!(reader.get::<String>("doc:replica-read").await?, "new");"#)]
    pub fn read_from_replicas(self) -> Self {
        Self { reads_replicas: true, ..self }
    }

    /// The most that the cache behind [`Client::max_age`](crate::Client::max_age) holds. 64 MB by default.
    ///
    #[doc = example!(r#"let options = hotsplit::Options::default().cache_bytes(1 << 20);
let cached = hotsplit::Client::connect_with([url], options).await?.max_age(Duration::from_secs(1));
assert_eq!(cached.get::<Option<String>>("doc:cache-bytes").await?, None);"#)]
    pub fn cache_bytes(self, cache_bytes: u64) -> Self {
        Self { cache_bytes, ..self }
    }

    /// The authority to trust for `rediss://` URLs, and the client's own certificate.
    ///
    /// ```
    /// # fn options() -> std::io::Result<hotsplit::Options> {
    /// let certificates = hotsplit::redis::TlsCertificates { client_tls: None, root_cert: Some(std::fs::read("ca.crt")?) };
    /// # Ok(
    /// hotsplit::Options::default().tls(certificates)
    /// # ) }
    /// ```
    #[cfg(feature = "tls")]
    pub fn tls(self, certificates: redis::TlsCertificates) -> Self {
        Self { certificates: Some(certificates), ..self }
    }

    pub(super) fn dialer(&self, url: impl IntoConnectionInfo) -> Result<Dialer> {
        let info = url.into_connection_info().map_err(|error| {
            Error::invalid(format_args!("expected a URL such as redis://user:password@host:6379: {error}"))
        })?;
        #[cfg(feature = "tls")]
        if let Some(certificates) = &self.certificates {
            let redis::ConnectionAddr::TcpTls { insecure, .. } = *info.addr() else {
                return Err(Error::invalid("TLS certificates need a rediss:// URL"));
            };
            // `#insecure` in the URL turns off the checks of the server's certificate.
            if insecure {
                let client =
                    redis::Client::build_with_tls(info, certificates.clone()).map_err(Error::invalid)?;
                return Ok(Dialer::new(client.get_connection_info().clone()));
            }
            let certificates = certificates.clone();
            return Ok(Dialer::with_tls(
                info,
                hotsplit_core::transport::Tls::new(move || Ok(certificates.clone()), true)?,
            ));
        }
        Ok(Dialer::new(info))
    }
}

//! TLS with given certificates. It trusts what the server's own links trust, which is more than the web's rules allow.

use std::sync::Arc;

use parking_lot::Mutex;
use redis::{ConnectionInfo, RedisResult, TlsCertificates};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::connection::Connection;
use crate::topology::Address;
use crate::{Error, ErrorExt, Result};

/// The process's provider. Without a default, rustls panics if the application links a second one.
pub fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds everywhere")]
    let ring = rustls::crypto::ring::default_provider();
    // This does nothing if the application has installed a provider of its own.
    let _ = ring.clone().install_default();
    CryptoProvider::get_default().cloned().unwrap_or_else(|| Arc::new(ring))
}

pub struct Tls {
    read: Box<dyn Fn() -> Result<TlsCertificates> + Send + Sync>,
    checks_host: bool,
    /// Made from what `read` gave when a connection last worked.
    config: Mutex<Arc<ClientConfig>>,
}

impl Tls {
    /// `read` is called again whenever a connection is turned down, since certificates get renewed.
    pub fn new(
        read: impl Fn() -> Result<TlsCertificates> + Send + Sync + 'static,
        checks_host: bool,
    ) -> Result<Self> {
        let config = Mutex::new(configure(read()?, checks_host)?);
        Ok(Self { read: Box::new(read), checks_host, config })
    }

    pub(super) async fn connect(&self, address: &Address, info: &ConnectionInfo) -> RedisResult<Connection> {
        let attempt = async |config: Arc<ClientConfig>| {
            let name = ServerName::try_from(address.host.clone()).map_err(std::io::Error::other)?;
            let socket = TcpStream::connect((&*address.host, address.port)).await?;
            let (options, wanted) = (socket2::SockRef::from(&socket), info.tcp_settings());
            options.set_tcp_nodelay(wanted.nodelay())?;
            wanted.keepalive().map(|keepalive| options.set_tcp_keepalive(keepalive)).transpose()?;
            #[cfg(target_os = "linux")]
            options.set_tcp_user_timeout(wanted.user_timeout())?;
            Connection::over(TlsConnector::from(config).connect(name, socket).await?, info.redis_settings())
                .await
        };
        let config = self.config.lock().clone();
        let error = match attempt(config).await {
            Err(error) if error.is_io_error() && !error.is_connection_refusal() => error,
            outcome => return outcome,
        };
        let renewed =
            (self.read)().and_then(|files| configure(files, self.checks_host)).map_err(|_| error)?;
        attempt(renewed.clone()).await.inspect(|_| *self.config.lock() = renewed)
    }
}

fn unusable(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format_args!("cannot use the TLS files: {cause}"))
}

fn configure(files: TlsCertificates, checks_host: bool) -> Result<Arc<ClientConfig>> {
    let parse =
        |pem: &[u8]| CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().map_err(unusable);
    let given = parse(files.root_cert.as_deref().unwrap_or_default())?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match files.root_cert {
        Some(_) => given.clone(),
        None => rustls_native_certs::load_native_certs().certs,
    });
    if roots.is_empty() {
        return Err(unusable("they name no authority"));
    }
    let provider = provider();
    let verifier =
        Verifier { roots, given, checks_host, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(unusable)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(Arc::new(match files.client_tls {
        None => builder.with_no_client_auth(),
        Some(own) => {
            let key = PrivateKeyDer::from_pem_slice(&own.client_key).map_err(unusable)?;
            builder.with_client_auth_cert(parse(&own.client_cert)?, key).map_err(unusable)?
        }
    }))
}

#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    /// The authorities that the user named, as against the system's.
    given: Vec<CertificateDer<'static>>,
    checks_host: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

/// Whether a certificate's body has no list of purposes, or one that includes serving.
fn may_serve(body: &[u8]) -> yasna::ASN1Result<bool> {
    const PURPOSES: &[u64] = &[2, 5, 29, 37];
    const SERVING: &[u64] = &[1, 3, 6, 1, 5, 5, 7, 3, 1];
    let fields = yasna::parse_der(body, |list| list.collect_sequence_of(|field| field.read_tagged_der()))?;
    let Some(extensions) = fields.iter().find(|field| field.tag() == yasna::Tag::context(3)) else {
        return Ok(true);
    };
    let mut may_serve = true;
    yasna::parse_der(extensions.value(), |list| {
        list.read_sequence_of(|extension| {
            extension.read_sequence(|fields| {
                let (id, _is_critical) =
                    (fields.next().read_oid()?, fields.read_optional(|flag| flag.read_bool())?);
                let value = fields.next().read_bytes()?;
                if id.components() == PURPOSES {
                    let purposes =
                        yasna::parse_der(&value, |list| list.collect_sequence_of(|id| id.read_oid()))?;
                    may_serve &= purposes.iter().any(|purpose| purpose.components() == SERVING);
                }
                Ok(())
            })
        })
    })?;
    Ok(may_serve)
}

impl Verifier {
    /// The check for a certificate that is marked as an authority's. It does not apply name constraints, so
    /// it leaves out the authorities that have any.
    fn is_signed_to_serve(&self, certificate: &CertificateDer) -> bool {
        let fields = yasna::parse_der(certificate, |reader| {
            reader.read_sequence(|fields| {
                let (body, _algorithm) = (fields.next().read_der()?, fields.next().read_der()?);
                Ok((body, fields.next().read_bitvec_bytes()?.0))
            })
        });
        let Some((body, signature)) = fields.ok().filter(|(body, _)| may_serve(body) == Ok(true)) else {
            return false;
        };
        let is_free = |authority: &&CertificateDer| {
            webpki::anchor_from_trusted_cert(authority).is_ok_and(|anchor| anchor.name_constraints.is_none())
        };
        self.given.iter().filter(is_free).flat_map(webpki::EndEntityCert::try_from).any(|authority| {
            self.algorithms
                .all
                .iter()
                .any(|&with| authority.verify_signature(with, &body, &signature).is_ok())
        })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let (parsed, algorithms) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
        match verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, algorithms)
        {
            // `openssl req -x509` marks every certificate as an authority's, self-signed or not. The server
            // takes those. This refusal comes only after the dates have been found good.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(cause)))
                if cause.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity) =>
            {
                if !self.is_signed_to_serve(certificate) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
            }
            outcome => outcome?,
        }
        if self.checks_host {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

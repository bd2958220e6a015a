//! TLS for listeners and for connections that the node makes.

pub mod acme;
mod aes_gcm;
mod authority;
mod certificates;
mod client_auth;
mod client_authorities;
mod identity;
mod pem;
mod roots;
mod stream;

use std::sync::Arc;

use anyhow::Result;
pub use authority::{AUTHORITY_FILES, Authority};
pub use certificates::{
    Certificates, FLEET_FOLDER, LOOPBACK_NAMES, SiteCertificate, SiteCertificates,
    certificate_names,
};
pub use client_auth::{fingerprint, set_client_chain};
pub use client_authorities::ClientAuthorities;
pub use identity::{Identity, Validity};
pub use pem::{read_bundle, read_identity};
pub use roots::{Roots, roots};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoClientAuth, ServerSessionMemoryCache};
use rustls::{ClientConfig, ServerConfig, SupportedProtocolVersion};
pub use stream::BufferedTlsStream;
pub(crate) use stream::MAX_BUFFERED;

pub const HTTP1: &[u8] = b"http/1.1";
pub const HTTP2: &[u8] = b"h2";
pub const HTTP3: &[u8] = b"h3";
const ACME: &[u8] = b"acme-tls/1";

/// QUIC sessions that can be resumed, at about 300 bytes each.
const SESSION_CACHE_SIZE: usize = 65_536;

pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(CryptoProvider {
        cipher_suites: aes_gcm::cipher_suites().to_vec(),
        ..rustls::crypto::aws_lc_rs::default_provider()
    })
}

/// For blocking HTTP clients, which trust what the system does.
pub fn system_trust() -> ureq::tls::TlsConfig {
    trust_in(&rustls_native_certs::load_native_certs().certs)
}

/// For calls that carry a secret, which no proxy or redirect may get. It trusts the certificates in
/// `ca`, or else what the system does.
pub fn blocking_client(
    ca: Option<&std::path::Path>,
    timeout: std::time::Duration,
) -> Result<ureq::Agent> {
    let trust = match ca {
        Some(file) => trust_in(&pem::read_certificates(file)?),
        None => system_trust(),
    };
    let config = ureq::Agent::config_builder()
        .proxy(None)
        .tls_config(trust)
        .max_redirects(0)
        .http_status_as_error(false)
        .user_agent("menshen")
        .timeout_global(Some(timeout));
    Ok(config.build().new_agent())
}

fn trust_in(roots: &[CertificateDer]) -> ureq::tls::TlsConfig {
    let own = |root: &CertificateDer| ureq::tls::Certificate::from_der(root).to_owned();
    let roots = ureq::tls::RootCerts::new_with_certs(&roots.iter().map(own).collect::<Vec<_>>());
    ureq::tls::TlsConfig::builder().root_certs(roots).build()
}

/// A listener's certificates, and its verifier for client certificates.
#[derive(Clone)]
pub struct Credentials {
    pub certificates: Arc<Certificates>,
    pub client_verifier: Option<Arc<dyn ClientCertVerifier>>,
}

impl Credentials {
    fn server(self, versions: &[&'static SupportedProtocolVersion]) -> Result<ServerConfig> {
        Ok(ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(versions)?
            .with_client_cert_verifier(self.client_verifier.unwrap_or(Arc::new(NoClientAuth)))
            .with_cert_resolver(self.certificates))
    }
}

/// Workers share a config, so a session resumes on any of them.
pub fn tcp_server(credentials: Credentials) -> Result<Arc<ServerConfig>> {
    let mut config = credentials.server(rustls::DEFAULT_VERSIONS)?;
    config.alpn_protocols = vec![HTTP2.into(), HTTP1.into(), ACME.into()];
    // Ticket keys stay in memory. They rotate every six hours, and the previous key stays valid.
    config.ticketer = rustls::crypto::aws_lc_rs::Ticketer::new()?;
    Ok(Arc::new(config))
}

pub fn quic_server(credentials: Credentials, early_data: bool) -> Result<Arc<ServerConfig>> {
    let mut config = credentials.server(&[&rustls::version::TLS13])?;
    config.alpn_protocols = vec![HTTP3.into()];
    if early_data {
        // rustls accepts early data only with stored sessions, which are single-use.
        config.session_storage = ServerSessionMemoryCache::new(SESSION_CACHE_SIZE);
        config.max_early_data_size = u32::MAX;
    }
    Ok(Arc::new(config))
}

pub fn client(roots: Arc<Roots>, protocols: &[&[u8]]) -> Arc<ClientConfig> {
    client_with_identity(roots, protocols, None)
}

/// `identity` is the client certificate, for servers that request one.
pub fn client_with_identity(
    roots: Arc<Roots>,
    protocols: &[&[u8]],
    identity: Option<Arc<Identity>>,
) -> Arc<ClientConfig> {
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("aws-lc-rs has suites for the default versions")
        .dangerous()
        .with_custom_certificate_verifier(roots)
        .with_no_client_auth();
    if let Some(identity) = identity {
        config.client_auth_cert_resolver = identity;
    }
    config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
    Arc::new(config)
}

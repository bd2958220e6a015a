//! TLS for listeners and for connections that the node makes.

mod authority;
mod certificates;
mod pem;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::crypto::CryptoProvider;
use rustls::server::ServerSessionMemoryCache;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

pub use authority::Authority;
pub use certificates::Certificates;
pub use pem::read_identity;

pub const HTTP1: &[u8] = b"http/1.1";
pub const HTTP2: &[u8] = b"h2";
pub const HTTP3: &[u8] = b"h3";

/// QUIC sessions that can be resumed, at about 300 bytes each.
const SESSIONS: usize = 65_536;

pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// Workers share a config, so a session resumes on any of them.
pub fn tcp_server(certificates: Arc<Certificates>) -> Result<Arc<ServerConfig>> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(certificates);
    config.alpn_protocols = vec![HTTP2.into(), HTTP1.into()];
    config.ticketer = rustls::crypto::aws_lc_rs::Ticketer::new()?;
    Ok(Arc::new(config))
}

pub fn quic_server(certificates: Arc<Certificates>, early_data: bool) -> Result<Arc<ServerConfig>> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_no_client_auth()
        .with_cert_resolver(certificates);
    config.alpn_protocols = vec![HTTP3.into()];
    if early_data {
        // Stored sessions work once each, which is what makes rustls accept early data.
        config.session_storage = ServerSessionMemoryCache::new(SESSIONS);
        config.max_early_data_size = u32::MAX;
    }
    Ok(Arc::new(config))
}

/// Trusts the certificates in `ca`, or else the system's.
pub fn roots(ca: Option<&Path>) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    if let Some(file) = ca {
        for certificate in pem::read_certificates(file)? {
            let unusable = || format!("{} holds an unusable certificate", file.display());
            roots.add(certificate).with_context(unusable)?;
        }
    } else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    Ok(Arc::new(roots))
}

pub fn client(roots: Arc<RootCertStore>, protocols: &[&[u8]]) -> Arc<ClientConfig> {
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("aws-lc-rs has suites for the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
    Arc::new(config)
}

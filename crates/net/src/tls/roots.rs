//! The trust roots for outgoing connections.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_parser::time::ASN1Time;

use super::{pem, provider};

#[derive(Debug)]
pub struct Roots {
    store: RootCertStore,
    /// A server may present one of these directly. `openssl req -x509` marks its certificates as
    /// CAs, which normal verification rejects as end entities.
    pinned: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

/// Trusts the certificates in `ca`, or else the system's.
pub fn roots(ca: Option<&Path>) -> Result<Arc<Roots>> {
    let (mut store, mut pinned) = (RootCertStore::empty(), Vec::new());
    if let Some(file) = ca {
        pinned = pem::read_certificates(file)?;
        for certificate in &pinned {
            let unusable = || format!("{} holds an unusable certificate", file.display());
            store.add(certificate.clone()).with_context(unusable)?;
        }
    } else {
        store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    let algorithms = provider().signature_verification_algorithms;
    Ok(Arc::new(Roots {
        store,
        pinned,
        algorithms,
    }))
}

impl Roots {
    /// Changes whenever the roots do.
    pub fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (&self.store.roots, &self.pinned).hash(&mut hasher);
        hasher.finish()
    }
}

impl ServerCertVerifier for Roots {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(end_entity)?;
        if !self.pinned.contains(end_entity) {
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.store,
                chain,
                now,
                self.algorithms.all,
            )?;
            return verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion());
        }
        let (_, fields) = x509_parser::parse_x509_certificate(end_entity)
            .map_err(|_| CertificateError::BadEncoding)?;
        if !ASN1Time::from_timestamp(now.as_secs() as i64)
            .is_ok_and(|now| fields.validity().is_valid_at(now))
        {
            return Err(CertificateError::Expired.into());
        }
        // A pinned certificate with no names is valid for any host that holds its key.
        if fields.subject_alternative_name() != Ok(None) {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        end_entity: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, end_entity, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        end_entity: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, end_entity, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

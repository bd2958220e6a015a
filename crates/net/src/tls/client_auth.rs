//! Requests client certificates. The handshake only proves that the client holds the key; the gate
//! API, or a site's [`ClientAuthorities`](super::ClientAuthorities), then checks the certificate.
//! Revocation therefore also applies to open connections and resumed sessions.

use std::cell::Cell;

use aws_lc_rs::digest::{SHA256, digest};
use menshen_exchange::{CertificateChain, ClientCertificate, ConnectionInfo};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

pub fn fingerprint(der: &[u8]) -> ClientCertificate {
    let mut hash = [0; 32];
    hash.copy_from_slice(digest(&SHA256, der).as_ref());
    ClientCertificate(hash)
}

pub fn set_client_chain(connection: &ConnectionInfo, chain: Option<Box<CertificateChain>>) {
    let leaf = chain.as_ref().and_then(|it| it.certificates.first());
    connection.certificate.set(leaf.map(|it| fingerprint(it)));
    connection.chain.replace(chain);
}

thread_local! {
    /// Whether the site of the handshake in progress has `client_ca`. rustls shows the server name
    /// only to the certificate resolver, but asks the verifier next, within the same call.
    pub(super) static SITE_WANTS_CERTIFICATE: Cell<bool> = const { Cell::new(false) };
}

#[derive(Debug)]
pub struct KeyPossessionVerifier {
    /// Whether every client is asked, whatever its site.
    pub(super) for_gates: bool,
    /// Sent as a hint, so that a browser does not offer unrelated certificates.
    pub(super) issuer: Vec<DistinguishedName>,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

impl ClientCertVerifier for KeyPossessionVerifier {
    fn offer_client_auth(&self) -> bool {
        self.for_gates || SITE_WANTS_CERTIFICATE.get()
    }

    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        match SITE_WANTS_CERTIFICATE.get() {
            true => &[],
            false => &self.issuer,
        }
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, cert, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // Only its key is read, so that a certificate of version 1 gets a response that names the cause.
        let (_, fields) = x509_parser::parse_x509_certificate(cert)
            .map_err(|_| rustls::CertificateError::BadEncoding)?;
        verify_tls13_signature_with_raw_key(
            message,
            &fields.public_key().raw.into(),
            signed,
            &self.algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

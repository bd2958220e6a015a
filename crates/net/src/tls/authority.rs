//! The node's own certificate authority: `ca.pem` and `ca.key` in the data folder.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use aws_lc_rs::hmac;
use menshen_exchange::ClientCertificate;
use menshen_runtime::files::write_atomic;
use proxy_config::CertificateFiles;
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::CertifiedKey;
use time::{Duration, OffsetDateTime};

use super::client_auth::{KeyPossessionVerifier, fingerprint};
use super::pem;

/// The certificate and the key, in the data folder.
pub const AUTHORITY_FILES: [&str; 2] = ["ca.pem", "ca.key"];

const CA_LIFETIME: Duration = Duration::days(20 * 365);
/// Under the 398 days past which browsers reject a certificate.
const SITE_LIFETIME: Duration = Duration::days(365);
/// Shorter, because a revoked edge keeps its last certificate.
const EDGE_LIFETIME: Duration = Duration::days(90);
/// Gates often have slow clocks.
const BACKDATE: Duration = Duration::days(2);

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    subject: rustls::DistinguishedName,
    pub certificate_file: PathBuf,
    pub data_dir: PathBuf,
}

impl Authority {
    /// Creates the CA on first use. Clients trust `ca.pem`, so it is never replaced.
    pub fn open(data_dir: &Path) -> Result<Self> {
        let files = CertificateFiles {
            cert: data_dir.join(AUTHORITY_FILES[0]),
            key: data_dir.join(AUTHORITY_FILES[1]),
        };
        if !files.cert.exists() {
            create(&files).with_context(|| format!("cannot create {}", files.cert.display()))?;
        }
        let load = || -> Result<_> {
            let identity = pem::read_identity(&files)?;
            let (_, certificate) =
                x509_parser::parse_x509_certificate(identity.end_entity_cert()?)?;
            let subject = certificate.subject().as_raw().to_vec().into();
            let key = KeyPair::from_pem(&pem::read(&files.key)?)?;
            Ok((
                Issuer::from_ca_cert_pem(&pem::read(&files.cert)?, key)?,
                subject,
            ))
        };
        let (issuer, subject) = load().context(
            "the node's CA is damaged; restore it, or delete ca.pem to make one that clients must trust anew",
        )?;
        Ok(Self {
            issuer,
            subject,
            certificate_file: files.cert,
            data_dir: data_dir.to_owned(),
        })
    }

    /// `names` are host names, wildcards or IP addresses.
    pub fn issue(&self, names: Vec<String>) -> Result<CertifiedKey> {
        let params = params(names, "Menshen node", SITE_LIFETIME)?;
        let (certificate, key) = self.sign(params, ExtendedKeyUsagePurpose::ServerAuth)?;
        let chain = vec![certificate.der().clone()];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        Ok(CertifiedKey::from_der(chain, key, &default_provider())?)
    }

    /// The certificate and its key, as PEM.
    pub fn issue_to_edge(&self, names: Vec<String>) -> Result<String> {
        let params = params(names, "Menshen edge", EDGE_LIFETIME)?;
        let (certificate, key) = self.sign(params, ExtendedKeyUsagePurpose::ServerAuth)?;
        Ok(certificate.pem() + &key.serialize_pem())
    }

    /// The certificate and its key as PEM, and the certificate's fingerprint.
    pub fn issue_to_gate(&self, id: &str, days: u16) -> Result<(String, ClientCertificate)> {
        let params = params(Vec::new(), id, BACKDATE + Duration::days(days.into()))?;
        let (certificate, key) = self.sign(params, ExtendedKeyUsagePurpose::ClientAuth)?;
        Ok((
            certificate.pem() + &key.serialize_pem(),
            fingerprint(certificate.der()),
        ))
    }

    fn sign(
        &self,
        mut params: CertificateParams,
        purpose: ExtendedKeyUsagePurpose,
    ) -> Result<(Certificate, KeyPair)> {
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        Ok((params.signed_by(&key, &self.issuer)?, key))
    }

    /// An edge sends no issuer hint, since the centre issues its gates' certificates.
    pub fn client_verifier(&self, for_gates: bool, is_edge: bool) -> Arc<dyn ClientCertVerifier> {
        Arc::new(KeyPossessionVerifier {
            for_gates,
            issuer: Vec::from_iter((!is_edge).then(|| self.subject.clone())),
            algorithms: default_provider().signature_verification_algorithms,
        })
    }

    /// A secret of this node that is the same after a restart, and differs for each purpose.
    pub fn derive_key(&self, purpose: &str) -> hmac::Key {
        let root = hmac::Key::new(hmac::HMAC_SHA256, self.issuer.key().serialized_der());
        hmac::Key::new(
            hmac::HMAC_SHA256,
            hmac::sign(&root, purpose.as_bytes()).as_ref(),
        )
    }
}

/// rcgen defaults to P-384, whose signature costs more than all the rest of a handshake.
pub(super) fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn params(names: Vec<String>, common_name: &str, lifetime: Duration) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    params.not_before = OffsetDateTime::now_utc() - BACKDATE;
    params.not_after = params.not_before + lifetime;
    Ok(params)
}

fn create(files: &CertificateFiles) -> Result<()> {
    // Trust stores look an issuer up by name, so two nodes must not share one.
    let name = format!("Menshen CA {:08x}", fastrand::u32(..));
    let mut params = params(Vec::new(), &name, CA_LIFETIME)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let key = new_key()?;
    // Write the certificate last, so that a crash in between publishes nothing.
    write_atomic(&files.key, &key.serialize_pem(), 0o600)?;
    Ok(write_atomic(
        &files.cert,
        &params.self_signed(&key)?.pem(),
        0o644,
    )?)
}

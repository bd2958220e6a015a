//! Verifies clients' certificates against a site's `client_ca` and `client_crl`.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use menshen_exchange::CertificateChain;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use x509_parser::objects::{oid_registry, oid2abbrev};
use x509_parser::x509::{AttributeTypeAndValue, X509Name};

use super::{pem, provider};

/// A connection's certificate is verified again after this long, since it may have expired.
const VERDICT_LIFETIME: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct ClientAuthorities {
    verifier: Arc<dyn ClientCertVerifier>,
    /// New at each reload, and different for each site.
    id: u64,
}

impl ClientAuthorities {
    pub fn read(ca: &Path, crl: Option<&Path>) -> Result<Self> {
        let (mut roots, mut revoked) = (RootCertStore::empty(), Vec::new());
        for certificate in pem::read_certificates(ca)? {
            (roots.add(certificate))
                .with_context(|| format!("{} holds an unusable certificate", ca.display()))?;
        }
        if let Some(file) = crl {
            let text = pem::read(file)?;
            let lists = CertificateRevocationListDer::pem_slice_iter(text.as_bytes());
            revoked = lists.collect::<Result<_, _>>().unwrap_or_default();
            ensure!(
                !revoked.is_empty(),
                "{} holds no PEM revocation list",
                file.display()
            );
            // The verifier reads only the first list from each issuer.
            revoked.sort_by_cached_key(|it: &CertificateRevocationListDer<'_>| {
                let (_, list) = x509_parser::parse_x509_crl(it).ok()?;
                Some(Reverse((
                    list.last_update().timestamp(),
                    list.crl_number().cloned(),
                )))
            });
        }
        let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
        let verifier = builder.with_crls(revoked).build();
        Ok(Self {
            verifier: verifier.context("cannot use client_ca with client_crl")?,
            id: fastrand::u64(..),
        })
    }

    /// Returns the certificate's subject.
    pub fn verify(
        &self,
        chain: &CertificateChain,
        now: Instant,
    ) -> Result<Arc<str>, rustls::Error> {
        if let Some((id, at, subject)) = &*chain.verified.borrow()
            && *id == self.id
            && now - *at < VERDICT_LIFETIME
        {
            return Ok(subject.clone());
        }
        let all = Vec::from_iter(
            chain
                .certificates
                .iter()
                .map(|it| CertificateDer::from(&it[..])),
        );
        let (leaf, others) = all
            .split_first()
            .ok_or(rustls::Error::NoCertificatesPresented)?;
        self.verifier
            .verify_client_cert(leaf, others, UnixTime::now())?;
        let (_, fields) = x509_parser::parse_x509_certificate(leaf)
            .map_err(|_| rustls::CertificateError::BadEncoding)?;
        let subject = Arc::<str>::from(distinguished_name(fields.subject()));
        chain
            .verified
            .replace(Some((self.id, now, subject.clone())));
        Ok(subject)
    }
}

/// RFC 4514. The parser's own text leaves commas unescaped, so that one subject could pass for another.
fn distinguished_name(name: &X509Name<'_>) -> String {
    let escaped = |byte: u8| match byte {
        b',' | b'+' | b'"' | b'\\' | b'<' | b'>' | b';' | b'=' | b'#' => {
            format!("\\{}", char::from(byte))
        }
        b' '..=b'~' => char::from(byte).into(),
        _ => format!("\\{byte:02X}"),
    };
    let attribute = |it: &AttributeTypeAndValue<'_>| {
        let kind = oid2abbrev(it.attr_type(), oid_registry())
            .map_or_else(|_| it.attr_type().to_id_string(), str::to_owned);
        let value = String::from_iter(it.as_slice().iter().copied().map(escaped));
        // Origins trim a header's value.
        match value.trim().len() == value.len() {
            true => format!("{kind}={value}"),
            false => format!("{kind}={}", value.replace(' ', "\\20")),
        }
    };
    let mut parts = Vec::from_iter(
        name.iter()
            .map(|it| Vec::from_iter(it.iter().map(attribute)).join("+")),
    );
    parts.reverse();
    parts.join(",")
}

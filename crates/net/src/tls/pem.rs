//! Certificates and keys from PEM files.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use proxy_config::{CertificateFiles, read_bytes};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

pub(super) fn read(file: &Path) -> Result<String> {
    let bytes = read_bytes(file).with_context(|| format!("cannot read {}", file.display()))?;
    String::from_utf8(bytes)
        .map_err(|_| anyhow!("{} is not PEM, which is ASCII text", file.display()))
}

pub(super) fn read_certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    parse_certificates(file, &read(file)?)
}

fn parse_certificates(file: &Path, text: &str) -> Result<Vec<CertificateDer<'static>>> {
    let chain = CertificateDer::pem_slice_iter(text.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .with_context(|| format!("{} is not valid PEM", file.display()))?;
    // The parser skips such a block, which would silently drop a certificate from the chain.
    ensure!(
        chain.len() == text.matches("-----BEGIN CERTIFICATE-----").count(),
        "{} has a byte order mark or spaces before a BEGIN line; remove them",
        file.display()
    );
    ensure!(
        !chain.is_empty(),
        "{} holds no PEM certificate",
        file.display()
    );
    Ok(chain)
}

pub fn read_identity(files: &CertificateFiles) -> Result<CertifiedKey> {
    parse_identity(files, &read(&files.cert)?, &read(&files.key)?)
}

/// Reads one file that holds both the certificate chain and the key.
pub fn read_bundle(file: &Path) -> Result<CertifiedKey> {
    parse_bundle(file, &read(file)?)
}

pub(super) fn parse_bundle(file: &Path, text: &str) -> Result<CertifiedKey> {
    let (cert, key) = (file.to_owned(), file.to_owned());
    parse_identity(&CertificateFiles { cert, key }, text, text)
}

fn parse_identity(files: &CertificateFiles, chain: &str, text: &str) -> Result<CertifiedKey> {
    let (cert_name, key_name) = (files.cert.display(), files.key.display());
    let chain = parse_certificates(&files.cert, chain)?;
    if text.contains("ENCRYPTED") && text.contains("-----BEGIN") {
        bail!("{key_name} has a passphrase; remove it with `openssl pkey`");
    }
    let key = PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|_| {
        anyhow!("{key_name} holds no PEM private key; its BEGIN line must have nothing before it")
    })?;
    CertifiedKey::from_der(chain, key, &default_provider()).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => {
            anyhow!("{key_name} is not the key of the first certificate in {cert_name}")
        }
        other => anyhow!("cannot use {cert_name} with {key_name}: {other}"),
    })
}

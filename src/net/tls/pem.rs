//! Certificates and keys from PEM files, however an editor saved them.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use proxy_config::{CertificateFiles, read_text};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

/// The file's lines, without the indentation that pasting leaves.
pub(super) fn read(file: &Path) -> Result<String> {
    let text = read_text(file).with_context(|| format!("cannot read {}", file.display()))?;
    let lines = text
        .split(['\r', '\n'])
        .map(str::trim)
        .filter(|line| !line.is_empty());
    Ok(lines.flat_map(|line| [line, "\n"]).collect())
}

pub(super) fn read_certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    parse_certificates(file, &read(file)?)
}

fn parse_certificates(file: &Path, text: &str) -> Result<Vec<CertificateDer<'static>>> {
    let chain = CertificateDer::pem_slice_iter(text.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .with_context(|| format!("{} is not valid PEM", file.display()))?;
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

/// One file with both.
pub fn read_kept(file: &Path) -> Result<CertifiedKey> {
    parse_kept(file, &read(file)?)
}

pub(super) fn parse_kept(file: &Path, text: &str) -> Result<CertifiedKey> {
    let (cert, key) = (file.to_owned(), file.to_owned());
    parse_identity(&CertificateFiles { cert, key }, text, text)
}

fn parse_identity(files: &CertificateFiles, chain: &str, text: &str) -> Result<CertifiedKey> {
    let (cert_name, key_name) = (files.cert.display(), files.key.display());
    let chain = parse_certificates(&files.cert, chain)?;
    if text.contains("ENCRYPTED") && text.contains("-----BEGIN") {
        bail!("{key_name} has a passphrase; remove it with `openssl pkey`");
    }
    let key = PrivateKeyDer::from_pem_slice(text.as_bytes())
        .map_err(|_| anyhow!("{key_name} holds no PEM private key"))?;
    CertifiedKey::from_der(chain, key, &default_provider()).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => {
            anyhow!("{key_name} is not the key of the first certificate in {cert_name}")
        }
        other => anyhow!("cannot use {cert_name} with {key_name}: {other}"),
    })
}

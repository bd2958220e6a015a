//! A certificate with its key, which can be replaced while it is in use.

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, ensure};
use arc_swap::ArcSwap;
use jiff::Timestamp;
use proxy_config::CertificateFiles;
use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::sign::CertifiedKey;

use super::read_identity;

#[derive(Debug)]
pub struct Identity {
    key: ArcSwap<CertifiedKey>,
    validity: Mutex<Validity>,
    /// Its files, and their versions when they were last read.
    files: Option<(CertificateFiles, Mutex<FileVersions>)>,
    /// The last attempt to renew or reload it failed.
    failing: AtomicBool,
}

/// Each file's inode, size and ctime.
type FileVersions = [Option<(u64, u64, i64, i64)>; 2];

/// The period in which every certificate of a chain is valid.
#[derive(Debug, Clone, Copy)]
pub struct Validity {
    pub from: Timestamp,
    pub until: Timestamp,
}

impl Validity {
    pub fn from_chain(key: &CertifiedKey) -> Self {
        let (mut from, mut until) = (Timestamp::MIN, Timestamp::MAX);
        for der in &key.cert {
            if let Ok((_, certificate)) = x509_parser::parse_x509_certificate(der) {
                let [start, end] = [
                    certificate.validity().not_before,
                    certificate.validity().not_after,
                ]
                .map(|time| Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX));
                (from, until) = (from.max(start), until.min(end));
            }
        }
        Self { from, until }
    }

    pub fn lifetime(self) -> std::time::Duration {
        self.until.duration_since(self.from).unsigned_abs()
    }

    /// True once less than a third of its lifetime is left.
    pub fn is_due_for_renewal(self) -> bool {
        let left = self.until.duration_since(Timestamp::now());
        left.is_negative() || left.unsigned_abs() < self.lifetime() / 3
    }

    pub fn check(self, files: &CertificateFiles) -> Result<()> {
        let (Self { from, until }, name, now) = (self, files.cert.display(), Timestamp::now());
        ensure!(now < until, "the certificate in {name} expired at {until}");
        ensure!(
            from <= now,
            "the certificate in {name} is not valid until {from}"
        );
        Ok(())
    }
}

impl Identity {
    pub fn new(key: CertifiedKey) -> Self {
        Self {
            validity: Validity::from_chain(&key).into(),
            key: ArcSwap::from_pointee(key),
            files: None,
            failing: false.into(),
        }
    }

    /// Unusable files are an error, even if `previous` was loaded from them and is still serving.
    pub fn from_files(files: &CertificateFiles, previous: Option<&Arc<Self>>) -> Result<Arc<Self>> {
        let (file_versions, key) = (file_versions(files), read_identity(files)?);
        if let Err(error) = Validity::from_chain(&key).check(files) {
            tracing::warn!("{error}");
        }
        Ok(match previous {
            Some(previous) => {
                previous.reload_if_changed();
                previous.clone()
            }
            None => Arc::new(Self {
                files: Some((files.clone(), file_versions.into())),
                ..Self::new(key)
            }),
        })
    }

    pub fn key(&self) -> Arc<CertifiedKey> {
        self.key.load_full()
    }

    pub fn validity(&self) -> Validity {
        *self.validity.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn replace(&self, key: CertifiedKey) {
        *self.validity.lock().unwrap_or_else(PoisonError::into_inner) = Validity::from_chain(&key);
        self.key.store(key.into());
        self.failing.store(false, Ordering::Relaxed);
    }

    pub fn is_failing(&self) -> bool {
        self.failing.load(Ordering::Relaxed)
    }

    /// Returns true if it was not already failing.
    pub fn mark_failing(&self) -> bool {
        !self.failing.swap(true, Ordering::Relaxed)
    }

    /// Keeps the old certificate if the new files are unusable.
    pub fn reload_if_changed(&self) {
        let Some((files, seen)) = &self.files else {
            return;
        };
        let (mut seen, now) = (
            seen.lock().unwrap_or_else(PoisonError::into_inner),
            file_versions(files),
        );
        let is_new = std::mem::replace(&mut *seen, now) != now;
        if !(is_new || self.is_failing()) {
            return;
        }
        match read_identity(files)
            .and_then(|key| Validity::from_chain(&key).check(files).map(|()| key))
        {
            Ok(key) => {
                self.replace(key);
                tracing::info!("took the new certificate in {}", files.cert.display());
            }
            Err(error) if self.mark_failing() || is_new => {
                tracing::error!("the old certificate stays in use: {error:#}")
            }
            Err(_) => {}
        }
    }
}

fn file_versions(files: &CertificateFiles) -> FileVersions {
    [&files.cert, &files.key].map(|file| {
        let file = file.metadata().ok()?;
        Some((file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
    })
}

impl ResolvesClientCert for Identity {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.key())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

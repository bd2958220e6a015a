//! Why a model could not be loaded, or could not answer.

use std::io;
use std::path::PathBuf;

/// A model file that cannot be used. Every message names the file.
#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    #[error("model file {} is missing", path.display())]
    Missing { path: PathBuf },
    #[error("model file {} cannot be read: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("model file {} is corrupt: it has {found} bytes, not {expected}", path.display())]
    WrongSize {
        path: PathBuf,
        expected: u64,
        found: u64,
    },
    #[error("model file {} is corrupt: its SHA-256 is {found}, not {expected}", path.display())]
    WrongHash {
        path: PathBuf,
        expected: &'static str,
        found: String,
    },
    #[error("model file {} uses the op {op}, which is not supported", path.display())]
    UnsupportedOp { path: PathBuf, op: String },
    #[error("model file {} cannot be used: {reason}", path.display())]
    Invalid { path: PathBuf, reason: String },
}

impl ModelError {
    pub(crate) fn reading(path: impl Into<PathBuf>, cause: io::Error) -> Self {
        let path = path.into();
        match cause.kind() {
            io::ErrorKind::NotFound => Self::Missing { path },
            _ => Self::Unreadable { path, cause },
        }
    }
}

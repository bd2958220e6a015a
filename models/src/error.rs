//! Errors from loading or running a model.

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};

/// A message about a file includes its path.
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
    #[error("model file {} gave no answer: {reason}", path.display())]
    InferenceFailed { path: PathBuf, reason: String },
    #[error("the GPU cannot be used: {reason}")]
    NoGpu { reason: String },
    #[error("the face cannot be used: it has no size, or lies outside the image")]
    UnusableFace,
}

impl ModelError {
    pub(crate) fn from_io(path: impl Into<PathBuf>, cause: io::Error) -> Self {
        let path = path.into();
        match cause.kind() {
            io::ErrorKind::NotFound => Self::Missing { path },
            _ => Self::Unreadable { path, cause },
        }
    }
}

/// A model error without its file's path, which [`Self::in_file`] adds.
#[derive(Debug)]
pub(crate) enum Fault {
    UnsupportedOp(String),
    Invalid(String),
}

impl Fault {
    pub fn in_file(self, path: &Path) -> ModelError {
        let path = path.into();
        match self {
            Self::UnsupportedOp(op) => ModelError::UnsupportedOp { path, op },
            Self::Invalid(reason) => ModelError::Invalid { path, reason },
        }
    }

    pub fn into_reason(self) -> String {
        let (Self::UnsupportedOp(reason) | Self::Invalid(reason)) = self;
        reason
    }

    pub fn at_node(self, op: &str, name: &str) -> Self {
        match self {
            Self::Invalid(reason) => Self::Invalid(format!("{op} {name:?}: {reason}")),
            unsupported => unsupported,
        }
    }
}

impl From<String> for Fault {
    fn from(reason: String) -> Self {
        Self::Invalid(reason)
    }
}

impl From<&str> for Fault {
    fn from(reason: &str) -> Self {
        Self::Invalid(reason.into())
    }
}

/// Returns a [`Fault`] with the formatted reason unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($reason:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::Fault::Invalid(format!($($reason)+)));
        }
    };
}
pub(crate) use ensure;

/// Turns a panic in third-party code into an error with the panic's message.
pub(crate) fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        let message = (payload.downcast_ref::<String>().map(String::as_str))
            .or(payload.downcast_ref::<&str>().copied());
        format!("internal error: {}", message.unwrap_or("no message"))
    })
}

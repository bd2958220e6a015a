//! Why the store could not be opened, read or written.

use std::io;
use std::path::{Path, PathBuf};

use menshen_access::NameError;
use menshen_access::replica::MalformedRecord;
use menshen_runtime::thread_pool::PoolError;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use {}: {cause}", file.display())]
    File { file: PathBuf, cause: io::Error },
    #[error("cannot open {}: {cause}", file.display())]
    Open {
        file: PathBuf,
        cause: rusqlite::Error,
    },
    #[error("{} is not a Menshen store; move it away or use another data folder", file.display())]
    NotAStore { file: PathBuf },
    #[error(
        "{} has format {found}, and this release reads up to format {known}; run a newer release",
        file.display()
    )]
    NewerFormat {
        file: PathBuf,
        found: u32,
        known: u32,
    },
    #[error("{} is missing, and the store is encrypted under it; put it back", file.display())]
    MissingKey { file: PathBuf },
    #[error("{} is not the key that this store is encrypted under", file.display())]
    WrongKey { file: PathBuf },
    #[error("{} is not a master key, which is 64 hexadecimal digits", .0.display())]
    NotAKey(PathBuf),
    #[error("a node is running on {}; stop it first", .0.display())]
    InUse(PathBuf),
    #[error("a restore or a key rotation is at work on {}; start when it has ended", .0.display())]
    UnderRepair(PathBuf),
    #[error("this node is an edge; make that change at its centre")]
    ManagedByCentre,
    #[error("there is no store in {}", .0.display())]
    NoStore(PathBuf),
    #[error("a stored {0} is damaged")]
    Damaged(&'static str),
    #[error("the system's cryptography failed")]
    Crypto,
    #[error("the store could not commit the change; the node's log has the cause")]
    NotCommitted,
    #[error("the disk of the node's data folder is full, so nothing can be changed or recorded")]
    DiskFull,
    #[error("this machine does not know the time zone {0:?}; install tzdata")]
    NoTimeZone(String),
    #[error("{} holds another key already", .0.display())]
    KeyConflict(PathBuf),
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("the store failed: {0}")]
    Sql(rusqlite::Error),
    #[error(transparent)]
    Thread(#[from] PoolError),
}

impl StoreError {
    pub(super) fn file(file: &Path, cause: io::Error) -> Self {
        let file = file.to_owned();
        match cause.kind() {
            io::ErrorKind::StorageFull => Self::DiskFull,
            _ => Self::File { file, cause },
        }
    }
}

// By hand, since `#[from]` would make a report print the cause twice.
impl From<rusqlite::Error> for StoreError {
    fn from(cause: rusqlite::Error) -> Self {
        match cause.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DiskFull) => Self::DiskFull,
            _ => Self::Sql(cause),
        }
    }
}

/// Treats a damaged record as absent, so that one bad row does not shut every door.
pub(super) fn default_if_damaged<T: Default>(read: Result<T, StoreError>) -> Result<T, StoreError> {
    match read {
        Err(error @ StoreError::Damaged(_)) => {
            tracing::error!("{error}; its person is left out until erased and enrolled again");
            Ok(T::default())
        }
        other => other,
    }
}

impl From<MalformedRecord> for StoreError {
    fn from(_: MalformedRecord) -> Self {
        Self::Damaged("record")
    }
}

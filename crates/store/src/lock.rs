//! Stops a restore or a key rotation from running on a data folder that a node is using.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use crate::StoreError;

/// An advisory lock on the folder itself, released when the process exits.
pub(super) struct FolderLock {
    _folder: File,
}

impl FolderLock {
    pub fn shared(folder: &Path) -> Result<Self, StoreError> {
        Self::take(folder, File::try_lock_shared, StoreError::UnderRepair)
    }

    pub fn exclusive(folder: &Path) -> Result<Self, StoreError> {
        Self::take(folder, File::try_lock, StoreError::InUse)
    }

    fn take(
        folder: &Path,
        lock: fn(&File) -> Result<(), TryLockError>,
        taken: fn(PathBuf) -> StoreError,
    ) -> Result<Self, StoreError> {
        let file = File::open(folder).map_err(|cause| StoreError::file(folder, cause))?;
        match lock(&file) {
            Ok(()) => Ok(Self { _folder: file }),
            Err(TryLockError::WouldBlock) => Err(taken(folder.to_owned())),
            Err(TryLockError::Error(cause)) => Err(StoreError::file(folder, cause)),
        }
    }
}

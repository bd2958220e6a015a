//! Key files, with errors that name them.

use std::path::Path;

use menshen_runtime::files;
use zeroize::Zeroizing;

use crate::StoreError;

pub(crate) fn read_secret(file: &Path) -> Result<Option<Zeroizing<String>>, StoreError> {
    files::read_secret(file).map_err(|cause| StoreError::file(file, cause))
}

pub(crate) fn write_secret(file: &Path, secret: &str) -> Result<(), StoreError> {
    files::write_secret(file, secret).map_err(|cause| StoreError::file(file, cause))
}

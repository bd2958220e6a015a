//! A one-line file that only its owner may read: a key or a token.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use zeroize::Zeroizing;

use super::StoreError;

/// The line, however an editor saved it, or `None` if there is no such file.
pub fn read_secret(file: &Path) -> Result<Option<Zeroizing<String>>, StoreError> {
    match proxy_config::read_text(file).map(Zeroizing::new) {
        Ok(text) => Ok(Some(Zeroizing::new(text.trim().to_owned()))),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(StoreError::file(file, cause)),
    }
}

/// After a crash the file is either whole or absent.
pub fn write_secret(file: &Path, secret: &str) -> Result<(), StoreError> {
    let write = || {
        let draft = file.with_extension(format!("{:08x}.new", fastrand::u32(..)));
        let mut out = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&draft)?;
        writeln!(out, "{secret}")?;
        out.sync_all()?;
        fs::rename(&draft, file)?;
        File::open(std::path::absolute(file)?.with_file_name("."))?.sync_all()
    };
    write().map_err(|cause| StoreError::file(file, cause))
}

//! Crash-safe reads and writes of small files: keys, tokens, certificates and settings.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use zeroize::Zeroizing;

/// After a crash the file has either its old contents or the new.
pub fn write_atomic(path: &Path, text: &str, mode: u32) -> io::Result<()> {
    let folder = std::path::absolute(path)?.with_file_name(".");
    let mut temp_file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(&folder)?;
    temp_file.as_file_mut().write_all(text.as_bytes())?;
    temp_file.as_file().sync_all()?;
    temp_file.persist(path)?;
    File::open(folder)?.sync_all()
}

/// The file's text without surrounding whitespace, or `None` if the file does not exist.
pub fn read_secret(file: &Path) -> io::Result<Option<Zeroizing<String>>> {
    match proxy_config::read_text(file).map(Zeroizing::new) {
        Ok(text) => Ok(Some(Zeroizing::new(text.trim().to_owned()))),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(cause),
    }
}

/// Only the file's owner may read it.
pub fn write_secret(file: &Path, secret: &str) -> io::Result<()> {
    write_atomic(file, &Zeroizing::new(format!("{secret}\n")), 0o600)
}

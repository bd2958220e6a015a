//! Reads the photos that a command is given.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::{fs, io};

use anyhow::{Result, anyhow, ensure};

/// The largest image that a node can be configured to accept.
pub const MAX_BYTES: u64 = 256 << 20;

/// Finds a mistyped name before any work is done.
pub fn check(path: &Path) -> Result<()> {
    let found = fs::metadata(path).map_err(|cause| unreadable(path, cause))?;
    ensure!(
        !found.is_dir(),
        "{path:?} is a folder; name the photos in it"
    );
    Ok(())
}

/// It stops one byte past the limit, so that whoever decodes the photo refuses it as too large.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| unreadable(path, cause))?;
    Ok(bytes)
}

fn unreadable(path: &Path, cause: io::Error) -> anyhow::Error {
    anyhow!("cannot read {path:?}: {cause}")
}

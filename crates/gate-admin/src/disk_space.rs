//! Keeps backups and uploads from filling a disk, which would stop attendance being recorded.

use std::path::Path;

use anyhow::{Result, ensure};

const RESERVE: u64 = 256 << 20;

/// Blocks.
pub fn check_room(folder: &Path, bytes: u64) -> Result<()> {
    let disk = rustix::fs::statvfs(folder)?;
    let (free, needed) = (disk.f_bavail.saturating_mul(disk.f_frsize), bytes + RESERVE);
    ensure!(
        free >= needed,
        "the disk of {folder:?} has {} MiB free, and this needs {}",
        free >> 20,
        needed >> 20
    );
    Ok(())
}

//! A backup: a tar archive of the data folder's files, encrypted and authenticated under the master
//! key, which it does not hold.

mod encryption;
mod format_1;
mod newer_store;
mod restore;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub use newer_store::NewerStore;
pub use restore::{RestoreError, Restored, restore};
use tempfile::TempDir;

use crate::spool::{DeletionHold, FileName, Spool};
use crate::{Store, StoreError, db, spool};

const SCRATCH_PREFIX: &str = ".backup-";

/// A copy of the databases as of one moment, and the files that go with it.
pub struct Backup {
    /// Each file's name in the archive, and its path.
    files: Vec<(String, PathBuf)>,
    spool: Spool,
    _scratch: TempDir,
    _hold: DeletionHold,
}

impl Store {
    /// Blocks the caller, but not gate requests. `others` are further files and folders in the data
    /// folder to include.
    pub fn backup(&self, others: &[&str]) -> Result<Backup, StoreError> {
        let (folder, spool) = (&self.0.settings.folder, self.0.spool.clone());
        let _hold = spool.hold();
        let scratch = tempfile::Builder::new()
            .prefix(SCRATCH_PREFIX)
            .tempdir_in(folder);
        let scratch = scratch.map_err(|cause| StoreError::file(folder, cause))?;
        let mut files = Vec::new();
        for name in [db::FILE].iter().chain(others) {
            let (file, copy) = (folder.join(name), scratch.path().join(name));
            if name.ends_with(".db") && file.exists() {
                let into = copy.as_os_str().as_encoded_bytes();
                db::connect(&file)?.execute("VACUUM INTO CAST(? AS TEXT)", [into])?;
                files.push((name.to_string(), copy));
            } else if file.is_dir() {
                let inside = fs::read_dir(&file).map_err(|cause| StoreError::file(&file, cause))?;
                let inside = inside.flatten().filter(|it| it.path().is_file());
                files.extend(
                    inside.map(|it| (format!("{name}/{}", it.file_name().display()), it.path())),
                );
            } else if file.exists() {
                files.push((name.to_string(), file));
            }
        }
        let copy = db::connect(&scratch.path().join(db::FILE))?;
        let mut captures = copy.prepare("SELECT file FROM captures")?;
        for file in captures.query_map([], |row| row.get::<_, FileName>(0))? {
            let file = file?;
            if spool.path(&file).exists() {
                let name = format!("{}/{}", spool::FOLDER, hex::encode(file));
                files.push((name, spool.path(&file)));
            }
        }
        Ok(Backup {
            files,
            spool,
            _scratch: scratch,
            _hold,
        })
    }
}

impl Backup {
    pub fn write_to(self, out: impl Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(encryption::encrypt(out, &self.spool.keys.master)?);
        for (name, path) in &self.files {
            let file = File::open(path)?;
            let mut header = tar::Header::new_gnu();
            header.set_size(file.metadata()?.len());
            header.set_mode(0o600);
            archive.append_data(&mut header, name, file)?;
        }
        archive.into_inner()?.finish()?.flush()
    }
}

/// Removes the copies that a crash left, which no erasure would reach.
pub(super) fn remove_scratch(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if (entry.file_name().as_encoded_bytes()).starts_with(SCRATCH_PREFIX.as_bytes()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

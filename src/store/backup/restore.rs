//! Makes a data folder from a backup. It writes nothing until it has read all of it.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde_json::json;

use super::SCRATCH_PREFIX;
use super::sealed::SealedReader;
use crate::store::keys::Key;
use crate::store::lock::FolderLock;
use crate::store::{Db, Deed, StoreError, StoreSettings, TokenId, db, read_secret, write_secret};

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error("it is not a Menshen backup")]
    NotABackup,
    #[error("a newer release made it; restore it with that")]
    NewerFormat,
    #[error("it was made under another master key, or its first bytes are damaged")]
    OtherKey,
    #[error("there is no {}; name the backup's master key with --key", .0.display())]
    NoKey(PathBuf),
    #[error("{} is in the way; restore into a new folder, or move the old one aside", .0.display())]
    InTheWay(PathBuf),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// `key` is the backup's master key, which is copied to where the settings expect it.
pub fn restore(backup: &Path, key: &Path, settings: &StoreSettings) -> Result<(), RestoreError> {
    let master = Key::read(key)?.ok_or_else(|| RestoreError::NoKey(key.to_owned()))?;
    let open = || SealedReader::new(File::open(backup)?, &master);
    io::copy(&mut open()?, &mut io::sink())?;
    let (folder, text) = (&settings.folder, read_secret(key)?.unwrap_or_default());
    let placed = read_secret(&settings.master_key)?;
    if placed.as_ref().is_some_and(|placed| *placed != text) {
        return Err(RestoreError::InTheWay(settings.master_key.clone()));
    }

    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    let _lock = FolderLock::exclusive(folder)?;
    // A log that is left from another database would be played into this one.
    refuse_existing(folder, [db::FILE.to_owned(), format!("{}-wal", db::FILE)])?;
    let scratch = tempfile::Builder::new()
        .prefix(SCRATCH_PREFIX)
        .tempdir_in(folder)?;
    tar::Archive::new(open()?).unpack(scratch.path())?;
    note_restore(&StoreSettings {
        folder: scratch.path().to_owned(),
        master_key: key.to_owned(),
        ..settings.clone()
    })?;
    for entry in walkdir::WalkDir::new(scratch.path()) {
        let file = File::open(entry.map_err(io::Error::from)?.path())?;
        let mode = if file.metadata()?.is_dir() {
            0o700
        } else {
            0o600
        };
        file.set_permissions(fs::Permissions::from_mode(mode))?;
        file.sync_all()?;
    }

    let names = fs::read_dir(scratch.path())?.map(|entry| Ok(entry?.file_name()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    refuse_existing(folder, &names)?;
    if placed.is_none() {
        write_secret(&settings.master_key, &text)?;
    }
    // With the store last, a folder that has one has everything.
    names.sort_by_key(|name| name == db::FILE);
    for name in names {
        fs::rename(scratch.path().join(&name), folder.join(&name))?;
    }
    Ok(File::open(folder)?.sync_all()?)
}

fn refuse_existing(
    folder: &Path,
    names: impl IntoIterator<Item = impl AsRef<Path>>,
) -> Result<(), RestoreError> {
    let mut files = names.into_iter().map(|name| folder.join(name));
    (files.find(|file| file.exists())).map_or(Ok(()), |file| Err(RestoreError::InTheWay(file)))
}

/// Opening the store also checks its format and its key.
fn note_restore(settings: &StoreSettings) -> Result<(), StoreError> {
    let deed = Deed {
        action: "restore",
        person: None,
        detail: json!({}),
    };
    let db = Db::open(settings)?;
    db.audit(&TokenId::node(), deed)?;
    db.scrub()
}

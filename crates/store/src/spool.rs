//! The frames of stored captures: one file each, sealed under its own key. In the database each
//! byte would be written four times, and would delay gate events. The key is in the capture's row,
//! so deleting the row makes the file unreadable.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{fs, io};

use bytes::{Buf, Bytes};
use zeroize::Zeroizing;

use crate::keys::{Key, Keyring};
use crate::{Db, StoreError, random};

pub(super) const FOLDER: &str = "captures";
/// What a file takes on disk is a multiple of this.
const BLOCK: usize = 4096;
/// A newer file may still be waiting for its row, in this process or the one that it replaces.
const ORPHAN_AGE: Duration = Duration::from_secs(60);

pub(super) type FileName = [u8; 16];

#[derive(Debug, Clone, PartialEq)]
pub struct SpooledFrames {
    pub(super) file: FileName,
    pub(super) sealed_key: Vec<u8>,
    pub(super) bytes: i64,
}

#[derive(Clone)]
pub(super) struct Spool {
    folder: PathBuf,
    pub keys: Arc<Keyring>,
    holds: Arc<AtomicUsize>,
}

/// Delays the removal of spool files while a backup's snapshot still has their rows.
pub(super) struct DeletionHold(Arc<AtomicUsize>);

impl Drop for DeletionHold {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Spool {
    pub fn new(data_dir: &Path, keys: Arc<Keyring>) -> Self {
        let folder = data_dir.join(FOLDER);
        let holds = Arc::default();
        Self {
            folder,
            keys,
            holds,
        }
    }

    pub fn hold(&self) -> DeletionHold {
        self.holds.fetch_add(1, Ordering::SeqCst);
        DeletionHold(self.holds.clone())
    }

    pub fn path(&self, file: &FileName) -> PathBuf {
        self.folder.join(hex::encode(file))
    }

    /// `Ok` means that the file and its directory entry are synced to disk.
    pub fn write(&self, parts: &[Bytes]) -> Result<SpooledFrames, StoreError> {
        let (file, key) = (random()?, Zeroizing::new(random::<32>()?));
        let mut plain = Vec::with_capacity(parts.iter().map(|part| 4 + part.len()).sum());
        for part in parts {
            plain.extend_from_slice(&(part.len() as u32).to_le_bytes());
            plain.extend_from_slice(part);
        }
        let sealed = Key::new(&*key)?.seal("capture", &file, &plain)?;
        let sealed_key = self.keys.master.seal("capture key", &file, &*key)?;
        let path = self.path(&file);
        self.create(&path, &sealed).map_err(|cause| {
            let _ = fs::remove_file(&path);
            StoreError::file(&path, cause)
        })?;
        let bytes = sealed.len().next_multiple_of(BLOCK) as i64;
        Ok(SpooledFrames {
            file,
            sealed_key,
            bytes,
        })
    }

    fn create(&self, path: &Path, sealed: &[u8]) -> io::Result<()> {
        if !self.folder.exists() {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(&self.folder)?;
            File::open(self.folder.join(".."))?.sync_all()?;
        }
        let mut file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)?;
        file.write_all(sealed)?;
        file.sync_data()?;
        File::open(&self.folder)?.sync_all()
    }

    /// A file that is missing is `Damaged`, like one that is altered.
    pub fn read(
        &self,
        SpooledFrames {
            file, sealed_key, ..
        }: &SpooledFrames,
    ) -> Result<Vec<Bytes>, StoreError> {
        let sealed = fs::read(self.path(file)).map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => StoreError::Damaged("capture"),
            _ => StoreError::file(&self.path(file), cause),
        })?;
        let key = Key::new(&self.keys.master.open("capture key", file, sealed_key)?)?;
        let mut plain = Bytes::from(std::mem::take(&mut *key.open("capture", file, &sealed)?));
        let mut parts = Vec::new();
        while let Ok(length) = plain.try_get_u32_le() {
            parts.push(plain.split_to(plain.len().min(length as usize)));
        }
        Ok(parts)
    }
}

impl Db {
    /// Removes the files whose rows the last transaction deleted, or did not add.
    pub(super) fn remove_unused_files(&self) -> Result<(), StoreError> {
        (self.files_to_check.take().iter()).try_for_each(|file| self.remove_unless_used(file))
    }

    /// Removes the files that a crash left without a row.
    pub fn remove_orphan_files(&self) -> Result<(), StoreError> {
        for entry in fs::read_dir(&self.spool.folder)
            .into_iter()
            .flatten()
            .flatten()
        {
            let mut file = FileName::default();
            let modified = entry.metadata().and_then(|file| file.modified());
            if hex::decode_to_slice(entry.file_name().as_encoded_bytes(), &mut file).is_ok()
                && modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ORPHAN_AGE))
            {
                self.remove_unless_used(&file)?;
            }
        }
        Ok(())
    }

    fn remove_unless_used(&self, file: &FileName) -> Result<(), StoreError> {
        let sql = "SELECT EXISTS (SELECT 1 FROM captures WHERE file = ?)";
        match self.query_one(sql, [file], |row| row.get(0))? {
            true => {}
            // `remove_orphan_files` removes it later.
            false if self.spool.holds.load(Ordering::SeqCst) > 0 => {}
            false => drop(fs::remove_file(self.spool.path(file))),
        }
        Ok(())
    }
}

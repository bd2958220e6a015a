//! Holds an import's photos until they are enrolled. The file has no name, and its key is only in
//! memory, so nothing readable outlasts the import. Every call blocks.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use bytes::Bytes;
use menshen_store::{Key, random};

use crate::disk_space::check_room;

const MAX_BYTES: u64 = 16 << 30;

pub struct PhotoSpool {
    folder: PathBuf,
    file: File,
    key: Key,
    length: u64,
    /// Each photo's offset and size.
    places: HashMap<usize, (u64, usize)>,
}

impl PhotoSpool {
    pub fn new(folder: PathBuf) -> Result<Self> {
        let (file, key) = (tempfile::tempfile_in(&folder)?, Key::new(&random::<32>()?)?);
        Ok(Self {
            folder,
            file,
            key,
            length: 0,
            places: HashMap::new(),
        })
    }

    pub fn put(&mut self, photo: usize, bytes: &[u8]) -> Result<()> {
        let sealed = self.key.seal("import", &photo.to_le_bytes(), bytes)?;
        ensure!(
            self.length + sealed.len() as u64 <= MAX_BYTES,
            "an import has at most {} GiB of photos",
            MAX_BYTES >> 30
        );
        check_room(&self.folder, sealed.len() as u64)?;
        self.file.write_all_at(&sealed, self.length)?;
        self.places.insert(photo, (self.length, sealed.len()));
        self.length += sealed.len() as u64;
        Ok(())
    }

    pub fn get(&self, photo: usize) -> Result<Option<Bytes>> {
        let Some(&(offset, size)) = self.places.get(&photo) else {
            return Ok(None);
        };
        let mut sealed = vec![0; size];
        self.file.read_exact_at(&mut sealed, offset)?;
        Ok(Some(Bytes::from_owner(self.key.open(
            "import",
            &photo.to_le_bytes(),
            &sealed,
        )?)))
    }
}

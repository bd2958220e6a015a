//! An unnamed temporary file for the part of a shared body that only its slower readers still need.

use std::collections::VecDeque;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use menshen_exchange::Failure;
use menshen_runtime::memory_budget::{MemoryBudget, Reservation};
use tokio::task::spawn_blocking;

const READ_SIZE: u64 = 64 << 10;

/// The folder for spill files, and the limit on their total size.
#[derive(Clone)]
pub struct SpillDir(Arc<Path>, MemoryBudget);

/// Each byte is at its offset in the body.
pub struct SpillFile(File, Mutex<Reservation>);

impl SpillDir {
    pub fn new(folder: PathBuf, size: usize) -> Self {
        Self(folder.into(), MemoryBudget::new(size))
    }

    /// Writes the chunks to the file, creating it if needed. `None` if there is no space.
    pub async fn write(
        &self,
        spill: Option<Arc<SpillFile>>,
        chunks: VecDeque<(u64, Bytes)>,
    ) -> Option<Arc<SpillFile>> {
        let (Self(folder, budget), size) = (
            self.clone(),
            chunks.iter().map(|(_, data)| data.len()).sum(),
        );
        if budget.available() < size {
            return None;
        }
        let write = move || {
            let new = || {
                Some(
                    SpillFile(
                        tempfile::tempfile_in(folder).ok()?,
                        budget.reservation().into(),
                    )
                    .into(),
                )
            };
            let spill: Arc<SpillFile> = spill.or_else(new)?;
            let fits = (spill.1.lock().unwrap_or_else(PoisonError::into_inner)).grow(size);
            (fits
                && chunks
                    .iter()
                    .all(|(offset, data)| spill.0.write_all_at(data, *offset).is_ok()))
            .then_some(spill)
        };
        spawn_blocking(write).await.ok()?
    }
}

impl SpillFile {
    /// Reads at most `READ_SIZE` bytes from the start of the range.
    pub async fn read(self: Arc<Self>, range: Range<u64>) -> Result<Bytes, Failure> {
        let read = spawn_blocking(move || {
            let mut data = vec![0; READ_SIZE.min(range.end - range.start) as usize];
            self.0
                .read_exact_at(&mut data, range.start)
                .map(|()| data.into())
        });
        read.await
            .ok()
            .and_then(Result::ok)
            .ok_or(Failure::OriginAborted)
    }
}

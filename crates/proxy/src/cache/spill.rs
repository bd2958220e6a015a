//! An unnamed temporary file for the part of a shared body that only its slower readers still need.

use std::collections::VecDeque;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use menshen_exchange::Failure;
use menshen_runtime::memory_budget::{Allowance, Share};
use tokio::task::spawn_blocking;

const READ: u64 = 64 << 10;

/// The folder for spill files, and the limit on their total size.
#[derive(Clone)]
pub struct SpillRoom(Arc<Path>, Allowance);

/// Each byte is at its offset in the body.
pub struct Spill(File, Mutex<Share>);

impl SpillRoom {
    pub fn new(folder: PathBuf, size: usize) -> Self {
        Self(folder.into(), Allowance::new(size))
    }

    /// Writes the chunks to the file, creating it if needed. `None` if there is no space.
    pub async fn write(
        &self,
        spill: Option<Arc<Spill>>,
        pieces: VecDeque<(u64, Bytes)>,
    ) -> Option<Arc<Spill>> {
        let (Self(folder, room), size) = (
            self.clone(),
            pieces.iter().map(|(_, data)| data.len()).sum(),
        );
        if room.left() < size {
            return None;
        }
        let write = move || {
            let new =
                || Some(Spill(tempfile::tempfile_in(folder).ok()?, room.share().into()).into());
            let spill: Arc<Spill> = spill.or_else(new)?;
            let fits = (spill.1.lock().unwrap_or_else(PoisonError::into_inner)).grow(size);
            (fits
                && pieces
                    .iter()
                    .all(|(offset, data)| spill.0.write_all_at(data, *offset).is_ok()))
            .then_some(spill)
        };
        spawn_blocking(write).await.ok()?
    }
}

impl Spill {
    /// Reads at most `READ_SIZE` bytes from the start of the range.
    pub async fn read(self: Arc<Self>, range: Range<u64>) -> Result<Bytes, Failure> {
        let read = spawn_blocking(move || {
            let mut data = vec![0; READ.min(range.end - range.start) as usize];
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

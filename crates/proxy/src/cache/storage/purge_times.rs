//! When each URL, host and tag was last purged, so that no older copy is taken from a parent. Names share
//! slots by hash, and a collision only costs a revalidation.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, UNIX_EPOCH};

use menshen_exchange::Headers;
use menshen_runtime::files::write_atomic;

use crate::cache::key::host_of;
use crate::cache::object::tags;
use crate::upstream::hash;

const SLOTS: usize = 1 << 15;

pub struct PurgeTimes {
    /// Milliseconds since 1970, or 0.
    slots: Box<[AtomicU64]>,
    file: PathBuf,
    is_kept: AtomicBool,
}

fn now() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |it| it.as_millis() as u64)
}

impl PurgeTimes {
    pub(super) fn new(file: PathBuf) -> Self {
        Self {
            slots: (0..SLOTS).map(|_| 0.into()).collect(),
            file,
            is_kept: false.into(),
        }
    }

    /// From now on they survive a restart.
    pub fn keep_on_disk(&self) {
        self.is_kept.store(true, Relaxed);
    }

    fn slot(&self, name: &[u8]) -> &AtomicU64 {
        &self.slots[hash(name) as usize % SLOTS]
    }

    pub(super) fn record(&self, name: &[u8]) {
        self.slot(name).store(now(), Relaxed);
    }

    /// The time since the last purge that covers this URL, or a tag of this response.
    pub fn since_purge(&self, url: &str, response: &Headers) -> Option<Duration> {
        let names = [url.as_bytes(), host_of(url.as_bytes()), b""]
            .into_iter()
            .chain(tags(response));
        let last = names
            .map(|name| self.slot(name).load(Relaxed))
            .max()
            .filter(|at| *at > 0)?;
        Some(Duration::from_millis(now().saturating_sub(last)))
    }

    /// Blocks.
    pub(super) fn load(&self) {
        let saved = std::fs::read(&self.file)
            .ok()
            .and_then(|it| serde_json::from_slice::<Vec<(usize, u64)>>(&it).ok());
        for (index, at) in saved.unwrap_or_default() {
            self.slots[index % SLOTS].fetch_max(at, Relaxed);
        }
    }

    /// Blocks.
    pub(super) fn save(&self) {
        if self.is_kept.load(Relaxed) {
            let used = Vec::from_iter(
                self.slots
                    .iter()
                    .map(|it| it.load(Relaxed))
                    .enumerate()
                    .filter(|(_, at)| *at > 0),
            );
            if let Err(error) =
                write_atomic(&self.file, &serde_json::json!(used).to_string(), 0o600)
            {
                tracing::warn!("cannot note a purge in {}: {error}", self.file.display());
            }
        }
    }
}

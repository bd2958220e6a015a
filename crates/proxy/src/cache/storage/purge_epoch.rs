//! Stops a fetch that began before a purge from storing its response. A purge records a new epoch
//! for its URL, host or tag. Names share slots by hash, and a collision only costs a fetch.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crate::cache::key::{Key, host_of};
use crate::cache::object::Head;

const SLOTS: usize = 1 << 16;

#[derive(Debug, Clone, Copy)]
pub struct PurgeEpoch(u64);

pub struct PurgeTracker {
    clock: AtomicU64,
    purged_at: Box<[AtomicU64]>,
    hasher: RandomState,
}

impl Default for PurgeTracker {
    fn default() -> Self {
        Self {
            clock: 0.into(),
            purged_at: (0..SLOTS).map(|_| 0.into()).collect(),
            hasher: RandomState::new(),
        }
    }
}

impl PurgeTracker {
    pub fn epoch(&self) -> PurgeEpoch {
        PurgeEpoch(self.clock.load(SeqCst))
    }

    fn slot(&self, name: &[u8]) -> &AtomicU64 {
        &self.purged_at[self.hasher.hash_one(name) as usize % SLOTS]
    }

    pub fn record(&self, name: &[u8]) {
        self.slot(name)
            .fetch_max(self.clock.fetch_add(1, SeqCst) + 1, SeqCst);
    }

    pub fn was_purged(&self, key: &Key, head: &Head, PurgeEpoch(since): PurgeEpoch) -> bool {
        // A purge of everything is recorded under the empty name.
        let mut names = [url_of(key.bytes()), host_of(key.bytes()), b""]
            .into_iter()
            .chain(head.tags());
        self.clock.load(SeqCst) > since && names.any(|name| self.slot(name).load(SeqCst) > since)
    }
}

pub fn url_of(key: &[u8]) -> &[u8] {
    key.split(|byte| *byte == b'\n').next().unwrap_or_default()
}

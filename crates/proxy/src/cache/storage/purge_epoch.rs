//! Stops a fetch that began before a purge from storing its response. A purge records a new epoch
//! for its URL, host or tag. Names share slots by hash, and a collision only costs a fetch.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crate::cache::key::{Key, host_of};
use crate::cache::object::Head;

const FENCES: usize = 1 << 16;

#[derive(Debug, Clone, Copy)]
pub struct Stamp(u64);

pub struct Fence {
    clock: AtomicU64,
    raised_at: Box<[AtomicU64]>,
    hasher: RandomState,
}

impl Default for Fence {
    fn default() -> Self {
        Self {
            clock: 0.into(),
            raised_at: (0..FENCES).map(|_| 0.into()).collect(),
            hasher: RandomState::new(),
        }
    }
}

impl Fence {
    pub fn stamp(&self) -> Stamp {
        Stamp(self.clock.load(SeqCst))
    }

    fn at(&self, name: &[u8]) -> &AtomicU64 {
        &self.raised_at[self.hasher.hash_one(name) as usize % FENCES]
    }

    pub fn raise(&self, name: &[u8]) {
        self.at(name)
            .fetch_max(self.clock.fetch_add(1, SeqCst) + 1, SeqCst);
    }

    pub fn was_raised(&self, key: &Key, head: &Head, Stamp(since): Stamp) -> bool {
        // A purge of everything is recorded under the empty name.
        let mut names = [url_of(key.bytes()), host_of(key.bytes()), b""]
            .into_iter()
            .chain(head.tags());
        self.clock.load(SeqCst) > since && names.any(|name| self.at(name).load(SeqCst) > since)
    }
}

pub fn url_of(key: &[u8]) -> &[u8] {
    key.split(|byte| *byte == b'\n').next().unwrap_or_default()
}

//! Indexes the keys in memory by prefix and by tag, so that a purge's cost depends only on what it
//! removes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crossbeam_skiplist::SkipMap;
use smallvec::SmallVec;

use super::PurgeTarget;
use crate::cache::key::Key;
use crate::cache::object::Head;

/// A key's bytes, or a tag between two NUL bytes (which no key contains); then the entry's id.
type IndexKey = (Arc<[u8]>, u64);

#[derive(Default)]
pub struct PurgeIndex {
    names: SkipMap<IndexKey, Key>,
    next_id: AtomicU64,
}

/// Keeps one object in the index until it is dropped, so evictions need no callback.
pub struct IndexEntry(Arc<PurgeIndex>, SmallVec<[IndexKey; 1]>);

fn tag_key(tag: &[u8]) -> Vec<u8> {
    [b"\0", tag, b"\0"].concat()
}

impl PurgeIndex {
    pub fn insert(self: &Arc<Self>, key: &Key, head: &Head) -> IndexEntry {
        let number = self.next_id.fetch_add(1, Ordering::Relaxed);
        let names = head
            .tags()
            .map(|tag| tag_key(tag).into())
            .chain([key.shared_bytes()]);
        let names = SmallVec::<[IndexKey; 1]>::from_iter(names.map(|name| (name, number)));
        for name in &names {
            self.names.insert(name.clone(), key.clone());
        }
        IndexEntry(self.clone(), names)
    }

    /// The result may hold duplicates, and keys that have since been removed.
    pub fn keys(&self, target: &PurgeTarget) -> Vec<Key> {
        let start = match target {
            PurgeTarget::KeyPrefix(start) => start.clone(),
            PurgeTarget::Tag(tag) => tag_key(tag),
        };
        let from = self.names.range((Arc::from(&*start), 0)..);
        from.take_while(|entry| entry.key().0.starts_with(&start))
            .map(|entry| entry.value().clone())
            .collect()
    }
}

impl IndexEntry {
    /// Its approximate memory use.
    pub fn weight(&self) -> usize {
        self.1.iter().map(|(name, _)| name.len() + 128).sum()
    }
}

impl Drop for IndexEntry {
    fn drop(&mut self) {
        self.1
            .iter()
            .for_each(|name| drop(self.0.names.remove(name)));
    }
}

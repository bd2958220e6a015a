//! Indexes the keys in memory by prefix and by tag, so that a purge's cost depends only on what it
//! removes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crossbeam_skiplist::SkipMap;

use super::Target;
use crate::cache::key::Key;
use crate::cache::object::Head;

/// A key's bytes, or a tag between two NUL bytes (which no key contains); then the entry's id.
type Name = (Box<[u8]>, u64);

#[derive(Default)]
pub struct Index {
    names: SkipMap<Name, Key>,
    listed: AtomicU64,
}

/// Keeps one object in the index until it is dropped, so evictions need no callback.
pub struct Listing(Arc<Index>, Vec<Name>);

fn tagged(tag: &[u8]) -> Vec<u8> {
    [b"\0", tag, b"\0"].concat()
}

impl Index {
    pub fn list(self: &Arc<Self>, key: &Key, head: &Head) -> Listing {
        let number = self.listed.fetch_add(1, Ordering::Relaxed);
        let names = head.tags().map(tagged).chain([key.bytes().to_vec()]);
        let names = Vec::from_iter(names.map(|name| (name.into(), number)));
        for name in &names {
            self.names.insert(name.clone(), key.clone());
        }
        Listing(self.clone(), names)
    }

    /// The result may hold duplicates, and keys that have since been removed.
    pub fn keys(&self, target: &Target) -> Vec<Key> {
        let start = match target {
            Target::Keys(start) => start.clone(),
            Target::Tag(tag) => tagged(tag),
        };
        let from = self.names.range((Box::from(&*start), 0)..);
        from.take_while(|entry| entry.key().0.starts_with(&start))
            .map(|entry| entry.value().clone())
            .collect()
    }
}

impl Listing {
    /// Its approximate memory use.
    pub fn weight(&self) -> usize {
        self.1.iter().map(|(name, _)| 2 * name.len() + 128).sum()
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.1
            .iter()
            .for_each(|name| drop(self.0.names.remove(name)));
    }
}

//! Briefly caches the networks' output for an input, so that a repeat costs no inference. It holds
//! no decision: thresholds, rules and revocations are applied each time.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use menshen_access::Digest;

use crate::inference::Inference;

/// Under 10 MB with the default models.
const CAPACITY: usize = 4096;

pub struct InferenceCache {
    lifetime: Duration,
    entries: HashMap<Digest, Entry>,
    /// The oldest first.
    order: VecDeque<Digest>,
}

struct Entry {
    inference: Inference,
    expires: Instant,
    /// The snapshot's count of removed faces when this was stored.
    removals: u64,
}

impl InferenceCache {
    pub fn new(lifetime: Duration) -> Self {
        Self {
            lifetime,
            entries: HashMap::new(),
            order: VecDeque::new(),
        }
    }

    pub fn get(&self, key: &Digest, removals: u64, now: Instant) -> Option<Inference> {
        let entry = self.entries.get(key)?;
        entry
            .is_valid(removals, now)
            .then(|| entry.inference.clone())
    }

    /// Storing an entry again does not extend its lifetime.
    pub fn put(&mut self, key: Digest, inference: Inference, removals: u64, now: Instant) {
        let known = self.entries.get(&key);
        let valid = known.filter(|known| known.is_valid(removals, now));
        let entry = Entry {
            inference,
            expires: valid.map_or(now + self.lifetime, |known| known.expires),
            removals,
        };
        if self.entries.insert(key, entry).is_none() {
            self.order.push_back(key);
        }
        if self.order.len() > CAPACITY {
            self.order.pop_front().map(|key| self.entries.remove(&key));
        }
    }

    /// Drops expired entries. After an erasure it drops everything, because a frame that matched
    /// nobody may still be of that person.
    pub fn purge(&mut self, removals: u64, now: Instant) {
        self.entries
            .retain(|_, entry| entry.is_valid(removals, now));
        if self.entries.len() < self.order.len() {
            self.order.retain(|key| self.entries.contains_key(key));
        }
    }
}

impl Entry {
    fn is_valid(&self, removals: u64, now: Instant) -> bool {
        now < self.expires && self.removals >= removals
    }
}

#[cfg(test)]
mod tests {
    use menshen_access::Reason;

    use super::*;

    const LIFE: Duration = Duration::from_secs(120);

    fn key(number: usize) -> Digest {
        Digest::of([&number.to_le_bytes()[..]])
    }

    fn inference() -> Inference {
        Inference::new(Err(Reason::NoFace))
    }

    #[test]
    fn an_entry_ends_with_its_lifetime_however_it_is_used_and_with_any_erasure() {
        let (mut inference_cache, now) = (InferenceCache::new(LIFE), Instant::now());
        inference_cache.put(key(1), inference(), 0, now);
        inference_cache.put(key(1), inference(), 0, now + LIFE / 2);
        inference_cache.put(key(2), inference(), 0, now + LIFE / 2);

        assert!(inference_cache.get(&key(1), 0, now + LIFE / 2).is_some());
        assert!(inference_cache.get(&key(1), 0, now + LIFE).is_none());
        assert!(inference_cache.get(&key(1), 1, now).is_none());
        inference_cache.purge(0, now + LIFE);
        assert_eq!(inference_cache.entries.len(), 1);
        assert_eq!(inference_cache.order.len(), 1);
        inference_cache.purge(1, now + LIFE);
        assert!(inference_cache.entries.is_empty());
    }

    #[test]
    fn the_oldest_makes_room() {
        let (mut inference_cache, now) = (InferenceCache::new(LIFE), Instant::now());
        for number in 0..=CAPACITY {
            inference_cache.put(key(number), inference(), 0, now);
        }
        assert_eq!(inference_cache.entries.len(), CAPACITY);
        assert!(inference_cache.get(&key(0), 0, now).is_none());
    }
}

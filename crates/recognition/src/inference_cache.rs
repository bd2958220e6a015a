//! Briefly caches the networks' output for an input, so that a repeat costs no inference. It holds
//! no decision: thresholds, rules and revocations are applied each time.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use menshen_access::Digest;

use crate::inference::Reading;

/// Under 10 MB with the default models.
const CAPACITY: usize = 4096;

pub struct Repeats {
    lifetime: Duration,
    entries: HashMap<Digest, Entry>,
    /// The oldest first.
    order: VecDeque<Digest>,
}

struct Entry {
    reading: Reading,
    expires: Instant,
    /// The snapshot's count of removed faces when this was stored.
    removals: u64,
}

impl Repeats {
    pub fn new(lifetime: Duration) -> Self {
        Self {
            lifetime,
            entries: HashMap::new(),
            order: VecDeque::new(),
        }
    }

    pub fn get(&self, key: &Digest, removals: u64, now: Instant) -> Option<Reading> {
        let entry = self.entries.get(key)?;
        entry.stands(removals, now).then(|| entry.reading.clone())
    }

    /// Storing an entry again does not extend its lifetime.
    pub fn put(&mut self, key: Digest, reading: Reading, removals: u64, now: Instant) {
        let known = self.entries.get(&key);
        let standing = known.filter(|known| known.stands(removals, now));
        let entry = Entry {
            reading,
            expires: standing.map_or(now + self.lifetime, |known| known.expires),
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
    pub fn tidy(&mut self, removals: u64, now: Instant) {
        self.entries.retain(|_, entry| entry.stands(removals, now));
        if self.entries.len() < self.order.len() {
            self.order.retain(|key| self.entries.contains_key(key));
        }
    }
}

impl Entry {
    fn stands(&self, removals: u64, now: Instant) -> bool {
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

    fn reading() -> Reading {
        Reading::of(Err(Reason::NoFace))
    }

    #[test]
    fn an_entry_ends_with_its_lifetime_however_it_is_used_and_with_any_erasure() {
        let (mut repeats, now) = (Repeats::new(LIFE), Instant::now());
        repeats.put(key(1), reading(), 0, now);
        repeats.put(key(1), reading(), 0, now + LIFE / 2);
        repeats.put(key(2), reading(), 0, now + LIFE / 2);

        assert!(repeats.get(&key(1), 0, now + LIFE / 2).is_some());
        assert!(repeats.get(&key(1), 0, now + LIFE).is_none());
        assert!(repeats.get(&key(1), 1, now).is_none());
        repeats.tidy(0, now + LIFE);
        assert_eq!((repeats.entries.len(), repeats.order.len()), (1, 1));
        repeats.tidy(1, now + LIFE);
        assert!(repeats.entries.is_empty());
    }

    #[test]
    fn the_oldest_makes_room() {
        let (mut repeats, now) = (Repeats::new(LIFE), Instant::now());
        for number in 0..=CAPACITY {
            repeats.put(key(number), reading(), 0, now);
        }
        assert_eq!(repeats.entries.len(), CAPACITY);
        assert!(repeats.get(&key(0), 0, now).is_none());
    }
}

//! The waits that one origin has asked for with `Retry-After`. All workers share them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const SLOTS: usize = 64;
/// A slot holds the top of its scope's hash, over a time in milliseconds of this many bits.
const TIME_BITS: u32 = 40;
const TIME_MASK: u64 = (1 << TIME_BITS) - 1;

/// A wait applies to a scope, such as one account's use of one model. When every slot is taken, the
/// wait that would end first is forgotten.
pub struct Cooldowns {
    epoch: Instant,
    slots: [AtomicU64; SLOTS],
}

impl Default for Cooldowns {
    fn default() -> Self {
        Self {
            epoch: Instant::now(),
            slots: [const { AtomicU64::new(0) }; SLOTS],
        }
    }
}

impl Cooldowns {
    pub fn start(&self, scope: u64, wait: Duration) {
        let until = (self.epoch.elapsed() + wait).as_micros().div_ceil(1000) as u64;
        let entry = scope & !TIME_MASK | until & TIME_MASK;
        let own = (self.slots.iter()).find(|it| (it.load(Relaxed) ^ scope) & !TIME_MASK == 0);
        match own {
            Some(slot) => _ = slot.fetch_max(entry, Relaxed),
            None => (self
                .slots
                .iter()
                .min_by_key(|it| it.load(Relaxed) & TIME_MASK))
            .into_iter()
            .for_each(|slot| slot.store(entry, Relaxed)),
        }
    }

    /// The longest wait that is left for any of these scopes.
    pub fn remaining(&self, scopes: [u64; 2]) -> Option<Duration> {
        let entries = self.slots.iter().map(|slot| slot.load(Relaxed));
        let own = entries.filter(|it| scopes.iter().any(|scope| (it ^ scope) & !TIME_MASK == 0));
        Duration::from_millis(own.map(|it| it & TIME_MASK).max()?).checked_sub(self.epoch.elapsed())
    }
}

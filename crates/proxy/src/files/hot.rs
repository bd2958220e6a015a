//! A worker's busiest files. It asks the disk about each of those once in a period, and about any other
//! file at every request.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::disk::Found;

const PERIOD: Duration = Duration::from_millis(20);
/// A file with this many requests in one period is busy in the next.
const BUSY_REQUESTS: u32 = 16;
const MAX_ENTRIES: usize = 256;
const MAX_NAME: usize = 512;

#[derive(Default)]
pub struct HotFiles {
    entries: HashMap<Box<[u8]>, Entry>,
    swept_at: Option<Instant>,
}

struct Entry {
    period_start: Instant,
    requests: u32,
    is_busy: bool,
    found: Option<Arc<Found>>,
}

impl HotFiles {
    /// Counts the request. After `None`, ask the disk, and pass its answer to [`Self::update`].
    #[inline]
    pub fn get(&mut self, name: &[u8], now: Instant) -> Option<&Found> {
        let entry = self.entries.get_mut(name)?;
        let age = now.saturating_duration_since(entry.period_start);
        entry.requests += 1;
        if age < PERIOD {
            return entry.found.as_deref();
        }
        entry.is_busy = entry.requests >= BUSY_REQUESTS && age < 2 * PERIOD;
        // A busy file's other requests get the old answer, while this one asks.
        entry.found.take_if(|_| !entry.is_busy);
        (entry.period_start, entry.requests) = (now, 0);
        None
    }

    pub fn update(&mut self, name: &[u8], found: Option<&Arc<Found>>, now: Instant) {
        if self.swept_at.is_none_or(|at| now > at + 2 * PERIOD) {
            self.entries
                .retain(|_, it| now < it.period_start + 2 * PERIOD);
            self.swept_at = Some(now);
        }
        if let Some(entry) = self.entries.get_mut(name) {
            entry.found = found
                .filter(|it| entry.is_busy && it.is_in_memory())
                .cloned();
        } else if found.is_some() && self.entries.len() < MAX_ENTRIES && name.len() <= MAX_NAME {
            self.entries.insert(
                name.into(),
                Entry {
                    period_start: now,
                    requests: 1,
                    is_busy: false,
                    found: None,
                },
            );
        }
    }
}

//! Sizes a client's buffers by how fast it reads. Large chunks save system calls, but a client that
//! stops reading pins its last chunk in memory, so only fast readers get them.

use std::cell::Cell;
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_millis(50);
const CHUNKS_PER_PERIOD: usize = 16;

#[derive(Default)]
pub struct Throughput {
    period_start: Cell<Option<Instant>>,
    /// In this period, and in the previous one.
    bytes_sent: Cell<(usize, usize)>,
}

impl Throughput {
    /// One TLS record.
    pub const MIN_CHUNK: usize = 16 << 10;
    pub const MAX_CHUNK: usize = 256 << 10;

    /// Small writes are ignored, to avoid reading the clock.
    pub fn add(&self, bytes: usize) {
        if bytes >= Self::MIN_CHUNK / 4 {
            self.add_at(bytes, Instant::now());
        }
    }

    pub fn chunk_size(&self) -> usize {
        if self.bytes_sent.get() != (0, 0) {
            self.add_at(0, Instant::now());
        }
        self.current_chunk_size()
    }

    fn add_at(&self, bytes: usize, now: Instant) {
        let age = self.period_start.get().map(|began| now - began);
        let (this, last) = self.bytes_sent.get();
        if age.is_some_and(|age| age < PERIOD) {
            return self.bytes_sent.set((this + bytes, last));
        }
        let follows = age.is_some_and(|age| age < 2 * PERIOD);
        self.bytes_sent.set((bytes, if follows { this } else { 0 }));
        self.period_start.set(Some(now));
    }

    fn current_chunk_size(&self) -> usize {
        let (this, last) = self.bytes_sent.get();
        let share = (this.max(last) / CHUNKS_PER_PERIOD).clamp(Self::MIN_CHUNK, Self::MAX_CHUNK);
        1 << share.ilog2()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn speed_earns_large_pieces_and_a_pause_loses_them() {
        let (throughput, start) = (Throughput::default(), Instant::now());
        let after = |millis, bytes| {
            throughput.add_at(bytes, start + Duration::from_millis(millis));
            throughput.current_chunk_size() >> 10
        };
        assert_eq!(after(0, 300_000), 16);
        assert_eq!(after(10, 1_000_000), 64);
        assert_eq!(after(20, 9_000_000), 256);
        assert_eq!(after(60, 0), 256);
        assert_eq!(after(120, 0), 16);
        assert_eq!(after(130, 9_000_000), 256);
        assert_eq!(after(300, 0), 16);
    }
}

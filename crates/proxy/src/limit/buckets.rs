//! Token buckets that all workers share. A bucket is one number, the time at which it will be full
//! again, so tokens are spans of time and a rejection only reads. The caller passes the time.
//!
//! A key with no slot takes over the fullest bucket of its set, without refilling it. No slot's
//! time ever decreases, so an evicted key returns to a bucket at least as empty as the one it left.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use proxy_config::Rate;

use super::table;
use super::table::{Key, Table};

/// Enough microseconds for eight years of running.
type Slot = table::Slot<48>;

/// Microseconds: a span, or the time since the node started.
pub type Micros = u64;
/// Costs are finer than the clock, so that rounding does not lower a high rate.
pub const PICOS_PER_MICRO: u64 = 1_000_000;
/// The largest lease, as refill time. Below 2,000 tokens a second, nothing is leased.
const MAX_LEASE: Micros = 1000;
/// All leases together hold at most the burst divided by this.
const BURST_LEASE_DIVISOR: u64 = 8;

pub struct TokenBuckets {
    table: Table,
    /// Of one token, in picoseconds.
    pub cost: u64,
    /// How long an empty bucket takes to fill.
    refill_time: Micros,
    /// How much a worker takes at once.
    pub lease_size: Micros,
}

impl TokenBuckets {
    pub fn new(rate: Rate, keys: usize, workers: usize) -> Self {
        let cost = (1e12 / rate.per_second).ceil() as u64;
        let window = cost
            .saturating_mul(rate.burst as u64)
            .div_ceil(PICOS_PER_MICRO);
        let lease = MAX_LEASE.min(window / (BURST_LEASE_DIVISOR * workers as u64));
        Self {
            table: Table::new(keys),
            cost,
            refill_time: window,
            lease_size: if lease * PICOS_PER_MICRO < 2 * cost {
                0
            } else {
                lease
            },
        }
    }

    /// How long until the key's bucket holds `need`; 0 if it does.
    #[inline]
    pub fn wait_time(&self, key: Key, need: Micros, now: Micros) -> Micros {
        let (_, seen) = self.find(key);
        self.shortfall(Slot::count(seen).max(now), need, now)
    }

    /// Takes at least `need` and up to `want`. The error is the time to wait.
    pub fn take(
        &self,
        key: Key,
        need: Micros,
        want: Micros,
        now: Micros,
    ) -> Result<Micros, Micros> {
        loop {
            let (slot, seen) = self.find(key);
            let full_at = Slot::count(seen).max(now);
            if let wait @ 1.. = self.shortfall(full_at, need, now) {
                return Err(wait);
            }
            let taken = want.min(now + self.refill_time - full_at);
            let next = Slot::pack(key, full_at + taken);
            if slot.compare_exchange(seen, next, SeqCst, SeqCst).is_ok() {
                return Ok(taken);
            }
        }
    }

    /// Takes `amount` even if that overdraws the bucket, and returns the wait, so waiters are FIFO.
    pub fn reserve(&self, key: Key, amount: Micros, now: Micros) -> Micros {
        loop {
            let (slot, seen) = self.find(key);
            let full_at = Slot::count(seen).max(now);
            let next = Slot::pack(key, full_at + amount);
            if slot.compare_exchange(seen, next, SeqCst, SeqCst).is_ok() {
                return self.shortfall(full_at, amount, now);
            }
        }
    }

    #[inline]
    fn shortfall(&self, full_at: Micros, need: Micros, now: Micros) -> Micros {
        (full_at + need).saturating_sub(now + self.refill_time)
    }

    /// The key's slot, or the one that it would take. Two workers that insert one key at once
    /// choose the same slot, or one of them fails its compare-and-swap and retries.
    #[inline]
    fn find(&self, key: Key) -> (&AtomicU64, u64) {
        let set = self.table.set(self.table.index(key));
        let mut fullest: Option<(&AtomicU64, u64)> = None;
        for slot in set {
            let seen = slot.load(SeqCst);
            if Slot::has_key(key, seen) {
                return (slot, seen);
            }
            if fullest.is_none_or(|(_, best)| Slot::count(seen) < Slot::count(best)) {
                fullest = Some((slot, seen));
            }
        }
        fullest.unwrap_or((&set[0], 0))
    }

    #[cfg(test)]
    pub fn table(&self) -> &Table {
        &self.table
    }
}

//! One worker's local share of the token buckets. It leases tokens in batches, and spends them
//! without touching shared memory. The caller passes the time.

use std::cell::Cell;
use std::sync::Arc;

use super::buckets::{Buckets, Micros, PICOS};
use super::table::Key;

/// Keys that may hold a lease on one worker. Others go to the shared bucket each time.
const PURSES: usize = 64;
/// A key keeps its balance this long after each lease, so it loses at most one lease in that time.
const KEPT: Micros = 1_000_000;

#[derive(Default)]
struct Purse {
    key: Cell<Key>,
    picos: Cell<u64>,
    kept_until: Cell<Micros>,
    /// No token is available before this, so a rejection need not read the shared bucket.
    empty_until: Cell<Micros>,
}

pub struct Leases {
    buckets: Arc<Buckets>,
    purses: Box<[Purse; PURSES]>,
}

impl Leases {
    pub fn new(buckets: Arc<Buckets>) -> Self {
        let purses = Box::new(std::array::from_fn(|_| Purse::default()));
        Self { buckets, purses }
    }

    /// How long until the key can have a token; 0 if it can now. It writes nothing shared.
    #[inline]
    pub fn wait(&self, key: Key, now: Micros) -> Micros {
        let purse = self.purse(key);
        if purse.key.get() == key {
            if now < purse.empty_until.get() {
                return purse.empty_until.get() - now;
            } else if purse.picos.get() >= self.buckets.cost {
                return 0;
            }
        }
        self.ask_bucket(key, now)
    }

    fn ask_bucket(&self, key: Key, now: Micros) -> Micros {
        let held = self.held(key);
        let need = (self.buckets.cost - held).div_ceil(PICOS);
        let wait = self.buckets.wait(key, need, now);
        if wait > 0 && self.may_keep(key, now) {
            self.keep(key, held, now);
            self.purse(key).empty_until.set(now + wait);
        }
        wait
    }

    /// How long until the key's reserved tokens are all available.
    pub fn backlog(&self, key: Key, now: Micros) -> Micros {
        self.buckets.wait(key, 0, now)
    }

    /// Takes all the tokens or none. The error is the time to wait.
    #[inline]
    pub fn take(&self, key: Key, tokens: u64, now: Micros) -> Result<(), Micros> {
        let (cost, held) = (tokens * self.buckets.cost, self.held(key));
        if held >= cost {
            self.purse(key).picos.set(held - cost);
            return Ok(());
        }
        let need = (cost - held).div_ceil(PICOS);
        let want = match self.may_keep(key, now) {
            true => need.max(self.buckets.lease),
            false => need,
        };
        let taken = self.buckets.take(key, need, want, now)?;
        self.keep(key, held + taken * PICOS - cost, now);
        Ok(())
    }

    /// Takes the tokens even if they are not available yet, and returns the wait until they are.
    pub fn book(&self, key: Key, tokens: u64, now: Micros) -> Micros {
        if self.take(key, tokens, now).is_ok() {
            return 0;
        }
        let short = tokens * self.buckets.cost - self.held(key);
        let amount = short.div_ceil(PICOS);
        self.keep(key, amount * PICOS - short, now);
        self.buckets.book(key, amount, now)
    }

    #[inline]
    fn purse(&self, key: Key) -> &Purse {
        &self.purses[key.choose(PURSES)]
    }

    #[inline]
    fn held(&self, key: Key) -> u64 {
        let purse = self.purse(key);
        match purse.key.get() == key {
            true => purse.picos.get(),
            false => 0,
        }
    }

    fn may_keep(&self, key: Key, now: Micros) -> bool {
        let purse = self.purse(key);
        purse.key.get() == key || purse.kept_until.get() <= now
    }

    fn keep(&self, key: Key, picos: u64, now: Micros) {
        if self.may_keep(key, now) {
            let purse = self.purse(key);
            purse.key.set(key);
            purse.picos.set(picos);
            purse.empty_until.set(0);
            purse.kept_until.set(now + KEPT);
        }
    }
}

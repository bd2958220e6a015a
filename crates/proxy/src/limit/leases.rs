//! One worker's local share of the token buckets. It leases tokens in batches, and spends them
//! without touching shared memory. The caller passes the time.

use std::cell::Cell;
use std::sync::Arc;

use super::buckets::{Micros, PICOS_PER_MICRO, TokenBuckets};
use super::table::Key;

/// Keys that may hold a lease on one worker. Others go to the shared bucket each time.
const LOCAL_BALANCES: usize = 64;
/// A key keeps its balance this long after each lease, so it loses at most one lease in that time.
const BALANCE_TTL: Micros = 1_000_000;

#[derive(Default)]
struct LocalBalance {
    key: Cell<Key>,
    picos: Cell<u64>,
    expires_at: Cell<Micros>,
    /// No token is available before this, so a rejection need not read the shared bucket.
    empty_until: Cell<Micros>,
}

pub struct Leases {
    buckets: Arc<TokenBuckets>,
    balances: Box<[LocalBalance; LOCAL_BALANCES]>,
}

impl Leases {
    pub fn new(buckets: Arc<TokenBuckets>) -> Self {
        let balances = Box::new(std::array::from_fn(|_| LocalBalance::default()));
        Self { buckets, balances }
    }

    /// How long until the key can have a token; 0 if it can now. It writes nothing shared.
    #[inline]
    pub fn wait_time(&self, key: Key, now: Micros) -> Micros {
        let balance = self.balance(key);
        if balance.key.get() == key {
            if now < balance.empty_until.get() {
                return balance.empty_until.get() - now;
            } else if balance.picos.get() >= self.buckets.cost {
                return 0;
            }
        }
        self.shared_wait_time(key, now)
    }

    fn shared_wait_time(&self, key: Key, now: Micros) -> Micros {
        let held = self.held(key);
        let need = (self.buckets.cost - held).div_ceil(PICOS_PER_MICRO);
        let wait = self.buckets.wait_time(key, need, now);
        if wait > 0 && self.can_store(key, now) {
            self.store(key, held, now);
            self.balance(key).empty_until.set(now + wait);
        }
        wait
    }

    /// How long until the key's reserved tokens are all available.
    pub fn backlog(&self, key: Key, now: Micros) -> Micros {
        self.buckets.wait_time(key, 0, now)
    }

    /// Takes all the tokens or none. The error is the time to wait.
    #[inline]
    pub fn take(&self, key: Key, tokens: u64, now: Micros) -> Result<(), Micros> {
        let (cost, held) = (tokens * self.buckets.cost, self.held(key));
        if held >= cost {
            self.balance(key).picos.set(held - cost);
            return Ok(());
        }
        let need = (cost - held).div_ceil(PICOS_PER_MICRO);
        let want = match self.can_store(key, now) {
            true => need.max(self.buckets.lease_size),
            false => need,
        };
        let taken = self.buckets.take(key, need, want, now)?;
        self.store(key, held + taken * PICOS_PER_MICRO - cost, now);
        Ok(())
    }

    /// Takes the tokens even if they are not available yet, and returns the wait until they are.
    pub fn reserve(&self, key: Key, tokens: u64, now: Micros) -> Micros {
        if self.take(key, tokens, now).is_ok() {
            return 0;
        }
        let short = tokens * self.buckets.cost - self.held(key);
        let amount = short.div_ceil(PICOS_PER_MICRO);
        self.store(key, amount * PICOS_PER_MICRO - short, now);
        self.buckets.reserve(key, amount, now)
    }

    #[inline]
    fn balance(&self, key: Key) -> &LocalBalance {
        &self.balances[key.index_in(LOCAL_BALANCES)]
    }

    #[inline]
    fn held(&self, key: Key) -> u64 {
        let balance = self.balance(key);
        match balance.key.get() == key {
            true => balance.picos.get(),
            false => 0,
        }
    }

    fn can_store(&self, key: Key, now: Micros) -> bool {
        let balance = self.balance(key);
        balance.key.get() == key || balance.expires_at.get() <= now
    }

    fn store(&self, key: Key, picos: u64, now: Micros) {
        if self.can_store(key, now) {
            let balance = self.balance(key);
            balance.key.set(key);
            balance.picos.set(picos);
            balance.empty_until.set(0);
            balance.expires_at.set(now + BALANCE_TTL);
        }
    }
}

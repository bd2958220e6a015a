//! One worker's usage counters for one site, gate or key.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Instant;

use http::StatusCode;
use menshen_exchange::CacheOutcome;
use menshen_metrics::{Count, Histogram, Outcome, Tally};

pub struct Account {
    pub(super) tally: Tally,
    /// The time to each stream's first data. Only sites have it.
    pub(super) first_data: Option<Histogram>,
    /// Up to when the open streams' time has been counted.
    settled: Cell<Instant>,
}

impl Account {
    pub(super) fn new(tally: Tally, first_data: Option<Histogram>) -> Rc<Self> {
        Rc::new(Self {
            tally,
            first_data,
            settled: Instant::now().into(),
        })
    }

    #[inline]
    pub(super) fn count_status(&self, status: StatusCode) {
        let class = match status.as_u16() {
            ..200 => Count::Status1xx,
            200..300 => Count::Status2xx,
            300..400 => Count::Status3xx,
            400..500 => Count::Status4xx,
            _ => Count::Status5xx,
        };
        self.tally.add(class, 1);
    }

    #[inline]
    pub(super) fn count_cache(&self, cache: Option<CacheOutcome>) {
        match cache {
            Some(CacheOutcome::Hit) => self.tally.add(Count::CacheHits, 1),
            Some(CacheOutcome::Stale) => self.tally.add(Count::CacheStale, 1),
            Some(CacheOutcome::Miss) => self.tally.add(Count::CacheMisses, 1),
            Some(CacheOutcome::Bypass) => self.tally.add(Count::CacheBypasses, 1),
            None => {}
        }
    }

    pub(super) fn settle(&self, now: Instant) {
        let open = self.tally.get(Count::StreamsOpen);
        let elapsed = now - self.settled.replace(now);
        if open > 0 {
            (self.tally).add(Count::StreamMicros, open * elapsed.as_micros() as u64);
        }
    }

    pub(super) fn stream_opened(&self, now: Instant) {
        self.settle(now);
        self.tally.add(Count::StreamsOpen, 1);
    }

    pub(super) fn stream_ended(&self, now: Instant, outcome: Outcome) {
        self.settle(now);
        (self.tally).set(Count::StreamsOpen, self.tally.get(Count::StreamsOpen) - 1);
        self.tally.add(outcome.count(), 1);
    }
}

/// The accounts that a request is counted in: its site, and its gate or key if it has one.
#[derive(Clone)]
pub(super) struct Payers {
    pub site: Rc<Account>,
    /// The gate, or the key.
    pub holder: Option<Rc<Account>>,
}

impl Payers {
    pub fn add(&self, count: Count, amount: u64) {
        self.each(|account| account.tally.add(count, amount));
    }

    pub fn each(&self, act: impl Fn(&Account)) {
        act(&self.site);
        if let Some(holder) = &self.holder {
            act(holder);
        }
    }
}

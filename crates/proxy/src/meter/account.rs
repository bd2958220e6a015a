//! One worker's usage counters for one site, gate or key.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Instant;

use http::StatusCode;
use menshen_exchange::CacheOutcome;
use menshen_metrics::{Count, Histogram, Outcome, UsageShard};

pub struct Account {
    pub(super) usage: UsageShard,
    /// The time to each stream's first data. Only sites have it.
    pub(super) first_event_latency: Option<Histogram>,
    /// Up to when the open streams' time has been counted.
    accrued_until: Cell<Instant>,
}

impl Account {
    pub(super) fn new(usage: UsageShard, first_event_latency: Option<Histogram>) -> Rc<Self> {
        Rc::new(Self {
            usage,
            first_event_latency,
            accrued_until: Instant::now().into(),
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
        self.usage.add(class, 1);
    }

    #[inline]
    pub(super) fn count_cache(&self, cache: Option<CacheOutcome>) {
        match cache {
            Some(CacheOutcome::Hit) => self.usage.add(Count::CacheHits, 1),
            Some(CacheOutcome::Stale) => self.usage.add(Count::CacheStale, 1),
            Some(CacheOutcome::Miss) => self.usage.add(Count::CacheMisses, 1),
            Some(CacheOutcome::Bypass) => self.usage.add(Count::CacheBypasses, 1),
            None => {}
        }
    }

    pub(super) fn accrue_stream_time(&self, now: Instant) {
        let open = self.usage.get(Count::StreamsOpen);
        let elapsed = now - self.accrued_until.replace(now);
        if open > 0 {
            (self.usage).add(Count::StreamMicros, open * elapsed.as_micros() as u64);
        }
    }

    pub(super) fn stream_opened(&self, now: Instant) {
        self.accrue_stream_time(now);
        self.usage.add(Count::StreamsOpen, 1);
    }

    pub(super) fn stream_ended(&self, now: Instant, outcome: Outcome) {
        self.accrue_stream_time(now);
        (self.usage).set(Count::StreamsOpen, self.usage.get(Count::StreamsOpen) - 1);
        self.usage.add(outcome.count(), 1);
    }
}

/// The accounts that a request is counted in: its site, and its gate or key if it has one.
#[derive(Clone)]
pub(super) struct RequestAccounts {
    pub site: Rc<Account>,
    /// The gate, or the key.
    pub principal: Option<Rc<Account>>,
}

impl RequestAccounts {
    pub fn add(&self, count: Count, amount: u64) {
        self.for_each(|account| account.usage.add(count, amount));
    }

    pub fn for_each(&self, act: impl Fn(&Account)) {
        act(&self.site);
        if let Some(principal) = &self.principal {
            act(principal);
        }
    }
}

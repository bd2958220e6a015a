//! The retry policy and its budget.

use std::cell::Cell;

use menshen_exchange::Failure;
use menshen_metrics::{Counter, Metrics, ORIGIN_RETRIES};

/// How many times an unprocessed request is resent to the same origin.
const MAX_RESENDS: usize = 2;
/// Retries that a route may save up on one worker: enough for all requests on a failing origin.
const MAX_BALANCE: f64 = 1000.0;

/// An attempt that got no response.
pub struct FailedAttempt {
    pub failure: Failure,
    pub cause: FailureCause,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FailureCause {
    /// No connection was obtained: connecting failed, or the pool was full.
    Unsent,
    /// The origin reported that it did not process the request, or closed before it arrived.
    Unread,
    /// A reused connection closed during the request, as idle ones do (RFC 9112 §9.3.1).
    Stale,
    /// A new connection closed during the request.
    Broken,
    /// The uplink failed, before or after the request was sent.
    UplinkDown {
        sent: bool,
    },
    NotRetryable,
}

#[derive(Debug, PartialEq)]
pub enum RetryTarget {
    SameOrigin,
    AnotherOrigin,
}

/// One thread's retry metrics.
#[derive(Clone, Default)]
pub struct RetryCounters {
    unread: Counter,
    idempotent: Counter,
    over_budget: Counter,
}

impl RetryCounters {
    pub fn new(metrics: &Metrics) -> Self {
        let counter = |kind| metrics.counter(ORIGIN_RETRIES, &[("kind", kind)]);
        Self {
            unread: counter("unread"),
            idempotent: counter("idempotent"),
            over_budget: counter("over_budget"),
        }
    }
}

/// Keeps retries from multiplying the load on origins that are already failing.
pub struct RetryBudget {
    balance: Cell<f64>,
    ratio: f64,
    max_retries: usize,
    counters: RetryCounters,
}

/// The retries that one request has used.
#[derive(Default)]
pub struct RetryCount {
    resends: usize,
    retries: usize,
}

impl RetryBudget {
    pub fn new(settings: &proxy_config::Upstream, counters: RetryCounters) -> Self {
        Self {
            balance: if settings.retry_budget > 0.0 {
                MAX_BALANCE
            } else {
                0.0
            }
            .into(),
            ratio: settings.retry_budget,
            max_retries: settings.retries,
            counters,
        }
    }

    /// Call this once for each request.
    pub fn deposit(&self) -> RetryCount {
        self.balance
            .update(|balance| MAX_BALANCE.min(balance + self.ratio));
        RetryCount::default()
    }

    /// Decides whether and where to retry a request whose body can be replayed.
    pub fn retry(
        &self,
        spent: &mut RetryCount,
        cause: FailureCause,
        idempotent: bool,
        has_another: bool,
    ) -> Option<RetryTarget> {
        let elsewhere = has_another.then_some(RetryTarget::AnotherOrigin);
        let (retry, is_free) = match cause {
            FailureCause::Unread | FailureCause::UplinkDown { sent: false }
                if spent.resends < MAX_RESENDS =>
            {
                spent.resends += 1;
                (RetryTarget::SameOrigin, true)
            }
            FailureCause::Unsent
            | FailureCause::Unread
            | FailureCause::UplinkDown { sent: false } => (elsewhere?, true),
            FailureCause::Stale | FailureCause::UplinkDown { sent: true } => {
                (RetryTarget::SameOrigin, false)
            }
            FailureCause::Broken => (elsewhere?, false),
            FailureCause::NotRetryable => return None,
        };
        if is_free {
            self.counters.unread.increment();
            return Some(retry);
        }
        if !idempotent || spent.retries >= self.max_retries {
            return None;
        }
        if self.balance.get() < 1.0 {
            self.counters.over_budget.increment();
            return None;
        }
        self.balance.update(|balance| balance - 1.0);
        spent.retries += 1;
        self.counters.idempotent.increment();
        Some(retry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn when_every_request_breaks_retries_fall_to_their_share_and_unsent_ones_stay_free() {
        let settings = proxy_config::Upstream::from_origin("http://a".parse().unwrap());
        let budget = RetryBudget::new(&settings, RetryCounters::default());
        let retries = |requests, cause| -> usize {
            let one = |_| {
                let mut spent = budget.deposit();
                (0..3)
                    .map_while(|_| budget.retry(&mut spent, cause, true, true))
                    .count()
            };
            (0..requests).map(one).sum()
        };
        assert_eq!(retries(100, FailureCause::Broken), 200);
        retries(1000, FailureCause::Broken);
        assert!((199..=201).contains(&retries(1000, FailureCause::Broken)));
        assert_eq!(retries(100, FailureCause::Unsent), 300);
    }
}

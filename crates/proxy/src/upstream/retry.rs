//! The retry policy and its budget.

use std::cell::Cell;

use menshen_exchange::Failure;
use menshen_metrics::{Counter, Metrics, ORIGIN_RETRIES};

/// How many times an unprocessed request is resent to the same origin.
const RESENDS: usize = 2;
/// Retries that a route may save up on one worker: enough for all requests on a failing origin.
const RESERVE: f64 = 1000.0;

/// An attempt that got no response.
pub struct Miss {
    pub failure: Failure,
    pub cause: Cause,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cause {
    /// No connection could be made.
    Unsent,
    /// The origin reported that it did not process the request, or closed before it arrived.
    Unread,
    /// A reused connection closed during the request, as idle ones do (RFC 9112 §9.3.1).
    Stale,
    /// A new connection closed during the request.
    Broken,
    /// The uplink failed, before or after the request was sent.
    Cut {
        sent: bool,
    },
    Final,
}

#[derive(Debug, PartialEq)]
pub enum Again {
    SameOrigin,
    AnotherOrigin,
}

/// One thread's retry metrics.
#[derive(Clone, Default)]
pub struct Counters {
    unread: Counter,
    idempotent: Counter,
    over_budget: Counter,
}

impl Counters {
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
pub struct Budget {
    saved: Cell<f64>,
    share: f64,
    each: usize,
    counters: Counters,
}

/// The retries that one request has used.
#[derive(Default)]
pub struct Spent {
    resends: usize,
    retries: usize,
}

impl Budget {
    pub fn new(settings: &proxy_config::Upstream, counters: Counters) -> Self {
        Self {
            saved: if settings.retry_budget > 0.0 {
                RESERVE
            } else {
                0.0
            }
            .into(),
            share: settings.retry_budget,
            each: settings.retries,
            counters,
        }
    }

    /// Call this once for each request.
    pub fn earn(&self) -> Spent {
        self.saved.update(|saved| RESERVE.min(saved + self.share));
        Spent::default()
    }

    /// Decides whether and where to retry a request whose body can be replayed.
    pub fn again(
        &self,
        spent: &mut Spent,
        cause: Cause,
        idempotent: bool,
        has_another: bool,
    ) -> Option<Again> {
        let elsewhere = has_another.then_some(Again::AnotherOrigin);
        let (again, is_free) = match cause {
            Cause::Unread | Cause::Cut { sent: false } if spent.resends < RESENDS => {
                spent.resends += 1;
                (Again::SameOrigin, true)
            }
            Cause::Unsent | Cause::Unread | Cause::Cut { sent: false } => (elsewhere?, true),
            Cause::Stale | Cause::Cut { sent: true } => (Again::SameOrigin, false),
            Cause::Broken => (elsewhere?, false),
            Cause::Final => return None,
        };
        if is_free {
            self.counters.unread.increment();
            return Some(again);
        }
        if !idempotent || spent.retries >= self.each {
            return None;
        }
        if self.saved.get() < 1.0 {
            self.counters.over_budget.increment();
            return None;
        }
        self.saved.update(|saved| saved - 1.0);
        spent.retries += 1;
        self.counters.idempotent.increment();
        Some(again)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn when_every_request_breaks_retries_fall_to_their_share_and_unsent_ones_stay_free() {
        let settings = proxy_config::Upstream::of("http://a".parse().unwrap());
        let budget = Budget::new(&settings, Counters::default());
        let retries = |requests, cause| -> usize {
            let one = |_| {
                let mut spent = budget.earn();
                (0..3)
                    .map_while(|_| budget.again(&mut spent, cause, true, true))
                    .count()
            };
            (0..requests).map(one).sum()
        };
        assert_eq!(retries(100, Cause::Broken), 200);
        retries(1000, Cause::Broken);
        assert!((199..=201).contains(&retries(1000, Cause::Broken)));
        assert_eq!(retries(100, Cause::Unsent), 300);
    }
}

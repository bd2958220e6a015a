//! Which requests are sent again, and how many.

use std::cell::Cell;

use menshen_exchange::Failure;
use menshen_metrics::{Counter, Metrics, ORIGIN_RETRIES};

/// How often a request that no origin read goes to the same one again.
const RESENDS: usize = 2;
/// Retries that a route may save up on one worker: enough for all that a dying origin held.
const RESERVE: f64 = 1000.0;

/// An attempt that brought no response.
pub struct Miss {
    pub failure: Failure,
    pub cause: Cause,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cause {
    /// No connection could be had.
    Unsent,
    /// The origin said that it did not act on the request, or had closed before it came.
    Unread,
    /// A connection from the pool ended under it, as idle ones do (RFC 9112 §9.3.1).
    Stale,
    /// A new connection did.
    Broken,
    /// Its uplink died, before or after it was sent.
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

/// One thread's.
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

/// What one request has used.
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

    /// For each request.
    pub fn earn(&self) -> Spent {
        self.saved.update(|saved| RESERVE.min(saved + self.share));
        Spent::default()
    }

    /// For a request whose body can be replayed.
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

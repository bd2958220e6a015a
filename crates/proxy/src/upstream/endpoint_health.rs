//! One worker's view of one origin: its circuit breaker, slow start and latency. No I/O.

use std::time::Duration;

use proxy_config::Breaker;
use tokio::time::Instant;

/// Each failed trial request doubles the breaker's open time, up to this many times.
const DOUBLINGS: u32 = 3;
/// The fraction of its normal traffic that an origin gets when a slow start begins.
const FIRST_SHARE: f64 = 0.1;
/// A measured latency decays over this time, so that a slow origin is tried again.
const MEMORY: f64 = 10.0;
/// The least latency recorded for a failure, or an origin that fails quickly would look fastest.
const FAILURE_LATENCY: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fitness {
    /// Holds the fraction of its normal traffic that it may get.
    Ready(f64),
    Resting,
    /// It fails its health check.
    Sick,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Standing {
    failures: usize,
    open: Option<Open>,
    was_sick: bool,
    recovered: Option<Instant>,
    /// In seconds, and when it was measured.
    latency: Option<(f64, Instant)>,
}

#[derive(Debug, Clone, Copy)]
struct Open {
    since: Instant,
    next_trial: Instant,
    doublings: u32,
}

impl Standing {
    pub fn fitness(&mut self, healthy: bool, slow_start: Duration, now: Instant) -> Fitness {
        if std::mem::replace(&mut self.was_sick, !healthy) && healthy {
            self.recover(now);
        }
        self.recovered.take_if(|since| now - *since >= slow_start);
        match (self.open, self.recovered) {
            _ if !healthy => Fitness::Sick,
            (Some(open), _) if now < open.next_trial => Fitness::Resting,
            (None, Some(since)) => {
                Fitness::Ready((now - since).div_duration_f64(slow_start).max(FIRST_SHARE))
            }
            _ => Fitness::Ready(1.0),
        }
    }

    /// If this request is the breaker's trial, later ones must wait for the next trial.
    pub fn begin(&mut self, breaker: &Breaker, now: Instant) {
        if let Some(open) = self.open.as_mut().filter(|open| now >= open.next_trial) {
            open.doublings = DOUBLINGS.min(open.doublings + 1);
            open.next_trial = now + breaker.rest * (1 << open.doublings);
        }
    }

    pub fn succeeded(&mut self, began: Instant, now: Instant) {
        self.measure(now - began, now);
        match self.open {
            Some(open) if began >= open.since => self.recover(now),
            Some(_) => {}
            None => self.failures = 0,
        }
    }

    /// Whether this opened the breaker.
    pub fn failed(&mut self, breaker: &Breaker, began: Instant, now: Instant) -> bool {
        self.measure((now - began).max(FAILURE_LATENCY), now);
        self.failures = self.failures.saturating_add(1);
        let opens = self.open.is_none() && self.failures >= breaker.failures;
        if opens {
            self.open = Some(Open {
                since: now,
                next_trial: now + breaker.rest,
                doublings: 0,
            });
        }
        opens
    }

    /// In seconds, to a response's head.
    pub fn latency(&self, now: Instant) -> f64 {
        (self.latency).map_or(0.0, |(time, at)| {
            time * (-(now - at).as_secs_f64() / MEMORY).exp()
        })
    }

    fn measure(&mut self, time: Duration, now: Instant) {
        let sample = time.as_secs_f64();
        let smoothed = match self.latency {
            // After a long pause, the new sample outweighs the old average.
            Some((old, at)) => {
                let kept = (-(now - at).as_secs_f64()).exp().min(0.875);
                kept * old + (1.0 - kept) * sample
            }
            None => sample,
        };
        self.latency = Some((smoothed, now));
    }

    fn recover(&mut self, now: Instant) {
        (self.failures, self.open, self.recovered) = (0, None, Some(now));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const RAMP: Duration = Duration::from_secs(10);

    #[test]
    fn failures_in_a_row_open_it_and_one_trial_brings_it_slowly_back() {
        let (mut standing, breaker, start) =
            (Standing::default(), Breaker::default(), Instant::now());
        let at = |seconds| start + seconds * SECOND;
        (0..4).for_each(|_| assert!(!standing.failed(&breaker, start, start)));
        standing.succeeded(start, start);
        let opened = [(); 6].map(|()| standing.failed(&breaker, start, at(1)));
        assert_eq!(opened, [false, false, false, false, true, false]);

        // A request sent before the breaker opened does not close it.
        standing.succeeded(start, at(2));
        assert_eq!(standing.fitness(true, RAMP, at(5)), Fitness::Resting);
        assert_eq!(standing.fitness(true, RAMP, at(6)), Fitness::Ready(1.0));
        standing.begin(&breaker, at(6));
        standing.failed(&breaker, at(6), at(6));
        assert_eq!(standing.fitness(true, RAMP, at(15)), Fitness::Resting);

        standing.begin(&breaker, at(16));
        standing.succeeded(at(16), at(16));
        let shares = [16, 21, 26].map(|second| standing.fitness(true, RAMP, at(second)));
        assert_eq!(shares, [0.1, 0.5, 1.0].map(Fitness::Ready));
    }

    #[test]
    fn passing_the_health_check_again_begins_a_slow_start() {
        let (mut standing, now) = (Standing::default(), Instant::now());
        assert_eq!(standing.fitness(false, RAMP, now), Fitness::Sick);
        assert_eq!(standing.fitness(true, RAMP, now), Fitness::Ready(0.1));
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn whatever_has_happened_an_origin_is_tried_again_within_the_longest_rest(
            steps in prop::collection::vec((0..20u32, any::<bool>()), 0..80),
        ) {
            let (mut standing, breaker, mut now) = (Standing::default(), Breaker::default(), Instant::now());
            for (pause, succeeds) in steps {
                now += pause * SECOND;
                standing.begin(&breaker, now);
                match succeeds {
                    true => standing.succeeded(now, now),
                    false => drop(standing.failed(&breaker, now, now)),
                }
                let later = standing.clone().fitness(true, RAMP, now + 8 * breaker.rest);
                prop_assert_eq!(later, Fitness::Ready(1.0));
            }
        }
    }
}

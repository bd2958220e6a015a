//! One worker's view of one origin: its circuit breaker, slow start and latency. No I/O.

use std::time::Duration;

use proxy_config::Breaker;
use tokio::time::Instant;

/// Each failed trial request doubles the breaker's open time, up to this many times.
const MAX_DOUBLINGS: u32 = 3;
/// The fraction of its normal traffic that an origin gets when a slow start begins.
const SLOW_START_SHARE: f64 = 0.1;
/// A measured latency decays over this time, so that a slow origin is tried again.
const LATENCY_DECAY_SECONDS: f64 = 10.0;
/// The least latency recorded for a failure, or an origin that fails quickly would look fastest.
const FAILURE_LATENCY: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Availability {
    /// Holds the fraction of its normal traffic that it may get.
    Ready(f64),
    BreakerOpen,
    /// It fails its health check.
    Unhealthy,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct EndpointHealth {
    failures: usize,
    open: Option<OpenBreaker>,
    was_unhealthy: bool,
    recovered: Option<Instant>,
    /// In seconds, and when it was measured.
    latency: Option<(f64, Instant)>,
}

#[derive(Debug, Clone, Copy)]
struct OpenBreaker {
    since: Instant,
    next_trial: Instant,
    doublings: u32,
}

impl EndpointHealth {
    pub fn availability(
        &mut self,
        healthy: bool,
        slow_start: Duration,
        now: Instant,
    ) -> Availability {
        if std::mem::replace(&mut self.was_unhealthy, !healthy) && healthy {
            self.recover(now);
        }
        self.recovered.take_if(|since| now - *since >= slow_start);
        match (self.open, self.recovered) {
            _ if !healthy => Availability::Unhealthy,
            (Some(open), _) if now < open.next_trial => Availability::BreakerOpen,
            (None, Some(since)) => Availability::Ready(
                (now - since)
                    .div_duration_f64(slow_start)
                    .max(SLOW_START_SHARE),
            ),
            _ => Availability::Ready(1.0),
        }
    }

    /// If this request is the breaker's trial, later ones must wait for the next trial.
    pub fn on_request(&mut self, breaker: &Breaker, now: Instant) {
        if let Some(open) = self.open.as_mut().filter(|open| now >= open.next_trial) {
            open.doublings = MAX_DOUBLINGS.min(open.doublings + 1);
            open.next_trial = now + breaker.cooldown * (1 << open.doublings);
        }
    }

    pub fn on_success(&mut self, began: Instant, now: Instant) {
        self.record_latency(now - began, now);
        match self.open {
            Some(open) if began >= open.since => self.recover(now),
            Some(_) => {}
            None => self.failures = 0,
        }
    }

    /// Whether this opened the breaker.
    pub fn on_failure(&mut self, breaker: &Breaker, began: Instant, now: Instant) -> bool {
        self.record_latency((now - began).max(FAILURE_LATENCY), now);
        self.failures = self.failures.saturating_add(1);
        let opens = self.open.is_none() && self.failures >= breaker.failures;
        if opens {
            self.open = Some(OpenBreaker {
                since: now,
                next_trial: now + breaker.cooldown,
                doublings: 0,
            });
        }
        opens
    }

    /// In seconds, to a response's head.
    pub fn latency(&self, now: Instant) -> f64 {
        (self.latency).map_or(0.0, |(time, at)| {
            time * (-(now - at).as_secs_f64() / LATENCY_DECAY_SECONDS).exp()
        })
    }

    fn record_latency(&mut self, time: Duration, now: Instant) {
        let sample = time.as_secs_f64();
        let smoothed = match self.latency {
            // After a long pause, the new sample outweighs the old average.
            Some((old, at)) => {
                let weight = (-(now - at).as_secs_f64()).exp().min(0.875);
                weight * old + (1.0 - weight) * sample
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
        let (mut health, breaker, start) = (
            EndpointHealth::default(),
            Breaker::default(),
            Instant::now(),
        );
        let at = |seconds| start + seconds * SECOND;
        (0..4).for_each(|_| assert!(!health.on_failure(&breaker, start, start)));
        health.on_success(start, start);
        let opened = [(); 6].map(|()| health.on_failure(&breaker, start, at(1)));
        assert_eq!(opened, [false, false, false, false, true, false]);

        // A request sent before the breaker opened does not close it.
        health.on_success(start, at(2));
        assert_eq!(
            health.availability(true, RAMP, at(5)),
            Availability::BreakerOpen
        );
        assert_eq!(
            health.availability(true, RAMP, at(6)),
            Availability::Ready(1.0)
        );
        health.on_request(&breaker, at(6));
        health.on_failure(&breaker, at(6), at(6));
        assert_eq!(
            health.availability(true, RAMP, at(15)),
            Availability::BreakerOpen
        );

        health.on_request(&breaker, at(16));
        health.on_success(at(16), at(16));
        let shares = [16, 21, 26].map(|second| health.availability(true, RAMP, at(second)));
        assert_eq!(shares, [0.1, 0.5, 1.0].map(Availability::Ready));
    }

    #[test]
    fn passing_the_health_check_again_begins_a_slow_start() {
        let (mut health, now) = (EndpointHealth::default(), Instant::now());
        assert_eq!(
            health.availability(false, RAMP, now),
            Availability::Unhealthy
        );
        assert_eq!(
            health.availability(true, RAMP, now),
            Availability::Ready(0.1)
        );
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn whatever_has_happened_an_origin_is_tried_again_within_the_longest_rest(
            steps in prop::collection::vec((0..20u32, any::<bool>()), 0..80),
        ) {
            let (mut health, breaker, mut now) = (EndpointHealth::default(), Breaker::default(), Instant::now());
            for (pause, succeeds) in steps {
                now += pause * SECOND;
                health.on_request(&breaker, now);
                match succeeds {
                    true => health.on_success(now, now),
                    false => drop(health.on_failure(&breaker, now, now)),
                }
                let later = health.clone().availability(true, RAMP, now + 8 * breaker.cooldown);
                prop_assert_eq!(later, Availability::Ready(1.0));
            }
        }
    }
}

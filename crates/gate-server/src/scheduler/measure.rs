//! The scheduler's moving estimates of demand, and of what an attempt costs.

use std::time::{Duration, Instant};

use super::INITIAL_COST;

/// The load's time constant: a burst shows within a deadline, and a single attempt does not.
const SMOOTHING: Duration = Duration::from_secs(1);
/// An estimate that rejects all work gets no new measurement, so it must expire.
pub(super) const ESTIMATE_TTL: Duration = Duration::from_secs(5);
/// Caps a sample, so that one stall of the machine does not reject the attempts after it.
const OUTLIER_FACTOR: u32 = 4;

/// Engine time requested per second, with exponential decay.
#[derive(Clone, Copy, Default)]
pub(super) struct Demand(Option<(f64, Instant)>);

impl Demand {
    pub fn at(self, now: Instant) -> f64 {
        self.0.map_or(0.0, |(rate, then)| {
            rate * (-(now - then).div_duration_f64(SMOOTHING)).exp()
        })
    }

    pub fn add(&mut self, cost: Duration, now: Instant) {
        self.0 = Some((self.at(now) + cost.div_duration_f64(SMOOTHING), now));
    }

    pub fn has_expired(self, now: Instant) -> bool {
        self.0.is_none_or(|(_, then)| now - then > ESTIMATE_TTL)
    }
}

/// A moving mean of the engine's time for one attempt.
#[derive(Clone, Copy, Default)]
pub(super) struct Cost(Option<(Duration, Instant)>);

impl Cost {
    pub fn at(self, now: Instant) -> Option<Duration> {
        let (cost, then) = self.0?;
        (now - then <= ESTIMATE_TTL).then_some(cost)
    }

    /// `usual` is the assumed cost when there is no estimate.
    pub fn observe(&mut self, spent: Duration, usual: Duration, now: Instant) {
        let known = self.at(now).unwrap_or(usual);
        let spent = spent.min((known.max(usual) * OUTLIER_FACTOR).max(INITIAL_COST));
        self.0 = Some(((known * 3 + spent) / 4, now));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_run_of_cheap_attempts_an_ordinary_one_is_not_taken_for_a_stall() {
        let (mut cost, now) = (Cost::default(), Instant::now());
        let (cheap, ordinary) = (Duration::from_micros(10), Duration::from_millis(8));
        cost.observe(cheap, cheap, now);
        (0..3).for_each(|_| cost.observe(ordinary, cheap, now));
        assert!(cost.at(now).unwrap() > ordinary / 2);
    }
}

//! What the scheduler has measured: how long a gate's attempts take, and how much is being asked.

use std::time::{Duration, Instant};

use super::FIRST_GUESS;

/// The load's memory: a burst shows within a deadline, and one attempt does not show.
const SMOOTHING: Duration = Duration::from_secs(1);
/// An estimate that refuses all work gets no new measurement, so it must lapse by itself.
pub(super) const LAPSE: Duration = Duration::from_secs(5);
/// One stall of the machine should not shut the door on everyone after it.
const OUTLIER: u32 = 4;

/// Engine time asked for, per second of late.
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

    pub fn has_lapsed(self, now: Instant) -> bool {
        self.0.is_none_or(|(_, then)| now - then > LAPSE)
    }
}

/// A moving mean of the engine's time for one attempt.
#[derive(Clone, Copy, Default)]
pub(super) struct Cost(Option<(Duration, Instant)>);

impl Cost {
    pub fn at(self, now: Instant) -> Option<Duration> {
        let (cost, then) = self.0?;
        (now - then <= LAPSE).then_some(cost)
    }

    /// `usual` is what is assumed where nothing is known.
    pub fn observe(&mut self, spent: Duration, usual: Duration, now: Instant) {
        let known = self.at(now).unwrap_or(usual);
        let spent = spent.min((known.max(usual) * OUTLIER).max(FIRST_GUESS));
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

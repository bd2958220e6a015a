//! Notices when the system's clock is stepped. Nobody here can tell which of the two times is right,
//! so for a day the store takes the more careful: nothing is erased early, and nothing that has ended
//! or is yet to begin opens a door.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};

/// Less is a correction.
const LEAST_STEP: SignedDuration = SignedDuration::from_mins(1);
const DOUBT: Duration = Duration::from_secs(86_400);
/// The start of 2026. A clock before it has not been set yet, as on a board with no battery.
const PLAUSIBLE: Timestamp = Timestamp::constant(1_767_225_600, 0);

#[derive(Clone, Copy)]
pub(super) struct StepWatch {
    trusted: (Timestamp, Instant),
    stepped_at: Option<Instant>,
}

impl StepWatch {
    pub fn new(wall: Timestamp, now: Instant) -> Self {
        Self {
            trusted: (wall, now),
            stepped_at: None,
        }
    }

    /// How far the clock has been put forward, while that is in doubt.
    pub fn step(&mut self, wall: Timestamp, now: Instant) -> Option<SignedDuration> {
        let (then, since) = self.trusted;
        let step = wall.duration_since(then.checked_add(now - since).unwrap_or(wall));
        if step.abs() < LEAST_STEP
            || then < PLAUSIBLE
            || self.stepped_at.is_some_and(|at| now - at > DOUBT)
        {
            *self = Self::new(wall, now);
            return None;
        }
        if self.stepped_at.is_none() {
            self.stepped_at = Some(now);
            tracing::warn!(
                "the clock has jumped by {step:#}; for a day, or until a restart, validity and retention go by the more careful of the two times"
            );
        }
        Some(step)
    }
}

impl super::Db {
    /// What `now` would be without a recent step of the clock.
    pub(super) fn unstepped(&self, now: Timestamp) -> Option<Timestamp> {
        let step = self
            .steps
            .borrow_mut()
            .step(Timestamp::now(), Instant::now())?;
        now.checked_sub(step).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_is_doubted_for_a_day_or_until_it_is_undone() {
        let start = Instant::now();
        let hours = |watch: &mut StepWatch, shown: i64, passed: u64| {
            let wall = PLAUSIBLE + SignedDuration::from_hours(shown);
            watch
                .step(wall, start + Duration::from_secs(3600 * passed))
                .map(|step| step.as_hours())
        };
        let mut watch = StepWatch::new(PLAUSIBLE, start);
        let readings = [
            (1, 1),
            (102, 2),
            (3, 3),
            (2, 10),
            (26, 34),
            (27, 35),
            (28, 36),
        ];

        let steps = readings.map(|(shown, passed)| hours(&mut watch, shown, passed));

        assert_eq!(
            steps,
            [None, Some(100), None, Some(-8), Some(-8), None, None]
        );
        assert_eq!(
            hours(&mut StepWatch::new(Timestamp::UNIX_EPOCH, start), 5, 1),
            None
        );
    }
}

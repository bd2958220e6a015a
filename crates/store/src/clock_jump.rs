//! Detects jumps of the system clock, including a mismatch with the store's latest time at startup.
//! Either time may be right, so the store uses the safer: nothing is deleted early, and whoever
//! enters must be valid by both.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};

use crate::sql_types::Millis;
use crate::{Db, Store, StoreError};

/// A smaller change is an ordinary clock correction.
const MIN_JUMP: SignedDuration = SignedDuration::from_mins(1);
/// A gap of up to a long weekend at startup is not treated as a jump.
const MAX_EXPECTED_DOWNTIME: SignedDuration = SignedDuration::from_hours(4 * 24);
/// A jump back of up to this, or forward of up to `MAX_EXPECTED_DOWNTIME`, is accepted after a day.
const SMALL_JUMP_BACK: SignedDuration = SignedDuration::from_hours(1);
const DAY: Duration = Duration::from_secs(86_400);
/// The start of 2026. A clock before it has not been set yet, as on a board with no battery.
const EARLIEST_PLAUSIBLE: Timestamp = Timestamp::constant(1_767_225_600, 0);
/// How far the stored time may lag: while the store is busy, and while it is idle.
const SAVE_EVERY: [SignedDuration; 2] = [MIN_JUMP, SignedDuration::from_hours(1)];

#[derive(Clone, Copy)]
pub(super) struct ClockJumpDetector {
    trusted: (Timestamp, Instant),
    /// How far ahead of the trusted time the clock may be.
    slack: SignedDuration,
    doubted_since: Option<Instant>,
}

impl ClockJumpDetector {
    /// For startup, when the downtime is unknown.
    pub fn resuming(latest: Timestamp, now: Instant) -> Self {
        Self {
            slack: MAX_EXPECTED_DOWNTIME,
            ..Self::trusting(latest, now)
        }
    }

    fn trusting(wall: Timestamp, now: Instant) -> Self {
        Self {
            trusted: (wall, now),
            slack: MIN_JUMP,
            doubted_since: None,
        }
    }

    /// How far the clock is ahead of the trusted time, while a jump is unconfirmed.
    fn jump(&self, wall: Timestamp, now: Instant) -> Option<SignedDuration> {
        let (then, since) = self.trusted;
        let step = wall.duration_since(then.checked_add(now - since).unwrap_or(wall));
        let has_lasted = self.doubted_since.is_some_and(|at| now - at > DAY);
        let is_believed = (-MIN_JUMP..self.slack).contains(&step)
            || has_lasted && (-SMALL_JUMP_BACK..MAX_EXPECTED_DOWNTIME).contains(&step)
            || then < EARLIEST_PLAUSIBLE;
        (!is_believed).then_some(step)
    }

    fn advanced(self, wall: Timestamp, now: Instant) -> Self {
        match self.jump(wall, now) {
            None => Self::trusting(wall, now),
            Some(_) => Self {
                doubted_since: self.doubted_since.or(Some(now)),
                ..self
            },
        }
    }
}

/// The warning for the operator.
pub fn describe_clock_jump(step: SignedDuration) -> String {
    let size = match step.abs().as_mins() {
        minutes @ ..120 => format!("{minutes} minutes"),
        minutes @ ..2880 => format!("{} hours", minutes / 60),
        minutes => format!("{} days", minutes / 1440),
    };
    let way = if step.is_negative() {
        "behind"
    } else {
        "ahead of"
    };
    format!(
        "the clock is {size} {way} the store's latest time, so nothing is deleted early, and \
         whoever enters must be valid by both"
    )
}

impl Store {
    /// How far the clock is ahead of the store's time, while a jump is unconfirmed. Takes no lock.
    pub fn clock_jump(&self) -> Option<SignedDuration> {
        self.0.clock.load().jump(Timestamp::now(), Instant::now())
    }
}

impl Db {
    /// What `now` would be without the jump, while one is unconfirmed.
    pub(super) fn pre_jump_time(&self, now: Timestamp) -> Option<Timestamp> {
        let step = self.clock.load().jump(Timestamp::now(), Instant::now())?;
        now.checked_sub(step).ok()
    }

    /// Use it for a time from which a retention period is counted.
    pub(super) fn latest_plausible(&self, now: Timestamp) -> Timestamp {
        self.pre_jump_time(now).map_or(now, |other| other.max(now))
    }

    /// Use it to decide that something has expired.
    pub fn earliest_plausible(&self, now: Timestamp) -> Timestamp {
        self.pre_jump_time(now).map_or(now, |other| other.min(now))
    }

    pub(super) fn latest_time(&self) -> Result<Timestamp, StoreError> {
        self.query_one("SELECT latest FROM clock", [], |row| {
            Ok(row.get::<_, Millis>(0)?.0)
        })
    }

    /// The writer calls it on every maintenance tick.
    pub(super) fn watch_clock(&self, is_idle: bool) -> Result<(), StoreError> {
        let (before, wall, now) = (**self.clock.load(), Timestamp::now(), Instant::now());
        let watch = before.advanced(wall, now);
        self.clock.store(Arc::new(watch));
        let step = watch.jump(wall, now);
        if let (None, Some(step)) = (before.doubted_since, step) {
            let doubt = describe_clock_jump(step);
            tracing::error!(
                "{doubt}; set the clock, or if it is right, run `menshen clock --confirm`"
            );
        }
        let trusted = step
            .and_then(|it| wall.checked_sub(it).ok())
            .unwrap_or(wall);
        let latest = self.latest_time()?;
        match trusted.duration_since(latest).abs() >= SAVE_EVERY[usize::from(is_idle)] {
            true => self.save_time(trusted),
            false => Ok(()),
        }
    }

    /// Called when an operator confirms that the clock is right.
    pub fn trust_clock(&self) -> Result<(), StoreError> {
        let wall = Timestamp::now();
        self.save_time(wall)?;
        self.clock
            .store(Arc::new(ClockJumpDetector::trusting(wall, Instant::now())));
        Ok(())
    }

    pub(super) fn save_time(&self, time: Timestamp) -> Result<(), StoreError> {
        self.execute("UPDATE clock SET latest = ?", [Millis(time)])
            .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each reading is the hour that the clock shows, and the hours that have passed.
    fn steps<const N: usize>(latest: Timestamp, readings: [(i64, u64); N]) -> [Option<i64>; N] {
        let start = Instant::now();
        let mut watch = ClockJumpDetector::resuming(latest, start);
        readings.map(|(shown, passed)| {
            let wall = EARLIEST_PLAUSIBLE + SignedDuration::from_hours(shown);
            let now = start + Duration::from_secs(3600 * passed);
            watch = watch.advanced(wall, now);
            watch.jump(wall, now).map(|step| step.as_hours())
        })
    }

    #[test]
    fn a_small_step_is_doubted_for_a_day_and_a_large_one_until_it_is_undone() {
        let small = steps(EARLIEST_PLAUSIBLE, [(1, 1), (12, 2), (36, 26), (37, 27)]);
        assert_eq!(small, [None, Some(10), Some(10), None]);
        let far = steps(
            EARLIEST_PLAUSIBLE,
            [(1, 1), (202, 2), (300, 100), (101, 101)],
        );
        assert_eq!(far, [None, Some(200), Some(200), None]);
        let back = steps(EARLIEST_PLAUSIBLE, [(1, 1), (2, 10), (92, 100), (101, 101)]);
        assert_eq!(back, [None, Some(-8), Some(-8), None]);
    }

    #[test]
    fn a_start_may_follow_a_weekend_but_not_a_year_or_the_future() {
        assert_eq!(steps(EARLIEST_PLAUSIBLE, [(90, 0)]), [None]);
        assert_eq!(
            steps(EARLIEST_PLAUSIBLE, [(9000, 0), (9100, 100)]),
            [Some(9000); 2]
        );
        // The network's time comes an hour after the start, and the node was off for a night.
        assert_eq!(
            steps(EARLIEST_PLAUSIBLE, [(-9000, 0), (11, 1)]),
            [Some(-9000), None]
        );
        assert_eq!(steps(Timestamp::UNIX_EPOCH, [(5, 0)]), [None]);
    }
}

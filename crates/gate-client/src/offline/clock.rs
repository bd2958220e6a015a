//! Tracks the node's time with the monotonic clock, which cannot be set.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// How far a wall clock may have been corrected backwards across a restart.
const MAX_BACKWARD_STEP: SignedDuration = SignedDuration::from_secs(60);

/// The machine's clocks at one moment.
#[derive(Clone)]
pub struct ClockReading {
    boot: String,
    /// Includes time spent suspended.
    since_boot: SignedDuration,
    wall: Timestamp,
}

impl ClockReading {
    pub fn now() -> Self {
        static BOOT: std::sync::OnceLock<String> = std::sync::OnceLock::new();
        // Without an id, each start counts as a boot.
        let id = || {
            menshen_runtime::platform::boot_id().unwrap_or_else(|| fastrand::u128(..).to_string())
        };
        Self {
            boot: BOOT.get_or_init(id).clone(),
            since_boot: menshen_runtime::platform::since_boot()
                .try_into()
                .unwrap_or_default(),
            wall: Timestamp::now(),
        }
    }
}

/// The node's time at one reading. It is saved regularly, so it is also the latest time that the
/// gate has seen.
#[derive(Clone, Serialize, Deserialize)]
pub struct Clock {
    boot: String,
    since_boot: SignedDuration,
    time: Timestamp,
    /// How far the wall clock was ahead of that.
    pub skew: SignedDuration,
}

impl Clock {
    pub fn set(time: Timestamp, at: ClockReading) -> Self {
        Self {
            skew: at.wall.duration_since(time),
            boot: at.boot,
            since_boot: at.since_boot,
            time,
        }
    }

    /// `None` if the machine has restarted with its wall clock set back, so that any time may have
    /// passed.
    pub fn advance(&self, to: ClockReading) -> Option<Self> {
        let time = match to.boot == self.boot {
            true => self
                .time
                .checked_add(to.since_boot - self.since_boot)
                .ok()?,
            false => to
                .wall
                .checked_sub(self.skew)
                .ok()
                .filter(|time| time.duration_since(self.time) > -MAX_BACKWARD_STEP)?
                .max(self.time + to.since_boot),
        };
        Some(Self::set(time, to))
    }

    pub fn time(&self) -> Timestamp {
        self.time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(boot: &str, since_boot: i64, wall: i64) -> ClockReading {
        ClockReading {
            boot: boot.into(),
            since_boot: SignedDuration::from_secs(since_boot),
            wall: Timestamp::from_second(wall).unwrap(),
        }
    }

    #[test]
    fn no_setting_of_the_wall_clock_turns_the_time_back() {
        // The gate's own clock is 500 s slow.
        let synced = Clock::set(Timestamp::from_second(10_000).unwrap(), at("a", 100, 9_500));
        let time = |clock: &Clock, reading| clock.advance(reading).map(|it| it.time.as_second());

        assert_eq!(time(&synced, at("a", 400, 0)), Some(10_300));
        assert_eq!(time(&synced, at("a", 400, 99_999)), Some(10_300));
        assert_eq!(time(&synced, at("b", 20, 12_000)), Some(12_500));
        assert_eq!(time(&synced, at("b", 20, 9_490)), Some(10_020));
        assert_eq!(time(&synced, at("b", 20, 0)), None);
        let later = synced.advance(at("a", 5_100, 14_500)).unwrap();
        assert_eq!(time(&later, at("b", 20, 9_600)), None);
    }
}

//! Turns the peak profile on and off, by a local-time schedule or by load.

use std::fmt;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use menshen_runtime::time_zone::{UnknownTimeZone, node_time_zone};
use proxy_config::{Peak, Recognition};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PeakCause {
    Schedule,
    Load,
}

impl fmt::Display for PeakCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Schedule => "schedule",
            Self::Load => "load",
        })
    }
}

#[derive(Debug, Clone, Copy)]
enum Load {
    Usual,
    High,
    FallingSince(Timestamp),
}

#[derive(Debug, Clone)]
pub struct PeakProfile {
    config: Option<Peak>,
    time_zone: TimeZone,
    load: Load,
    cause: Option<PeakCause>,
}

impl PeakProfile {
    pub fn new(config: &Recognition) -> Result<Self, UnknownTimeZone> {
        Ok(Self {
            config: config.peak.clone(),
            time_zone: node_time_zone(config)?,
            load: Load::Usual,
            cause: None,
        })
    }

    /// `load` is the engine's recent utilisation. Returns why the profile is on, if it is.
    pub fn update(&mut self, now: Timestamp, load: f64) -> Option<PeakCause> {
        let peak = self.config.as_ref()?;
        self.load = match self.load {
            _ if peak.start_load.is_some_and(|start| load >= start) => Load::High,
            Load::Usual => Load::Usual,
            _ if load > peak.end_load => Load::High,
            // A clock that was set back starts the wait again, and does not lengthen it.
            Load::FallingSince(since) if since <= now => {
                match now.duration_since(since).unsigned_abs() >= peak.hold {
                    true => Load::Usual,
                    false => self.load,
                }
            }
            _ => Load::FallingSince(now),
        };
        let clock = self.time_zone.to_datetime(now);
        let day = clock.weekday().to_monday_zero_offset() as usize;
        let minute = clock.hour() as u16 * 60 + clock.minute() as u16;
        self.cause = match self.load {
            _ if peak.schedule.iter().any(|w| w.contains(day, minute)) => Some(PeakCause::Schedule),
            Load::Usual => None,
            _ => Some(PeakCause::Load),
        };
        self.cause
    }

    /// Its settings, while it is on.
    pub fn active(&self) -> Option<&Peak> {
        self.cause.and(self.config.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn profile(peak: Option<Peak>, time_zone: &str) -> Result<PeakProfile, UnknownTimeZone> {
        PeakProfile::new(&Recognition {
            peak,
            time_zone: Some(time_zone.into()),
            ..Recognition::default()
        })
    }

    fn by_load() -> PeakProfile {
        let peak = Peak {
            start_load: Some(0.8),
            end_load: 0.4,
            ..Peak::default()
        };
        profile(Some(peak), "UTC").unwrap()
    }

    fn second(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn the_schedule_follows_the_sites_wall_clock_through_daylight_saving() {
        let windows = ["mon-fri 07:30-09:00", "sun 02:00-03:00"];
        let peak = Peak {
            schedule: windows.map(|window| window.parse().unwrap()).into(),
            ..Peak::default()
        };
        let mut berlin = profile(Some(peak), "Europe/Berlin").unwrap();

        for (time, on) in [
            ("2026-03-27T06:29:59Z", false),
            ("2026-03-27T06:30:00Z", true),
            ("2026-03-28T06:30:00Z", false),
            // Two o'clock never comes on this Sunday, and Monday's rush is an hour earlier.
            ("2026-03-29T01:00:00Z", false),
            ("2026-03-30T05:30:00Z", true),
            ("2026-03-30T07:00:00Z", false),
            // It comes twice on this one.
            ("2026-10-25T00:30:00Z", true),
            ("2026-10-25T01:30:00Z", true),
        ] {
            let cause = berlin.update(time.parse().unwrap(), 1.0);
            assert_eq!(cause, on.then_some(PeakCause::Schedule), "{time}");
            assert_eq!(berlin.active().is_some(), on);
        }
    }

    #[test]
    fn it_is_off_by_default_and_a_wrong_time_zone_is_named() {
        assert_eq!(profile(None, "UTC").unwrap().update(second(0), 1.0), None);
        let error = profile(None, "Asia/Beijing").unwrap_err();
        assert!(error.to_string().contains("\"Asia/Beijing\""));
    }

    #[test]
    fn a_clock_that_is_set_back_does_not_keep_it_on() {
        let mut profile = by_load();
        for (time, load) in [(9_000, 0.9), (9_001, 0.0), (100, 0.0), (129, 0.0)] {
            assert_eq!(profile.update(second(time), load), Some(PeakCause::Load));
        }
        assert_eq!(profile.update(second(130), 0.0), None);
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn it_starts_at_the_upper_load_and_ends_after_a_whole_hold_at_the_lower(
            loads in prop::collection::vec(prop::sample::select(&[0.0, 0.1, 0.4, 0.5, 0.8]), 60),
        ) {
            let (mut profile, mut on) = (by_load(), false);
            for (step, &load) in loads.iter().enumerate() {
                let last_hold = &loads[step.saturating_sub(3)..=step];
                on = load >= 0.8 || (on && last_hold.iter().any(|load| *load > 0.4));
                prop_assert_eq!(profile.update(second(10 * step as i64), load).is_some(), on);
            }
        }
    }
}

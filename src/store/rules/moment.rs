//! An end of a person's validity: a whole day, a time on the site's clock, or an instant.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;

use crate::store::ids::json_text;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Moment {
    Day(Date),
    Clock(DateTime),
    Instant(Timestamp),
}

json_text!(
    Moment,
    "A day (2026-12-31), a time on the site's clock (2026-12-31T18:00), or one with an offset"
);

impl Moment {
    pub fn start(self, zone: &TimeZone) -> Timestamp {
        let clock = match self {
            Self::Day(day) => day.to_datetime(Time::midnight()),
            Self::Clock(clock) => clock,
            Self::Instant(instant) => return instant,
        };
        // Only the last days of the year 9999 fail.
        zone.to_timestamp(clock).unwrap_or(Timestamp::MAX)
    }

    /// A day lasts until its end.
    pub fn end(self, zone: &TimeZone) -> Timestamp {
        match self {
            Self::Day(day) => {
                (day.tomorrow()).map_or(Timestamp::MAX, |next| Self::Day(next).start(zone))
            }
            _ => self.start(zone),
        }
    }
}

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = || match text.contains(['T', 't', ' ']) {
            _ if !text.starts_with(|c: char| c.is_ascii_digit()) => None,
            true => (text.parse().map(Self::Instant).ok()).or(text.parse().map(Self::Clock).ok()),
            false => text.parse().map(Self::Day).ok(),
        };
        read().ok_or_else(|| {
            format!("{text:?} is not a date; write it like 2026-12-31 or 2026-12-31T18:00")
        })
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Day(day) => day.fmt(f),
            Self::Clock(clock) => clock.fmt(f),
            Self::Instant(instant) => instant.fmt(f),
        }
    }
}

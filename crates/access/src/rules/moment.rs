//! The start or end of a person's validity: a whole day, a local time, or an instant.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use menshen_text::dates::DateOrder;
use menshen_text::{dates, json_text};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Moment {
    Day(Date),
    Clock(DateTime),
    Instant(Timestamp),
}

json_text!(
    Moment,
    "A day (2026-12-31), a time on the campus's clock (2026-12-31T18:00), or one with an offset"
);

impl Moment {
    /// Midnight and 23:59 both mean the whole day, as they do in spreadsheets.
    pub fn from_datetime(clock: DateTime) -> Self {
        match (clock.hour(), clock.minute()) {
            (0, 0) | (23, 59) => Self::Day(clock.date()),
            _ => Self::Clock(clock),
        }
    }

    /// Accepts the date formats that people commonly write.
    pub fn parse_lenient(text: &str, order: Option<DateOrder>) -> Result<Self, String> {
        if let Ok(instant) = text.parse() {
            return Ok(Self::Instant(instant));
        }
        let (day, time) = dates::parse(text, order)?;
        Ok(time.map_or(Self::Day(day), |time| {
            Self::from_datetime(day.to_datetime(time))
        }))
    }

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
        // ISO 8601 is tried first: the store uses it, and its times must not round to a day.
        let standard = || match text.contains(['T', 't', ' ']) {
            _ if !text.starts_with(|c: char| c.is_ascii_digit()) => None,
            true => (text.parse().map(Self::Instant).ok()).or(text.parse().map(Self::Clock).ok()),
            false => text.parse().map(Self::Day).ok(),
        };
        standard().map_or_else(|| Self::parse_lenient(text, None), Ok)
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

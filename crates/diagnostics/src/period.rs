//! Parses the time period that a report covers.

use jiff::civil::DateTime;
use jiff::{Span, Timestamp, ZonedDateTime};

/// Whole minutes since 1970, from `first` up to but not including `end`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Period {
    pub(super) first: i64,
    pub(super) end: i64,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidPeriod {
    #[error(
        "{0:?} is not a time; write how long ago, as 90m or 7d, or a date, as 2026-12-01 or \
         2026-12-01T08:30, with an offset if it is not the node's"
    )]
    Unreadable(String),
    #[error("the period would begin at {0}; give a `since` that is before both `until` and now")]
    Backwards(Timestamp),
}

pub(super) fn minute_of(time: Timestamp) -> i64 {
    time.as_second().div_euclid(60)
}

pub(super) fn start_of(minute: i64) -> Timestamp {
    Timestamp::from_second(minute.saturating_mul(60)).unwrap_or(Timestamp::MAX)
}

impl Period {
    /// Rounds outward to whole minutes. `until` defaults to now.
    pub fn parse(
        since: &str,
        until: Option<&str>,
        now: &ZonedDateTime,
    ) -> Result<Self, InvalidPeriod> {
        let through_now = minute_of(now.timestamp()) + 1;
        let end = match until {
            Some(until) => (parse_time(until, now)?.as_second() + 59).div_euclid(60),
            None => through_now,
        };
        let (first, end) = (minute_of(parse_time(since, now)?), end.min(through_now));
        match first < end {
            true => Ok(Self { first, end }),
            false => Err(InvalidPeriod::Backwards(start_of(first))),
        }
    }

    pub fn since(self) -> Timestamp {
        start_of(self.first)
    }

    pub fn until(self) -> Timestamp {
        start_of(self.end)
    }
}

/// Parses a duration ago, a time today or a date, in the time zone of `now`.
pub fn parse_time(text: &str, now: &ZonedDateTime) -> Result<Timestamp, InvalidPeriod> {
    let written = text.trim();
    let local = |time: DateTime| time.to_zoned_datetime(now.time_zone().clone()).ok();
    let on_a_clock = written.contains(':') && !written.contains('-');
    let zoned = || match on_a_clock {
        // Read as a span, 8:30 would be eight and a half hours ago.
        true => local(
            now.date()
                .to_datetime(format!("{written:0>5}").parse().ok()?),
        ),
        false => (written.parse().ok().and_then(local))
            .or_else(|| now.checked_sub(written.parse::<Span>().ok()?.abs()).ok()),
    };
    // In a query, the `+` of an offset arrives as a space unless it was escaped.
    let unescaped = || {
        written
            .rsplit_once(' ')
            .and_then(|(time, offset)| format!("{time}+{offset}").parse().ok())
    };
    let absolute = written.parse::<Timestamp>().ok().or_else(unescaped);
    let spelt = || {
        let (day, time) = menshen_text::dates::parse(written, None).ok()?;
        local(day.to_datetime(time.unwrap_or_default()))
    };
    (absolute.or_else(|| Some(zoned().or_else(spelt)?.timestamp())))
        .ok_or_else(|| InvalidPeriod::Unreadable(text.chars().take(64).collect()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn now() -> ZonedDateTime {
        "2026-12-25T09:10:30+08:00[+08:00]".parse().unwrap()
    }

    #[test]
    fn times_are_read_in_the_nodes_zone_unless_they_name_another() {
        for (written, meant) in [
            ("90m", "2026-12-24T23:40:00Z"),
            ("2h ago", "2026-12-24T23:10:00Z"),
            ("7d", "2026-12-18T01:10:00Z"),
            ("8:30", "2026-12-25T00:30:00Z"),
            ("2026-12-01", "2026-11-30T16:00:00Z"),
            ("2026-12-01 08:30", "2026-12-01T00:30:00Z"),
            ("2026-12-01T08:30:59Z", "2026-12-01T08:30:00Z"),
            ("2026-12-01T08:30+01:00", "2026-12-01T07:30:00Z"),
            ("2026-12-01T08:30 01:00", "2026-12-01T07:30:00Z"),
        ] {
            let period = Period::parse(written, None, &now()).unwrap();
            assert_eq!(period.since().to_string(), meant, "{written}");
            assert_eq!(period.until().to_string(), "2026-12-25T01:11:00Z");
        }
    }

    #[test]
    fn two_periods_that_meet_share_no_minute() {
        let november = Period::parse("2026-11-01", Some("2026-12-01"), &now()).unwrap();
        let december = Period::parse("2026-12-01", Some("2027-01-01"), &now()).unwrap();
        assert_eq!(november.end, december.first);
        assert_eq!(
            Period::parse("1h", Some("2h"), &now()),
            Err(InvalidPeriod::Backwards(
                "2026-12-25T00:10:00Z".parse().unwrap()
            ))
        );
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn any_text_gives_a_period_that_runs_forwards_or_an_error(
            since in "[-+0-9:TZ ymdhé]{0,24}",
            until in proptest::option::of("[0-9]{1,12}[ydhms]|[0-9]{4}-[01][0-9]-[0-3][0-9]"),
        ) {
            if let Ok(period) = Period::parse(&since, until.as_deref(), &now()) {
                prop_assert!(period.since() < period.until());
            }
        }
    }
}

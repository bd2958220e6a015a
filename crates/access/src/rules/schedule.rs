//! The weekly hours at which a zone is open, in the campus's local time.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use jiff::civil::{Date, DateTime};
use menshen_text::json_text;
use proxy_config::{InvalidValue, TimeWindow};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Calendar, RuleId};

const MINUTES_IN_DAY: u16 = 24 * 60;

/// When a zone is open.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Schedule {
    pub id: RuleId,
    pub hours: Vec<Hours>,
    /// The holiday calendar. Null ignores holidays.
    pub calendar: Option<RuleId>,
}

impl Default for Schedule {
    fn default() -> Self {
        Self {
            id: RuleId::default(),
            hours: Vec::new(),
            calendar: Some(RuleId::default()),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Hours {
    written: String,
    window: TimeWindow,
}

json_text!(
    Hours,
    "mon-fri 08:00-19:00, sat,sun 22:00-06:00, or 09:00-17:00 for every day"
);

impl FromStr for Hours {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > 64 {
            return Err("days and times have at most 64 characters".to_owned());
        }
        let wrong = |it: InvalidValue| format!("{}; {}", it.problem, it.suggestion);
        Ok(Self {
            window: text.parse().map_err(wrong)?,
            written: text.trim().to_owned(),
        })
    }
}

impl fmt::Display for Hours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

/// Hours with their calendar.
#[derive(Debug, Clone, Default)]
pub struct Timetable {
    pub hours: Vec<Hours>,
    pub calendar: Calendar,
}

impl Timetable {
    pub fn is_open(&self, clock: DateTime) -> bool {
        self.is_open_under(&self.calendar, clock)
    }

    /// Ignores holidays.
    pub fn is_usually_open(&self, clock: DateTime) -> bool {
        self.is_open_under(&Calendar::default(), clock)
    }

    fn open_ranges(&self, calendar: &Calendar, date: Date) -> impl Iterator<Item = Range<u16>> {
        let day = calendar.effective_weekday(date);
        let windows = self.hours.iter().map(|hours| hours.window);
        let starting = windows.filter(move |window| day.is_some_and(|day| window.starts_on(day)));
        starting.map(|window| window.minutes())
    }

    fn is_open_under(&self, calendar: &Calendar, clock: DateTime) -> bool {
        let minute = clock.hour() as u16 * 60 + clock.minute() as u16;
        let holds =
            |date, minute| (self.open_ranges(calendar, date)).any(|open| open.contains(&minute));
        holds(clock.date(), minute)
            || (clock.date().yesterday()).is_ok_and(|date| holds(date, minute + MINUTES_IN_DAY))
    }
}

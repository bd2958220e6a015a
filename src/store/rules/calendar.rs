//! The days on which the week's pattern does not hold.

use std::fmt;
use std::str::FromStr;

use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::store::RuleId;
use crate::store::ids::json_text;

const DAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Calendar {
    pub id: RuleId,
    /// No hours start on these days.
    pub holidays: Vec<Holiday>,
    /// Make-up workdays. They win over a holiday.
    pub workdays: Vec<Workday>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Holiday {
    first: Date,
    last: Date,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Workday {
    date: Date,
    /// From 0 for Monday.
    like: usize,
}

json_text!(Holiday, "2026-10-01, or 2026-10-01..2026-10-07");
json_text!(
    Workday,
    "2026-10-10, which has Monday's hours, or 2026-10-10=fri"
);

impl Calendar {
    /// The day of the week whose hours the date has, from 0 for Monday. `None` on a holiday.
    pub fn day(&self, date: Date) -> Option<usize> {
        let is_holiday = |holiday: &Holiday| (holiday.first..=holiday.last).contains(&date);
        match self.workdays.iter().find(|day| day.date == date) {
            Some(day) => Some(day.like),
            None if self.holidays.iter().any(is_holiday) => None,
            None => Some(date.weekday().to_monday_zero_offset() as usize),
        }
    }
}

fn date(text: &str) -> Result<Date, String> {
    Some(crate::dates::day(text)?)
        .filter(|date| date.year() >= 1970)
        .ok_or_else(|| format!("{text:?} is before 1970"))
}

impl FromStr for Holiday {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once("..").unwrap_or((text, text));
        match (date(first)?, date(last)?) {
            (first, last) if first <= last => Ok(Self { first, last }),
            _ => Err(format!("{text:?} ends before it begins")),
        }
    }
}

impl FromStr for Workday {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (day, like) = text.split_once('=').unwrap_or((text, DAYS[0]));
        let known = (DAYS.iter()).position(|name| name.eq_ignore_ascii_case(like.trim()));
        Ok(Self {
            date: date(day)?,
            like: known.ok_or_else(|| format!("{like:?} is not one of {}", DAYS.join(", ")))?,
        })
    }
}

impl fmt::Display for Holiday {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.first == self.last {
            true => write!(f, "{}", self.first),
            false => write!(f, "{}..{}", self.first, self.last),
        }
    }
}

impl fmt::Display for Workday {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.date, DAYS[self.like])
    }
}

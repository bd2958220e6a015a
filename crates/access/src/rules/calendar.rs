//! Holidays and make-up workdays: the exceptions to the weekly pattern.

use std::fmt;
use std::str::FromStr;

use jiff::civil::Date;
use menshen_text::json_text;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::RuleId;

const DAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Calendar {
    pub id: RuleId,
    /// Hours that would start on these days do not apply.
    pub holidays: Vec<Holiday>,
    /// Make-up workdays. They take precedence over holidays.
    pub workdays: Vec<Workday>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Holiday {
    pub first: Date,
    pub last: Date,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Workday {
    pub date: Date,
    /// The weekday whose hours apply, from 0 for Monday.
    pub weekday: usize,
}

json_text!(Holiday, "2026-10-01, or 2026-10-01..2026-10-07");
json_text!(
    Workday,
    "2026-10-10, which has Monday's hours, or 2026-10-10=fri"
);

impl Calendar {
    /// The weekday whose hours apply on the date, from 0 for Monday. `None` on a holiday.
    pub fn effective_weekday(&self, date: Date) -> Option<usize> {
        let is_holiday = |holiday: &Holiday| (holiday.first..=holiday.last).contains(&date);
        match self.workdays.iter().find(|day| day.date == date) {
            Some(day) => Some(day.weekday),
            None if self.holidays.iter().any(is_holiday) => None,
            None => Some(date.weekday().to_monday_zero_offset() as usize),
        }
    }

    /// This calendar from `from` on, and `old` before it.
    pub fn effective_from(&self, from: Date, old: &Self) -> Self {
        let (mut joined, eve) = (old.within(Date::MIN, from), self.within(Date::MIN, from));
        if joined.first_difference(&eve).is_none() {
            return self.clone();
        }
        joined.add(&self.within(from, Date::MAX));
        joined
    }

    /// Merges `other` in. Its make-up workdays replace any on the same dates.
    pub fn add(&mut self, other: &Self) {
        self.holidays.extend(&other.holidays);
        self.holidays = self.merged_holidays();
        (self.workdays).retain(|own| other.workdays.iter().all(|it| it.date != own.date));
        self.workdays.extend(&other.workdays);
        self.workdays.sort_by_key(|it| it.date);
    }

    /// The entries in `start..end`.
    pub fn within(&self, start: Date, end: Date) -> Self {
        let clipped = self.holidays.iter().map(|it| Holiday {
            first: it.first.max(start),
            last: it.last.min(end.yesterday().unwrap_or(end)),
        });
        let workdays = self
            .workdays
            .iter()
            .filter(|it| (start..end).contains(&it.date));
        Self {
            id: self.id.clone(),
            holidays: clipped.filter(|it| it.first <= it.last).collect(),
            workdays: workdays.copied().collect(),
        }
    }

    pub fn first_difference(&self, other: &Self) -> Option<Date> {
        let boundaries = [self, other].into_iter().flat_map(|it| {
            let holidays = it.holidays.iter().map(|it| (it.first, it.last));
            let all = holidays.chain(it.workdays.iter().map(|it| (it.date, it.date)));
            all.flat_map(|(first, last)| [first, last.tomorrow().unwrap_or(last)])
        });
        boundaries
            .filter(|date| self.effective_weekday(*date) != other.effective_weekday(*date))
            .min()
    }

    fn merged_holidays(&self) -> Vec<Holiday> {
        let mut all = self.holidays.clone();
        all.sort_by_key(|it| it.first);
        all.dedup_by(|later, earlier| {
            let touches = later.first.yesterday().is_ok_and(|eve| eve <= earlier.last);
            if touches {
                earlier.last = earlier.last.max(later.last);
            }
            touches
        });
        all
    }
}

fn date(text: &str) -> Result<Date, String> {
    Some(menshen_text::dates::day(text)?)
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
            weekday: known.ok_or_else(|| format!("{like:?} is not one of {}", DAYS.join(", ")))?,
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
        write!(f, "{}={}", self.date, DAYS[self.weekday])
    }
}

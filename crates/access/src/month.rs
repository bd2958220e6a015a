//! A calendar month.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use jiff::civil::Date;
use menshen_text::json_text;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Month(Date);

json_text!(Month, "2026-12");
crate::sql::sql_text!(Month);

impl Month {
    pub fn containing(date: Date) -> Self {
        Self(date.first_of_month())
    }

    pub fn first(self) -> Date {
        self.0
    }

    pub fn last(self) -> Date {
        self.0.last_of_month()
    }

    pub fn dates(self) -> RangeInclusive<Date> {
        self.0..=self.last()
    }

    pub fn next(self) -> Option<Self> {
        self.last().tomorrow().ok().map(Self)
    }

    /// Each that has one of these days.
    pub fn overlapping(dates: &RangeInclusive<Date>) -> impl Iterator<Item = Self> + use<> {
        let last = *dates.end();
        std::iter::successors(Some(Self::containing(*dates.start())), |it| it.next())
            .take_while(move |it| it.0 <= last)
    }
}

impl FromStr for Month {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let first = menshen_text::dates::day(&format!("{text}-01")).ok();
        (first
            .filter(|it| it.day() == 1 && (1970..9000).contains(&it.year()))
            .map(Self))
        .ok_or_else(|| "write a month like 2026-12".to_owned())
    }
}

impl fmt::Display for Month {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.strftime("%Y-%m").fmt(f)
    }
}

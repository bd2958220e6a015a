//! Computes attendance: each person's days, from their punches and their shift. Nothing here does
//! I/O.

mod amendment;
mod day;
mod edit;
mod gaps;
mod minutes;
mod month;
mod pairing;
mod plan;
mod spans;
#[cfg(test)]
mod tests;
mod timesheet;

use std::ops::RangeInclusive;

pub use amendment::{Amendment, MAX_NOTE_CHARS};
pub use day::{Day, DayStatus, LocalTime};
pub use edit::{Edit, Half, LeaveOrder, LeaveSpan, leave_spans, parse_assignment};
pub use gaps::{CoverageGap, Doubt};
use jiff::civil::Date;
pub use minutes::{Figures, MINUTES};
pub use month::MonthRecords;
pub use plan::{AttendanceRules, DayKind};
pub use timesheet::{Adjustment, Attendance, Totals, adjustments};

pub fn each_day(dates: &RangeInclusive<Date>) -> impl Iterator<Item = Date> + use<> {
    let last = *dates.end();
    std::iter::successors(Some(*dates.start()), |it| it.tomorrow().ok())
        .take_while(move |it| *it <= last)
}

pub fn add_days(date: Date, days: i64) -> Date {
    date.saturating_add(jiff::SignedDuration::from_hours(24 * days))
}

//! Attendance: who came when, against their shift. Rules, punches and a date go in, and a day comes
//! out; only `report.rs` and `gaps.rs` read the store. An open month is worked out each time that it
//! is asked for, so a punch that comes late is in the next report.

mod amendment;
mod day;
mod edit;
mod export;
mod gaps;
pub mod import;
mod minutes;
mod month;
mod pairing;
mod plan;
mod report;
mod spans;
#[cfg(test)]
mod tests;
mod timesheet;

pub use amendment::{Amendment, MAX_NOTE_CHARS};
pub use day::{Day, DayStatus};
pub use edit::{Edit, Half, LeaveOrder, LeaveSpan, assignment_of, leave_spans};
pub use export::sheets;
pub use gaps::{Doubt, Gap};
pub use month::Facts;
pub use plan::{DayKind, Rulebook};
pub use report::{Alteration, Filter, Reporter};
pub use timesheet::Attendance;

use std::ops::RangeInclusive;

use jiff::civil::Date;

pub fn each_day(dates: &RangeInclusive<Date>) -> impl Iterator<Item = Date> + use<> {
    let last = *dates.end();
    std::iter::successors(Some(*dates.start()), |it| it.tomorrow().ok())
        .take_while(move |it| *it <= last)
}

fn add_days(date: Date, days: i64) -> Date {
    date.saturating_add(jiff::SignedDuration::from_hours(24 * days))
}

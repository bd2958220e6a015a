//! Cuts time into working days, so that a night shift's morning belongs to its evening.

use std::ops::Range;

use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::store::{Moment, Timetable};

const DAY: i32 = 24 * 60;
/// Where there is no shift to go by: as for 09:00 to 18:00.
const USUAL_BORDER: i32 = 4 * 60;
/// The least rest that is assumed beside a day off.
const REST: i32 = 6 * 60;

#[derive(Debug, Clone, PartialEq)]
pub struct Frame {
    pub date: Date,
    /// Its punches are those of this time.
    pub bounds: Range<Timestamp>,
    /// From the start of its first hours to the end of its last. `None` on a day off.
    pub due: Option<Range<Timestamp>>,
}

impl Frame {
    pub fn of(date: Date, shift: &Timetable, zone: &TimeZone) -> Self {
        let next = date.tomorrow().unwrap_or(date);
        let at = |date: Date, minute: i32| {
            let midnight = date.to_datetime(Time::midnight());
            let clock = midnight.saturating_add(SignedDuration::from_mins(minute.into()));
            Moment::Clock(clock).start(zone)
        };
        Self {
            date,
            bounds: at(date, border(shift, date))..at(next, border(shift, next)),
            due: span(shift, date).map(|due| at(date, due.start)..at(date, due.end)),
        }
    }
}

fn span(shift: &Timetable, date: Date) -> Option<Range<i32>> {
    let hours = shift
        .on(date)
        .map(|it| i32::from(it.start)..i32::from(it.end));
    hours.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
}

/// The minute at which the date's working day begins: two thirds through the rest before it, since
/// people stay later than they come early.
fn border(shift: &Timetable, date: Date) -> i32 {
    let before = date.yesterday().ok().and_then(|date| span(shift, date));
    let (end, start) = match (before, span(shift, date), shift.typical()) {
        (Some(before), Some(own), _) => (before.end - DAY, own.start),
        (Some(before), None, _) => (before.end - DAY, before.start.max(before.end - DAY + REST)),
        (None, Some(own), _) => ((own.end - DAY).min(own.start - REST), own.start),
        (None, None, Some(any)) => (i32::from(any.end) - DAY, any.start.into()),
        (None, None, None) => return USUAL_BORDER,
    };
    start - (start - end).max(0) / 3
}

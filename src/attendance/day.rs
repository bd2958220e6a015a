//! One person's working day, from its punches and its correction.

use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};
use serde::{Serialize, Serializer};
use utoipa::ToSchema;

use super::frame::Frame;
use crate::store::{Correction, Direction, Punch};

/// Punches with no direction that are this close are one person trying twice.
const SAME_PUNCH: SignedDuration = SignedDuration::from_mins(2);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DayStatus {
    Present,
    MissingIn,
    MissingOut,
    Absent,
    Excused,
    /// The day is not over.
    Open,
}

#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
pub struct Day {
    pub date: Date,
    pub status: DayStatus,
    /// Null on a day off.
    #[serde(serialize_with = "local")]
    pub due_in: Option<Timestamp>,
    #[serde(serialize_with = "local")]
    pub due_out: Option<Timestamp>,
    #[serde(serialize_with = "local")]
    pub first_in: Option<Timestamp>,
    #[serde(serialize_with = "local")]
    pub last_out: Option<Timestamp>,
    pub late_minutes: i64,
    pub early_minutes: i64,
    /// From the first in to the last out, breaks included.
    pub worked_minutes: i64,
    /// The note of its correction, if it has one.
    pub correction: Option<String>,
}

fn local<S: Serializer>(time: &Option<Timestamp>, to: S) -> Result<S::Ok, S::Error> {
    time.map(|time| crate::store::local_time(time, 0))
        .serialize(to)
}

impl Day {
    /// `None` if nothing was due and nothing happened.
    pub fn judge(
        frame: &Frame,
        punches: &[Punch],
        correction: Option<&Correction>,
        grace_minutes: i64,
        now: Timestamp,
    ) -> Option<Self> {
        let (first_in, last_out, came_back) = ends(frame, punches);
        let set_out = correction.and_then(|it| it.last_out);
        let set_in = correction.and_then(|it| it.first_in);
        let first_in = set_in.or(first_in);
        let last_out = set_out.or(last_out);
        let last_out = last_out.filter(|out| Some(*out) > first_in);
        let has_left = last_out.is_some() && (set_out.is_some() || !came_back);

        let is_over = now >= frame.bounds.end;
        let is_due_later = frame.due.as_ref().is_some_and(|due| now < due.end);
        let status = match (first_in.is_some(), has_left) {
            _ if correction.is_some_and(|it| it.excused) => DayStatus::Excused,
            (false, false) if frame.due.is_none() || now < frame.bounds.start => return None,
            _ if is_due_later => DayStatus::Open,
            (true, true) => DayStatus::Present,
            (true, false) if is_over => DayStatus::MissingOut,
            (true, false) => DayStatus::Open,
            (false, true) => DayStatus::MissingIn,
            (false, false) => DayStatus::Absent,
        };
        let (due_in, due_out) = frame.due.as_ref().map(|due| (due.start, due.end)).unzip();
        let minutes = |from: Option<Timestamp>, to: Option<Timestamp>| {
            // As the clock showed them: 09:00:59 is not late for 09:00, and 17:59:59 is early.
            let minute = |time: Timestamp| time.as_second().div_euclid(60);
            from.zip(to)
                .map_or(0, |(from, to)| minute(to) - minute(from))
        };
        let counted = |minutes| match minutes > grace_minutes && status != DayStatus::Excused {
            true => minutes,
            false => 0,
        };
        let left_at = last_out.filter(|_| has_left && !is_due_later);
        Some(Self {
            date: frame.date,
            status,
            due_in,
            due_out,
            first_in,
            last_out,
            late_minutes: counted(minutes(due_in, first_in)),
            early_minutes: counted(minutes(left_at, due_out)),
            worked_minutes: minutes(first_in, last_out),
            correction: correction.map(|it| it.note.clone()),
        })
    }
}

/// The first in and the last out, and whether they came in again after that.
fn ends(frame: &Frame, punches: &[Punch]) -> (Option<Timestamp>, Option<Timestamp>, bool) {
    let first = punches
        .iter()
        .find(|it| it.direction != Some(Direction::Out));
    let last = punches
        .iter()
        .rfind(|it| it.direction != Some(Direction::In));
    let (first, last) = match (first, last) {
        (Some(first), Some(last))
            if (first.direction, last.direction) == (None, None)
                && last.at.duration_since(first.at) < SAME_PUNCH =>
        {
            let is_late = (frame.due.as_ref()).is_some_and(|due| {
                first.at.duration_since(due.start) > due.end.duration_since(first.at)
            });
            match is_late {
                true => (None, Some(last)),
                false => (Some(first), None),
            }
        }
        ends => ends,
    };
    let came_back = punches
        .last()
        .is_some_and(|it| it.direction == Some(Direction::In));
    (first.map(|it| it.at), last.map(|it| it.at), came_back)
}

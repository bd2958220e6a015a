//! A person's days over a period, and their totals.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::Serialize;
use utoipa::ToSchema;

use super::day::{Day, DayStatus};
use super::frame::Frame;
use crate::store::{Db, GroupId, Person, PersonId, Profile, RuleId, Shift, StoreError, Timetable};

#[derive(Serialize, ToSchema)]
pub struct Attendance {
    pub id: PersonId,
    pub name: String,
    pub groups: Vec<GroupId>,
    pub shift: Option<RuleId>,
    pub totals: Totals,
    /// Those on which they were due or came.
    pub days: Vec<Day>,
}

#[derive(Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct Totals {
    pub days_due: i64,
    /// With any punch.
    pub days_present: i64,
    pub days_absent: i64,
    pub days_excused: i64,
    pub days_missing_punch: i64,
    pub days_late: i64,
    pub days_early: i64,
    pub late_minutes: i64,
    pub early_minutes: i64,
    pub worked_minutes: i64,
}

/// The shifts, with their working days laid out once for everyone.
pub struct Reporter<'a> {
    db: &'a Db,
    dates: RangeInclusive<Date>,
    shifts: Vec<(Shift, Vec<Frame>)>,
    without_shift: Vec<Frame>,
}

impl<'a> Reporter<'a> {
    pub fn new(db: &'a Db, dates: RangeInclusive<Date>) -> Result<Self, StoreError> {
        let frames = |hours: &Timetable| {
            let all = dates.start().series(jiff::Span::new().days(1));
            let all = all.take_while(|date| dates.contains(date));
            all.map(|date| Frame::of(date, hours, db.time_zone()))
                .collect()
        };
        let mut shifts = Vec::new();
        for shift in db.rules::<Shift>()? {
            let hours = db.timetable(shift.hours.clone(), shift.calendar.as_ref())?;
            shifts.push((shift, frames(&hours)));
        }
        Ok(Self {
            without_shift: frames(&Timetable::default()),
            db,
            dates,
            shifts,
        })
    }

    /// Their own shift, else their group's, else the one called `default`; and its working days.
    pub fn shift_of(&self, person: &Profile) -> (Option<&Shift>, &[Frame]) {
        let find = |is_it: &dyn Fn(&Shift) -> bool| self.shifts.iter().find(|(it, _)| is_it(it));
        let found = find(&|shift| Some(&shift.id) == person.shift.as_ref())
            .or_else(|| find(&|shift| !shift.groups.is_disjoint(&person.groups)))
            .or_else(|| find(&|shift| shift.id == RuleId::default()));
        found.map_or((None, &self.without_shift), |(it, frames)| {
            (Some(it), frames)
        })
    }

    pub fn attendance(&self, person: Person, now: Timestamp) -> Result<Attendance, StoreError> {
        let (shift, frames) = self.shift_of(&person.profile);
        let grace = shift.map_or(0, |shift| shift.grace_minutes.into());
        let corrections = self.db.corrections(person.key, &self.dates)?;
        let whole = frames.first().zip(frames.last());
        let whole = whole.map(|(first, last)| first.bounds.start..last.bounds.end);
        let punches = self.db.punches(person.key, whole.unwrap_or_default())?;
        let (mut rest, mut days) = (&punches[..], Vec::new());
        for frame in frames {
            let own;
            (own, rest) = rest.split_at(rest.partition_point(|it| it.at < frame.bounds.end));
            let correction = corrections.iter().rfind(|it| it.date == frame.date);
            let due =
                (frame.due.clone()).filter(|due| self.is_expected(&person.profile, due.start));
            let frame = Frame {
                due,
                ..frame.clone()
            };
            days.extend(Day::judge(&frame, own, correction, grace, now));
        }
        Ok(Attendance {
            shift: shift.map(|shift| shift.id.clone()),
            id: person.profile.id,
            name: person.profile.name,
            groups: person.profile.groups.into_iter().collect(),
            totals: Totals::of(&days),
            days,
        })
    }

    /// Only their dates count: a status has none, and says nothing of the past.
    fn is_expected(&self, person: &Profile, at: Timestamp) -> bool {
        let zone = self.db.time_zone();
        person.valid_from.is_none_or(|from| from.start(zone) <= at)
            && person.valid_until.is_none_or(|until| at < until.end(zone))
    }
}

impl Totals {
    fn of(days: &[Day]) -> Self {
        let sum = |of: fn(&Day) -> i64| days.iter().map(of).sum();
        let count = |is: fn(&Day) -> bool| days.iter().filter(|day| is(day)).count() as i64;
        Self {
            days_due: count(|day| day.due_in.is_some()),
            days_present: count(|day| day.first_in.or(day.last_out).is_some()),
            days_absent: count(|day| day.status == DayStatus::Absent),
            days_excused: count(|day| day.status == DayStatus::Excused),
            days_missing_punch: count(|day| {
                matches!(day.status, DayStatus::MissingIn | DayStatus::MissingOut)
            }),
            days_late: count(|day| day.late_minutes > 0),
            days_early: count(|day| day.early_minutes > 0),
            late_minutes: sum(|day| day.late_minutes),
            early_minutes: sum(|day| day.early_minutes),
            worked_minutes: sum(|day| day.worked_minutes),
        }
    }
}

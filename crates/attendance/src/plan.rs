//! The hours required of one person on one day, under the rules in effect on that day.

use std::collections::BTreeMap;

use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use menshen_access::{
    Assignment, BreakTime, Calendar, CampusId, Dated, MinuteRange, Moment, Profile, RuleId, Shift,
    ShiftHours, ShiftRecord, ZoneId,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::gaps::CoverageGap;
use crate::spans::{Span, Spans, minute};

const DAY: i64 = 24 * 60;
/// Used when there is no shift.
const DEFAULT_HOURS: MinuteRange = 9 * 60..18 * 60;
/// The minimum rest assumed next to a day off.
const MIN_REST_MINUTES: i64 = 6 * 60;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DayKind {
    Working,
    Rest,
    Holiday,
    /// They had no shift, or were not employed.
    #[default]
    Unscheduled,
}

/// Everything that a report depends on, besides each person's own records.
#[derive(Debug, Clone, Default)]
pub struct AttendanceRules {
    pub shifts: BTreeMap<RuleId, ShiftRecord>,
    pub calendars: BTreeMap<RuleId, Calendar>,
    pub time_zones: BTreeMap<CampusId, Dated<TimeZone>>,
    /// The campuses that each zone has belonged to, each with the time at which that ended.
    pub campuses: BTreeMap<ZoneId, Vec<(Timestamp, CampusId)>>,
    /// When each campus first had a gate that counts attendance.
    pub counting_began: BTreeMap<CampusId, Timestamp>,
    pub gaps: Vec<CoverageGap>,
}

#[derive(Debug, Clone)]
pub struct FloatingBreak {
    pub minutes: i64,
    pub after: i64,
    pub is_paid: bool,
}

#[derive(Debug, Clone)]
pub struct DayPlan {
    pub date: Date,
    pub campus: CampusId,
    pub time_zone: TimeZone,
    pub shift: Option<RuleId>,
    pub kind: DayKind,
    /// The hours in local time. Empty on a day off.
    pub parts: Vec<MinuteRange>,
    pub hours: Spans,
    /// From the shift's start to its end. On a day off, the hours that it would have had.
    pub usual: Span,
    /// When they must be there.
    pub core: Spans,
    /// Set for flexible hours.
    pub daily_minutes: Option<i64>,
    /// Unpaid breaks, including the gaps in a split shift.
    pub unpaid: Spans,
    pub paid: Spans,
    pub floating: Vec<FloatingBreak>,
    pub grace: i64,
    pub overtime_after: i64,
}

impl AttendanceRules {
    pub fn time_zone(&self, campus: &CampusId, date: Date) -> TimeZone {
        let zones =
            (self.time_zones.get(campus)).or_else(|| self.time_zones.get(&CampusId::default()));
        zones.map_or(TimeZone::UTC, |it| it.on(date).clone())
    }

    pub fn campus_of(&self, zone: &ZoneId, time: Timestamp) -> Option<&CampusId> {
        let all = self.campuses.get(zone)?;
        all.iter()
            .find(|(until, _)| time < *until)
            .or(all.last())
            .map(|(_, campus)| campus)
    }

    pub fn date_at(&self, campus: &CampusId, time: Timestamp) -> Date {
        let about = TimeZone::UTC.to_datetime(time).date();
        self.time_zone(campus, about).to_datetime(time).date()
    }

    /// Their own, else their group's, else the default.
    pub fn shift_of(&self, person: &Profile, date: Date) -> Option<&Shift> {
        let groups = person.groups_on(date);
        let all = || self.shifts.values().filter_map(|it| it.on(date));
        let named = |id: &RuleId| self.shifts.get(id)?.on(date);
        (person.shift_on(date).and_then(named))
            .or_else(|| all().find(|it| !it.groups.is_disjoint(groups)))
            .or_else(|| all().find(|it| it.default))
            .or_else(|| named(&RuleId::default()))
    }

    pub fn plan(
        &self,
        person: &Profile,
        date: Date,
        campus: CampusId,
        assignment: Option<&Assignment>,
    ) -> DayPlan {
        let named =
            assignment.and_then(|it| Some(self.shifts.get(it.shift.as_ref()?)?.on_or_latest(date)));
        let shift = named.or_else(|| self.shift_of(person, date));
        let calendar = shift.and_then(|it| self.calendars.get(it.calendar.as_ref()?));
        let own_weekday = date.weekday().to_monday_zero_offset() as usize;
        let weekday = calendar.map_or(Some(own_weekday), |it| it.effective_weekday(date));
        let (is_holiday, weekday) = (weekday.is_none(), weekday.unwrap_or(own_weekday));

        let usual = shift.map_or_else(|| vec![DEFAULT_HOURS], |it| it.usual_parts(date, weekday));
        let parts = match (assignment, shift) {
            (Some(given), _) => given.parts.clone().unwrap_or_else(|| usual.clone()),
            (None, Some(shift))
                if !is_holiday || shift.works_holidays.unwrap_or(shift.rota.is_some()) =>
            {
                shift.parts(date, weekday)
            }
            _ => Vec::new(),
        };
        let zone = self.time_zone(&campus, date);
        let place = |parts: &[MinuteRange]| {
            Spans::from_iter(parts.iter().map(|it| span_on(date, it, &zone)))
        };
        let hours = place(&parts);
        let basis = if parts.is_empty() { &usual } else { &parts };
        let pattern = place(basis);

        let (mut fixed, mut floating) = ([Vec::new(), Vec::new()], Vec::new());
        for rest in shift
            .iter()
            .flat_map(|it| &it.breaks)
            .filter(|it| it.week[weekday])
        {
            match rest.time {
                BreakTime::Fixed(ref part) => {
                    // A longer day's lunch is not taken from the end or start of a half day.
                    let is_for_longer_days = !is_between_work(part, basis)
                        && shift.is_some_and(|shift| {
                            (0..7)
                                .filter(|day| rest.week[*day])
                                .any(|day| is_between_work(part, &shift.usual_parts(date, day)))
                        });
                    if !is_for_longer_days {
                        fixed[usize::from(rest.is_paid)].push(place_break(part, basis));
                    }
                }
                BreakTime::Floating { minutes, after } => floating.push(FloatingBreak {
                    minutes: minutes.into(),
                    after: after.into(),
                    is_paid: rest.is_paid,
                }),
            }
        }
        let usual = pattern
            .hull()
            .unwrap_or_else(|| span_on(date, &DEFAULT_HOURS, &zone));
        let [unpaid, paid] = fixed.map(|parts| place(&parts).within(&usual));
        // Hours assigned for one day are never flexible.
        let flexible = shift.filter(|it| {
            it.daily_minutes.is_some()
                && !parts.is_empty()
                && (assignment.is_none() || named.is_some())
        });
        DayPlan {
            kind: match shift {
                _ if is_holiday => DayKind::Holiday,
                _ if !parts.is_empty() => DayKind::Working,
                None if assignment.is_none() => DayKind::Unscheduled,
                _ => DayKind::Rest,
            },
            shift: shift.map(|it| it.id.clone()),
            core: flexible.map_or_else(
                || hours.clone(),
                |it| place(&ShiftHours::on(&it.core, weekday)),
            ),
            daily_minutes: flexible.and_then(|it| it.daily_minutes).map(Into::into),
            unpaid: unpaid.union(&pattern.gaps()).without(&paid),
            grace: shift.map_or(0, |it| it.grace_minutes.into()),
            overtime_after: shift.map_or(0, |it| it.overtime_after_minutes.into()),
            date,
            campus,
            parts,
            hours,
            usual,
            paid,
            floating,
            time_zone: zone,
        }
    }
}

/// Moves a break to the next day if it falls in these hours after midnight.
fn place_break(rest: &MinuteRange, hours: &[MinuteRange]) -> MinuteRange {
    let is_after_midnight = hours.iter().all(|it| rest.end <= it.start)
        && hours.iter().any(|it| it.end > rest.start + DAY as i32);
    let later = DAY as i32 * i32::from(is_after_midnight);
    rest.start + later..rest.end + later
}

fn is_between_work(rest: &MinuteRange, hours: &[MinuteRange]) -> bool {
    let rest = place_break(rest, hours);
    hours.iter().any(|it| it.start < rest.start) && hours.iter().any(|it| it.end > rest.end)
}

fn span_on(date: Date, part: &MinuteRange, zone: &TimeZone) -> Span {
    let at = |since_midnight: i32| {
        let clock = date
            .to_datetime(Time::midnight())
            .saturating_add(SignedDuration::from_mins(since_midnight.into()));
        minute(Moment::Clock(clock).start(zone))
    };
    at(part.start)..at(part.end)
}

impl DayPlan {
    pub fn is_due(&self) -> bool {
        self.hours.count() > 0
    }

    pub fn midpoint(&self) -> i64 {
        self.usual.start.midpoint(self.usual.end)
    }

    /// The minute from which punches belong to the next day: two thirds through the rest period,
    /// since people stay late more than they come early. A late start on the next day does not move
    /// it.
    pub fn day_boundary(&self, next: &Self) -> i64 {
        let before = |start: i64, end: i64| start - (start - end).max(0) / 3;
        let own = before(
            (self.usual.start + DAY).max(self.usual.end + MIN_REST_MINUTES),
            self.usual.end,
        );
        match (self.is_due(), next.is_due()) {
            (_, false) => own,
            (true, true) => own.min(before(next.usual.start, self.usual.end)),
            (false, true) => own.min(before(
                next.usual.start,
                self.usual.end.min(next.usual.start - MIN_REST_MINUTES),
            )),
        }
    }

    /// For someone who was not employed then.
    pub fn unscheduled(self) -> Self {
        Self {
            kind: DayKind::Unscheduled,
            parts: Vec::new(),
            hours: Spans::default(),
            core: Spans::default(),
            daily_minutes: None,
            ..self
        }
    }
}

//! Computes one person's working day from its plan, stays and leave.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use menshen_access::{CampusId, GroupId, RuleId};
use menshen_text::json_text;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::gaps::Doubt;
use crate::minutes::{Figures, MINUTES, with_figures};
use crate::pairing::{PairedPunches, Stay};
use crate::plan::{DayKind, DayPlan};
use crate::spans::{Span, Spans, minute, minute_to_timestamp};

/// The leave type of a day that a correction excuses.
pub const EXCUSED: &str = "excused";
const LONG_STAY: i64 = 6 * 60;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DayStatus {
    Present,
    MissingIn,
    MissingOut,
    Absent,
    Excused,
    /// The day is not over.
    Open,
    /// Punches may be missing, for the reason in `doubt`.
    #[default]
    Unknown,
}

/// Why a day should be reviewed, though no punch is known to be missing.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    /// One stay is over six hours longer than the shift.
    LongStay,
    UnpairedPunch,
    /// They worked for at least half of their leave, which may be paid twice.
    WorkedOnLeave,
}

/// A time to the second, with its campus's UTC offset.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct LocalTime(pub Timestamp, Offset);
json_text!(LocalTime, "RFC 3339");

impl LocalTime {
    pub fn clock(self) -> DateTime {
        self.1.to_datetime(self.0)
    }
}

impl fmt::Display for LocalTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display_with_offset(self.1).fmt(f)
    }
}

impl FromStr for LocalTime {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, jiff::Error> {
        Ok(Self(
            text.parse()?,
            Pieces::parse(text)?
                .to_numeric_offset()
                .unwrap_or(Offset::UTC),
        ))
    }
}

with_figures! {
    /// One person's attendance on one day.
    // A closed month stores it, so a field that is added later needs a default.
    pub struct Day {
        pub date: Date,
        pub status: DayStatus,
        pub doubt: Option<Doubt>,
        /// A correction of the day clears it.
        pub check: Option<Check>,
        pub kind: DayKind,
        pub campus: CampusId,
        pub shift: Option<RuleId>,
        pub groups: Vec<GroupId>,
        /// Null on a day off.
        #[schema(value_type = Option<Timestamp>)]
        pub due_in: Option<LocalTime>,
        #[schema(value_type = Option<Timestamp>)]
        pub due_out: Option<LocalTime>,
        #[schema(value_type = Option<Timestamp>)]
        pub first_in: Option<LocalTime>,
        #[schema(value_type = Option<Timestamp>)]
        pub last_out: Option<LocalTime>,
        /// Punches that suggest a missing one, such as a second entry in a row.
        pub unpaired_punches: i64,
        /// Punches from a phone whose location was not checked.
        pub remote_punches: i64,
        /// The note of its correction, if it has one.
        pub correction: Option<String>,
    }
}

/// The type of leave in each half of a day.
pub type LeaveByHalf<'a> = [Option<&'a str>; 2];

impl Day {
    /// `None` if nothing was due and nothing happened. `bounds` are the working day's.
    pub fn compute(
        plan: &DayPlan,
        bounds: &Span,
        paired: &PairedPunches,
        leave: LeaveByHalf<'_>,
        now: Timestamp,
    ) -> Option<Self> {
        let (stays, now) = (&paired.stays[..], minute(now));
        let leave =
            leave.map(|it| it.filter(|_| plan.is_due() || plan.kind == DayKind::Unscheduled));
        if stays.is_empty() && leave == [None; 2] && (!plan.is_due() || now < bounds.start) {
            return None;
        }
        let due = plan.hours.hull();
        let is_due_later = due.as_ref().is_some_and(|due| now < due.end);
        let has_in = stays.iter().all(|it| it.from.is_some());
        let has_out = stays.iter().all(|it| it.to.is_some());
        let status = match () {
            _ if leave.iter().all(Option::is_some) || stays.is_empty() && due.is_none() => {
                DayStatus::Excused
            }
            _ if is_due_later || !has_out && now < bounds.end => DayStatus::Open,
            _ if stays.is_empty() => DayStatus::Absent,
            _ if !has_out => DayStatus::MissingOut,
            _ if !has_in => DayStatus::MissingIn,
            _ => DayStatus::Present,
        };
        let local = |time: Timestamp| {
            let whole = Timestamp::from_second(time.as_second()).unwrap_or(time);
            LocalTime(whole, plan.time_zone.to_offset(time))
        };
        let mut day = Self {
            date: plan.date,
            kind: plan.kind,
            campus: plan.campus.clone(),
            shift: plan.shift.clone(),
            due_in: due.as_ref().map(|it| local(minute_to_timestamp(it.start))),
            due_out: due.as_ref().map(|it| local(minute_to_timestamp(it.end))),
            first_in: stays.first().and_then(|it| it.from).map(local),
            last_out: stays.iter().rev().find_map(|it| it.to).map(local),
            unpaired_punches: paired.unpaired,
            remote_punches: paired.remote,
            check: (status == DayStatus::Present)
                .then(|| check(plan, paired))
                .flatten(),
            status,
            ..Self::default()
        };
        let owed = day.apply_leave(plan, leave);
        day.count_time(plan, stays, leave != [None; 2]);
        let twice = day.worked_minutes + day.leave_minutes - day.due_minutes;
        if day.leave_minutes > 0 && 2 * twice >= day.leave_minutes {
            day.check = Some(Check::WorkedOnLeave);
        }
        day.count_lateness(plan, &plan.core.within(&owed), stays, now);
        // With flexible hours, a half day has no fixed midday.
        if plan.daily_minutes.is_some() {
            day.late_minutes *= i64::from(leave[0].is_none());
            day.early_minutes *= i64::from(leave[1].is_none());
        }
        Some(day)
    }

    /// Returns the part of the day that is not on leave.
    fn apply_leave(&mut self, plan: &DayPlan, leave: LeaveByHalf<'_>) -> Span {
        let at_work = plan.hours.without(&plan.unpaid);
        self.due_minutes = (plan.daily_minutes).unwrap_or_else(|| {
            at_work.minutes()
                - unpaid_break_minutes(plan, at_work.minutes(), at_work.gaps().minutes(), false)
        });
        let judged = plan.core.without(&plan.unpaid);
        // A day with one break is split into halves at that break.
        let midday = match judged.gaps().hull().filter(|_| judged.count() == 2) {
            Some(gap) => gap.start,
            None => judged
                .minute_after(judged.minutes() / 2)
                .unwrap_or(plan.midpoint()),
        };
        let first = match self.due_minutes == judged.minutes() {
            true => judged.within(&(i64::MIN..midday)).minutes(),
            false => self.due_minutes / 2,
        };
        for (kind, minutes) in leave.into_iter().zip([first, self.due_minutes - first]) {
            if let Some(kind) = kind {
                let taken = self.leave.entry(kind.to_owned()).or_default();
                (taken.days, taken.minutes) = (taken.days + 0.5, taken.minutes + minutes);
                self.leave_minutes += minutes;
            }
        }
        leave[0].map_or(i64::MIN, |_| midday)..leave[1].map_or(i64::MAX, |_| midday)
    }

    fn count_time(&mut self, plan: &DayPlan, stays: &[Stay], is_half_day: bool) {
        let on_site = Spans::from_iter(
            stays
                .iter()
                .filter_map(|it| Some(minute(it.from?)..minute(it.to?))),
        );
        let whole = on_site.hull().unwrap_or_default();
        let paid = on_site
            .union(&plan.paid.within(&whole))
            .without(&plan.unpaid);
        let stepped_out = paid.gaps().without(&plan.unpaid).minutes();
        let allowed = plan
            .floating
            .iter()
            .filter(|it| it.is_paid && paid.minutes() > it.after);
        let worked = paid.minutes() + stepped_out.min(allowed.map(|it| it.minutes).sum());
        self.on_site_minutes = on_site.minutes();
        self.worked_minutes = worked
            - unpaid_break_minutes(plan, worked, whole.end - whole.start - worked, is_half_day);

        // Only what was missed is excused.
        if let Some(excused) = self.leave.get_mut(EXCUSED) {
            let twice = (self.worked_minutes + self.leave_minutes - self.due_minutes)
                .clamp(0, excused.minutes);
            excused.minutes -= twice;
            self.leave_minutes -= twice;
        }
        let beyond = self.worked_minutes - (self.due_minutes - self.leave_minutes);
        if matches!(self.status, DayStatus::Present | DayStatus::Absent) {
            self.short_minutes = (-beyond).max(0);
        }
        let overtime = if beyond > plan.overtime_after * i64::from(plan.is_due()) {
            beyond
        } else {
            0
        };
        match plan.kind {
            DayKind::Working => self.overtime_minutes = overtime,
            DayKind::Rest => self.rest_day_overtime_minutes = overtime,
            DayKind::Holiday => {
                (self.holiday_overtime_minutes, self.holiday_minutes) =
                    (overtime, self.worked_minutes)
            }
            DayKind::Unscheduled => {}
        }
    }

    /// Each range is counted separately. One missed entirely counts as late if they arrived after
    /// it.
    fn count_lateness(&mut self, plan: &DayPlan, parts: &Spans, stays: &[Stay], now: i64) {
        let there = || {
            stays
                .iter()
                .map(|it| it.from.map_or(i64::MIN, minute)..it.to.map_or(i64::MAX, minute))
        };
        for part in parts.iter().filter(|_| !stays.is_empty()) {
            let counted = |missed: Span| {
                let minutes = Spans::from_iter([missed]).without(&plan.unpaid).minutes();
                if minutes > plan.grace { minutes } else { 0 }
            };
            let during = || there().filter(|it| it.start < part.end && it.end > part.start);
            let (came, left) = match (during().next(), during().next_back()) {
                (Some(first), Some(last)) => (first.start, last.end),
                _ if there().any(|it| it.start >= part.end) => (part.end, part.end),
                _ => (part.start, part.start),
            };
            self.late_minutes += counted(part.start..came);
            self.early_minutes += counted(left..part.end) * i64::from(now >= part.end);
        }
    }

    /// As in `present: late 5, worked 475, due 480`.
    pub fn summary(day: Option<&Self>) -> String {
        let Some(day) = day else {
            return "not due".to_owned();
        };
        let figures = MINUTES
            .iter()
            .zip(day.minutes())
            .filter(|(_, minutes)| *minutes != 0);
        let figures = figures.map(|(name, minutes)| {
            format!(
                "{} {minutes}",
                name.trim_end_matches("_minutes").replace('_', " ")
            )
        });
        format!(
            "{}: {}",
            serde_json::json!(day.status).as_str().unwrap_or_default(),
            Vec::from_iter(figures).join(", ")
        )
    }

    /// Whether the day has a punch, recorded or corrected.
    pub fn has_punch(&self) -> bool {
        self.first_in.or(self.last_out).is_some()
    }
}

fn check(plan: &DayPlan, paired: &PairedPunches) -> Option<Check> {
    let length = |it: &Stay| Some(minute(it.to?) - minute(it.from?));
    let is_long = paired.stays.iter().filter_map(length).max()
        > Some(plan.usual.end - plan.usual.start + LONG_STAY);
    is_long
        .then_some(Check::LongStay)
        .or((paired.unpaired > 0).then_some(Check::UnpairedPunch))
}

/// The minutes to deduct from `worked` for floating unpaid breaks, less those already `rested`.
fn unpaid_break_minutes(plan: &DayPlan, worked: i64, rested: i64, is_half_day: bool) -> i64 {
    let owed = plan.floating.iter().filter(|it| !it.is_paid).map(|it| {
        let minutes = it.minutes >> u8::from(is_half_day && it.after == 0);
        (minutes - rested).min(worked - it.after)
    });
    owed.max().unwrap_or(0).max(0)
}

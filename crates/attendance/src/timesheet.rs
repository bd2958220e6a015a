//! A person's days over a period, their totals, and adjustments to closed months.

use std::collections::BTreeMap;

use jiff::civil::Date;
use menshen_access::{CampusId, GroupId, PersonId, RuleId};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::day::{Day, DayStatus};
use crate::minutes::{Figures, MINUTES, with_figures};

/// One person's attendance over a period.
// A closed month stores it, so a field that is added later needs a default.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Attendance {
    pub id: PersonId,
    pub name: String,
    /// At the end of the period, as is `shift`.
    pub groups: Vec<GroupId>,
    pub shift: Option<RuleId>,
    /// Why they were not due for part of the period.
    pub remark: Option<String>,
    /// The sum of `days`.
    pub totals: Totals,
    /// The days on which they were due or came.
    pub days: Vec<Day>,
    /// The sum of `adjustments`, which is not in `totals`.
    pub adjusted: Adjusted,
    pub adjustments: Vec<Adjustment>,
}

with_figures! {
    pub struct Totals {
        pub days_due: i64,
        /// Days with any punch that are not wholly on leave.
        pub days_present: i64,
        pub days_absent: i64,
        /// Days wholly on leave.
        pub days_excused: i64,
        pub days_missing_punch: i64,
        pub days_late: i64,
        pub days_early: i64,
        pub days_unknown: i64,
        pub days_to_check: i64,
        pub remote_punches: i64,
    }
}

with_figures! {
    /// A day of a closed month that has changed since. Each figure is the difference.
    pub struct Adjustment {
        pub date: Date,
        pub campus: CampusId,
        pub groups: Vec<GroupId>,
        /// Null where the day was not in the report.
        pub was: Option<DayStatus>,
        pub is: Option<DayStatus>,
    }
}

with_figures! {
    pub struct Adjusted {
        pub days_absent: i64,
    }
}

impl Attendance {
    pub fn new(id: PersonId, name: String) -> Self {
        Self {
            id,
            name,
            groups: Vec::new(),
            shift: None,
            remark: None,
            totals: Totals::default(),
            days: Vec::new(),
            adjusted: Adjusted::default(),
            adjustments: Vec::new(),
        }
    }

    /// Appends a later month.
    pub fn followed_by(mut self, mut later: Self) -> Self {
        self.days.append(&mut later.days);
        self.adjustments.append(&mut later.adjustments);
        Self {
            days: self.days,
            adjustments: self.adjustments,
            remark: self.remark.or(later.remark),
            ..later
        }
    }

    pub fn with_totals(mut self) -> Self {
        let count =
            |is: &dyn Fn(&Day) -> bool| self.days.iter().filter(|day| is(day)).count() as i64;
        let with = |status| count(&|day| day.status == status);
        self.totals = Totals {
            days_due: count(&|day| day.due_in.is_some()),
            days_present: count(&|day| day.has_punch() && day.status != DayStatus::Excused),
            days_absent: with(DayStatus::Absent),
            days_excused: with(DayStatus::Excused),
            days_missing_punch: with(DayStatus::MissingIn) + with(DayStatus::MissingOut),
            days_late: count(&|day| day.late_minutes > 0),
            days_early: count(&|day| day.early_minutes > 0),
            days_unknown: with(DayStatus::Unknown),
            days_to_check: count(&|day| day.check.is_some()),
            remote_punches: self.days.iter().map(|day| day.remote_punches).sum(),
            ..Totals::default()
        };
        self.days.iter().for_each(|day| self.totals.add(day, 1));
        self.adjusted = Adjusted::default();
        for change in &self.adjustments {
            let absences = |status| i64::from(status == Some(DayStatus::Absent));
            self.adjusted.add(change, 1);
            self.adjusted.days_absent += absences(change.is) - absences(change.was);
        }
        self
    }
}

/// The differences of `now` from the `closed` days, less the adjustments already `settled`.
pub fn adjustments(closed: &[Day], settled: &[Adjustment], now: &[Day]) -> Vec<Adjustment> {
    let mut all = BTreeMap::<Date, Adjustment>::new();
    for (days, sign) in [(closed, -1), (now, 1)] {
        for day in days {
            let change = all.entry(day.date).or_default();
            (change.date, change.campus, change.groups) =
                (day.date, day.campus.clone(), day.groups.clone());
            change.add(day, sign);
            *(if sign < 0 {
                &mut change.was
            } else {
                &mut change.is
            }) = Some(day.status);
        }
    }
    for earlier in settled {
        let blank = || Adjustment {
            date: earlier.date,
            campus: earlier.campus.clone(),
            groups: earlier.groups.clone(),
            ..Adjustment::default()
        };
        let change = all.entry(earlier.date).or_insert_with(blank);
        change.add(earlier, -1);
        change.was = earlier.is;
    }
    let differs = |it: &Adjustment| {
        it.was != it.is || it.minutes() != [0; MINUTES.len()] || !it.leave.is_empty()
    };
    // An unknown or open day is adjusted later, once it is known.
    all.into_values()
        .filter(|it| !matches!(it.is, Some(DayStatus::Unknown | DayStatus::Open)) && differs(it))
        .collect()
}

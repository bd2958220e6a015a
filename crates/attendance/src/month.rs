//! Computes one person's month. Days are always computed a month at a time, with a margin on each
//! side, so that no result depends on the dates that a report asks for.

use std::ops::{Range, RangeInclusive};

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use menshen_access::{
    CampusId, Correction, DayRecords, Moment, Month, Profile, Punch, ZoneId, home_campus,
};

use crate::day::{Day, DayStatus, EXCUSED};
use crate::gaps::{CoverageGap, Doubt};
use crate::pairing::{DUPLICATE_PUNCH_WINDOW, PairedPunches, Stay, pair};
use crate::plan::{AttendanceRules, DayKind, DayPlan};
use crate::spans::{Span, minute, minute_to_timestamp};
use crate::{add_days, each_day};

const MARGIN_DAYS: i64 = 3;
/// Anyone added this soon after a campus's first attendance gate is part of its initial import.
const INITIAL_IMPORT_WINDOW: SignedDuration = SignedDuration::from_hours(24);

/// What is recorded of one person around one month.
#[derive(Debug, Clone)]
pub struct MonthRecords {
    pub month: Month,
    pub profile: Profile,
    pub added_at: Timestamp,
    pub first_punch: Option<Timestamp>,
    /// The zone of their last punch before `punches`, if they have had several campuses.
    pub zone_before: Option<ZoneId>,
    pub punches: Vec<Punch>,
    pub corrections: Vec<Correction>,
    pub records: DayRecords,
}

/// A day with its stays, as corrected.
pub struct WorkingDay<'a> {
    pub plan: DayPlan,
    /// Punches in this span belong to the day, unless they begin or end another day's stay.
    pub bounds: Span,
    pub paired: PairedPunches,
    pub correction: Option<&'a Correction>,
}

impl MonthRecords {
    /// The dates whose records are needed.
    pub fn date_range(month: Month) -> RangeInclusive<Date> {
        add_days(month.first(), -MARGIN_DAYS)..=add_days(month.last(), MARGIN_DAYS)
    }

    /// The period whose punches are needed.
    pub fn time_range(month: Month) -> Range<Timestamp> {
        let (first, last) = Self::date_range(month).into_inner();
        Moment::Day(first).start(&TimeZone::UTC)..Moment::Day(last).end(&TimeZone::UTC)
    }

    /// Without a `valid_from`, they are due from this time.
    pub fn known_since(&self) -> Timestamp {
        self.first_punch
            .map_or(self.added_at, |it| it.min(self.added_at))
    }

    /// The days on which they were due or came.
    pub fn days(&self, rules: &AttendanceRules, now: Timestamp) -> Vec<Day> {
        let judge = |working: WorkingDay<'_>| {
            let WorkingDay {
                plan,
                bounds,
                paired,
                correction,
            } = working;
            let record = self.records.get(&plan.date);
            let is_excused = correction.is_some_and(|it| it.excused);
            let leave = [0, 1].map(|half| {
                let taken = record.and_then(|it| it.leave[half].as_ref());
                taken
                    .map(|it| &it.kind[..])
                    .or(is_excused.then_some(EXCUSED))
            });
            let has_record = !paired.stays.is_empty() || record.is_some() || correction.is_some();
            let plan = if self.is_employed(&plan, has_record) {
                plan
            } else {
                plan.unscheduled()
            };
            // Leave applies only to due days, but without a shift those are unknown.
            let leave = leave
                .map(|it| it.filter(|_| plan.kind != DayKind::Unscheduled || plan.shift.is_none()));
            let mut day = Day::compute(&plan, &bounds, &paired, leave, now)?;
            day.groups = self.profile.groups_on(plan.date).iter().cloned().collect();
            day.correction = correction.map(|it| it.note.clone());
            day.check
                .take_if(|_| correction.is_some_and(Correction::changes_anything));
            day.doubt = self.doubt(rules, &plan, &bounds, day.status);
            if day.doubt.is_some() {
                (day.status, day.short_minutes) = (DayStatus::Unknown, 0);
            }
            Some(day)
        };
        let own = self.working_days(rules).into_iter();
        own.filter(|it| self.month.dates().contains(&it.plan.date))
            .filter_map(judge)
            .collect()
    }

    /// Includes the margin on each side of the month.
    pub fn working_days(&self, rules: &AttendanceRules) -> Vec<WorkingDay<'_>> {
        let plans = self.plans(rules);
        let mut boundaries = Vec::<i64>::with_capacity(plans.len());
        for (index, plan) in plans.iter().enumerate() {
            let border = plan.day_boundary(plans.get(index + 1).unwrap_or(plan));
            boundaries.push(border.max(boundaries.last().copied().unwrap_or(i64::MIN)));
        }
        let (mut start, mut left_at) = (minute(Self::time_range(self.month).start), None);
        let paired = pair(&plans, &boundaries, &self.punches);
        let each =
            plans
                .into_iter()
                .zip(boundaries)
                .zip(paired)
                .map(|((plan, end), mut paired)| {
                    let correction = self.corrections.iter().rfind(|it| it.date == plan.date);
                    correction
                        .into_iter()
                        .for_each(|it| apply_correction(&mut paired.stays, it));
                    // No minute is in two days, whatever has been corrected.
                    if let Some(left_at) = left_at {
                        paired.stays.retain(|it| {
                            it.to.is_none_or(|to| {
                                to.duration_since(left_at) >= DUPLICATE_PUNCH_WINDOW
                            })
                        });
                        paired
                            .stays
                            .iter_mut()
                            .flat_map(|it| &mut it.from)
                            .for_each(|from| *from = left_at.max(*from));
                    }
                    left_at = paired.stays.iter().filter_map(|it| it.to).max().or(left_at);
                    WorkingDay {
                        plan,
                        bounds: std::mem::replace(&mut start, end)..end,
                        paired,
                        correction,
                    }
                });
        each.collect()
    }

    pub fn plans(&self, rules: &AttendanceRules) -> Vec<DayPlan> {
        let seen = std::cell::LazyCell::new(|| {
            let place = |it: &Punch| {
                rules
                    .campus_of(&it.zone, it.at)
                    .map(|campus| (rules.date_at(campus, it.at), campus))
            };
            Vec::from_iter(self.punches.iter().filter_map(place))
        });
        // Someone with several campuses is at the one where they punched that day, or last.
        let campus_on = |date: Date| {
            let own = self.profile.campuses_on(date);
            let found = (own.len() > 1).then(|| {
                let here = || seen.iter().filter(|(_, campus)| own.contains(campus));
                let punched = here()
                    .find(|(day, _)| *day == date)
                    .or_else(|| here().rfind(|(day, _)| *day < date));
                let before = self
                    .zone_before
                    .as_ref()
                    .and_then(|it| rules.campus_of(it, Self::time_range(self.month).start));
                punched
                    .map(|(_, campus)| *campus)
                    .or(before.filter(|it| own.contains(it)))
            });
            found.flatten().cloned().unwrap_or_else(|| home_campus(own))
        };
        let plan = |date| {
            let assignment = self
                .records
                .get(&date)
                .and_then(|it| it.assignment.as_ref());
            rules.plan(&self.profile, date, campus_on(date), assignment)
        };
        each_day(&Self::date_range(self.month)).map(plan).collect()
    }

    /// `has_record` is whether anything is recorded for that day.
    pub fn is_employed(&self, plan: &DayPlan, has_record: bool) -> bool {
        let (from, until) = self.profile.employment_on(plan.date);
        let start = minute_to_timestamp(plan.usual.start);
        from.map_or(has_record || self.known_since() <= start, |from| {
            from.start(&plan.time_zone) <= start
        }) && until.is_none_or(|until| start < until.end(&plan.time_zone))
    }

    /// Why an apparent absence or missed punch may not be real.
    fn doubt(
        &self,
        rules: &AttendanceRules,
        plan: &DayPlan,
        bounds: &Span,
        status: DayStatus,
    ) -> Option<Doubt> {
        if !matches!(
            status,
            DayStatus::Absent | DayStatus::MissingIn | DayStatus::MissingOut
        ) {
            return None;
        }
        let campuses = self.profile.campuses_on(plan.date);
        let hides = |gap: &&CoverageGap| {
            let span = gap.span();
            gap.doubt != Doubt::NoGate
                && gap.campus.as_ref().is_none_or(|it| campuses.contains(it))
                && span.start < bounds.end
                && bounds.start < span.end
        };
        let had_no_gate = |campus: &CampusId| {
            let covers = |gap: &CoverageGap| {
                gap.span().start <= plan.usual.start && plan.usual.end < gap.span().end
            };
            (rules.gaps.iter()).any(|it| {
                it.doubt == Doubt::NoGate && it.campus.as_ref() == Some(campus) && covers(it)
            })
        };
        let came_later = |campus| {
            rules
                .counting_began
                .get(campus)
                .is_some_and(|it| self.added_at.duration_since(*it) > INITIAL_IMPORT_WINDOW)
        };
        rules
            .gaps
            .iter()
            .find(hides)
            .map(|it| it.doubt)
            .or_else(|| match status {
                DayStatus::Absent if campuses.iter().all(had_no_gate) => Some(Doubt::NoGate),
                DayStatus::Absent
                    if minute(self.known_since()) > plan.usual.start
                        && came_later(&plan.campus) =>
                {
                    Some(Doubt::NotEnrolled)
                }
                _ => None,
            })
    }
}

/// A corrected entry or exit replaces all punches beyond it.
fn apply_correction(stays: &mut Vec<Stay>, correction: &Correction) {
    if let Some(from) = correction.first_in {
        stays.retain(|it| it.to.is_none_or(|to| to > from));
        match stays.first_mut() {
            Some(first) => first.from = Some(from),
            None => stays.push(Stay {
                from: Some(from),
                to: None,
            }),
        }
    }
    // The first release accepted an exit before the entry.
    let first_in = stays.first().and_then(|it| it.from);
    if let Some(to) = correction.last_out.filter(|to| Some(*to) > first_in) {
        stays.retain(|it| it.from.is_none_or(|from| from < to));
        match stays.last_mut() {
            Some(last) => last.to = Some(to),
            None => stays.push(Stay {
                from: None,
                to: Some(to),
            }),
        }
    }
    if let [first, .., last] = stays[..]
        && correction.throughout
    {
        *stays = vec![Stay {
            from: first.from,
            to: last.to,
        }];
    }
}

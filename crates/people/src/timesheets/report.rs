//! Builds a person's attendance from stored closed months and computed open ones.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use jiff::Timestamp;
use jiff::civil::Date;
use menshen_access::{
    Calendar, CampusId, GroupId, Moment, Month, Person, PersonId, ShiftRecord, home_campus,
};
use menshen_attendance::{
    Adjustment, Attendance, AttendanceRules, CoverageGap, Day, DayStatus, Doubt, MonthRecords,
    Totals, add_days, adjustments,
};
use menshen_store::{ClosedMonth, Db, Leaver, StoreError};
use serde::Serialize;
use utoipa::ToSchema;

const MAX_DELIVERY_DELAY_DAYS: i64 = 31;

/// Selects the days of a report.
#[derive(Clone)]
pub struct Filter {
    pub dates: RangeInclusive<Date>,
    pub group: Option<GroupId>,
    pub campus: Option<CampusId>,
}

impl Filter {
    pub fn matches(&self, campus: &CampusId, groups: &[GroupId]) -> bool {
        self.campus.as_ref().is_none_or(|it| it == campus)
            && self.group.as_ref().is_none_or(|it| groups.contains(it))
    }

    /// A month's adjustments are included if its first day is.
    fn apply(&self, month: Month, mut sheet: Attendance) -> Attendance {
        (sheet.days)
            .retain(|it| self.dates.contains(&it.date) && self.matches(&it.campus, &it.groups));
        (sheet.adjustments).retain(|it| {
            self.dates.contains(&month.first()) && self.matches(&it.campus, &it.groups)
        });
        sheet
    }

    fn is_unfiltered(&self) -> bool {
        self.group.is_none() && self.campus.is_none()
    }
}

/// A past day that a change would alter.
#[derive(Debug, Serialize, ToSchema)]
pub struct Alteration {
    id: PersonId,
    name: String,
    date: Date,
    was: String,
    becomes: String,
}

pub struct Reporter<'a> {
    db: &'a Db,
    pub rules: AttendanceRules,
    pub closed: Vec<ClosedMonth>,
    pub now: Timestamp,
}

impl<'a> Reporter<'a> {
    /// `unreported_gaps` are those that only the running node knows of, such as silent edges.
    pub fn new(db: &'a Db, unreported_gaps: &[CoverageGap]) -> Result<Self, StoreError> {
        let mut rules = AttendanceRules {
            shifts: db
                .rules::<ShiftRecord>()?
                .into_iter()
                .map(|it| (it.id().clone(), it))
                .collect(),
            calendars: db
                .rules::<Calendar>()?
                .into_iter()
                .map(|it| (it.id.clone(), it))
                .collect(),
            campuses: db.former_campuses()?.into_iter().collect(),
            gaps: [&crate::timesheets::stored_gaps(db)?, unreported_gaps].concat(),
            ..AttendanceRules::default()
        };
        for zone in db.zones()? {
            rules
                .campuses
                .entry(zone.id)
                .or_default()
                .push((Timestamp::MAX, zone.campus));
        }
        for campus in db.campus_names()?.iter() {
            rules
                .time_zones
                .insert(campus.clone(), db.campus_time_zones(campus)?);
            let began = db
                .counting_periods(campus)?
                .first()
                .map(|it| (campus.clone(), it.start));
            rules.counting_began.extend(began);
        }
        Ok(Self {
            db,
            rules,
            closed: db.closed_months()?,
            now: Timestamp::now(),
        })
    }

    pub fn is_closed(&self, month: Month) -> bool {
        self.closed.iter().any(|it| it.month == month)
    }

    /// The closed months whose adjustments are booked in `month`.
    pub fn months_adjusted_in(&self, month: Month) -> Vec<Month> {
        let before = |it: &Month| Some(Month::containing(add_days(it.first(), -1)));
        let mut months = Vec::from_iter(
            std::iter::successors(before(&month), before).take_while(|it| self.is_closed(*it)),
        );
        months.reverse();
        months
    }

    pub fn facts(&self, person: &Person, month: Month) -> Result<MonthRecords, StoreError> {
        let db = self.db;
        let key = person.key;
        let dates = MonthRecords::date_range(month);
        let time = MonthRecords::time_range(month);
        let may_travel =
            person.profile.campuses.len() > 1 || person.profile.history.campuses.is_some();
        Ok(MonthRecords {
            month,
            profile: person.profile.clone(),
            added_at: db.added_at(key)?,
            first_punch: db.punch_span(key)?.map(|(first, _)| first),
            zone_before: if may_travel {
                db.zone_of_last_punch(key, time.start)?
            } else {
                None
            },
            punches: db.punches(key, time)?,
            corrections: db.corrections(key, &dates)?,
            records: db.day_records(key, &dates)?,
        })
    }

    /// `None` if the filter excludes the person, or the whole period closed before they were added.
    pub fn attendance(
        &self,
        person: &Person,
        filter: &Filter,
    ) -> Result<Option<Attendance>, StoreError> {
        let mut whole = None::<Attendance>;
        for month in Month::overlapping(&filter.dates) {
            let sheet = match self.is_closed(month) {
                true => self.db.timesheet(month, person.key)?,
                false => Some(self.open_month(person, month, *filter.dates.end())?),
            };
            if let Some(sheet) = sheet.map(|it| filter.apply(month, it)) {
                whole = Some(match whole {
                    Some(earlier) => earlier.followed_by(sheet),
                    None => sheet,
                });
            }
        }
        let campus = home_campus(person.profile.campuses_on(*filter.dates.end()));
        let is_wanted = |it: &Attendance| {
            !(it.days.is_empty() && it.adjustments.is_empty())
                || filter.matches(&campus, &it.groups)
        };
        Ok(whole.filter(is_wanted).map(Attendance::with_totals))
    }

    /// Groups and shift are reported as of `last`, the last day requested.
    pub fn open_month(
        &self,
        person: &Person,
        month: Month,
        last: Date,
    ) -> Result<Attendance, StoreError> {
        let (facts, profile) = (self.facts(person, month)?, &person.profile);
        let campus = home_campus(&profile.campuses);
        let last = last
            .min(month.last())
            .min(month.first().max(self.rules.date_at(&campus, self.now)));
        let joined = self.rules.date_at(&campus, facts.known_since());
        let is_new = joined > month.first() && profile.employment_on(month.first()).0.is_none();
        Ok(Attendance {
            groups: profile.groups_on(last).iter().cloned().collect(),
            shift: self.rules.shift_of(profile, last).map(|it| it.id.clone()),
            remark: is_new.then(|| {
                format!("not due before {joined}, their first punch or the day they were added")
            }),
            days: facts.days(&self.rules, self.now),
            adjustments: self.adjustments(person, month)?,
            ..Attendance::new(profile.id.clone(), profile.name.clone())
        })
    }

    pub fn first_unexpired_day(&self) -> Date {
        let expired = self
            .rules
            .gaps
            .iter()
            .filter(|it| it.doubt == Doubt::Expired)
            .map(|it| it.time.end)
            .max();
        add_days(
            self.rules
                .date_at(&CampusId::default(), expired.unwrap_or_default()),
            2,
        )
    }

    fn adjustments(&self, person: &Person, open: Month) -> Result<Vec<Adjustment>, StoreError> {
        let (closed, mut all) = (self.months_adjusted_in(open), Vec::new());
        if closed.is_empty() {
            return Ok(all);
        }
        let first_unexpired_day = self.first_unexpired_day();
        for month in self
            .db
            .revised_months(person.key)?
            .into_iter()
            .filter(|it| closed.contains(it))
        {
            let (mut days, mut settled) = (Vec::new(), Vec::new());
            for later in closed.iter().filter(|it| **it >= month) {
                match self.db.timesheet::<Attendance>(*later, person.key)? {
                    Some(sheet) if *later == month => days = sheet.days,
                    Some(sheet) => settled.extend(
                        sheet
                            .adjustments
                            .into_iter()
                            .filter(|it| Month::containing(it.date) == month),
                    ),
                    None => {}
                }
            }
            let now = self.facts(person, month)?.days(&self.rules, self.now);
            all.extend(
                adjustments(&days, &settled, &now)
                    .into_iter()
                    .filter(|it| it.date >= first_unexpired_day),
            );
        }
        Ok(all)
    }

    /// People who appear in the period's closed months but are no longer in the store.
    pub fn leavers(&self, filter: &Filter) -> Result<Vec<Attendance>, StoreError> {
        let (mut named, mut erased) = (BTreeMap::<PersonId, Attendance>::new(), Vec::new());
        for month in Month::overlapping(&filter.dates) {
            let is_whole =
                filter.dates.contains(&month.first()) && filter.dates.contains(&month.last());
            for (number, leaver) in self.db.leavers::<Attendance, Totals>(month)? {
                match leaver {
                    Leaver::Named(sheet) => {
                        let sheet = filter.apply(month, sheet);
                        let earlier = named.remove(&sheet.id);
                        let whole = earlier
                            .into_iter()
                            .fold(sheet, |sheet, earlier| earlier.followed_by(sheet));
                        named.insert(whole.id.clone(), whole);
                    }
                    Leaver::Erased(totals) if is_whole && filter.is_unfiltered() => {
                        let id = format!("erased-{number}")
                            .parse()
                            .map_err(|_| StoreError::Damaged("timesheet"))?;
                        let remark = Some(format!("erased on request after {month} was closed"));
                        erased.push(Attendance {
                            totals,
                            remark,
                            ..Attendance::new(id, String::new())
                        });
                    }
                    Leaver::Erased(_) => {}
                }
            }
        }
        let is_wanted = |it: &Attendance| filter.is_unfiltered() || !it.days.is_empty();
        Ok(named
            .into_values()
            .filter(is_wanted)
            .map(Attendance::with_totals)
            .chain(erased)
            .collect())
    }

    /// The gaps that overlap the open months of the period.
    pub fn gaps(&self, filter: &Filter) -> Vec<&CoverageGap> {
        let touches = |gap: &CoverageGap, first: Date, last: Date| {
            let zone = self
                .rules
                .time_zone(gap.campus.as_ref().unwrap_or(&CampusId::default()), first);
            let is_silent = matches!(gap.doubt, Doubt::EdgeSilent | Doubt::GateSilent);
            let last = add_days(last, MAX_DELIVERY_DELAY_DAYS * i64::from(is_silent));
            let start = Moment::Day(first).start(&zone);
            let end = Moment::Day(last).end(&zone);
            let shared = gap
                .time
                .end
                .min(end)
                .duration_since(gap.time.start.max(start));
            // The hours before a day's first punch are not worth reporting as a gap.
            shared.as_hours() >= 20 * i64::from(gap.doubt == Doubt::NoGate) && !shared.is_negative()
        };
        let is_wanted = |gap: &&CoverageGap| {
            let mut open = Month::overlapping(&filter.dates).filter(|it| !self.is_closed(*it));
            gap.campus
                .as_ref()
                .zip(filter.campus.as_ref())
                .is_none_or(|(own, wanted)| own == wanted)
                && open.any(|it| {
                    touches(
                        gap,
                        it.first().max(*filter.dates.start()),
                        it.last().min(*filter.dates.end()),
                    )
                })
        };
        self.rules.gaps.iter().filter(is_wanted).collect()
    }

    /// Human-readable warnings about missing data.
    pub fn notices(&self, filter: &Filter) -> Vec<String> {
        let open = self
            .gaps(filter)
            .into_iter()
            .filter_map(|it| it.notice.clone());
        let closed = self
            .closed
            .iter()
            .filter(|it| Month::overlapping(&filter.dates).any(|month| month == it.month));
        let then = closed.flat_map(|it| {
            it.unknown
                .iter()
                .map(|notice| format!("when {} was closed, {notice}", it.month))
        });
        open.chain(then).collect()
    }

    /// The person's days, from `from` to yesterday, that would differ under `rules` and after
    /// `edit`.
    pub fn alterations(
        &self,
        person: &Person,
        from: Date,
        rules: &AttendanceRules,
        edit: impl Fn(&mut MonthRecords),
    ) -> Result<Vec<Alteration>, StoreError> {
        let (campus, mut all) = (home_campus(&person.profile.campuses), Vec::new());
        let Some(began) = self.db.attendance_began()? else {
            return Ok(all);
        };
        let began = add_days(
            self.rules
                .date_at(&campus, began.max(self.db.expired_before()?)),
            -1,
        );
        let dates = from.max(began)..=add_days(self.rules.date_at(&campus, self.now), -1);
        for month in Month::overlapping(&dates).filter(|_| !dates.is_empty()) {
            let mut facts = self.facts(person, month)?;
            let before = facts.days(&self.rules, self.now);
            edit(&mut facts);
            let after = facts.days(rules, self.now);
            for date in menshen_attendance::each_day(&month.dates()).filter(|it| dates.contains(it))
            {
                let is_reported = |it: &&Day| {
                    it.date == date && (it.status != DayStatus::Unknown || it.has_punch())
                };
                let [was, becomes] =
                    [&before, &after].map(|days| Day::summary(days.iter().find(is_reported)));
                if was != becomes {
                    all.push(Alteration {
                        id: person.profile.id.clone(),
                        name: person.profile.name.clone(),
                        date,
                        was,
                        becomes,
                    });
                }
            }
        }
        Ok(all)
    }
}

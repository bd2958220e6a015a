//! Dates each change of a person's shift, groups, campuses and employment, and applies planned
//! ones.

use jiff::Timestamp;
use jiff::civil::Date;
use menshen_access::{Dated, DatedFields, Moment, Period, PersonKey, Profile, home_campus};

use crate::error::default_if_damaged;
use crate::sql_types::Millis;
use crate::{Db, StoreError};

/// Planned changes applied in one transaction.
const PLANNED_CHANGE_BATCH: u32 = 32;

/// Leaves today's value in `value`.
fn record_change<T: Clone + PartialEq>(
    history: &mut Option<Dated<T>>,
    old: &T,
    value: &mut T,
    period: Period,
    today: Date,
) {
    let mut dated = history.take().unwrap_or_else(|| Dated::new(old.clone()));
    dated.set(period, today, value.clone());
    *value = dated.on(today).clone();
    *history = dated.if_changed();
}

impl Db {
    pub fn today_of(&self, person: &Profile) -> Result<Date, StoreError> {
        self.today_at(&home_campus(&person.campuses))
    }

    /// Records that these fields of `new` apply for the period, by default from today, and leaves
    /// today's value in each. Returns the first day that may be affected.
    pub fn record_dated_changes(
        &self,
        key: Option<PersonKey>,
        (old, new): (&Profile, &mut Profile),
        fields: DatedFields,
        period: Option<Period>,
    ) -> Result<Option<Date>, StoreError> {
        let moves = fields.shift || fields.groups || fields.campuses;
        if !(moves || fields.employment) {
            return Ok(None);
        }
        let today = self.today_of(old)?;
        let period = period.unwrap_or(Period::starting(today));
        let mut first = moves.then_some(period.from);
        if fields.shift {
            record_change(
                &mut new.history.shift,
                &old.shift,
                &mut new.shift,
                period,
                today,
            );
        }
        if fields.groups {
            record_change(
                &mut new.history.groups,
                &old.groups,
                &mut new.groups,
                period,
                today,
            );
        }
        if fields.campuses {
            record_change(
                &mut new.history.campuses,
                &old.campuses,
                &mut new.campuses,
                period,
                today,
            );
        }
        if fields.employment {
            let from = self
                .employment_changes_from(key, old, new)?
                .min(period.from)
                .min(today);
            let was = (old.valid_from, old.valid_until);
            let mut is = (new.valid_from, new.valid_until);
            record_change(
                &mut new.history.employment,
                &was,
                &mut is,
                Period::starting(from),
                today,
            );
            first = Some(from.min(period.from));
        }
        Ok(first)
    }

    /// A new first or last day takes effect from that date. But someone who is rehired keeps their
    /// earlier employment, and is not due on the days between.
    fn employment_changes_from(
        &self,
        key: Option<PersonKey>,
        old: &Profile,
        new: &Profile,
    ) -> Result<Date, StoreError> {
        let zone = self.campus_time_zone(&home_campus(&old.campuses))?;
        let start = |it: &Profile| it.valid_from.map_or(Timestamp::MIN, |it| it.start(&zone));
        let end = |it: &Profile| it.valid_until.map_or(Timestamp::MAX, |it| it.end(&zone));
        let day = |time: Timestamp| {
            if time == Timestamp::MIN {
                Date::MIN
            } else {
                zone.to_datetime(time).date()
            }
        };
        let punched = key.map_or(Ok(None), |key| self.punch_span(key))?;
        let by_start = match punched {
            _ if start(new) == start(old) => None,
            Some((first, _)) if start(new) > start(old).max(first) => Some(day(start(new))),
            _ => Some(day(start(old).min(start(new)))),
        };
        let by_end = match punched {
            _ if end(new) < end(old) => Some(day(end(new))),
            Some((_, last)) if end(new) > end(old) && last > end(old) => Some(day(end(old))),
            _ => None,
        };
        Ok(by_start
            .into_iter()
            .chain(by_end)
            .min()
            .unwrap_or(Date::MAX))
    }

    pub(super) fn next_change_at(&self, person: &Profile) -> Result<Option<Millis>, StoreError> {
        let days = person.change_dates();
        if days.is_empty() {
            return Ok(None);
        }
        let zone = self.campus_time_zone(&home_campus(&person.campuses))?;
        let today = zone.to_datetime(Timestamp::now()).date();
        let next = days.into_iter().find(|day| *day > today);
        Ok(next.map(|day| Millis(Moment::Day(day).start(&zone))))
    }

    /// Applies the changes that are due, so that access decisions use them.
    pub(super) fn apply_planned_changes(&self, now: &Millis) -> Result<(), StoreError> {
        let sql = "SELECT key FROM people WHERE changes_at <= ? LIMIT ?";
        for key in self.query_all(sql, (now, PLANNED_CHANGE_BATCH), |row| {
            row.get::<_, PersonKey>(0)
        })? {
            self.execute("UPDATE people SET changes_at = NULL WHERE key = ?", [key])?;
            if let Some(mut person) = default_if_damaged(self.person(key))?.map(|it| it.profile) {
                let today = self
                    .campus_time_zone(&home_campus(&person.campuses))?
                    .to_datetime(now.0)
                    .date();
                (person.shift, person.groups, person.campuses) = (
                    person.shift_on(today).cloned(),
                    person.groups_on(today).clone(),
                    person.campuses_on(today).clone(),
                );
                self.write_person(key, self.person(key)?, person)?;
            }
        }
        Ok(())
    }
}

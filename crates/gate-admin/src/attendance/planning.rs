//! Applies edits to one person's planned days, for the leave and rota routes and their imports.

use jiff::civil::Date;
use menshen_access::{Assignment, DayRecord, DayRecords, Grant, Person, ShiftRecord};
use menshen_attendance::{Edit, each_day};
use menshen_exchange::Problem;
use menshen_exchange::problem::bad_request;
use menshen_people::timesheets::{Alteration, Reporter};
use menshen_store::{Db, StoreError};
use serde_json::json;

use super::effective_dates::reject_if_past_altered;
use crate::write_audit;

pub struct PlannedDaysChange {
    pub person: Person,
    /// The days that differ from the stored ones.
    changed: DayRecords,
}

impl PlannedDaysChange {
    pub fn new(person: Person) -> Self {
        Self {
            person,
            changed: DayRecords::new(),
        }
    }

    /// Applies all of the edits or none, and returns whether they change anything.
    pub fn add(&mut self, db: &Db, edits: &[Edit]) -> Result<Result<bool, String>, StoreError> {
        for edit in edits {
            if let Some(why) = overridden_day_off(db, edit)? {
                return Ok(Err(why));
            }
        }
        let mut before = DayRecords::new();
        for dates in edits.iter().map(Edit::dates).filter(|it| !it.is_empty()) {
            before.extend(db.day_records(self.person.key, &dates)?);
            before.extend(
                self.changed
                    .range(dates)
                    .map(|(date, it)| (*date, it.clone())),
            );
        }
        let mut after = before.clone();
        Ok(edits
            .iter()
            .try_for_each(|it| it.apply(&mut after))
            .map(|()| {
                after.retain(|date, record| *record != before.remove(date).unwrap_or_default());
                let is_changed = !after.is_empty();
                self.changed.append(&mut after);
                is_changed
            }))
    }

    /// A day of recorded leave that continues the edit's, and that none of `all` has. The edit may
    /// then be meant to shorten or move that leave.
    pub fn leave_left_over<'a>(
        &self,
        db: &Db,
        edit: &Edit,
        all: impl Iterator<Item = &'a Edit> + Clone,
    ) -> Result<Option<Date>, StoreError> {
        let Edit::Leave(order) = edit else {
            return Ok(None);
        };
        let (first, last) = edit.dates().into_inner();
        for (inside, outside) in [(first, first.yesterday()), (last, last.tomorrow())] {
            let Ok(outside) = outside else { continue };
            let days = db.day_records(
                self.person.key,
                &(inside.min(outside)..=inside.max(outside)),
            )?;
            let kind = order.normalized_kind();
            let has_it = |day: &&DayRecord| day.leave.iter().flatten().any(|it| it.kind == kind);
            if days.values().filter(has_it).count() == 2
                && !all.clone().any(|it| it.dates().contains(&outside))
            {
                return Ok(Some(outside));
            }
        }
        Ok(None)
    }

    pub fn alterations(&self, reporter: &Reporter<'_>) -> Result<Vec<Alteration>, StoreError> {
        let Some(first) = self.changed.keys().next() else {
            return Ok(Vec::new());
        };
        reporter.alterations(&self.person, *first, &reporter.rules, |facts| {
            facts.records.extend(self.changed.clone());
            facts.records.retain(|_, it| *it != DayRecord::default());
        })
    }

    /// The audit entry omits the type of leave, which may reveal an illness.
    pub fn commit(self, db: &Db, by: &Grant, action: &'static str) -> Result<(), StoreError> {
        let Some((from, to)) = self
            .changed
            .keys()
            .next()
            .zip(self.changed.keys().next_back())
        else {
            return db.check_writable();
        };
        db.put_day_records(self.person.key, &self.changed)?;
        write_audit(
            db,
            by,
            action,
            Some(self.person.key),
            json!({ "from": from, "to": to }),
        )
    }
}

/// A shift that is assigned for a week or more may be meant with its own days off, or without.
fn overridden_day_off(db: &Db, edit: &Edit) -> Result<Option<String>, StoreError> {
    let Edit::Assign(
        dates,
        Some(Assignment {
            shift: Some(id),
            parts: None,
        }),
    ) = edit
    else {
        return Ok(None);
    };
    if edit.check().is_err() || each_day(dates).count() < 7 {
        return Ok(None);
    }
    let day_off = db.rule::<ShiftRecord>(id)?.and_then(|shift| {
        each_day(dates).find(|day| {
            let weekday = day.weekday().to_monday_zero_offset() as usize;
            shift.on_or_latest(*day).parts(*day, weekday).is_empty()
        })
    });
    Ok(day_off.map(|day| {
        format!(
            "{} is off on {day}, but a rota would have them work every day; give only the working \
             days, or change their shift for those dates",
            id.as_str()
        )
    }))
}

/// Fails if the edits would alter past days, unless `may_alter` is set.
pub fn apply_edits(
    db: &Db,
    by: &Grant,
    action: &'static str,
    edits: Vec<(Person, Vec<Edit>)>,
    may_alter: bool,
) -> Result<(), Problem> {
    let (mut all, mut altered) = (Vec::new(), Vec::new());
    for (person, edits) in edits {
        let mut planning = PlannedDaysChange::new(person);
        planning.add(db, &edits)?.map_err(bad_request)?;
        if !may_alter {
            altered.extend(planning.alterations(&Reporter::new(db, &[])?)?);
        }
        all.push(planning);
    }
    reject_if_past_altered(altered)?;
    Ok(all
        .into_iter()
        .try_for_each(|it| it.commit(db, by, action))?)
}

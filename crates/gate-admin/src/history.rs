//! The history of a person's shift, groups, campuses and employment.

use std::collections::BTreeSet;

use axum::extract::State;
use axum::{Extension, Json};
use jiff::civil::Date;
use menshen_access::{CampusId, DatedFields, GroupId, Moment, PersonId, Profile, RuleId};
use menshen_exchange::Problem;
use menshen_exchange::problem::bad_request;
use menshen_people::timesheets::Reporter;
use menshen_people::{PersonChange, PersonUpdate, TokenScope};
use menshen_store::Db;
use serde::Serialize;
use utoipa::ToSchema;

use crate::attendance::effective_dates::{EffectiveDates, count, reject_if_past_altered};
use crate::path_id::Id;
use crate::{AdminState, CallerGrant};

#[derive(Serialize, ToSchema)]
pub struct Placement {
    /// Null for the first entry, which has no start date.
    from: Option<Date>,
    shift: Option<RuleId>,
    groups: BTreeSet<GroupId>,
    campuses: BTreeSet<CampusId>,
    valid_from: Option<Moment>,
    valid_until: Option<Moment>,
}

#[derive(Serialize, ToSchema)]
pub struct PersonHistory {
    history: Vec<Placement>,
}

pub fn person_history(person: &Profile) -> PersonHistory {
    let placement = |from: Option<Date>| {
        let day = from.unwrap_or(Date::MIN);
        let (valid_from, valid_until) = person.employment_on(day);
        Placement {
            shift: person.shift_on(day).cloned(),
            groups: person.groups_on(day).clone(),
            campuses: person.campuses_on(day).clone(),
            from,
            valid_from,
            valid_until,
        }
    };
    let days = [None]
        .into_iter()
        .chain(person.change_dates().into_iter().map(Some));
    PersonHistory {
        history: days.map(placement).collect(),
    }
}

/// List a person's shifts, groups, campuses and employment by date, including future changes
#[utoipa::path(get, path = "/v1/people/{id}/history", responses((status = 200, body = PersonHistory)))]
pub async fn get(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<PersonId>,
) -> Result<Json<PersonHistory>, Problem> {
    (admin.store.read_bulk(move |db| {
        Ok(Json(person_history(
            &TokenScope::load(db, &by)?.get_for_read(db, &id)?.profile,
        )))
    }))
    .await
}

/// A first or last day of employment in the past needs no confirmation, because access must change
/// without waiting for one. It returns a notice instead.
pub fn apply_effective_dates(
    db: &Db,
    plan: &mut PersonChange,
    update: &PersonUpdate,
    effective_dates: EffectiveDates,
) -> Result<Option<String>, Problem> {
    let blank = Profile::new(plan.new.id.clone(), String::new());
    let old = plan.old.as_ref().map_or(&blank, |it| &it.profile);
    let today = db.today_of(old)?;
    let period = effective_dates.period(today)?;
    let mut fields = DatedFields::differing(old, &plan.new);
    if period.is_some() {
        let undated = PersonUpdate {
            shift: None,
            groups: None,
            campuses: None,
            valid_from: None,
            valid_until: None,
            ..update.clone()
        };
        if plan.old.is_none() || undated != PersonUpdate::default() {
            return Err(bad_request(
                "only a change of shift, groups, campuses or validity takes a date; make any other by itself",
            ));
        }
        fields = DatedFields {
            shift: update.shift.is_some(),
            groups: update.groups.is_some(),
            campuses: update.campuses.is_some(),
            employment: update.valid_from.or(update.valid_until).is_some(),
        };
    }
    let Some(person) = plan.old.as_ref() else {
        return Ok(None);
    };
    // A group named in a future change is created now, so that rules can refer to it.
    db.add_groups(plan.new.groups.difference(&old.groups))?;
    let Some(from) =
        db.record_dated_changes(Some(person.key), (old, &mut plan.new), fields, period)?
    else {
        return Ok(None);
    };
    db.mark_revised(Some(person.key), from..=Date::MAX)?;
    if from >= today || effective_dates.is_confirmed() || old.visit.is_some() {
        return Ok(None);
    }
    let reporter = Reporter::new(db, &[])?;
    let days = reporter.alterations(person, from, &reporter.rules, |facts| {
        facts.profile = plan.new.clone()
    })?;
    match period {
        Some(_) => reject_if_past_altered(days).map(|()| None),
        None => Ok((!days.is_empty())
            .then(|| format!("this has altered {} of their attendance", count(&days)))),
    }
}

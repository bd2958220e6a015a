//! `/v1/schedules`, `/v1/calendars` and `/v1/shifts`, which all work alike.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;
use serde::Serialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use super::input::{Id, JsonBody, overlay};
use super::problems::{bad_request, in_use, not_found};
use super::versions::{IfMatch, Tagged, version};
use super::{By, Shared, created_or_ok, log};
use crate::exchange::Problem;
use crate::store::{
    Calendar, Db, Grant, Hours, PeopleCursor, Rule, RuleId, Schedule, Shift, Store,
};

const MAX_RULES: usize = 1000;
const MAX_HOURS: usize = 64;
const MAX_DATES: usize = 1000;

trait Checked: Rule {
    /// Its actions in the audit log.
    const SET: &str;
    const DELETE: &str;

    /// It spells each name as it is stored.
    fn check(&mut self, db: &Db, old: &Self) -> Result<(), Problem>;

    /// What keeps it from being deleted.
    fn user(db: &Db, id: &RuleId) -> Result<Option<String>, Problem>;
}

fn check_hours(db: &Db, hours: &[Hours], calendar: &mut Option<RuleId>) -> Result<(), Problem> {
    if !(1..=MAX_HOURS).contains(&hours.len()) {
        return Err(bad_request(format!(
            "give 1 to {MAX_HOURS} hours, such as \"mon-fri 09:00-18:00\""
        )));
    }
    if let Some(id) = calendar {
        *id = db.rule_names::<Calendar>()?.existing(id)?;
    }
    Ok(())
}

impl Checked for Schedule {
    const SET: &str = "schedule.set";
    const DELETE: &str = "schedule.delete";

    fn check(&mut self, db: &Db, _: &Self) -> Result<(), Problem> {
        match self.id == RuleId::always() {
            true => Err(in_use("schedule \"always\" is built in; make another")),
            false => check_hours(db, &self.hours, &mut self.calendar),
        }
    }

    fn user(db: &Db, id: &RuleId) -> Result<Option<String>, Problem> {
        let zone = (db.zones()?.into_iter())
            .find(|zone| zone.schedule == *id || zone.group_schedules.values().any(|it| it == id));
        let built_in = (*id == RuleId::always()).then(|| "every new zone".to_owned());
        Ok(built_in.or(zone.map(|zone| format!("zone {}", zone.id))))
    }
}

impl Checked for Calendar {
    const SET: &str = "calendar.set";
    const DELETE: &str = "calendar.delete";

    fn check(&mut self, _: &Db, _: &Self) -> Result<(), Problem> {
        match self.holidays.len() + self.workdays.len() {
            0..=MAX_DATES => Ok(()),
            _ => Err(bad_request(format!(
                "a calendar has at most {MAX_DATES} entries"
            ))),
        }
    }

    fn user(db: &Db, id: &RuleId) -> Result<Option<String>, Problem> {
        let schedules = db.rules::<Schedule>()?.into_iter();
        let schedules = schedules.map(|it| (it.calendar, format!("schedule {}", it.id)));
        let shifts = db.rules::<Shift>()?.into_iter();
        let shifts = shifts.map(|it| (it.calendar, format!("shift {}", it.id)));
        let built_in = (Some(RuleId::default()), "every new schedule".to_owned());
        let mut users = schedules.chain(shifts).chain([built_in]);
        Ok(users.find_map(|(calendar, user)| (calendar.as_ref() == Some(id)).then_some(user)))
    }
}

impl Checked for Shift {
    const SET: &str = "shift.set";
    const DELETE: &str = "shift.delete";

    fn check(&mut self, db: &Db, old: &Self) -> Result<(), Problem> {
        self.groups = db.group_names()?.all_existing(&self.groups, &old.groups)?;
        for other in db.rules::<Self>()?.iter().filter(|it| it.id != self.id) {
            if let Some(group) = other.groups.intersection(&self.groups).next() {
                return Err(in_use(format!(
                    "group {group} has shift {} already",
                    other.id
                )));
            }
        }
        check_hours(db, &self.hours, &mut self.calendar)
    }

    fn user(db: &Db, id: &RuleId) -> Result<Option<String>, Problem> {
        let mut next = Some(PeopleCursor::default());
        while let Some(after) = next {
            let people;
            (people, next) = db.people(after, 1, |it| it.shift.as_ref() == Some(id))?;
            if let Some(person) = people.first() {
                return Ok(Some(format!("person {}", person.profile.id)));
            }
        }
        Ok(None)
    }
}

fn find<R: Rule>(db: &Db, id: &RuleId) -> Result<R, Problem> {
    (db.rule(id)?).ok_or_else(|| not_found(format!("there is no {} {id}", R::KIND)))
}

fn save<R: Checked>(
    db: &Db,
    by: &Grant,
    id: &RuleId,
    (fields, condition): (Map<String, Value>, IfMatch),
) -> Result<(StatusCode, Json<R>), Problem> {
    let known = db.rule::<R>(id)?;
    condition.check(known.as_ref().map(version))?;
    if known.is_none() && db.rules::<R>()?.len() >= MAX_RULES {
        return Err(bad_request(format!(
            "a node has at most {MAX_RULES} {}s",
            R::KIND
        )));
    }
    let blank = R::default();
    let old = known.as_ref().unwrap_or(&blank);
    let mut rule = overlay(old, id.as_str(), fields.clone())?;
    if known.as_ref() != Some(&rule) {
        rule.check(db, old)?;
        db.put_rule(id, &rule)?;
        log(db, by, R::SET, None, json!({ "id": id, "set": fields }))?;
    }
    Ok((created_or_ok(known.is_none()), Json(rule)))
}

fn check_unused<R: Checked>(db: &Db, id: &RuleId) -> Result<(), Problem> {
    find::<R>(db, id)?;
    match R::user(db, id)? {
        Some(user) => Err(in_use(format!("{} {id} is used by {user}", R::KIND))),
        None => Ok(()),
    }
}

macro_rules! routes_of {
    ($module:ident, $list:ident, $rule:ident, $all:tt, $one:tt) => {
        pub mod $module {
            use super::*;

            #[derive(Serialize, ToSchema)]
            pub struct $list {
                $module: Vec<$rule>,
                /// By id, for `If-Match`.
                versions: BTreeMap<RuleId, String>,
            }

            /// List them
            #[utoipa::path(get, path = $all, responses((status = 200, body = $list)))]
            pub async fn list(State(admin): Shared) -> Result<Json<$list>, Problem> {
                let $module: Vec<$rule> = admin.store.read_bulk(Db::rules).await?;
                let versions = $module.iter().map(|it| (it.id.clone(), version(it)));
                let versions = versions.collect();
                Ok(Json($list { $module, versions }))
            }

            /// Show one
            #[utoipa::path(get, path = $one, responses((status = 200, body = $rule)))]
            pub async fn get(
                State(admin): Shared,
                Id(id): Id<RuleId>,
            ) -> Result<Tagged<$rule>, Problem> {
                let rule: $rule = admin.store.read_bulk(move |db| find(db, &id)).await?;
                Ok(Tagged(version(&rule), rule))
            }

            /// Create one or change it; fields left out keep their values
            #[utoipa::path(put, path = $one, request_body = $rule,
                        responses((status = 200, body = $rule), (status = 201, body = $rule)))]
            pub async fn put(
                State(admin): Shared,
                Extension(by): By,
                Id(id): Id<RuleId>,
                condition: IfMatch,
                JsonBody(fields): JsonBody<Map<String, Value>>,
            ) -> Result<(StatusCode, Json<$rule>), Problem> {
                admin
                    .store
                    .write(move |db| save(db, &by, &id, (fields, condition)))
                    .await
            }

            /// Delete one that nothing uses
            #[utoipa::path(delete, path = $one, responses((status = 204)))]
            pub async fn delete(
                State(admin): Shared,
                Extension(by): By,
                Id(id): Id<RuleId>,
            ) -> Result<StatusCode, Problem> {
                remove::<$rule>(&admin.store, by, id).await
            }
        }
    };
}

/// The search for its users may read every person, so doors do not wait behind it. One that is
/// made in between is left with a rule that is missing, and a missing schedule is closed.
async fn remove<R: Checked>(store: &Store, by: Grant, id: RuleId) -> Result<StatusCode, Problem> {
    let wanted = id.clone();
    store
        .read_bulk(move |db| check_unused::<R>(db, &wanted))
        .await?;
    let deleted = store.write(move |db| {
        db.delete_rule::<R>(&id)?;
        log(db, &by, R::DELETE, None, json!({ "id": id }))?;
        Ok(StatusCode::NO_CONTENT)
    });
    deleted.await
}

routes_of!(
    schedules,
    Schedules,
    Schedule,
    "/v1/schedules",
    "/v1/schedules/{id}"
);
routes_of!(
    calendars,
    Calendars,
    Calendar,
    "/v1/calendars",
    "/v1/calendars/{id}"
);
routes_of!(shifts, Shifts, Shift, "/v1/shifts", "/v1/shifts/{id}");

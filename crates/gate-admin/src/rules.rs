//! `/v1/schedules` and `/v1/calendars`. Changing a calendar alters reports, so that route is in
//! `attendance`.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;
use menshen_access::{Calendar, Grant, RuleId, Schedule, ShiftRecord};
use menshen_admin::input::{JsonBody, merge_fields};
use menshen_exchange::Problem;
use menshen_exchange::problem::{bad_request, in_use, not_found};
use menshen_store::{Db, Rule, Store, name_problem};
use serde::Serialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use crate::path_id::Id;
use crate::versions::{IfMatch, WithEtag, version};
use crate::{AdminState, CallerGrant, created_or_ok, write_audit};

const MAX_RULES: usize = 1000;
const MAX_HOURS: usize = 64;

trait DeletableRule: Rule {
    const DELETE_ACTION: &str;

    /// Describes something that refers to the rule, and so prevents its deletion.
    fn used_by(db: &Db, id: &RuleId) -> Result<Option<String>, Problem>;
}

/// Also normalises the calendar's name to its stored spelling.
fn validate_schedule(db: &Db, schedule: &mut Schedule) -> Result<(), Problem> {
    if schedule.id == RuleId::always() {
        return Err(in_use("schedule \"always\" is built in; make another"));
    } else if !(1..=MAX_HOURS).contains(&schedule.hours.len()) {
        return Err(bad_request(format!(
            "give 1 to {MAX_HOURS} hours, such as \"mon-fri 09:00-18:00\""
        )));
    }
    if let Some(id) = &mut schedule.calendar {
        *id = db
            .rule_names::<Calendar>()?
            .require(id)
            .map_err(name_problem)?;
    }
    Ok(())
}

/// Fails if no more rules of this kind can be added.
pub fn check_rule_limit<R: Rule>(db: &Db) -> Result<(), Problem> {
    match db.rule_names::<R>()?.iter().count() {
        MAX_RULES.. => Err(bad_request(format!(
            "a node has at most {MAX_RULES} {}s",
            R::KIND
        ))),
        _ => Ok(()),
    }
}

impl DeletableRule for Schedule {
    const DELETE_ACTION: &str = "schedule.delete";

    fn used_by(db: &Db, id: &RuleId) -> Result<Option<String>, Problem> {
        let zone = (db.zones()?.into_iter())
            .find(|zone| zone.schedule == *id || zone.group_schedules.values().any(|it| it == id));
        let built_in = (*id == RuleId::always()).then(|| "every new zone".to_owned());
        Ok(built_in.or(zone.map(|zone| format!("zone {}", zone.id))))
    }
}

impl DeletableRule for Calendar {
    const DELETE_ACTION: &str = "calendar.delete";

    fn used_by(db: &Db, id: &RuleId) -> Result<Option<String>, Problem> {
        let schedules = db.rules::<Schedule>()?.into_iter();
        let schedules = schedules.map(|it| (it.calendar, format!("schedule {}", it.id)));
        let records = db.rules::<ShiftRecord>()?;
        let versions = records
            .iter()
            .flat_map(|it| it.versions_since(jiff::civil::Date::MIN));
        let shifts = versions.map(|(_, it)| {
            (
                it.calendar.clone(),
                format!("shift {}, now or on earlier days", it.id),
            )
        });
        let built_in = (Some(RuleId::default()), "every new schedule".to_owned());
        let mut users = schedules.chain(shifts).chain([built_in]);
        Ok(users.find_map(|(calendar, user)| (calendar.as_ref() == Some(id)).then_some(user)))
    }
}

fn find<R: Rule>(db: &Db, id: &RuleId) -> Result<R, Problem> {
    (db.rule(id)?).ok_or_else(|| not_found(format!("there is no {} {id}", R::KIND)))
}

/// Create or change a schedule; omitted fields keep their values
#[utoipa::path(put, path = "/v1/schedules/{id}", request_body = Schedule,
    responses((status = 200, body = Schedule), (status = 201, body = Schedule)))]
pub async fn put_schedule(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<RuleId>,
    condition: IfMatch,
    JsonBody(fields): JsonBody<Map<String, Value>>,
) -> Result<(StatusCode, Json<Schedule>), Problem> {
    let saved = admin.store.write(move |db| {
        let known = db.rule::<Schedule>(&id)?;
        condition.check(known.as_ref().map(version))?;
        if known.is_none() {
            check_rule_limit::<Schedule>(db)?;
        }
        let mut schedule = merge_fields(
            &known.clone().unwrap_or_default(),
            id.as_str(),
            fields.clone(),
        )?;
        if known.as_ref() != Some(&schedule) {
            validate_schedule(db, &mut schedule)?;
            db.put_rule(&id, &schedule)?;
            write_audit(
                db,
                &by,
                "schedule.set",
                None,
                json!({ "id": id, "set": fields }),
            )?;
        }
        Ok((created_or_ok(known.is_none()), Json(schedule)))
    });
    saved.await
}

fn check_unused<R: DeletableRule>(db: &Db, id: &RuleId) -> Result<(), Problem> {
    find::<R>(db, id)?;
    match R::used_by(db, id)? {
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
                /// The version of each, by id, for `If-Match`.
                versions: BTreeMap<RuleId, String>,
            }

            /// List them
            #[utoipa::path(get, path = $all, responses((status = 200, body = $list)))]
            pub async fn list(State(admin): AdminState) -> Result<Json<$list>, Problem> {
                let $module: Vec<$rule> = admin.store.read_bulk(Db::rules).await?;
                let versions = $module.iter().map(|it| (it.id.clone(), version(it)));
                let versions = versions.collect();
                Ok(Json($list { $module, versions }))
            }

            /// Show one
            #[utoipa::path(get, path = $one, responses((status = 200, body = $rule)))]
            pub async fn get(
                State(admin): AdminState,
                Id(id): Id<RuleId>,
            ) -> Result<WithEtag<$rule>, Problem> {
                let rule: $rule = admin.store.read_bulk(move |db| find(db, &id)).await?;
                Ok(WithEtag(version(&rule), rule))
            }

            /// Delete one that nothing uses
            #[utoipa::path(delete, path = $one, responses((status = 204)))]
            pub async fn delete(
                State(admin): AdminState,
                Extension(by): CallerGrant,
                Id(id): Id<RuleId>,
            ) -> Result<StatusCode, Problem> {
                remove::<$rule>(&admin.store, by, id).await
            }
        }
    };
}

async fn remove<R: DeletableRule>(
    store: &Store,
    by: Grant,
    id: RuleId,
) -> Result<StatusCode, Problem> {
    let deleted = store.write(move |db| {
        check_unused::<R>(db, &id)?;
        db.delete_rule::<R>(&id)?;
        write_audit(db, &by, R::DELETE_ACTION, None, json!({ "id": id }))?;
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

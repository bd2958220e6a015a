//! `/v1/leave` and `/v1/people/{id}/leave`: listing, recording and cancelling leave.

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;
use jiff::civil::Date;
use menshen_access::PersonId;
use menshen_admin::input::{JsonBody, Params};
use menshen_attendance::{Edit, LeaveOrder, LeaveSpan, leave_spans};
use menshen_exchange::Problem;
use menshen_exchange::problem::not_found;
use menshen_people::TokenScope;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::planning::apply_edits;
use super::scope::{ScopeQuery, may_match};
use crate::path_id::Id;
use crate::{AdminState, CallerGrant};

#[derive(Serialize, ToSchema)]
pub struct LeaveOf {
    id: PersonId,
    name: String,
    #[serde(flatten)]
    span: LeaveSpan,
}

#[derive(Serialize, ToSchema)]
pub struct LeavePage {
    leave: Vec<LeaveOf>,
    /// The cursor of the next page; null on the last. Earlier pages may be short or empty.
    next: Option<String>,
}

/// List leave, by default from the start of this month
#[utoipa::path(get, path = "/v1/leave", params(ScopeQuery), responses((status = 200, body = LeavePage)))]
pub async fn list(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Params(scope): Params<ScopeQuery>,
) -> Result<Json<LeavePage>, Problem> {
    admin.audit_read(&by, "leave.list").await?;
    let listed = admin.store.read_bulk(move |db| {
        let filter = scope.filter(db)?;
        let last = if scope.month.is_some() || scope.to.is_some() {
            *filter.dates.end()
        } else {
            Date::MAX
        };
        let (people, next) = scope.people(db, &by, &filter, |it| may_match(&filter, it))?;
        let mut leave = Vec::new();
        for person in people {
            let spans = leave_spans(&db.day_records(person.key, &(*filter.dates.start()..=last))?);
            leave.extend(spans.into_iter().map(|span| LeaveOf {
                id: person.profile.id.clone(),
                name: person.profile.name.clone(),
                span,
            }));
        }
        Ok(Json(LeavePage {
            leave,
            next: next.map(|it| it.0.to_string()),
        }))
    });
    listed.await
}

#[derive(Serialize, ToSchema)]
pub struct LeaveList {
    /// All of the person's leave on those days.
    leave: Vec<LeaveSpan>,
}

/// Record leave, past or future
#[utoipa::path(post, path = "/v1/people/{id}/leave", request_body = LeaveOrder, responses((status = 201, body = LeaveList)))]
pub async fn add(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<PersonId>,
    JsonBody(order): JsonBody<LeaveOrder>,
) -> Result<(StatusCode, Json<LeaveList>), Problem> {
    let added = admin.store.write(move |db| {
        let person = TokenScope::load(db, &by)?.get_for_update(db, &id)?;
        let change = Edit::Leave(order);
        let (key, dates) = (person.key, change.dates());
        apply_edits(db, &by, "leave.add", vec![(person, vec![change])], true)?;
        Ok((
            StatusCode::CREATED,
            Json(LeaveList {
                leave: leave_spans(&db.day_records(key, &dates)?),
            }),
        ))
    });
    added.await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DateRangeQuery {
    from: Date,
    /// The last day. Default: `from`.
    to: Option<Date>,
}

/// Cancel all of a person's leave on these days
#[utoipa::path(delete, path = "/v1/people/{id}/leave", params(DateRangeQuery), responses((status = 204)))]
pub async fn cancel(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<PersonId>,
    Params(DateRangeQuery { from, to }): Params<DateRangeQuery>,
) -> Result<StatusCode, Problem> {
    let cancelled = admin.store.write(move |db| {
        let person = TokenScope::load(db, &by)?.get_for_update(db, &id)?;
        let dates = from..=to.unwrap_or(from);
        let has_none = leave_spans(&db.day_records(person.key, &dates)?).is_empty();
        apply_edits(
            db,
            &by,
            "leave.cancel",
            vec![(person, vec![Edit::CancelLeave(dates)])],
            true,
        )?;
        match has_none {
            true => Err(not_found(format!("{id} has no leave on those days"))),
            false => Ok(StatusCode::NO_CONTENT),
        }
    });
    cancelled.await
}

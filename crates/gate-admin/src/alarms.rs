//! `/v1/alarms`: listing and acknowledging alarms.

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;
use menshen_access::TokenId;
use menshen_admin::input::{JsonBody, Params, page_size};
use menshen_exchange::Problem;
use menshen_exchange::problem::bad_request;
use menshen_store::{EventNumber, local_time};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use crate::events::FoundEvent;
use crate::{AdminState, CallerGrant, write_audit};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AlarmsQuery {
    /// Also list those that have been acknowledged.
    #[serde(default)]
    all: bool,
    limit: Option<usize>,
    /// The `next` value of the previous page.
    #[param(value_type = Option<String>)]
    after: Option<i64>,
}

#[derive(Serialize, ToSchema)]
pub struct AlarmsPage {
    /// How many are not acknowledged, on all pages.
    open: i64,
    alarms: Vec<Alarm>,
    next: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Alarm {
    event: FoundEvent,
    #[schema(format = DateTime)]
    acknowledged_at: Option<String>,
    acknowledged_by: Option<TokenId>,
}

/// List the alarms that nobody has acknowledged, the newest first
#[utoipa::path(get, path = "/v1/alarms", params(AlarmsQuery), responses((status = 200, body = AlarmsPage)))]
pub async fn list(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Params(query): Params<AlarmsQuery>,
) -> Result<Json<AlarmsPage>, Problem> {
    let (limit, grant) = (page_size(query.limit)?, by.clone());
    let read = admin.store.read_bulk(move |db| {
        let alarms = db.alarms(&grant, !query.all, query.after.unwrap_or(i64::MAX), limit)?;
        Ok::<_, Problem>((alarms, db.open_alarm_count(&grant)?))
    });
    let (alarms, open) = read.await?;
    // A full disk must not hide an alarm.
    if alarms.iter().any(|it| it.event.person.is_some())
        && let Err(error) = admin.audit_read(&by, "alarms.read").await
    {
        tracing::error!("alarms were read without an audit entry: {error}");
    }
    let next = alarms
        .get(limit - 1)
        .map(|it| it.event.number.0.to_string());
    let alarms = alarms.into_iter().map(|it| {
        let (at, acknowledged_by) = it.acknowledged.unzip();
        Alarm {
            event: (&it.event).into(),
            acknowledged_at: at.map(|at| local_time(at, 0)),
            acknowledged_by,
        }
    });
    Ok(Json(AlarmsPage {
        open,
        alarms: alarms.collect(),
        next,
    }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Acknowledgement {
    /// The ids of the alarms' events. One that is acknowledged already stays as it is.
    events: Vec<String>,
}

/// Acknowledge alarms
#[utoipa::path(post, path = "/v1/alarms/acknowledge", request_body = Acknowledgement, responses((status = 204)))]
pub async fn acknowledge(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    JsonBody(Acknowledgement { events }): JsonBody<Acknowledgement>,
) -> Result<StatusCode, Problem> {
    let numbers: Result<Vec<i64>, _> = events.iter().map(|it| it.parse()).collect();
    let numbers = numbers.map_err(|_| bad_request("an event's id is a number"))?;
    let written = admin.store.write(move |db| {
        let mut events = Vec::new();
        for number in numbers {
            events.extend(
                db.acknowledge_alarm(&by, EventNumber(number))?
                    .then_some(number),
            );
        }
        if !events.is_empty() {
            write_audit(
                db,
                &by,
                "alarms.acknowledge",
                None,
                json!({ "events": events }),
            )?;
        }
        Ok(StatusCode::NO_CONTENT)
    });
    written.await
}

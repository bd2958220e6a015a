//! `/v1/visits`: the visitors' log.

use std::collections::BTreeSet;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::StatusCode;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use menshen_access::{PersonId, ZoneId};
use menshen_admin::input::{Params, page_size, parse_time_param};
use menshen_exchange::Problem;
use menshen_exchange::problem::bad_request;
use menshen_spreadsheet::{Sheet, Value};
use menshen_store::{Identity, LoggedVisit, local_time};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::files::{Format, header, text_cell, time_cell};
use crate::{AdminState, CallerGrant};

const MAX_EXPORTED: usize = 100_000;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct VisitsQuery {
    /// Default: seven days before `until`.
    since: Option<String>,
    /// Default: now.
    until: Option<String>,
    limit: Option<usize>,
    /// The `next` value of the previous page.
    after: Option<i64>,
    /// Default: JSON, in pages.
    format: Option<Format>,
}

#[derive(Serialize, ToSchema)]
pub struct VisitsPage {
    visits: Vec<VisitEntry>,
    next: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct VisitEntry {
    id: PersonId,
    name: String,
    /// Null once the host is erased.
    host: Option<Identity>,
    zones: BTreeSet<ZoneId>,
    #[schema(format = DateTime)]
    valid_from: String,
    #[schema(format = DateTime)]
    valid_until: String,
    /// Null if no gate has admitted them.
    #[schema(format = DateTime)]
    arrived_at: Option<String>,
    /// Null unless their last passage was outwards.
    #[schema(format = DateTime)]
    left_at: Option<String>,
}

/// List the visits of a period, including those whose visitor has been erased at the visit's end
#[utoipa::path(get, path = "/v1/visits", params(VisitsQuery), responses((status = 200, body = VisitsPage)))]
pub async fn list(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Params(query): Params<VisitsQuery>,
) -> Result<Response, Problem> {
    let zone = admin.store.time_zone();
    let read = |text: &Option<String>| {
        text.as_deref()
            .map(|it| parse_time_param(it, zone))
            .transpose()
    };
    let until = read(&query.until)?.unwrap_or_else(Timestamp::now);
    let week_before = until
        .checked_sub(SignedDuration::from_hours(7 * 24))
        .unwrap_or(until);
    let time = read(&query.since)?.unwrap_or(week_before)..until;
    if time.is_empty() {
        return Err(bad_request("since must be before until"));
    }
    let limit = query
        .format
        .map_or_else(|| page_size(query.limit), |_| Ok(MAX_EXPORTED + 1))?;
    admin.audit_read(&by, "visits.read").await?;
    let found = admin.store.read_bulk(move |db| {
        db.check_writable()?;
        db.visits(&time, query.after.unwrap_or(0), limit)
    });
    let mut visits = found.await?;
    let next = visits.get(limit - 1).map(|it| it.number.to_string());
    visits.retain(|it| it.zones.iter().any(|zone| by.covers_zone(zone)));
    match query.format {
        None => Ok(Json(VisitsPage {
            visits: visits.into_iter().map(to_view).collect(),
            next,
        })
        .into_response()),
        Some(_) if next.is_some() => {
            let detail =
                format!("an export has at most {MAX_EXPORTED} visits; choose a shorter time");
            Err(Problem::new(StatusCode::CONFLICT, "too_large", detail))
        }
        Some(format) => {
            format
                .send(("visits", &admin.store), (visits, zone.clone()), sheets)
                .await
        }
    }
}

fn to_view(visit: LoggedVisit) -> VisitEntry {
    let shown = |time| local_time(time, 0);
    VisitEntry {
        id: visit.id,
        name: visit.name,
        host: visit.host,
        zones: visit.zones,
        valid_from: shown(visit.validity.start),
        valid_until: shown(visit.validity.end),
        arrived_at: visit.arrived_at.map(shown),
        left_at: visit.left_at.map(shown),
    }
}

fn sheets((visits, zone): &(Vec<LoggedVisit>, TimeZone)) -> Vec<Sheet<'_>> {
    let rows = visits.iter().map(move |it| {
        vec![
            Value::text(it.id.as_str()),
            Value::text(&*it.name),
            text_cell(it.host.as_ref().map(|it| it.id.as_str())),
            text_cell(it.host.as_ref().map(|it| &*it.name)),
            Value::text(Vec::from_iter(it.zones.iter().map(ZoneId::as_str)).join("; ")),
            time_cell(Some(it.validity.start), zone),
            time_cell(Some(it.validity.end), zone),
            time_cell(it.arrived_at, zone),
            time_cell(it.left_at, zone),
        ]
    });
    let header = header(&[
        "id",
        "name",
        "host",
        "host_name",
        "zones",
        "valid_from",
        "valid_until",
        "arrived_at",
        "left_at",
    ]);
    vec![Sheet {
        name: "Visits",
        header,
        rows: Box::new(rows),
    }]
}

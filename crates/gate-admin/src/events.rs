//! `/v1/events` and `/v1/tickets`: streaming and searching decisions.

use std::convert::Infallible;
use std::ops::Range;

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use axum::{Extension, Json};
use futures_util::StreamExt;
use http::{HeaderMap, StatusCode, Uri};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use menshen_access::{Decision, GateId, Grant, PersonId, Reason, ZoneId};
use menshen_admin::input::{Params, page_size, parse_time_param};
use menshen_exchange::Problem;
use menshen_exchange::problem::bad_request;
use menshen_gate_server::PublishedEvent;
use menshen_gate_server::auth::{Caller, Ticket};
use menshen_people::TokenScope;
use menshen_spreadsheet::{Sheet, Value};
use menshen_store::{Db, Event, EventQuery, local_time};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::auth::check_zone;
use crate::files::{Format, header, text_cell, time_cell};
use crate::{AdminState, CallerGrant};

/// They are in memory together.
const MAX_EXPORTED: usize = 250_000;
const EXPORT_PAGE: usize = 5000;

/// Follow decisions, as server-sent events whose data is an Event
#[utoipa::path(get, path = "/v1/events",
    params(
        ("gate" = Option<Vec<String>>, Query),
        ("zone" = Option<Vec<String>>, Query),
        ("decision" = Option<Vec<Decision>>, Query),
        ("ticket" = Option<String>, Query, description = "In place of a token"),
        ("last_event_id" = Option<String>, Query, description = "As the header Last-Event-ID"),
    ),
    responses((status = 200, content_type = "text/event-stream")))]
pub async fn follow(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let response = admin
        .feed
        .subscribe(&uri, &(&headers).into(), Caller::Staff(by.clone()))
        .await?;
    admin.audit_read(&by, "events.follow").await?;
    Ok(response.map(|events| Body::from_stream(events.map(Ok::<_, Infallible>))))
}

/// Issue a ticket, with which a browser's EventSource can subscribe
#[utoipa::path(post, path = "/v1/tickets", responses((status = 200, body = Ticket)))]
pub async fn ticket(
    State(admin): AdminState,
    Extension(by): CallerGrant,
) -> Result<Json<Ticket>, Problem> {
    Ok(Json(admin.auth.issue_ticket(&Caller::Staff(by))?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EventsQuery {
    person: Option<PersonId>,
    gate: Option<GateId>,
    zone: Option<ZoneId>,
    decision: Option<Decision>,
    /// `decision`, or the type of a door's event or a gate's fault, such as `door_forced`.
    r#type: Option<String>,
    /// One minute, such as 8:41 or 2026-12-25T08:41.
    at: Option<String>,
    /// Default: 24 hours before `until`.
    since: Option<String>,
    /// Default: now.
    until: Option<String>,
    #[serde(default)]
    newest_first: bool,
    limit: Option<usize>,
    /// The `next` value of the previous page.
    after: Option<String>,
    /// For an export alone. Default: csv.
    format: Option<Format>,
}

fn event_type(name: &str) -> Result<&'static str, Problem> {
    Reason::event_types().find(|it| *it == name).ok_or_else(|| {
        let all = Vec::from_iter(Reason::event_types()).join(", ");
        bad_request(format!("an event's type is one of {all}"))
    })
}

impl EventsQuery {
    fn resolve(&self, db: &Db, by: &Grant, limit: usize) -> Result<EventQuery, Problem> {
        let token_scope = TokenScope::load(db, by)?;
        let person = self
            .person
            .as_ref()
            .map(|id| token_scope.get_for_read(db, id));
        Ok(EventQuery {
            time: self.time_range(db.time_zone())?,
            person: person.transpose()?.map(|person| person.key),
            gate: self
                .gate
                .as_ref()
                .map(|it| db.resolve_gate_filter(it))
                .transpose()?,
            zones: match &self.zone {
                Some(zone) => {
                    let zone = db.resolve_zone_filter(zone)?;
                    check_zone(by, &zone).map(|()| vec![zone])?
                }
                None => by.zones.iter().cloned().collect(),
            },
            decision: self.decision,
            event_type: self.r#type.as_deref().map(event_type).transpose()?,
            newest_first: self.newest_first,
            limit,
        })
    }

    fn time_range(&self, zone: &TimeZone) -> Result<Range<Timestamp>, Problem> {
        let read = |text: &Option<String>| {
            text.as_deref()
                .map(|it| parse_time_param(it, zone))
                .transpose()
        };
        let shift = |time: Timestamp, minutes| {
            time.checked_add(SignedDuration::from_mins(minutes))
                .unwrap_or(time)
        };
        match (read(&self.at)?, read(&self.since)?, read(&self.until)?) {
            (Some(at), None, None) => Ok(at..shift(at, 1)),
            (Some(_), ..) => Err(bad_request("give at, or since and until")),
            (_, Some(since), Some(until)) if since >= until => {
                Err(bad_request("since must be before until"))
            }
            (_, since, until) => {
                let usual = shift(until.unwrap_or_else(Timestamp::now), -24 * 60);
                Ok(since.unwrap_or(usual)..until.unwrap_or(Timestamp::MAX))
            }
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct EventsPage {
    events: Vec<FoundEvent>,
    /// The cursor of the next page; null on the last. Earlier pages may be short or empty.
    next: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = FoundEvent)]
pub struct FoundEvent {
    /// The same id as in the event stream.
    id: String,
    /// The same type as in the event stream.
    r#type: &'static str,
    #[serde(flatten)]
    event: PublishedEvent,
}

impl From<&Event> for FoundEvent {
    fn from(event: &Event) -> Self {
        Self {
            id: event.number.0.to_string(),
            r#type: event.reason.event_type(),
            event: PublishedEvent::from_event(event, true),
        }
    }
}

/// Search events, ordered by capture time
#[utoipa::path(get, path = "/v1/events/search", params(EventsQuery), responses((status = 200, body = EventsPage)))]
pub async fn search(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Params(search): Params<EventsQuery>,
) -> Result<Json<EventsPage>, Problem> {
    if search.format.is_some() {
        return Err(bad_request("for a file, use /v1/events/export"));
    }
    let after = search.after.as_ref().map(|after| {
        let parts = after.split_once('_');
        let cursor = parts.and_then(|(time, number)| time.parse().ok().zip(number.parse().ok()));
        cursor.ok_or_else(|| bad_request("after is the next of the page before"))
    });
    let after = after.transpose()?;
    admin.audit_read(&by, "events.search").await?;
    let found = admin.store.read_bulk(move |db| {
        let query = search.resolve(db, &by, page_size(search.limit)?)?;
        let (events, next) = db.find_events(&query, after)?;
        Ok(Json(EventsPage {
            events: events.iter().map(FoundEvent::from).collect(),
            next: next.map(|(time, number)| format!("{time}_{number}")),
        }))
    });
    found.await
}

/// Export the events that a search finds, as CSV or xlsx
#[utoipa::path(get, path = "/v1/events/export", params(EventsQuery), responses((status = 200, content_type = "text/csv")))]
pub async fn export(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Params(search): Params<EventsQuery>,
) -> Result<Response, Problem> {
    if search.limit.is_some() || search.after.is_some() {
        return Err(bad_request(
            "an export has no pages, so leave out limit and after",
        ));
    }
    let (_permit, format) = (
        admin.file_permit.acquire().await,
        search.format.unwrap_or(Format::Csv),
    );
    let grant = by.clone();
    let query = admin
        .store
        .read_bulk(move |db| search.resolve(db, &grant, EXPORT_PAGE));
    let (query, mut events, mut after) = (std::sync::Arc::new(query.await?), Vec::new(), None);
    loop {
        let query = query.clone();
        let (page, next) = admin
            .store
            .read_bulk(move |db| db.find_events(&query, after))
            .await?;
        events.extend(page);
        if events.len() > MAX_EXPORTED {
            let detail =
                format!("an export has at most {MAX_EXPORTED} events; choose a shorter time");
            return Err(Problem::new(StatusCode::CONFLICT, "too_large", detail));
        }
        after = next;
        if after.is_none() {
            break;
        }
    }
    admin
        .write_audit(
            by,
            "events.export",
            None,
            serde_json::json!({ "events": events.len() }),
        )
        .await?;
    format
        .send(
            ("events", &admin.store),
            (events, admin.store.time_zone().clone()),
            sheets,
        )
        .await
}

fn sheets((events, zone): &(Vec<Event>, TimeZone)) -> Vec<Sheet<'_>> {
    let rows = events.iter().map(move |event| {
        let person = event.person.as_ref();
        vec![
            Value::Number(event.number.0),
            time_cell(Some(event.captured_at), zone),
            Value::text(event.gate.as_str()),
            Value::text(event.zone.as_str()),
            Value::text(event.reason.event_type()),
            Value::text(event.reason.decision().as_str()),
            Value::text(event.reason.as_str()),
            text_cell(person.map(|it| it.id.as_str())),
            text_cell(person.map(|it| &*it.name)),
            text_cell(event.direction.map(|it| it.as_str())),
            Value::text(event.purpose.as_str()),
            text_cell(event.credential.map(|it| it.as_str())),
            Value::yes_or_no(event.attendance),
            Value::yes_or_no(event.offline),
            Value::text(local_time(event.captured_at, 3)),
            Value::text(&*event.trace_id),
        ]
    });
    let header = header(&[
        "event",
        "time",
        "gate",
        "zone",
        "type",
        "decision",
        "reason",
        "person",
        "name",
        "direction",
        "purpose",
        "credential",
        "attendance",
        "offline",
        "captured_at",
        "trace_id",
    ]);
    vec![Sheet {
        name: "Events",
        header,
        rows: Box::new(rows),
    }]
}

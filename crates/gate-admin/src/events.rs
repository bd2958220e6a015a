//! `/v1/events` and `/v1/tickets`: streaming and searching decisions.

use std::convert::Infallible;
use std::ops::Range;

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use axum::{Extension, Json};
use futures_util::StreamExt;
use http::{HeaderMap, Uri};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use menshen_access::{Decision, GateId, PersonId, ZoneId};
use menshen_admin::input::{Params, page_size, parse_time_param};
use menshen_exchange::Problem;
use menshen_exchange::problem::bad_request;
use menshen_gate_server::PublishedEvent;
use menshen_gate_server::auth::{Caller, Ticket};
use menshen_people::TokenScope;
use menshen_store::EventQuery;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::auth::check_zone;
use crate::{AdminState, CallerGrant};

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
    /// One minute, such as 8:41 or 2026-12-25T08:41.
    at: Option<String>,
    /// Default: 24 hours before `until`.
    since: Option<String>,
    /// Default: now.
    until: Option<String>,
    limit: Option<usize>,
    /// The `next` value of the previous page.
    after: Option<String>,
}

impl EventsQuery {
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
struct FoundEvent {
    /// The same id as in the event stream.
    id: String,
    #[serde(flatten)]
    event: PublishedEvent,
}

/// Search events, ordered by capture time
#[utoipa::path(get, path = "/v1/events/search", params(EventsQuery), responses((status = 200, body = EventsPage)))]
pub async fn search(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Params(search): Params<EventsQuery>,
) -> Result<Json<EventsPage>, Problem> {
    let after = search.after.as_ref().map(|after| {
        let parts = after.split_once('_');
        let cursor = parts.and_then(|(time, number)| time.parse().ok().zip(number.parse().ok()));
        cursor.ok_or_else(|| bad_request("after is the next of the page before"))
    });
    let after = after.transpose()?;
    admin.audit_read(&by, "events.search").await?;
    let found = admin.store.read_bulk(move |db| {
        let token_scope = TokenScope::load(db, &by)?;
        let person = search
            .person
            .as_ref()
            .map(|id| token_scope.get_for_read(db, id));
        let query = EventQuery {
            time: search.time_range(db.time_zone())?,
            person: person.transpose()?.map(|person| person.key),
            gate: search
                .gate
                .map(|it| db.resolve_gate_filter(&it))
                .transpose()?,
            zones: match search.zone {
                Some(zone) => {
                    let zone = db.resolve_zone_filter(&zone)?;
                    check_zone(&by, &zone).map(|()| vec![zone])?
                }
                None => by.zones.iter().cloned().collect(),
            },
            decision: search.decision,
            limit: page_size(search.limit)?,
        };
        let (events, next) = db.find_events(&query, after)?;
        let events = events.iter().map(|event| FoundEvent {
            id: event.number.0.to_string(),
            event: PublishedEvent::from_event(event, true),
        });
        Ok(Json(EventsPage {
            events: events.collect(),
            next: next.map(|(time, number)| format!("{time}_{number}")),
        }))
    });
    found.await
}

//! A node's gate API: recognition over HTTP and gRPC, the event feed, and the device endpoints.

pub mod auth;
mod body_parser;
mod device_api;
mod dispatcher;
mod error;
mod feed;
mod gate_timings;
mod grpc;
mod local_service;
mod phone;
mod query;
mod rate_limited;
mod recognize;
mod request;
mod response;
mod scheduler;

use std::sync::Arc;

pub use device_api::{Health, Monitor, Office, OrderState};
pub use dispatcher::{Desk, Opinion, Referral, Referred, Referrer};
use error::Refusal;
pub use feed::Feed;
use http::header::CACHE_CONTROL;
use http::{HeaderMap, HeaderValue, Method};
use menshen_access::Gate;
use menshen_exchange::{Body, Decided, Request, Response, TraceId, Trail};
use menshen_runtime::memory_budget::Share;
use menshen_runtime::timings::Timings;
pub use recognize::documented;
use request::{Ask, Evidence};
use response::Answer;
pub use response::Published;

use crate::auth::{Authenticator, Caller, Proof};

const HOUSEKEEPING: [&str; 3] = ["hello", "watch", "outbox"];

#[derive(Clone)]
pub struct GateApi(Arc<Parts>);

struct Parts {
    auth: Authenticator,
    feed: Feed,
    desk: Arc<Desk>,
    office: Office,
    snapshot: menshen_recognition::LiveSnapshot,
}

impl GateApi {
    pub fn new(
        desk: Desk,
        auth: Authenticator,
        feed: Feed,
        office: Office,
        snapshot: menshen_recognition::LiveSnapshot,
    ) -> Self {
        let desk = Arc::new(desk);
        Self(Arc::new(Parts {
            auth,
            feed,
            desk,
            office,
            snapshot,
        }))
    }

    /// Call it on a worker's runtime.
    pub fn for_this_thread(&self) -> Self {
        Self(Arc::new(Parts {
            auth: self.0.auth.clone(),
            feed: self.0.feed.for_this_thread(),
            desk: self.0.desk.clone(),
            office: self.0.office.clone(),
            snapshot: self.0.snapshot.clone(),
        }))
    }

    pub fn desk(&self) -> &Desk {
        &self.0.desk
    }

    /// Rejects a phone.
    fn gate(&self, proof: Proof) -> Result<Gate, Refusal> {
        let gate = Some(self.gate_or_phone(proof)?).filter(|gate| gate.phone.is_none());
        gate.ok_or(Refusal::Forbidden(
            "a phone may use only recognize, events and tickets, over plain HTTP calls",
        ))
    }

    fn gate_or_phone(&self, proof: Proof) -> Result<Gate, Refusal> {
        match self.0.auth.caller(proof)? {
            Caller::Gate(gate) => Ok(gate),
            Caller::Staff(_) => Err(Refusal::Forbidden(
                "this is an admin token; a gate has its own, from `menshen gates add`",
            )),
        }
    }

    /// Decides one attempt from any protocol. `memory` is from [`Dispatcher::reserve_memory`], and
    /// grows if needed. `timings` starts at the attempt's first byte. Dropping the future means
    /// that the caller has disconnected.
    async fn decide(
        &self,
        gate: Gate,
        ask: Ask,
        memory: Share,
        trail: &Trail,
        timings: &mut Timings,
    ) -> Result<Answer, Refusal> {
        let trace_id = ask.trace_id;
        let outcome = self.0.desk.decide(gate, ask, memory, timings).await;
        conclude(outcome, trace_id, trail, timings)
    }

    /// `prefix` is the path of the route that chose this service, such as `/v1/`.
    async fn handle_http(
        &self,
        request: Request,
        prefix: &str,
        caller: &menshen_exchange::Caller,
    ) -> Response {
        let trail = &caller.trail;
        let mut timings = Timings::start();
        let trace_id = trail.trace_id();
        let outcome = self.route(request, prefix, caller, &mut timings).await;
        let mut response = outcome.unwrap_or_else(|refusal| refusal.into_response(trace_id));
        stamp(response.headers_mut(), &timings);
        response
    }

    async fn route(
        &self,
        request: Request,
        prefix: &str,
        caller: &menshen_exchange::Caller,
        timings: &mut Timings,
    ) -> Result<Response, Refusal> {
        let (
            Parts {
                auth,
                feed,
                desk,
                office,
                snapshot,
            },
            trail,
        ) = (&*self.0, &*caller.trail);
        let proof = Proof::of(&request);
        match (endpoint(request.uri().path(), prefix), request.method()) {
            (Some("recognize"), &Method::POST) => {
                let (gate, trace_id) = (self.gate_or_phone(proof)?, trail.trace_id());
                let query = query::Query::of(request.uri())?;
                phone::admit(&gate, caller.client.get(), query.door.as_deref(), snapshot)?;
                let answer = match recognize::read(desk, &gate, (query, request), trace_id).await {
                    Ok((ask, memory)) => self.decide(gate, ask, memory, trail, timings).await,
                    Err(refusal) => conclude(Err(refusal), trace_id, trail, timings),
                };
                answer.map(Answer::into_response)
            }
            (Some("events"), &Method::GET) => {
                let caller = auth.subscriber(request.uri(), proof)?;
                let events = feed.subscribe(request.uri(), request.headers(), caller);
                Ok(events.await?.map(Body::stream))
            }
            (Some("tickets"), &Method::POST) => {
                let caller = auth.caller(proof)?;
                feed::admit(&caller)?;
                Ok(response::json_response(&auth.ticket(&caller)?))
            }
            (Some(name), &Method::POST) if HOUSEKEEPING.contains(&name) => {
                let name = name.to_owned();
                office.serve(&name, self.gate(proof)?, request, feed).await
            }
            (Some("recognize" | "tickets"), _) => Err(Refusal::Method("POST")),
            (Some("events"), _) => Err(Refusal::Method("GET")),
            _ => Err(Refusal::NotFound),
        }
    }
}

/// Turns the node's own failure into a `fallback`, and adds the decision to the request's record.
fn conclude(
    outcome: Result<Answer, Refusal>,
    trace_id: TraceId,
    trail: &Trail,
    timings: &Timings,
) -> Result<Answer, Refusal> {
    let answer = outcome.or_else(|refusal| refusal.into_answer(trace_id))?;
    trail.decided(Decided {
        trace_id,
        timings: timings.clone(),
        decision: answer.decision().as_str(),
        reason: answer.reason.as_str(),
    });
    Ok(answer)
}

/// Finds the endpoint under any route prefix, such as `/`, `/doors/` or `/v1/`. A route may also
/// name a single endpoint.
fn endpoint<'a>(path: &'a str, prefix: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(prefix)?.trim_start_matches('/');
    match rest.strip_prefix("v1/").unwrap_or(rest) {
        "" => path.rsplit('/').next(),
        name => Some(name),
    }
}

fn stamp(headers: &mut HeaderMap, timings: &Timings) {
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if let Ok(value) = HeaderValue::try_from(timings.to_string()) {
        headers.insert("server-timing", value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_is_found_under_any_route() {
        for (path, prefix) in [
            ("/v1/recognize", "/v1/"),
            ("/v1/recognize", "/v1"),
            ("/v1/recognize", "/"),
            ("/v1/recognize", "/v1/recognize"),
            ("/doors/recognize", "/doors/"),
            ("/doors/v1/recognize", "/doors/"),
        ] {
            assert_eq!(endpoint(path, prefix), Some("recognize"), "{prefix}");
        }
        assert_eq!(endpoint("/v1/x/recognize", "/v1/"), Some("x/recognize"));
    }
}

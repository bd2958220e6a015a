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

pub use device_api::{DeviceApi, GateMonitor, Health, OrderState};
pub use dispatcher::{
    Dispatcher, RemoteSearch, RemoteSearchCall, RemoteSearchClient, RemoteSearchResult,
};
use error::GateError;
pub use feed::Feed;
use http::Method;
use menshen_access::Gate;
use menshen_exchange::headers::Name;
use menshen_exchange::headers::names::CACHE_CONTROL;
use menshen_exchange::{Body, GateDecision, Headers, Request, RequestContext, Response, TraceId};
use menshen_runtime::memory_budget::Reservation;
use menshen_runtime::timings::Timings;
pub use recognize::openapi_document;
use request::{AttemptRequest, Evidence};
use response::Answer;
pub use response::PublishedEvent;

use crate::auth::{Authenticator, Caller, CallerCredential};

const DEVICE_ENDPOINTS: [&str; 3] = ["hello", "watch", "outbox"];

#[derive(Clone)]
pub struct GateApi(Arc<Inner>);

struct Inner {
    auth: Authenticator,
    feed: Feed,
    dispatcher: Arc<Dispatcher>,
    device_api: DeviceApi,
    snapshot: menshen_recognition::LiveSnapshot,
}

impl GateApi {
    pub fn new(
        dispatcher: Dispatcher,
        auth: Authenticator,
        feed: Feed,
        device_api: DeviceApi,
        snapshot: menshen_recognition::LiveSnapshot,
    ) -> Self {
        let dispatcher = Arc::new(dispatcher);
        Self(Arc::new(Inner {
            auth,
            feed,
            dispatcher,
            device_api,
            snapshot,
        }))
    }

    /// Call it on a worker's runtime.
    pub fn for_this_thread(&self) -> Self {
        Self(Arc::new(Inner {
            auth: self.0.auth.clone(),
            feed: self.0.feed.for_this_thread(),
            dispatcher: self.0.dispatcher.clone(),
            device_api: self.0.device_api.clone(),
            snapshot: self.0.snapshot.clone(),
        }))
    }

    pub fn dispatcher(&self) -> &Dispatcher {
        &self.0.dispatcher
    }

    /// Rejects a phone.
    fn authenticate_gate(&self, credential: CallerCredential) -> Result<Gate, GateError> {
        let gate =
            Some(self.authenticate_gate_or_phone(credential)?).filter(|gate| gate.phone.is_none());
        gate.ok_or(GateError::Forbidden(
            "a phone may use only recognize, events and tickets, over plain HTTP calls",
        ))
    }

    fn authenticate_gate_or_phone(&self, credential: CallerCredential) -> Result<Gate, GateError> {
        match self.0.auth.authenticate(credential)? {
            Caller::Gate(gate) => Ok(gate),
            Caller::Staff(_) => Err(GateError::Forbidden(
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
        attempt_request: AttemptRequest,
        memory: Reservation,
        context: &RequestContext,
        timings: &mut Timings,
    ) -> Result<Answer, GateError> {
        let trace_id = attempt_request.trace_id;
        let outcome = self
            .0
            .dispatcher
            .decide(gate, attempt_request, memory, timings)
            .await;
        finish_attempt(outcome, trace_id, context, timings)
    }

    /// `prefix` is the path of the route that chose this service, such as `/v1/`.
    async fn handle_http(
        &self,
        request: Request,
        prefix: &str,
        caller: &menshen_exchange::Caller,
    ) -> Response {
        let context = &caller.context;
        let mut timings = Timings::start();
        let trace_id = context.trace_id();
        let outcome = self.route(request, prefix, caller, &mut timings).await;
        let mut response = outcome.unwrap_or_else(|error| error.into_response(trace_id));
        add_common_headers(response.headers_mut(), &timings);
        response
    }

    async fn route(
        &self,
        request: Request,
        prefix: &str,
        caller: &menshen_exchange::Caller,
        timings: &mut Timings,
    ) -> Result<Response, GateError> {
        let (
            Inner {
                auth,
                feed,
                dispatcher,
                device_api,
                snapshot,
            },
            context,
        ) = (&*self.0, &*caller.context);
        let credential = CallerCredential::from_request(&request);
        match (endpoint(request.uri().path(), prefix), request.method()) {
            (Some("recognize"), &Method::POST) => {
                let (gate, trace_id) = (
                    self.authenticate_gate_or_phone(credential)?,
                    context.trace_id(),
                );
                let query = query::Query::parse(request.uri())?;
                phone::authorize(&gate, caller.client.get(), query.door.as_deref(), snapshot)?;
                let answer =
                    match recognize::read(dispatcher, &gate, (query, request), trace_id).await {
                        Ok((attempt_request, memory)) => {
                            self.decide(gate, attempt_request, memory, context, timings)
                                .await
                        }
                        Err(error) => finish_attempt(Err(error), trace_id, context, timings),
                    };
                answer.map(Answer::into_response)
            }
            (Some("events"), &Method::GET) => {
                let caller = auth.authenticate_subscriber(request.uri(), credential)?;
                let events = feed.subscribe(request.uri(), request.headers(), caller);
                Ok(events.await?.map(Body::stream).into())
            }
            (Some("tickets"), &Method::POST) => {
                let caller = auth.authenticate(credential)?;
                feed::authorize(&caller)?;
                Ok(response::json_response(&auth.issue_ticket(&caller)?))
            }
            (Some(name), &Method::POST) if DEVICE_ENDPOINTS.contains(&name) => {
                let name = name.to_owned();
                device_api
                    .serve(&name, self.authenticate_gate(credential)?, request, feed)
                    .await
            }
            (Some("recognize" | "tickets"), _) => Err(GateError::MethodNotAllowed("POST")),
            (Some("events"), _) => Err(GateError::MethodNotAllowed("GET")),
            _ => Err(GateError::NotFound),
        }
    }
}

/// Turns the node's own failure into a `fallback`, and adds the decision to the request's record.
fn finish_attempt(
    outcome: Result<Answer, GateError>,
    trace_id: TraceId,
    context: &RequestContext,
    timings: &Timings,
) -> Result<Answer, GateError> {
    let answer = outcome.or_else(|error| error.into_answer(trace_id))?;
    context.record_decision(GateDecision {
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

fn add_common_headers(headers: &mut Headers, timings: &Timings) {
    headers.insert(CACHE_CONTROL, "no-store");
    headers.insert(
        const { Name::from_static("server-timing") },
        timings.to_string(),
    );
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

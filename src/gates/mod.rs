//! The gate API on a node: decisions, and the feed of them.

mod answer;
mod feed;
mod frames;
mod recognize;
mod refusal;

use std::sync::Arc;

use http::header::CACHE_CONTROL;
use http::{HeaderMap, HeaderValue, Method};
use proxy_config::Recognition;

pub use feed::Feed;
pub use refusal::image_problem;

use crate::auth::{Authenticator, Caller};
use crate::decide::{LiveSnapshot, RecognizerSlot, Timings};
use crate::exchange::{Body, Request, Response, TraceId};
use crate::store::{PoolError, Right, Store};
use recognize::Desk;
use refusal::Refusal;

#[derive(Clone)]
pub struct GateApi(Arc<Parts>);

struct Parts {
    auth: Authenticator,
    feed: Feed,
    desk: Desk,
}

impl GateApi {
    pub fn start(
        config: &Recognition,
        store: Store,
        snapshot: LiveSnapshot,
        recognizer: RecognizerSlot,
        auth: Authenticator,
        feed: Feed,
    ) -> Result<Self, PoolError> {
        let desk = Desk::start(config, store, snapshot, recognizer)?;
        Ok(Self(Arc::new(Parts { auth, feed, desk })))
    }

    /// `prefix` is the path of the route that chose this service, such as `/v1/`.
    pub async fn handle(&self, request: Request, prefix: &str) -> Response {
        let mut timings = Timings::start();
        let trace_id = TraceId::of(request.headers());
        let outcome = self.route(request, prefix, trace_id, &mut timings).await;
        let mut response = outcome.unwrap_or_else(|refusal| refusal.into_response(trace_id));
        stamp(response.headers_mut(), &timings);
        response
    }

    async fn route(
        &self,
        request: Request,
        prefix: &str,
        trace_id: TraceId,
        timings: &mut Timings,
    ) -> Result<Response, Refusal> {
        let Parts { auth, feed, desk } = &*self.0;
        match (endpoint(request.uri().path(), prefix), request.method()) {
            (Some("recognize"), &Method::POST) => match auth.caller(request.headers())? {
                Caller::Gate(gate) => desk.recognize(gate, request, trace_id, timings).await,
                Caller::Owner => Err(Refusal::Forbidden(
                    "this is the owner's token; a gate has its own, from `menshen gates add`",
                )),
            },
            (Some("events"), &Method::GET) => {
                let gate = match auth.caller(request.headers())? {
                    Caller::Owner => None,
                    Caller::Gate(gate) if gate.rights.contains(&Right::Events) => Some(gate),
                    Caller::Gate(_) => {
                        return Err(Refusal::Forbidden("this gate lacks the right \"events\""));
                    }
                };
                let events = feed.subscribe(request.uri(), request.headers(), gate);
                Ok(events.await?.map(Body::stream))
            }
            (Some("recognize"), _) => Err(Refusal::Method("POST")),
            (Some("events"), _) => Err(Refusal::Method("GET")),
            _ => Err(Refusal::NotFound),
        }
    }
}

/// The API's paths hold under a route of `/` or `/doors/` as they do under `/v1/`, and a route
/// may also name one endpoint alone.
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

//! A service that runs inside the node and answers a route in place of an origin. The node plugs
//! the gate API in this way, and the proxy sees only this trait.

use std::time::Instant;

use futures_util::future::LocalBoxFuture;
use menshen_runtime::timings::Span;
use proxy_config::Limits;

use crate::{Caller, ErrorFormat, Failure, Headers, Request, RequestContext, Response};

/// The gRPC service's name. A gRPC client cannot prefix its paths, so the router needs it.
pub const SERVICE: &str = "menshen.gate.v1.Gate";
pub const REFLECTION: [&str; 2] = [
    "grpc.reflection.v1.ServerReflection",
    "grpc.reflection.v1alpha.ServerReflection",
];

/// A caller that the service has authenticated.
pub struct Principal {
    /// The key for rate limits.
    pub id: String,
    /// Set when the id identifies a person. Usage, traces and logs then get this name and no client
    /// address, because erasing a person does not erase those.
    pub pseudonym: Option<&'static str>,
}

/// What a client reports about itself in a request's head.
pub struct ClientTimings {
    /// The client's own stages, before it sent the request.
    pub spans: Vec<Span>,
    /// How far its clock is ahead.
    pub skew_seconds: Option<i64>,
}

/// One worker's handle on the service.
pub trait LocalService {
    /// `prefix` is the matched route's path. The service applies the body timeout itself.
    fn handle<'a>(
        &'a self,
        request: Request,
        prefix: &'a str,
        limits: &'a Limits,
        caller: &'a Caller,
    ) -> LocalBoxFuture<'a, Response>;

    fn is_authenticated(&self, request: &Request) -> bool;

    /// Whose limits and usage the request counts against.
    fn principal(&self, request: &Request) -> Option<Principal>;

    fn client_timings(&self, headers: &Headers, arrived: Instant) -> ClientTimings;

    /// Renders a rate-limit rejection in the service's own format.
    fn rate_limited(
        &self,
        failure: &Failure,
        dialect: ErrorFormat,
        context: &RequestContext,
    ) -> Response;
}

//! A service that runs inside the node and answers a route in place of an origin. The node plugs
//! the gate API in this way, and the proxy sees only this trait.

use std::time::Instant;

use futures_util::future::LocalBoxFuture;
use http::HeaderMap;
use menshen_runtime::timings::Span;
use proxy_config::Limits;

use crate::{Caller, Dialect, Failure, Request, Response, Trail};

/// The gRPC service that it offers. A gRPC client cannot prefix its paths, so the router needs the name.
pub const SERVICE: &str = "menshen.gate.v1.Gate";
pub const REFLECTION: [&str; 2] = [
    "grpc.reflection.v1.ServerReflection",
    "grpc.reflection.v1alpha.ServerReflection",
];

/// Whom the service has authenticated.
pub struct Principal {
    /// What limits count it by.
    pub id: String,
    /// For one that stands for a person. Usage, traces and logs get this name in place of its id,
    /// and no client address, since no erasure reaches them.
    pub pseudonym: Option<&'static str>,
}

/// What a client reports about itself in a request's head.
pub struct ClientTimings {
    /// Its own stages before it sent the request.
    pub spans: Vec<Span>,
    /// How far its clock is ahead.
    pub skew_seconds: Option<i64>,
}

/// One worker's handle on the service.
pub trait LocalService {
    /// `prefix` is the path of the route that chose the service. It times the request's body itself.
    fn handle<'a>(
        &'a self,
        request: Request,
        prefix: &'a str,
        limits: &'a Limits,
        caller: &'a Caller,
    ) -> LocalBoxFuture<'a, Response>;

    /// Whether the request has credentials that the service knows.
    fn is_authenticated(&self, request: &Request) -> bool;

    /// Whose limits and usage the request counts against.
    fn principal(&self, request: &Request) -> Option<Principal>;

    fn client_timings(&self, headers: &HeaderMap, arrived: Instant) -> ClientTimings;

    /// The service's own form of a limit's refusal.
    fn rate_limited(&self, failure: &Failure, dialect: Dialect, trail: &Trail) -> Response;
}

//! Plugs the gate API into the proxy as a [`LocalService`].

use std::time::{Instant, SystemTime};

use futures_util::future::LocalBoxFuture;
use http::HeaderMap;
use menshen_access::{ANY_PHONE, PHONE_PREFIX};
use menshen_exchange::local_service::{ClientTimings, LocalService, Principal};
use menshen_exchange::{Caller, Dialect, Failure, Pace, Request, Response, Trail};
use proxy_config::Limits;

use crate::auth::Proof;
use crate::{GateApi, HOUSEKEEPING, gate_timings, rate_limited};

impl LocalService for GateApi {
    fn handle<'a>(
        &'a self,
        request: Request,
        prefix: &'a str,
        limits: &'a Limits,
        caller: &'a Caller,
    ) -> LocalBoxFuture<'a, Response> {
        match Dialect::of(&request) {
            Dialect::Grpc => Box::pin(self.handle_grpc(request, limits, &caller.trail)),
            _ => {
                let request = caller.admit_body(request, |body| Pace::of_request(body, limits));
                Box::pin(self.handle_http(request, prefix, caller))
            }
        }
    }

    fn is_authenticated(&self, request: &Request) -> bool {
        self.gate_or_phone(Proof::of(request)).is_ok()
    }

    /// The device endpoints count towards neither a gate's limits nor its latency.
    fn principal(&self, request: &Request) -> Option<Principal> {
        let gate = self.gate_or_phone(Proof::of(request)).ok()?;
        let (id, endpoint) = (gate.id.as_str(), request.uri().path().rsplit('/').next());
        (!endpoint.is_some_and(|it| HOUSEKEEPING.contains(&it))).then(|| Principal {
            id: id.to_owned(),
            pseudonym: id.starts_with(PHONE_PREFIX).then_some(ANY_PHONE),
        })
    }

    fn client_timings(&self, headers: &HeaderMap, arrived: Instant) -> ClientTimings {
        ClientTimings {
            spans: gate_timings::stages(headers, arrived),
            skew_seconds: gate_timings::skew(headers, SystemTime::now()),
        }
    }

    fn rate_limited(&self, failure: &Failure, dialect: Dialect, trail: &Trail) -> Response {
        rate_limited::response(failure, dialect, trail)
    }
}

//! Plugs the gate API into the proxy as a [`LocalService`].

use std::time::{Instant, SystemTime};

use futures_util::future::LocalBoxFuture;
use menshen_access::{ANONYMOUS_PHONE_ID, PHONE_PREFIX};
use menshen_exchange::local_service::{ClientTimings, LocalService, Principal};
use menshen_exchange::{
    BodyTimeout, Caller, ErrorFormat, Failure, Headers, Request, RequestContext, Response,
};
use proxy_config::Limits;

use crate::auth::CallerCredential;
use crate::{DEVICE_ENDPOINTS, GateApi, gate_timings, rate_limited};

impl LocalService for GateApi {
    fn handle<'a>(
        &'a self,
        request: Request,
        prefix: &'a str,
        limits: &'a Limits,
        caller: &'a Caller,
    ) -> LocalBoxFuture<'a, Response> {
        match ErrorFormat::for_request(&request) {
            ErrorFormat::Grpc => Box::pin(self.handle_grpc(request, limits, &caller.context)),
            _ => {
                let request =
                    caller.accept_body(request, |body| BodyTimeout::for_request(body, limits));
                Box::pin(self.handle_http(request, prefix, caller))
            }
        }
    }

    fn is_authenticated(&self, request: &Request) -> bool {
        self.authenticate_gate_or_phone(CallerCredential::from_request(request))
            .is_ok()
    }

    /// The device endpoints count towards neither a gate's limits nor its latency.
    fn principal(&self, request: &Request) -> Option<Principal> {
        let gate = self
            .authenticate_gate_or_phone(CallerCredential::from_request(request))
            .ok()?;
        let (id, endpoint) = (gate.id.as_str(), request.uri().path().rsplit('/').next());
        (!endpoint.is_some_and(|it| DEVICE_ENDPOINTS.contains(&it))).then(|| Principal {
            id: id.to_owned(),
            pseudonym: id.starts_with(PHONE_PREFIX).then_some(ANONYMOUS_PHONE_ID),
        })
    }

    fn client_timings(&self, headers: &Headers, arrived: Instant) -> ClientTimings {
        ClientTimings {
            spans: gate_timings::stages(headers, arrived),
            skew_seconds: gate_timings::clock_skew(headers, SystemTime::now()),
        }
    }

    fn rate_limited(
        &self,
        failure: &Failure,
        dialect: ErrorFormat,
        context: &RequestContext,
    ) -> Response {
        rate_limited::response(failure, dialect, context)
    }
}

//! Renders each failure as an HTTP error response or a gRPC status.

use std::io::ErrorKind;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, StatusCode, Version};
use http_body::{Body as HttpBody, Frame};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::headers::names::{
    ALLOW, CONTENT_LENGTH, CONTENT_TYPE, GRPC_MESSAGE, GRPC_STATUS, PROXY_STATUS, RETRY_AFTER,
    WWW_AUTHENTICATE,
};
use crate::headers::{GrpcKind, Name};
use crate::{Body, Failure, Headers, Problem, Request, Response};

const GRPC_PUSHBACK: Name = Name::from_static("grpc-retry-pushback-ms");
const ESCAPED_IN_GRPC_MESSAGE: &AsciiSet = &CONTROLS.add(b'%');

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ErrorFormat {
    Http,
    Grpc,
}

impl ErrorFormat {
    pub fn for_request(request: &Request) -> Self {
        match request.version() >= Version::HTTP_2 && is_grpc(request.headers()) {
            true => Self::Grpc,
            false => Self::Http,
        }
    }

    pub fn render(self, failure: &Failure) -> Response {
        self.render_with(failure, |problem| problem)
    }

    /// `extend` adds to the problem document, if there is one.
    pub fn render_with(
        self,
        failure: &Failure,
        extend: impl FnOnce(Problem) -> Problem,
    ) -> Response {
        let (.., proxy_error) = classify(failure);
        let mut response = match self {
            Self::Http => extend(failure.into()).into_response::<Body>().into(),
            Self::Grpc => {
                let mut response = Response::default();
                *response.headers_mut() = (&grpc_status(failure)).into();
                response
                    .headers_mut()
                    .insert(CONTENT_TYPE, "application/grpc");
                response
            }
        };
        let details = failure.to_string().replace(['"', '\\'], "'");
        let details = details.replace('µ', "u");
        // A refusal may quote the request.
        let details = details.replace(|it| !matches!(it, ' '..='~'), "?");
        let text = format!("menshen; error={proxy_error}; details=\"{details}\"");
        response.headers_mut().insert(PROXY_STATUS, text);
        if let Failure::MethodNotAllowed(others) = failure {
            response.headers_mut().insert(ALLOW, others);
        }
        if let Failure::InvalidApiKey(_) = failure {
            response.headers_mut().insert(WWW_AUTHENTICATE, "Bearer");
        }
        if let Failure::Refused(refusal) = failure {
            response.headers_mut().update(&refusal.headers);
        }
        if let Failure::RateLimited { retry_after, .. } = failure {
            let seconds = retry_after.as_micros().div_ceil(1_000_000) as u64;
            response.headers_mut().insert(RETRY_AFTER, seconds);
        }
        response
    }

    /// Makes a gRPC response whose body fails end with a status trailer. Other responses are
    /// aborted.
    pub fn wrap_body_errors(self, response: Response) -> Response {
        let headers = response.headers();
        match self == Self::Grpc && is_grpc(headers) && !headers.contains_key(CONTENT_LENGTH) {
            true => response.map(|body| Body::new(GrpcErrorTrailers(body))),
            false => response,
        }
    }
}

impl Failure {
    pub fn status(&self) -> StatusCode {
        classify(self).0
    }

    /// The `code` member of its problem document.
    pub fn code(&self) -> &'static str {
        classify(self).1
    }
}

impl From<&Failure> for Problem {
    fn from(failure: &Failure) -> Self {
        let (status, code, _) = classify(failure);
        Self::new(status, code, failure.to_string())
    }
}

fn is_grpc(headers: &Headers) -> bool {
    GrpcKind::from_headers(headers) == Some(GrpcKind::Native)
}

/// The status, the problem's `code`, and the error type of RFC 9209 §2.3.
fn classify(failure: &Failure) -> (StatusCode, &'static str, &'static str) {
    use Failure::*;
    const REQUEST: &str = "http_request_error";
    let (status, code, proxy_error) = match failure {
        ClientAborted => (400, "incomplete_request", REQUEST),
        Malformed(_) => (400, "bad_request", REQUEST),
        Unsupported(_) => (501, "not_implemented", "http_request_denied"),
        HeadTooLarge(_) | TooManyFields(_) => (431, "head_too_large", REQUEST),
        HeadTimeout(_) => (408, "head_timeout", REQUEST),
        BodyTimeout => (408, "body_timeout", REQUEST),
        TooEarly => (425, "too_early", REQUEST),
        UnknownHost => (421, "unknown_host", "destination_not_found"),
        NoRoute => (404, "no_route", "destination_not_found"),
        MethodNotAllowed(_) => (405, "method_not_allowed", "http_request_denied"),
        ConditionUnmet => (404, "no_route", "destination_not_found"),
        Loop => (508, "loop", "proxy_loop_detected"),
        NotCached => (504, "not_cached", "proxy_internal_response"),
        RateLimited { .. } => (429, "rate_limited", REQUEST),
        AddressDenied => (403, "address_denied", "http_request_denied"),
        InvalidApiKey(_) => (401, "unauthorized", "http_request_denied"),
        AuthUnavailable => (503, "auth_unavailable", "proxy_internal_error"),
        BodyTooLarge(_) => (413, "too_large", REQUEST),
        Refused(refusal) => (refusal.status.as_u16(), refusal.code, "http_request_denied"),
        OriginsDown => (503, "origins_down", "destination_unavailable"),
        OutOfDescriptors => (503, "overloaded", "proxy_internal_error"),
        Dns => (502, "origin_unreachable", "dns_error"),
        Unreachable(ErrorKind::ConnectionRefused) => {
            (502, "origin_unreachable", "connection_refused")
        }
        Unreachable(_) => (502, "origin_unreachable", "destination_unavailable"),
        ConnectTimeout(_) => (504, "connect_timeout", "connection_timeout"),
        Tls { .. } => (502, "origin_tls", "tls_protocol_error"),
        PoolFull(_) => (503, "pool_full", "connection_limit_reached"),
        ResponseTimeout(_) | Deadline(_) => (504, "response_timeout", "http_response_timeout"),
        FirstTokenTimeout(_) => (504, "first_token_timeout", "http_response_timeout"),
        ReadTimeout(_) => (504, "read_timeout", "connection_read_timeout"),
        StreamIdle(_) => (504, "stream_idle_timeout", "connection_read_timeout"),
        OriginRefused | OriginAborted => (502, "origin_aborted", "connection_terminated"),
        OriginMalformed(_) => (502, "bad_origin_response", "http_protocol_error"),
    };
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    (status, code, proxy_error)
}

fn grpc_status(failure: &Failure) -> HeaderMap {
    use Failure::*;
    let status: u16 = match failure {
        ClientAborted => 1,                                                   // CANCELLED
        Deadline(_) | ResponseTimeout(_) | HeadTimeout(_) | BodyTimeout => 4, // DEADLINE_EXCEEDED
        AddressDenied => 7,                                                   // PERMISSION_DENIED
        Refused(it) if it.status == StatusCode::FORBIDDEN => 7,
        Refused(it) if it.status == StatusCode::UNAUTHORIZED => 16,
        InvalidApiKey(_) => 16, // UNAUTHENTICATED
        HeadTooLarge(_) | TooManyFields(_) | BodyTooLarge(_) | RateLimited { .. } => 8, // RESOURCE_EXHAUSTED
        UnknownHost | NoRoute | ConditionUnmet | MethodNotAllowed(_) | Unsupported(_) => 12, // UNIMPLEMENTED
        Malformed(_) | OriginMalformed(_) | Loop => 13, // INTERNAL
        _ => 14,                                        // UNAVAILABLE
    };
    let mut fields = grpc_status_headers(status, &failure.to_string());
    if let RateLimited { retry_after, .. } = failure {
        let millis = retry_after.as_micros().div_ceil(1000) as u64;
        fields.insert(HeaderName::from(GRPC_PUSHBACK), millis.into());
    }
    fields
}

/// A gRPC status, for trailers or for a trailers-only response.
pub fn grpc_status_headers(status: u16, message: &str) -> HeaderMap {
    let mut fields = Headers::from_iter([(GRPC_STATUS, u64::from(status))]);
    fields.insert(
        GRPC_MESSAGE,
        utf8_percent_encode(message, ESCAPED_IN_GRPC_MESSAGE).to_string(),
    );
    (&fields).into()
}

struct GrpcErrorTrailers(Body);

impl HttpBody for GrpcErrorTrailers {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let frame = ready!(Pin::new(&mut self.0).poll_frame(cx));
        Poll::Ready(frame.map(|frame| {
            frame.or_else(|failure| {
                self.0 = Body::empty();
                Ok(Frame::trailers(grpc_status(&failure)))
            })
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }
}

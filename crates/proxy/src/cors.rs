//! Adds the CORS headers that tell browsers which pages may call a route (Fetch standard, §3.3).

use http::{HeaderValue, Method, StatusCode};
use menshen_exchange::headers::list_contains;
use menshen_exchange::headers::names::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, ORIGIN, VARY,
};
use menshen_exchange::{Headers, Request, Response};
use proxy_config::Cors;

/// The value of `Access-Control-Allow-Origin`, if the calling page is allowed.
pub fn allowed_origin(cors: &Cors, request: &Headers) -> Option<HeaderValue> {
    match request.get(ORIGIN) {
        _ if cors.allows_any_origin() => Some(HeaderValue::from_static("*")),
        page => page
            .filter(|page| cors.origins.iter().any(|it| *page == it))
            .map(HeaderValue::from),
    }
}

/// It never rejects: the browser compares the response with the request that it intends to send.
pub fn preflight(cors: &Cors, request: &Request, requested_method: Method) -> Response {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    let methods = join_values(&cors.methods).or_else(|| join_values(&[requested_method]));
    let wanted = || {
        request
            .headers()
            .get(ACCESS_CONTROL_REQUEST_HEADERS)
            .map(HeaderValue::from)
    };
    let varies = "access-control-request-method, access-control-request-headers";
    let fields = [
        (ACCESS_CONTROL_ALLOW_METHODS, methods),
        (
            ACCESS_CONTROL_ALLOW_HEADERS,
            join_values(&cors.headers).or_else(wanted),
        ),
        (ACCESS_CONTROL_MAX_AGE, Some(cors.max_age.as_secs().into())),
        (VARY, Some(HeaderValue::from_static(varies))),
    ];
    let given = fields
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)));
    response.headers_mut().extend(given);
    response
}

/// The route's CORS headers replace the origin's.
pub fn apply_response_headers(
    cors: &Cors,
    allowed_origin: Option<HeaderValue>,
    response: &mut Headers,
) {
    if !cors.allows_any_origin() && !list_contains(response, VARY, "origin") {
        response.append(VARY, "origin");
    }
    let is_allowed = allowed_origin.is_some();
    for (name, value) in [
        (
            ACCESS_CONTROL_ALLOW_CREDENTIALS,
            (is_allowed && cors.credentials).then_some(HeaderValue::from_static("true")),
        ),
        (
            ACCESS_CONTROL_EXPOSE_HEADERS,
            join_values(&cors.expose).filter(|_| is_allowed),
        ),
        (ACCESS_CONTROL_ALLOW_ORIGIN, allowed_origin),
    ] {
        response.remove(name);
        response.extend(value.map(|value| (name, value)));
    }
}

fn join_values(items: &[impl AsRef<str>]) -> Option<HeaderValue> {
    let items = Vec::from_iter(items.iter().map(AsRef::as_ref));
    (!items.is_empty()).then(|| items.join(", ").try_into().ok())?
}

//! Adds the CORS headers that tell browsers which pages may call a route (Fetch standard, §3.3).

use http::header::*;
use http::{Method, StatusCode};
use menshen_exchange::headers::lists;
use menshen_exchange::{Request, Response};
use proxy_config::Cors;

/// The value of `Access-Control-Allow-Origin`, if the calling page is allowed.
pub fn allowed(cors: &Cors, request: &HeaderMap) -> Option<HeaderValue> {
    match request.get(ORIGIN) {
        _ if cors.is_open() => Some(HeaderValue::from_static("*")),
        page => page
            .filter(|page| cors.origins.iter().any(|it| it == *page))
            .cloned(),
    }
}

/// It never rejects: the browser compares the response with the request that it intends to send.
pub fn preflight(cors: &Cors, request: &Request, asked: Method) -> Response {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    let methods = list(&cors.methods).or_else(|| list(&[asked]));
    let wanted = || {
        request
            .headers()
            .get(ACCESS_CONTROL_REQUEST_HEADERS)
            .cloned()
    };
    let varies = "access-control-request-method, access-control-request-headers";
    let fields = [
        (ACCESS_CONTROL_ALLOW_METHODS, methods),
        (
            ACCESS_CONTROL_ALLOW_HEADERS,
            list(&cors.headers).or_else(wanted),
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
pub fn answer(cors: &Cors, allowed: Option<HeaderValue>, response: &mut HeaderMap) {
    if !cors.is_open() && !lists(response, VARY, "origin") {
        response.append(VARY, HeaderValue::from_static("origin"));
    }
    let yes = allowed.is_some();
    for (name, value) in [
        (
            ACCESS_CONTROL_ALLOW_CREDENTIALS,
            (yes && cors.credentials).then_some(HeaderValue::from_static("true")),
        ),
        (
            ACCESS_CONTROL_EXPOSE_HEADERS,
            list(&cors.expose).filter(|_| yes),
        ),
        (ACCESS_CONTROL_ALLOW_ORIGIN, allowed),
    ] {
        match value {
            Some(value) => response.insert(name, value),
            None => response.remove(name),
        };
    }
}

fn list(items: &[impl AsRef<str>]) -> Option<HeaderValue> {
    let items = Vec::from_iter(items.iter().map(AsRef::as_ref));
    (!items.is_empty()).then(|| items.join(", ").try_into().ok())?
}

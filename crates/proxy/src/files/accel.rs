//! Follows an origin's `X-Accel-Redirect` to a route with `internal` files.

use http::Method;
use menshen_exchange::headers::has_content_type;
use menshen_exchange::headers::names::{
    CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_SECURITY_POLICY, CONTENT_TYPE, EXPIRES, SET_COOKIE,
    X_ACCEL_REDIRECT, X_CONTENT_TYPE_OPTIONS,
};
use menshen_exchange::{Caller, Failure, Headers, Request, Response};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use crate::pipeline::{Site, Target};

const ESCAPED: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'`')
    .add(b'#');
const NO_ROUTE: Failure =
    Failure::OriginMalformed("its X-Accel-Redirect names no route with internal = true");

/// What the file's request keeps of the client's, which the origin is about to be given.
pub fn keep(request: &Request) -> Box<Request> {
    let mut kept = Request::default();
    kept.head.headers = request.headers().clone();
    if request.method() == Method::HEAD {
        kept.head.method = Method::HEAD;
    }
    kept.into()
}

pub async fn follow(
    site: &Site,
    request: Option<Box<Request>>,
    origin: Headers,
    caller: &Caller,
) -> Result<Response, Failure> {
    let mut request = *request.ok_or(NO_ROUTE)?;
    let target = origin
        .get(X_ACCEL_REDIRECT)
        .map(|it| percent_encode(it.as_bytes(), ESCAPED).to_string());
    *request.uri_mut() = target
        .filter(|it| it.starts_with('/'))
        .and_then(|it| it.parse().ok())
        .ok_or(NO_ROUTE)?;
    let route = site
        .routes
        .select(&mut request, |_| false)
        .map_err(|_| NO_ROUTE)?;
    let Target::Files {
        stages,
        is_internal: true,
    } = &route.target
    else {
        return Err(NO_ROUTE);
    };
    let mut response = stages.fetch(request, caller).await?;
    // Frameworks call every response HTML unless told otherwise, which would run an uploaded file.
    let has_type = !has_content_type(&origin, |it| it == "text/html" || it.is_empty());
    let mut kept = origin;
    kept.retain(|name| {
        [
            CACHE_CONTROL,
            CONTENT_DISPOSITION,
            CONTENT_SECURITY_POLICY,
            EXPIRES,
            SET_COOKIE,
            X_CONTENT_TYPE_OPTIONS,
        ]
        .contains(&name)
            || name == CONTENT_TYPE && has_type
    });
    kept.insert_if_absent(CACHE_CONTROL, "private");
    response.headers_mut().update(&kept);
    Ok(response)
}

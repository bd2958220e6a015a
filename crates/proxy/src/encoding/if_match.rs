//! Compression weakens an `ETag`, and a weak tag never satisfies `If-Match` (RFC 9110 §13.1.1).
//! Only a request to the origin shows whether it was the proxy that weakened the tag.

use http::Method;
use menshen_exchange::headers::Name;
use menshen_exchange::headers::names::{ACCEPT_ENCODING, EXPECT, IF_MATCH, RANGE};
use menshen_exchange::{Caller, Fetch, Request};

use super::accept::AcceptEncoding;
use super::head::strong_tag;

const WEAK_PREFIX: &str = "W/\"";

pub fn has_weak_tag(request: &Request) -> bool {
    let mut lines = request.headers().get_all(IF_MATCH);
    lines.any(|line| line.to_str().is_some_and(|line| line.contains(WEAK_PREFIX)))
}

/// Makes the request's tags strong again, if the origin's current tag is strong.
pub async fn restore_tags(request: &mut Request, origin: &dyn Fetch, caller: &Caller) {
    // Some frameworks have no HEAD.
    for method in [Method::HEAD, Method::GET] {
        let fetching = origin.fetch(probe_request(request, method), caller);
        let Ok(current) = fetching.await else { return };
        if current.status().is_success() {
            if strong_tag(current.headers()).is_some() {
                let lines = request.headers().get_all(IF_MATCH);
                let lines = Vec::from_iter(lines.filter_map(|line| line.to_str()));
                let strong = lines.join(", ").replace(WEAK_PREFIX, "\"");
                request.headers_mut().insert(IF_MATCH, strong);
            }
            return;
        }
    }
}

/// The same URL and credentials, with no condition and no body.
fn probe_request(request: &Request, method: Method) -> Request {
    let is_kept = |name: &Name<'_>| {
        let is_about_body = ["content-", "trailer"]
            .iter()
            .any(|it| name.as_str().starts_with(it));
        let changes_method = name.as_str().contains("method") || name.as_str() == "idempotency-key";
        !(is_about_body
            || changes_method
            || name.as_str().starts_with("if-")
            || [EXPECT, RANGE].contains(name))
    };
    let mut read = Request::default();
    (*read.method_mut(), *read.uri_mut()) = (method, request.uri().clone());
    for (name, value) in request.headers().iter().filter(|(name, _)| is_kept(name)) {
        read.headers_mut().append(name, value);
    }
    (read.headers_mut()).insert(ACCEPT_ENCODING, AcceptEncoding::IDENTITY.to_header_value());
    read
}

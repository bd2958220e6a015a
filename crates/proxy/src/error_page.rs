//! The node's own errors as HTML, for browsers.

use bytes::Bytes;
use menshen_exchange::headers::names::{ACCEPT, CONTENT_TYPE};
use menshen_exchange::{Failure, Request, Response};

const DEFAULT_PAGE: &str = include_str!("error_page.html");

#[inline]
pub fn is_wanted(request: &Request) -> bool {
    // Java's HTTP client lists HTML first too, and ends with this.
    (request.headers().get(ACCEPT)).is_some_and(|it| {
        it.as_bytes().starts_with(b"text/html") && !it.as_bytes().ends_with(b"q=.2")
    })
}

/// Replaces the problem document of `failure`'s response.
pub fn apply(response: &mut Response, page: Option<&str>, failure: &Failure, request_id: &str) {
    let status = failure.status();
    let page = (page.unwrap_or(DEFAULT_PAGE))
        .replace("${status}", status.as_str())
        .replace("${title}", status.canonical_reason().unwrap_or_default())
        .replace("${request_id}", request_id)
        .replace(
            "${detail}",
            &html_escape::encode_quoted_attribute(&failure.to_string()),
        );
    response
        .headers_mut()
        .insert(CONTENT_TYPE, "text/html; charset=utf-8");
    response.body = Bytes::from(page).into();
}

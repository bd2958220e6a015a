//! Updates a response's headers to match its transformed body.

use http::header::{ACCEPT_RANGES, CONTENT_ENCODING, CONTENT_LENGTH, ETAG, IF_NONE_MATCH, VARY};
use http::{HeaderMap, HeaderName, HeaderValue};
use menshen_exchange::headers::{list_contains, list_items};

use super::accept::Coding;

const DIGESTS: [HeaderName; 4] = [
    HeaderName::from_static("content-digest"),
    HeaderName::from_static("repr-digest"),
    HeaderName::from_static("digest"),
    HeaderName::from_static("content-md5"),
];

pub fn add_vary(headers: &mut HeaderMap) {
    if !list_contains(headers, VARY, "accept-encoding") && !list_contains(headers, VARY, "*") {
        headers.append(VARY, HeaderValue::from_static("Accept-Encoding"));
    }
}

/// For a body that differs from the origin's, and is now encoded with `coding`.
pub fn mark_transformed(headers: &mut HeaderMap, coding: Option<Coding>) {
    for name in [CONTENT_ENCODING, CONTENT_LENGTH, ACCEPT_RANGES] {
        headers.remove(name);
    }
    remove_digests(headers);
    if let Some(coding) = coding {
        headers.insert(CONTENT_ENCODING, HeaderValue::from_static(coding.name()));
    }
    // A strong tag promises the same bytes (RFC 9110 §8.8.1).
    let weak = strong_tag(headers).map(|tag| HeaderValue::from_bytes(&[b"W/", tag].concat()));
    if let Some(Ok(weak)) = weak {
        headers.insert(ETAG, weak);
    }
}

/// For headers or trailers.
pub fn remove_digests(fields: &mut HeaderMap) {
    for name in DIGESTS {
        fields.remove(name);
    }
}

pub fn strong_tag(headers: &HeaderMap) -> Option<&[u8]> {
    let tag = headers.get(ETAG)?.as_bytes();
    (!tag.starts_with(b"W/")).then_some(tag)
}

/// The entity tags in a request's `If-None-Match`.
pub struct ClientEtags(Vec<HeaderValue>);

impl ClientEtags {
    pub fn from_request(request: &HeaderMap) -> Self {
        Self(request.get_all(IF_NONE_MATCH).iter().cloned().collect())
    }

    /// A 304 need not describe its body, yet the client merges its headers into the cached copy
    /// (RFC 9111 §3.2). Only a matching strong tag proves that copy to be untransformed.
    pub fn adjust_not_modified(self, headers: &mut HeaderMap) {
        let client_tags: HeaderMap = self
            .0
            .into_iter()
            .map(|line| (IF_NONE_MATCH, line))
            .collect();
        let client_has = |tag| list_items(&client_tags, IF_NONE_MATCH).any(|listed| listed == tag);
        if !strong_tag(headers).is_some_and(client_has) {
            mark_transformed(headers, None);
        }
        add_vary(headers);
    }
}

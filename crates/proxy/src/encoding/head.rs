//! Keeps a response's fields true of the bytes that the client gets.

use http::header::{ACCEPT_RANGES, CONTENT_ENCODING, CONTENT_LENGTH, ETAG, IF_NONE_MATCH, VARY};
use http::{HeaderMap, HeaderName, HeaderValue};
use menshen_exchange::headers::{items, lists};

use super::accept::Coding;

const DIGESTS: [HeaderName; 4] = [
    HeaderName::from_static("content-digest"),
    HeaderName::from_static("repr-digest"),
    HeaderName::from_static("digest"),
    HeaderName::from_static("content-md5"),
];

pub fn vary(headers: &mut HeaderMap) {
    if !lists(headers, VARY, "accept-encoding") && !lists(headers, VARY, "*") {
        headers.append(VARY, HeaderValue::from_static("Accept-Encoding"));
    }
}

/// For a body that is no longer the origin's bytes, and is now in `coding`.
pub fn changed(headers: &mut HeaderMap, coding: Option<Coding>) {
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

/// From a head, or from trailers.
pub fn remove_digests(fields: &mut HeaderMap) {
    for name in DIGESTS {
        fields.remove(name);
    }
}

pub fn strong_tag(headers: &HeaderMap) -> Option<&[u8]> {
    let tag = headers.get(ETAG)?.as_bytes();
    (!tag.starts_with(b"W/")).then_some(tag)
}

/// The entity tags of the copies that a client has.
pub struct HeldTags(Vec<HeaderValue>);

impl HeldTags {
    pub fn of(request: &HeaderMap) -> Self {
        Self(request.get_all(IF_NONE_MATCH).iter().cloned().collect())
    }

    /// A 304 need not say what its body would be, yet its fields are merged into the client's copy
    /// (RFC 9111 §3.2). Only the strong tag proves that copy to be the origin's own bytes.
    pub fn not_modified(self, headers: &mut HeaderMap) {
        let held: HeaderMap = self
            .0
            .into_iter()
            .map(|line| (IF_NONE_MATCH, line))
            .collect();
        let is_held = |tag| items(&held, IF_NONE_MATCH).any(|listed| listed == tag);
        if !strong_tag(headers).is_some_and(is_held) {
            changed(headers, None);
        }
        vary(headers);
    }
}

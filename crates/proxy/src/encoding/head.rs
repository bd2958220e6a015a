//! Updates a response's headers to match its transformed body.

use menshen_exchange::Headers;
use menshen_exchange::headers::names::{
    ACCEPT_RANGES, CONTENT_ENCODING, CONTENT_LENGTH, ETAG, IF_NONE_MATCH, VARY,
};
use menshen_exchange::headers::{Name, list_contains, list_items};

use super::accept::Coding;

/// They may also be trailers.
pub const DIGESTS: [Name; 4] = [
    Name::from_static("content-digest"),
    Name::from_static("repr-digest"),
    Name::from_static("digest"),
    Name::from_static("content-md5"),
];

pub fn add_vary(headers: &mut Headers) {
    if !list_contains(headers, VARY, "accept-encoding") && !list_contains(headers, VARY, "*") {
        headers.append(VARY, "Accept-Encoding");
    }
}

/// For a body that differs from the origin's, and is now encoded with `coding`.
pub fn mark_transformed(headers: &mut Headers, coding: Option<Coding>) {
    for name in [CONTENT_ENCODING, CONTENT_LENGTH, ACCEPT_RANGES]
        .into_iter()
        .chain(DIGESTS)
    {
        headers.remove(name);
    }

    if let Some(coding) = coding {
        headers.insert(CONTENT_ENCODING, coding.name());
    }
    // A strong tag promises the same bytes (RFC 9110 §8.8.1).
    if let Some(weak) = strong_tag(headers).map(|tag| [b"W/", tag].concat()) {
        headers.insert(ETAG, &weak[..]);
    }
}

pub fn strong_tag(headers: &Headers) -> Option<&[u8]> {
    let tag = headers.get(ETAG)?.as_bytes();
    (!tag.starts_with(b"W/")).then_some(tag)
}

/// The entity tags in a request's `If-None-Match`.
pub struct ClientEtags(Headers);

impl ClientEtags {
    pub fn from_request(request: &Headers) -> Self {
        Self(
            request
                .get_all(IF_NONE_MATCH)
                .map(|line| (IF_NONE_MATCH, line))
                .collect(),
        )
    }

    /// A 304 need not describe its body, yet the client merges its headers into the cached copy
    /// (RFC 9111 §3.2). Only a matching strong tag proves that copy to be untransformed.
    pub fn adjust_not_modified(self, headers: &mut Headers) {
        let client_has = |tag| list_items(&self.0, IF_NONE_MATCH).any(|listed| listed == tag);
        if !strong_tag(headers).is_some_and(client_has) {
            mark_transformed(headers, None);
        }
        add_vary(headers);
    }
}

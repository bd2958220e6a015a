//! Applies `response_headers`.

use menshen_exchange::Headers;
use menshen_exchange::headers::names::{
    AGE, CACHE_CONTROL, CACHE_TAG, CDN_CACHE_CONTROL, DATE, ETAG, EXPIRES, LAST_MODIFIED,
    SET_COOKIE, SURROGATE_KEY, VARY,
};
use menshen_exchange::headers::{Name, list_contains};
use proxy_config::HeaderEdits;

const LIFETIME: [Name; 3] = [CACHE_CONTROL, CDN_CACHE_CONTROL, EXPIRES];
/// What else a cache reads.
const DESCRIPTION: [Name; 6] = [AGE, DATE, ETAG, LAST_MODIFIED, CACHE_TAG, SURROGATE_KEY];

/// `variables` are its headers that have variables, filled in.
pub fn apply(edits: &HeaderEdits, variables: &Headers, headers: &mut Headers) {
    for entry in edits.variable.iter().filter(|it| it.replaces) {
        headers.remove(&entry.name);
    }
    apply_fixed(edits, headers);
    headers.append_all(variables);
}

/// A lifetime that is meant for a file would make a browser keep its 404.
#[cold]
pub fn apply_to_error(edits: &HeaderEdits, variables: &Headers, headers: &mut Headers) {
    let original = headers.clone();
    apply(edits, variables, headers);
    if !(forbids_sharing(headers) || list_contains(headers, CACHE_CONTROL, "no-cache")) {
        restore(&LIFETIME, &original, headers);
    }
}

/// An edge's cache must judge a response by what its origin said, as this node's cache has. An edge with the
/// same config makes the same edits again for its own clients.
#[cold]
pub fn apply_for_edge(edits: &HeaderEdits, headers: &mut Headers, has_same_config: bool) {
    let original = headers.clone();
    apply_fixed(edits, headers);
    let is_private = !has_same_config && forbids_sharing(headers) && !forbids_sharing(&original)
        || original.contains_key(SET_COOKIE) && !headers.contains_key(SET_COOKIE);
    restore(&LIFETIME, &original, headers);
    restore(&DESCRIPTION, &original, headers);
    for value in original.get_all(VARY) {
        if headers
            .get_all(VARY)
            .all(|it| it.as_bytes() != value.as_bytes())
        {
            headers.append(VARY, value.as_bytes());
        }
    }
    if is_private {
        make_private(headers);
    }
}

pub fn make_private(headers: &mut Headers) {
    headers.append(CACHE_CONTROL, "private");
    headers.remove(CDN_CACHE_CONTROL);
}

fn apply_fixed(edits: &HeaderEdits, headers: &mut Headers) {
    for name in &edits.remove {
        headers.remove(name);
    }
    for (name, value) in &edits.set {
        headers.insert(name, value);
    }
    for (name, value) in &edits.add {
        // A parent with the same config has added it already.
        if headers.get_all(name).all(|it| it != value) {
            headers.append(name, value);
        }
    }
}

fn forbids_sharing(headers: &Headers) -> bool {
    ["private", "no-store"]
        .iter()
        .any(|it| list_contains(headers, CACHE_CONTROL, it))
}

fn restore(names: &[Name], original: &Headers, headers: &mut Headers) {
    for &name in names {
        headers.remove(name);
        headers.extend(original.get_all(name).map(|it| (name, it.as_bytes())));
    }
}

//! Matches requests to a stored response by its `Vary` (RFC 9111 §4.1).

use http::HeaderName;
use menshen_exchange::Headers;
use menshen_exchange::headers::names::{ACCEPT_ENCODING, ACCEPT_LANGUAGE, CONTENT_ENCODING, VARY};
use menshen_exchange::headers::{Value, is_per_client_header, list_items};
use proxy_config::CacheRules;

/// Each header that the response varies on, with its value in the original request.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct VaryKey(pub Vec<(HeaderName, Option<Vec<u8>>)>);

impl VaryKey {
    /// `None` if `Vary` cannot be honoured: it is invalid, or names a header that is added after
    /// the cache.
    pub fn new(response: &Headers, request: &Headers, rules: &CacheRules) -> Option<Self> {
        let is_known = |name: &HeaderName| {
            !is_per_client_header(name) || rules.key_headers.iter().any(is_per_client_header)
        };
        let named = list_items(response, VARY).filter(|name| !name.is_empty());
        let mut names = named
            .map(|name| HeaderName::from_bytes(name).ok().filter(is_known))
            .collect::<Option<Vec<_>>>()?;
        // Origins often compress without sending `Vary: Accept-Encoding`.
        names.extend(
            response
                .contains_key(CONTENT_ENCODING)
                .then(|| ACCEPT_ENCODING.into()),
        );
        names.sort_unstable_by(|a, b| a.as_str().cmp(b.as_str()));
        names.dedup();
        Some(Self(names.into_iter().map(|name| (name, None)).collect()).for_request(request))
    }

    /// The same headers, with another request's values.
    pub fn for_request(&self, request: &Headers) -> Self {
        Self(
            self.0
                .iter()
                .map(|(name, _)| (name.clone(), value(name, request)))
                .collect(),
        )
    }

    pub fn matches(&self, response: &Headers, request: &Headers) -> bool {
        self.0.iter().all(|(name, stored)| {
            let requested = value(name, request);
            // An uncompressed response suits a request for `identity`, whichever request fetched
            // it.
            let wants_identity =
                ACCEPT_ENCODING == *name && requested.as_deref() == Some(b"identity");
            requested == *stored || (wants_identity && !response.contains_key(CONTENT_ENCODING))
        })
    }
}

fn value(name: &HeaderName, request: &Headers) -> Option<Vec<u8>> {
    let lines: Vec<_> = request.get_all(name).map(Value::as_bytes).collect();
    let mut value = lines.join(&b", "[..]);
    // Case and whitespace can be safely normalized only in headers whose syntax is known.
    if [ACCEPT_ENCODING, ACCEPT_LANGUAGE].contains(&name.into()) {
        value.retain(|byte| !byte.is_ascii_whitespace());
        value.make_ascii_lowercase();
    }
    (!lines.is_empty()).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::super::fields;
    use super::*;

    fn matches(response: &str, first: &str, second: &str) -> bool {
        let response = fields(response);
        VaryKey::new(&response, &fields(first), &CacheRules::default())
            .unwrap()
            .matches(&response, &fields(second))
    }

    #[test]
    fn only_differences_that_mean_nothing_are_overlooked() {
        assert!(matches("vary: A, b", "a: 1, 2\nc: 3", "a: 1\na: 2"));
        assert!(matches(
            "vary: accept-language",
            "accept-language: zh, EN",
            "accept-language: zh,en"
        ));
        assert!(!matches("vary: a", "a: x", "a: X"));
        assert!(!matches("vary: a", "a: ", ""));
        assert!(!matches("vary: a\nvary: b", "a: 1\nb: 2", "a: 2\nb: 1"));
    }

    #[test]
    fn a_coded_response_is_only_for_those_who_asked_the_same_way() {
        assert!(!matches(
            "content-encoding: gzip",
            "accept-encoding: gzip",
            ""
        ));
        assert!(!matches(
            "content-encoding: gzip",
            "accept-encoding: gzip",
            "accept-encoding: identity"
        ));
        assert!(matches(
            "vary: accept-encoding",
            "accept-encoding: gzip",
            "accept-encoding: identity"
        ));
    }
}

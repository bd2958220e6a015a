//! Which kinds of credentials a request carries.

use http::HeaderMap;
use http::header::{AUTHORIZATION, COOKIE};
use proxy_config::{CacheRules, is_credential};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Credentials {
    /// `Authorization`, or a header such as `X-API-Key` that is not in the key.
    pub token: bool,
    pub cookie: bool,
}

impl Credentials {
    pub fn from_request(request: &HeaderMap, rules: &CacheRules) -> Self {
        let mut found = Self::default();
        for name in request.keys() {
            found.cookie |= name == COOKIE;
            found.token |=
                name == AUTHORIZATION || is_credential(name) && !rules.key_headers.contains(name);
        }
        found
    }
}

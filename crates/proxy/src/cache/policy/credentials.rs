//! Which kinds of credentials a request carries.

use std::sync::LazyLock;

use menshen_exchange::Headers;
use menshen_exchange::headers::names::{AUTHORIZATION, COOKIE};
use menshen_exchange::headers::{Name, NameFilter};
use proxy_config::{CacheRules, is_credential};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Credentials {
    /// `Authorization`, or a header such as `X-API-Key` that is not in the key.
    pub token: bool,
    pub cookie: bool,
}

impl Credentials {
    pub fn from_request(request: &Headers, rules: &CacheRules) -> Self {
        static SUGGESTIVE: LazyLock<NameFilter> =
            LazyLock::new(|| NameFilter::new(|name| is_credential(name.as_str())));
        let is_token = |name: Name<'_>| {
            name == AUTHORIZATION || !rules.key_headers.iter().any(|it| name == *it)
        };
        Self {
            token: request
                .matching(&SUGGESTIVE)
                .any(|(name, _)| is_token(name)),
            cookie: request.contains_key(COOKIE),
        }
    }
}

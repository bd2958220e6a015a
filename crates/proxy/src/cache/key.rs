//! The cache key.

use std::sync::Arc;

use http::header::{COOKIE, HOST};
use http::{HeaderMap, HeaderValue, Uri};
use menshen_exchange::headers::FORWARDED_PROTO;
use percent_encoding::percent_decode_str;
use proxy_config::CacheRules;
use smallvec::SmallVec;

/// Headers that frameworks let override the request's host, path or method, and never list in
/// `Vary`. Unless they are in the key, one client could use them to poison the cache.
const OVERRIDE_HEADERS: [&str; 15] = [
    "x-forwarded-host",
    "x-forwarded-port",
    "x-forwarded-prefix",
    "x-forwarded-proto",
    "x-forwarded-scheme",
    "x-forwarded-server",
    "x-forwarded-ssl",
    "x-forwarded-uri",
    "x-host",
    "x-http-host-override",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-host",
    "x-url-scheme",
];

/// The host without its port, the path and the query; then a line for each header in the key.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Key(Arc<[u8]>);

impl Key {
    pub fn new(scheme: &str, target: &str, headers: &HeaderMap, rules: &CacheRules) -> Self {
        let host = headers
            .get(HOST)
            .and_then(|host| host.to_str().ok())
            .unwrap_or_default();
        let mut key = Vec::with_capacity(target.len() + 160);
        key.extend(
            without_port(host)
                .bytes()
                .map(|byte| byte.to_ascii_lowercase()),
        );
        key.extend_from_slice(target.as_bytes());
        key.push(b'\n');
        let mut fields = SmallVec::<[_; 4]>::new();
        for (name, value) in headers {
            if is_override_header(name.as_str()) || rules.key_headers.contains(name) {
                fields.push((name.as_str(), value.as_bytes()));
            }
        }
        // This header gives the origin the scheme, unless a trusted proxy has already set it.
        if !fields
            .iter()
            .any(|(name, _)| *name == FORWARDED_PROTO.as_str())
        {
            fields.push((FORWARDED_PROTO.as_str(), scheme.as_bytes()));
        }
        if !rules.route.is_empty() {
            fields.push(("(route)", rules.route.as_bytes()));
        }
        fields.sort_by_key(|(name, _)| *name);
        for (name, value) in fields {
            for chunk in [name.as_bytes(), b":", value, b"\n"] {
                key.extend_from_slice(chunk);
            }
        }
        Self(key.into())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Many servers treat `_` in a header name as `-`.
fn is_override_header(name: &str) -> bool {
    match name.starts_with('x') {
        false => name == "host",
        true if name.contains('_') => OVERRIDE_HEADERS.contains(&name.replace('_', "-").as_str()),
        true => OVERRIDE_HEADERS.binary_search(&name).is_ok(),
    }
}

/// The host part of a key or key prefix.
pub fn host_of(key: &[u8]) -> &[u8] {
    key.split(|byte| *byte == b'/').next().unwrap_or_default()
}

pub fn without_port(authority: &str) -> &str {
    let port = authority
        .rsplit_once(':')
        .filter(|(_, port)| !port.contains(']'));
    port.map_or(authority, |(host, _)| host)
}

fn is_listed(list: &[String], name: &[u8]) -> bool {
    (list.iter()).any(|it| {
        it.strip_suffix('*').map_or(it.as_bytes() == name, |start| {
            name.starts_with(start.as_bytes())
        })
    })
}

pub fn drop_ignored_cookies(headers: &mut HeaderMap, rules: &CacheRules) {
    let Some(line) = headers
        .get(COOKIE)
        .filter(|_| !rules.ignore_cookies.is_empty())
    else {
        return;
    };
    let cookies = line
        .as_bytes()
        .split(|byte| *byte == b';')
        .map(<[u8]>::trim_ascii);
    let is_kept = |cookie: &&[u8]| {
        let name = cookie
            .split(|byte| *byte == b'=')
            .next()
            .unwrap_or_default();
        !cookie.is_empty() && !is_listed(&rules.ignore_cookies, name)
    };
    match HeaderValue::try_from(Vec::from_iter(cookies.filter(is_kept)).join(&b"; "[..])) {
        Ok(kept) if !kept.is_empty() => headers.insert(COOKIE, kept),
        _ => headers.remove(COOKIE),
    };
}

/// Drops the ignored parameters from the request itself, so that the origin cannot act on them.
pub fn drop_ignored_query(target: &mut Uri, rules: &CacheRules) {
    let Some(query) = target.query().filter(|_| !rules.ignore_query.is_empty()) else {
        return;
    };
    let is_kept = |pair: &&str| {
        let name =
            percent_decode_str(pair.split('=').next().unwrap_or_default()).decode_utf8_lossy();
        !is_listed(&rules.ignore_query, name.as_bytes())
    };
    let kept = query
        .split('&')
        .filter(is_kept)
        .collect::<Vec<_>>()
        .join("&");
    let mark = if kept.is_empty() { "" } else { "?" };
    if let Ok(shorter) = format!("{}{mark}{kept}", target.path()).parse() {
        *target = shorter;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_steering_fields_are_sorted_for_the_search() {
        assert!(OVERRIDE_HEADERS.is_sorted());
    }
}

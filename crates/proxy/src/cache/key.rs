//! The cache key.

use std::cell::RefCell;
use std::sync::{Arc, LazyLock};

use http::Uri;
use menshen_exchange::Headers;
use menshen_exchange::headers::names::{COOKIE, HOST, X_FORWARDED_PROTO};
use menshen_exchange::headers::{Name, NameFilter, Value};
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
    pub fn new(scheme: &str, target: &str, headers: &Headers, rules: &CacheRules) -> Self {
        thread_local!(static TEXT: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        static OVERRIDES: LazyLock<NameFilter> =
            LazyLock::new(|| NameFilter::new(is_override_header));
        let mut fields = SmallVec::<[_; 4]>::new();
        fields.extend(
            headers
                .matching(&OVERRIDES)
                .map(|(name, value)| (name.as_bytes(), value.as_bytes())),
        );
        for (index, name) in rules.key_headers.iter().enumerate() {
            if !OVERRIDES.matches(name.into()) && !rules.key_headers[..index].contains(name) {
                fields.extend(
                    headers
                        .get_all(name)
                        .map(|value| (name.as_ref(), value.as_bytes())),
                );
            }
        }
        // This header gives the origin the scheme, unless a trusted proxy has already set it.
        if !headers.contains_key(X_FORWARDED_PROTO) {
            fields.push((X_FORWARDED_PROTO.as_bytes(), scheme.as_bytes()));
        }
        if !rules.route.is_empty() {
            fields.push((b"(route)", rules.route.as_bytes()));
        }
        fields.sort_by_key(|(name, _)| *name);
        TEXT.with_borrow_mut(|key| {
            key.clear();
            let host = headers.get(HOST).map_or(&[][..], Value::as_bytes);
            key.extend_from_slice(&host[..port_position(host)]);
            key.make_ascii_lowercase();
            key.extend_from_slice(target.as_bytes());
            key.push(b'\n');
            for (name, value) in &fields {
                key.extend_from_slice(name);
                key.push(b':');
                key.extend_from_slice(value);
                key.push(b'\n');
            }
            Self(key[..].into())
        })
    }

    pub fn shared_bytes(&self) -> Arc<[u8]> {
        self.0.clone()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Many servers treat `_` in a header name as `-`.
fn is_override_header(name: Name<'_>) -> bool {
    let name = name.as_str();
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
    &authority[..port_position(authority.as_bytes())]
}

/// Where the colon before the port is, or else the length.
fn port_position(authority: &[u8]) -> usize {
    let last = authority
        .iter()
        .rposition(|byte| matches!(byte, b':' | b']'));
    last.filter(|at| authority[*at] == b':')
        .unwrap_or(authority.len())
}

fn is_listed(list: &[String], name: &[u8]) -> bool {
    (list.iter()).any(|it| {
        it.strip_suffix('*').map_or(it.as_bytes() == name, |start| {
            name.starts_with(start.as_bytes())
        })
    })
}

pub fn drop_ignored_cookies(headers: &mut Headers, rules: &CacheRules) {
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
    let kept = Vec::from_iter(cookies.filter(is_kept)).join(&b"; "[..]);
    headers.remove(COOKIE);
    headers.extend((!kept.is_empty()).then_some((COOKIE, &kept[..])));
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

//! `Cache-Control` (RFC 9111 §5.2), and `CDN-Cache-Control`, which overrides it (RFC 9213).

use std::time::Duration;

use http::StatusCode;
use menshen_exchange::Headers;
use menshen_exchange::headers::Value;
use menshen_exchange::headers::names::{CACHE_CONTROL, CDN_CACHE_CONTROL, X_ACCEL_EXPIRES};
use sfv::{Dictionary, ListEntry, Parser};

/// RFC 9111 §1.2.2.
const MAX_DELTA_SECONDS: u64 = 1 << 31;

#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct Directives {
    pub max_age: Option<Duration>,
    pub s_maxage: Option<Duration>,
    pub stale_while_revalidate: Option<Duration>,
    pub stale_if_error: Option<Duration>,
    pub max_stale: Option<Duration>,
    pub min_fresh: Option<Duration>,
    pub no_store: bool,
    /// With or without a list of header names. The same holds for `private`.
    pub no_cache: bool,
    pub private: bool,
    pub public: bool,
    pub must_revalidate: bool,
    pub proxy_revalidate: bool,
    pub must_understand: bool,
    pub only_if_cached: bool,
    /// These came from `CDN-Cache-Control`, so `Expires` is ignored too.
    pub targeted: bool,
}

impl Directives {
    pub fn from_request(headers: &Headers) -> Self {
        let mut directives = Self::default();
        for line in headers.get_all(CACHE_CONTROL) {
            if let word @ (b"no-store" | b"no-cache" | b"private") = line.as_bytes() {
                directives.set(word, None);
                continue;
            }
            for item in split_outside_quotes(line.as_bytes()) {
                let mut parts = item.trim_ascii().splitn(2, |byte| *byte == b'=');
                let name = parts.next().unwrap_or_default().to_ascii_lowercase();
                let unquoted = |value: &[u8]| {
                    parse_delta_seconds(
                        value
                            .strip_prefix(b"\"")
                            .and_then(|rest| rest.strip_suffix(b"\""))
                            .unwrap_or(value),
                    )
                };
                // An invalid lifetime counts as zero (RFC 9111 §4.2.1).
                directives.set(
                    name.trim_ascii(),
                    parts
                        .next()
                        .map(|value| unquoted(value).unwrap_or_default()),
                );
            }
        }
        directives
    }

    pub fn from_response(headers: &Headers) -> Self {
        let mut directives = Self::targeted(headers).unwrap_or_else(|| Self::from_request(headers));
        // Applications that were written for nginx forbid caching this way.
        directives.private |= headers.get(X_ACCEL_EXPIRES).is_some_and(|it| it == "0");
        directives
    }

    pub fn forbid_storing(&self, status: StatusCode) -> bool {
        let is_unknown = status.canonical_reason().is_none();
        self.private
            || if self.must_understand {
                is_unknown
            } else {
                self.no_store
            }
    }

    fn targeted(headers: &Headers) -> Option<Self> {
        headers.get(CDN_CACHE_CONTROL)?;
        let lines: Vec<_> = headers
            .get_all(CDN_CACHE_CONTROL)
            .map(Value::as_bytes)
            .collect();
        let members: Dictionary = Parser::new(&lines.join(&b", "[..])).parse().ok()?;
        let mut directives = Self {
            targeted: true,
            ..Self::default()
        };
        for (name, member) in &members {
            let value = match member {
                ListEntry::Item(item) if item.bare_item.as_boolean() == Some(false) => continue,
                ListEntry::Item(item) => item.bare_item.as_integer(),
                ListEntry::InnerList(_) => None,
            };
            let value = value.and_then(|value| u64::try_from(i64::from(value)).ok());
            directives.set(
                name.as_str().as_bytes(),
                value.map(|value| Duration::from_secs(value.min(MAX_DELTA_SECONDS))),
            );
        }
        (!members.is_empty()).then_some(directives)
    }

    /// If a directive is repeated, the first value wins.
    fn set(&mut self, name: &[u8], value: Option<Duration>) {
        let first = |slot: &mut Option<Duration>| *slot = slot.or(value).or(Some(Duration::ZERO));
        match name {
            b"max-age" => first(&mut self.max_age),
            b"s-maxage" => first(&mut self.s_maxage),
            b"stale-while-revalidate" => first(&mut self.stale_while_revalidate),
            b"stale-if-error" => first(&mut self.stale_if_error),
            b"min-fresh" => first(&mut self.min_fresh),
            b"max-stale" => self.max_stale = value.or(Some(Duration::from_secs(MAX_DELTA_SECONDS))),
            b"no-store" => self.no_store = true,
            b"no-cache" => self.no_cache = true,
            b"private" => self.private = true,
            b"public" => self.public = true,
            b"must-revalidate" => self.must_revalidate = true,
            b"proxy-revalidate" => self.proxy_revalidate = true,
            b"must-understand" => self.must_understand = true,
            b"only-if-cached" => self.only_if_cached = true,
            _ => {}
        }
    }
}

/// If a quote is never closed, quotes are ignored, so that it cannot hide a `private` behind it.
fn split_outside_quotes(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let step = |(quoted, escaped): (bool, bool), byte: &u8| match byte {
        _ if escaped => (true, false),
        b'\\' => (quoted, quoted),
        b'"' => (!quoted, false),
        _ => (quoted, false),
    };
    let (unclosed, _) = line.iter().fold((false, false), step);
    let mut state = (false, false);
    line.split(move |byte| {
        state = step(state, byte);
        *byte == b',' && (unclosed || !state.0)
    })
}

pub(super) fn parse_delta_seconds(digits: &[u8]) -> Option<Duration> {
    let add = |sum: u64, byte: &u8| {
        byte.is_ascii_digit()
            .then(|| (sum * 10 + u64::from(byte - b'0')).min(MAX_DELTA_SECONDS))
    };
    digits
        .iter()
        .try_fold(0, add)
        .filter(|_| !digits.is_empty())
        .map(Duration::from_secs)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::fields;
    use super::*;

    fn max_age(lines: &str) -> Option<u64> {
        Directives::from_response(&fields(lines))
            .max_age
            .map(|age| age.as_secs())
    }

    #[test]
    fn a_lifetime_is_read_strictly() {
        assert_eq!(
            max_age("cache-control: x=\"max-age=9, \\\"\", Max-Age=\"05\", max-age=7"),
            Some(5)
        );
        assert_eq!(
            max_age("cache-control: max-age=99999999999999999999999"),
            Some(MAX_DELTA_SECONDS)
        );
        for invalid in [
            "max-age",
            "max-age=",
            "max-age=-1",
            "max-age='5'",
            "max-age=5.0",
        ] {
            assert_eq!(
                max_age(&format!("cache-control: {invalid}")),
                Some(0),
                "{invalid}"
            );
        }
    }

    #[test]
    fn the_cdn_field_wins_unless_it_is_invalid_or_empty() {
        assert_eq!(
            max_age("cache-control: max-age=1\ncdn-cache-control: max-age=2"),
            Some(2)
        );
        assert_eq!(
            max_age("cache-control: max-age=1\ncdn-cache-control: public"),
            None
        );
        assert_eq!(
            max_age("cache-control: max-age=1\ncdn-cache-control: max-age=2, &"),
            Some(1)
        );
        assert_eq!(
            max_age("cache-control: max-age=1\ncdn-cache-control: "),
            Some(1)
        );
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn no_noise_before_it_hides_a_final_private(noise in "[a=,\" \\\\0-9]{0,12}") {
            let headers = fields(&format!("cache-control: {noise}, private"));
            prop_assert!(Directives::from_response(&headers).private);
        }
    }
}

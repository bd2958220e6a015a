//! Validators, conditional requests and ranges (RFC 9110 §8.8, §13 and §14).

use std::ops::Range;
use std::time::Duration;

use menshen_exchange::Headers;
use menshen_exchange::headers::names::{
    CONTENT_RANGE, DATE, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, LAST_MODIFIED, RANGE,
};
use menshen_exchange::headers::{Value, list_items};

use super::date_header;

/// An entity tag without its `W/` prefix.
pub fn opaque_tag(tag: &[u8]) -> &[u8] {
    tag.strip_prefix(b"W/").unwrap_or(tag)
}

/// Whether the client has this response already.
pub fn is_not_modified(request: &Headers, stored: &Headers) -> bool {
    if request.contains_key(IF_NONE_MATCH) {
        let ours = stored.get(ETAG).map(|tag| opaque_tag(tag.as_bytes()));
        // The whole line is tried too, since a tag may hold a comma.
        let lines = request.get_all(IF_NONE_MATCH).map(Value::as_bytes);
        return list_items(request, IF_NONE_MATCH)
            .chain(lines)
            .any(|tag| tag == b"*" || Some(opaque_tag(tag)) == ours);
    }
    date_header(request, IF_MODIFIED_SINCE).is_some_and(|theirs| {
        // RFC 9111 §4.3.2.
        date_header(stored, LAST_MODIFIED)
            .or_else(|| date_header(stored, DATE))
            .is_some_and(|changed| changed <= theirs)
    })
}

/// A validator that changes whenever any byte does, so that ranges which share it are of one body.
pub fn strong_validator(response: &Headers) -> Option<Value<'_>> {
    match response.get(ETAG) {
        Some(tag) => Some(tag).filter(|tag| !tag.as_bytes().starts_with(b"W/")),
        None => strong_date(response),
    }
}

/// RFC 9110 §8.8.2.2.
fn strong_date(response: &Headers) -> Option<Value<'_>> {
    let settled = date_header(response, LAST_MODIFIED)? + Duration::from_secs(1)
        <= date_header(response, DATE)?;
    response.get(LAST_MODIFIED).filter(|_| settled)
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ByteRange {
    From { first: u64, last: u64 },
    Suffix(u64),
}

impl ByteRange {
    /// The request's single byte range. Any other `Range` is ignored, as the RFC allows.
    pub fn from_request(request: &Headers) -> Option<Self> {
        let (unit, range) = request.get(RANGE)?.to_str()?.split_once('=')?;
        let wanted = match range.trim().split_once('-')? {
            ("", count) => Self::Suffix(parse_number(count)?),
            (first, "") => Self::From {
                first: parse_number(first)?,
                last: u64::MAX,
            },
            (first, last) => Self::From {
                first: parse_number(first)?,
                last: parse_number(last)?,
            },
        };
        let backwards = matches!(wanted, Self::From { first, last } if last < first);
        (unit.eq_ignore_ascii_case("bytes") && !backwards).then_some(wanted)
    }

    /// The range, unless `If-Range` does not match the stored response.
    pub fn for_stored(request: &Headers, stored: &Headers) -> Option<Self> {
        let is_ours =
            |theirs| [strong_validator(stored), strong_date(stored)].contains(&Some(theirs));
        Self::from_request(request).filter(|_| request.get(IF_RANGE).is_none_or(is_ours))
    }

    /// `None` if the range is unsatisfiable for a body of this length.
    pub fn resolve(self, length: u64) -> Option<Range<u64>> {
        let range = match self {
            Self::From { first, last } => first..last.saturating_add(1).min(length),
            Self::Suffix(count) => length.saturating_sub(count)..length,
        };
        Some(range).filter(|range| !range.is_empty())
    }
}

/// The bytes that a 206 holds, and the length of the whole.
pub fn content_range(response: &Headers) -> Option<(Range<u64>, u64)> {
    let (range, length) = response
        .get(CONTENT_RANGE)?
        .to_str()?
        .strip_prefix("bytes ")?
        .split_once('/')?;
    let (first, last) = range.split_once('-')?;
    let (first, last, length) = (
        parse_number(first)?,
        parse_number(last)?,
        parse_number(length)?,
    );
    (first <= last && last < length).then(|| (first..last + 1, length))
}

fn parse_number(digits: &str) -> Option<u64> {
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| digits.parse().unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::fields;
    use super::*;

    const STORED: &str = "etag: \"a,b\"\nlast-modified: Sun, 09 Sep 2001 01:46:40 GMT\ndate: Sun, 09 Sep 2001 02:00:00 GMT";

    #[test]
    fn a_tag_is_compared_weakly_and_outranks_a_date() {
        let is = |request| is_not_modified(&fields(request), &fields(STORED));
        assert!(is("if-none-match: W/\"a,b\"") && is("if-none-match: *"));
        assert!(is("if-modified-since: Sun, 09 Sep 2001 01:46:40 GMT"));
        assert!(!is("if-modified-since: Sun, 09 Sep 2001 01:46:39 GMT"));
        assert!(!is(
            "if-none-match: \"c\"\nif-modified-since: Sun, 09 Sep 2001 01:46:40 GMT"
        ));
    }

    #[test]
    fn if_range_needs_a_strong_match() {
        let holds = |theirs, stored| {
            ByteRange::for_stored(
                &fields(&format!("range: bytes=0-\nif-range: {theirs}")),
                &fields(stored),
            )
            .is_some()
        };
        assert!(holds("\"a,b\"", STORED) && holds("Sun, 09 Sep 2001 01:46:40 GMT", STORED));
        assert!(!holds("\"c\"", STORED) && !holds("W/\"a\"", "etag: W/\"a\""));
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn any_range_that_is_served_lies_inside_the_body(spec in "[0-9]{0,22}-[0-9]{0,22}|[0-9,+ -]{0,6}", length in 0..500u64) {
            let range = ByteRange::from_request(&fields(&format!("range: bytes={spec}"))).and_then(|wanted| wanted.resolve(length));
            if let Some(range) = range {
                prop_assert!(!spec.contains([',', '+']) && range.start < range.end && range.end <= length);
            }
        }
    }
}

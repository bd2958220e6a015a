//! Readings of header fields that several stages share.

use http::header::{
    CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, EXPECT, HOST, PROXY_AUTHENTICATE,
    PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderName};

pub const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");

/// Fields that describe one connection, which HTTP/2 and HTTP/3 forbid (RFC 9113 §8.2.2).
pub fn is_connection_specific(name: &HeaderName) -> bool {
    [CONNECTION, TRANSFER_ENCODING, UPGRADE].contains(name)
        || matches!(name.as_str(), "keep-alive" | "proxy-connection")
}

/// Removes what a proxy must not forward (RFC 9110 §7.6.1).
pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let fixed = |name: &&HeaderName| {
        is_connection_specific(name) || [TE, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION].contains(name)
    };
    // A peer that lists these two would have the next hop route or frame the message differently.
    let listed = items(headers, CONNECTION)
        .filter(|item| !item.eq_ignore_ascii_case(b"keep-alive"))
        .filter_map(|item| HeaderName::from_bytes(item).ok())
        .filter(|name| ![HOST, CONTENT_LENGTH].contains(name));
    let names: Vec<_> = headers
        .keys()
        .filter(fixed)
        .cloned()
        .chain(listed)
        .collect();
    for name in names {
        headers.remove(name);
    }
}

/// The members of a comma-separated field, over all its lines.
pub fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    headers
        .get_all(name)
        .into_iter()
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
        .map(<[u8]>::trim_ascii)
}

pub fn lists(headers: &HeaderMap, name: HeaderName, item: &str) -> bool {
    items(headers, name).any(|listed| listed.eq_ignore_ascii_case(item.as_bytes()))
}

pub fn expects_continue(headers: &HeaderMap) -> bool {
    lists(headers, EXPECT, "100-continue")
}

/// Tests the media type, in lower case and without its parameters.
pub fn has_type(headers: &HeaderMap, test: impl FnOnce(&str) -> bool) -> bool {
    let essence = headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.as_bytes().split(|byte| *byte == b';').next())
        .and_then(|essence| str::from_utf8(essence.trim_ascii()).ok());
    essence.is_some_and(|name| match name.bytes().any(|b| b.is_ascii_uppercase()) {
        true => test(&name.to_ascii_lowercase()),
        false => test(name),
    })
}

/// Whether a response is a run of messages, each wanted at once, with any silence between them.
/// `added` are a route's own stream types.
pub fn is_stream(headers: &HeaderMap, added: &[String]) -> bool {
    has_type(headers, |name| {
        name.starts_with("application/grpc")
            || matches!(
                name,
                "text/event-stream"
                    | "application/x-ndjson"
                    | "application/ndjson"
                    | "application/jsonl"
            )
            || added.iter().any(|added| added == name)
    })
}

#[derive(Debug, PartialEq)]
pub struct InvalidLength;

/// Reads `Content-Length`, and leaves it as one number if it was repeated (RFC 9110 §8.6).
pub fn content_length(headers: &mut HeaderMap) -> Result<Option<u64>, InvalidLength> {
    let (mut length, mut count) = (None, 0);
    for item in items(headers, CONTENT_LENGTH) {
        let number = str::from_utf8(item)
            .ok()
            .filter(|_| item.iter().all(u8::is_ascii_digit))
            .and_then(|digits| digits.parse::<u64>().ok())
            .ok_or(InvalidLength)?;
        if length.replace(number).is_some_and(|other| other != number) {
            return Err(InvalidLength);
        }
        count += 1;
    }
    if let Some(length) = length.filter(|_| count > 1) {
        headers.insert(CONTENT_LENGTH, length.into());
    }
    Ok(length)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(fields: &[(&'static str, &'static str)]) -> HeaderMap {
        let parse = |(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
        fields.iter().map(parse).collect()
    }

    #[test]
    fn connection_removes_what_it_lists_but_not_the_host_or_length() {
        let mut fields = headers(&[
            ("connection", "X-Secret, host , Content-Length"),
            ("x-secret", "1"),
            ("keep-alive", "timeout=5"),
            ("host", "a"),
            ("content-length", "1"),
        ]);
        remove_hop_by_hop(&mut fields);
        assert_eq!(fields, headers(&[("host", "a"), ("content-length", "1")]));
    }

    #[test]
    fn a_length_is_one_plain_number_however_often_it_is_said() {
        let mut repeated = headers(&[("content-length", "5, 5"), ("content-length", "5")]);
        assert_eq!(content_length(&mut repeated), Ok(Some(5)));
        assert_eq!(repeated, headers(&[("content-length", "5")]));

        for invalid in ["", "+5", "-1", "5, 6", "0x5", "99999999999999999999"] {
            let mut fields = headers(&[("content-length", invalid)]);
            assert_eq!(content_length(&mut fields), Err(InvalidLength), "{invalid}");
        }
    }
}

//! Header parsing and editing that several stages share.

use std::time::Duration;

use http::header::{
    ACCEPT, ACCESS_CONTROL_REQUEST_METHOD, AUTHORIZATION, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE,
    EXPECT, HOST, ORIGIN,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use proxy_config::HeaderEdits;
use smallvec::SmallVec;

pub const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
pub static FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub static FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
pub static FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
/// A longer `grpc-timeout` is capped at this.
const MAX_DEADLINE: Duration = Duration::from_secs(30 * 86_400);

/// Fields that describe one connection, which HTTP/2 and HTTP/3 forbid (RFC 9113 §8.2.2).
pub fn is_connection_specific(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection" | "transfer-encoding" | "upgrade" | "keep-alive" | "proxy-connection"
    )
}

/// Headers that the node adds to describe one client or request to an origin.
pub fn is_per_client_header(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "forwarded" | "x-forwarded-for" | "traceparent" | "tracestate"
    )
}

/// Removes what a proxy must not forward (RFC 9110 §7.6.1).
pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let fixed = |name: &&HeaderName| {
        is_connection_specific(name)
            || matches!(
                name.as_str(),
                "te" | "proxy-authenticate" | "proxy-authorization"
            )
    };
    let mut names: SmallVec<[_; 4]> = headers.keys().filter(fixed).cloned().collect();
    if names.is_empty() {
        return;
    }
    // A peer that lists these two would have the next hop route or frame the message differently.
    let listed = list_items(headers, CONNECTION)
        .filter(|item| !item.eq_ignore_ascii_case(b"keep-alive"))
        .filter_map(|item| HeaderName::from_bytes(item).ok())
        .filter(|name| ![HOST, CONTENT_LENGTH].contains(name));
    names.extend(listed);
    for name in names {
        headers.remove(name);
    }
}

/// The items of a comma-separated header, across all its lines.
pub fn list_items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    headers
        .get_all(name)
        .into_iter()
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
        .map(<[u8]>::trim_ascii)
}

pub fn list_contains(headers: &HeaderMap, name: HeaderName, item: &str) -> bool {
    list_items(headers, name).any(|listed| listed.eq_ignore_ascii_case(item.as_bytes()))
}

/// RFC 6750 §2.1.
pub fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// Whether `Authorization` authenticates the whole connection, not one request (RFC 4559).
pub fn is_connection_auth(headers: &HeaderMap) -> bool {
    let is_match = |scheme: &[u8]| {
        ["ntlm", "negotiate", "kerberos"]
            .iter()
            .any(|it| scheme.eq_ignore_ascii_case(it.as_bytes()))
    };
    scheme(headers).is_some_and(is_match)
}

fn scheme(headers: &HeaderMap) -> Option<&[u8]> {
    (headers
        .get(AUTHORIZATION)?
        .as_bytes()
        .split(|byte| *byte == b' '))
    .next()
}

/// Whether a signature (S3, Azure or RFC 9421) may cover the request's headers, which must then
/// stay unchanged.
pub fn is_signed<B>(request: &http::Request<B>) -> bool {
    let headers = request.headers();
    let is_plain = |scheme: &[u8]| {
        [&b"bearer"[..], b"basic", b"token"]
            .iter()
            .any(|it| scheme.eq_ignore_ascii_case(it))
    };
    let has_parameters = |it: &HeaderValue| it.as_bytes().contains(&b' ');
    let signs_more_than_host = |query: &str| {
        let mut pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        pairs.any(|(name, value)| name.ends_with("SignedHeaders") && value != "host")
    };
    scheme(headers)
        .is_some_and(|it| !is_plain(it) && headers.get(AUTHORIZATION).is_some_and(has_parameters))
        || headers.keys().any(|name| name.as_str() == "signature")
        || request.uri().query().is_some_and(signs_more_than_host)
}

/// The method that a CORS preflight asks about.
pub fn preflight_method<B>(request: &http::Request<B>) -> Option<Method> {
    let headers = request.headers();
    let is_preflight = request.method() == Method::OPTIONS && headers.contains_key(ORIGIN);
    let asked = is_preflight.then(|| headers.get(ACCESS_CONTROL_REQUEST_METHOD))??;
    Method::from_bytes(asked.as_bytes()).ok()
}

/// Removes this header and its aliases with `_` for `-`, which many servers treat as the same.
pub fn remove_with_aliases(headers: &mut HeaderMap, name: &HeaderName) {
    let plain = |byte| if byte == b'_' { b'-' } else { byte };
    let is_match = |other: &&HeaderName| {
        (other.as_str().bytes().map(plain)).eq(name.as_str().bytes().map(plain))
    };
    while let Some(found) = headers.keys().find(is_match).cloned() {
        headers.remove(found);
    }
}

pub fn apply_edits(headers: &mut HeaderMap, edits: &HeaderEdits) {
    for name in edits.set.iter().map(|(name, _)| name).chain(&edits.remove) {
        remove_with_aliases(headers, name);
    }
    headers.extend(edits.set.iter().cloned());
}

pub fn expects_continue(headers: &HeaderMap) -> bool {
    list_contains(headers, EXPECT, "100-continue")
}

/// Tests the media type, in lower case and without its parameters.
pub fn has_content_type(headers: &HeaderMap, test: impl FnOnce(&str) -> bool) -> bool {
    with_content_type(headers, test).unwrap_or(false)
}

fn with_content_type<T>(headers: &HeaderMap, read: impl FnOnce(&str) -> T) -> Option<T> {
    let essence = headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.as_bytes().split(|byte| *byte == b';').next())
        .and_then(|essence| str::from_utf8(essence.trim_ascii()).ok());
    essence.map(|name| match name.bytes().any(|b| b.is_ascii_uppercase()) {
        true => read(&name.to_ascii_lowercase()),
        false => read(name),
    })
}

pub fn accepts_event_stream(headers: &HeaderMap) -> bool {
    list_items(headers, ACCEPT).any(|item| {
        let name = item.split(|byte| *byte == b';').next().unwrap_or_default();
        name.trim_ascii().eq_ignore_ascii_case(b"text/event-stream")
    })
}

/// The kind of gRPC that a media type indicates.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum GrpcKind {
    /// Its status is in the trailers.
    Native,
    /// gRPC-Web, whose status is inside the body.
    Web,
}

impl GrpcKind {
    pub fn from_headers(headers: &HeaderMap) -> Option<Self> {
        with_content_type(headers, Self::from_media_type).flatten()
    }

    /// `name` is in lower case, without parameters.
    pub fn from_media_type(name: &str) -> Option<Self> {
        match name.strip_prefix("application/grpc")?.as_bytes() {
            [] | [b'+', ..] => Some(Self::Native),
            _ => Some(Self::Web),
        }
    }
}

/// How long a gRPC call's client will wait.
pub fn grpc_timeout(headers: &HeaderMap) -> Option<Duration> {
    GrpcKind::from_headers(headers)?;
    let (unit, digits) = headers.get("grpc-timeout")?.as_bytes().split_last()?;
    if digits.len() > 8 || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let unit = match unit {
        b'H' => Duration::from_secs(3600),
        b'M' => Duration::from_secs(60),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    let count: u32 = str::from_utf8(digits).ok()?.parse().ok()?;
    Some((unit * count).min(MAX_DEADLINE))
}

/// Whether a response is a stream of messages, each to be flushed at once, with idle gaps of any
/// length. `extra_types` are the route's `stream_types`.
pub fn is_stream(headers: &HeaderMap, extra_types: &[String]) -> bool {
    has_content_type(headers, |name| {
        GrpcKind::from_media_type(name).is_some()
            || matches!(
                name,
                "text/event-stream"
                    | "application/x-ndjson"
                    | "application/ndjson"
                    | "application/jsonl"
                    | "application/x-jsonlines"
                    | "application/json-seq"
                    | "application/stream+json"
                    | "application/vnd.amazon.eventstream"
                    | "multipart/x-mixed-replace"
            )
            || name.starts_with("application/connect+")
            || extra_types.iter().any(|extra_types| extra_types == name)
    })
}

#[derive(Debug, PartialEq)]
pub struct InvalidLength;

/// Reads `Content-Length`, and leaves it as one number if it was repeated (RFC 9110 §8.6).
pub fn content_length(headers: &mut HeaderMap) -> Result<Option<u64>, InvalidLength> {
    let (mut length, mut count) = (None, 0);
    for item in list_items(headers, CONTENT_LENGTH) {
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
    fn an_event_stream_is_accepted_in_any_case_and_only_by_its_whole_name() {
        let accepts = |value| accepts_event_stream(&headers(&[("accept", value)]));
        assert!(accepts("text/html, Text/Event-Stream ;q=0.9"));
        assert!(!accepts("text/event-streams") && !accepts("*/*"));
    }

    #[test]
    fn a_deadline_is_read_only_from_a_valid_grpc_request() {
        let read = |kind, timeout| {
            grpc_timeout(&headers(&[
                ("content-type", kind),
                ("grpc-timeout", timeout),
            ]))
        };
        assert_eq!(
            read("application/grpc", "1500m"),
            Some(Duration::from_millis(1500))
        );
        assert_eq!(
            read("application/grpc+proto", "99999999H"),
            Some(MAX_DEADLINE)
        );
        assert_eq!(read("text/plain", "1H"), None);
        for invalid in ["", "S", "5", "+5S", "5s", "123456789S"] {
            assert_eq!(read("application/grpc", invalid), None, "{invalid}");
        }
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

//! A head's fields, and the parsing and editing of them that several stages share.

mod field;
mod map;
pub mod names;

use std::sync::LazyLock;
use std::time::Duration;

use http::{HeaderMap, Method};
use proxy_config::HeaderEdits;

pub use self::field::{AsValue, Name, NameFilter, Value};
pub use self::map::{Headers, Values};
use self::names::*;
use crate::Request;

/// A longer `grpc-timeout` is capped at this.
const MAX_DEADLINE: Duration = Duration::from_secs(30 * 86_400);

/// Fields that describe one connection, which HTTP/2 and HTTP/3 forbid (RFC 9113 §8.2.2).
pub fn is_connection_specific(name: Name<'_>) -> bool {
    [
        CONNECTION,
        TRANSFER_ENCODING,
        UPGRADE,
        KEEP_ALIVE,
        PROXY_CONNECTION,
    ]
    .contains(&name)
}

/// Headers that the node adds to describe one client or request to an origin.
pub fn is_per_client_header<'a>(name: impl Into<Name<'a>>) -> bool {
    [FORWARDED, X_FORWARDED_FOR, TRACEPARENT, TRACESTATE].contains(&name.into())
}

static HOP_BY_HOP: LazyLock<NameFilter> = LazyLock::new(|| {
    NameFilter::new(|name| {
        is_connection_specific(name)
            || [TE, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION].contains(&name)
    })
});

/// Removes what a proxy must not forward (RFC 9110 §7.6.1).
pub fn remove_hop_by_hop(headers: &mut Headers) {
    let mut listed = Vec::new();
    if headers.get_all(CONNECTION).any(|it| it != "keep-alive") {
        let items =
            list_items(headers, CONNECTION).filter(|it| !it.eq_ignore_ascii_case(b"keep-alive"));
        listed.extend(items.map(<[u8]>::to_ascii_lowercase));
    }
    if !listed.is_empty() {
        listed.sort_unstable();
        // A peer that lists these two would have the next hop route or frame the message differently.
        headers.retain(|name| {
            [HOST, CONTENT_LENGTH].contains(&name)
                || listed
                    .binary_search_by(|it| it[..].cmp(name.as_bytes()))
                    .is_err()
        });
    }
    headers.remove_matching(&HOP_BY_HOP);
}

pub(crate) fn remove_hop_by_hop_trailers(trailers: &mut HeaderMap) {
    if trailers.keys().any(|name| HOP_BY_HOP.matches(name.into())) {
        let mut headers = Headers::from(&*trailers);
        remove_hop_by_hop(&mut headers);
        *trailers = (&headers).into();
    }
}

/// The items of a comma-separated header, across all its lines.
#[inline]
pub fn list_items<'a>(headers: &'a Headers, name: Name<'a>) -> impl Iterator<Item = &'a [u8]> {
    let (mut lines, mut rest) = (headers.get_all(name), None::<&[u8]>);
    std::iter::from_fn(move || {
        let line = rest.or_else(|| lines.next().map(Value::as_bytes))?;
        let comma = line.iter().position(|byte| *byte == b',');
        rest = comma.map(|comma| &line[comma + 1..]);
        Some(line[..comma.unwrap_or(line.len())].trim_ascii())
    })
}

#[inline]
pub fn list_contains(headers: &Headers, name: Name<'_>, item: &str) -> bool {
    headers.contains_key(name)
        && list_items(headers, name).any(|listed| listed.eq_ignore_ascii_case(item.as_bytes()))
}

/// The token in an `Authorization` value (RFC 6750 §2.1).
pub fn bearer_token(authorization: &[u8]) -> Option<&str> {
    let (scheme, token) = str::from_utf8(authorization).ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// Whether `Authorization` authenticates the whole connection, not one request (RFC 4559).
pub fn is_connection_auth(headers: &Headers) -> bool {
    let is_match = |scheme: &[u8]| {
        ["ntlm", "negotiate", "kerberos"]
            .iter()
            .any(|it| scheme.eq_ignore_ascii_case(it.as_bytes()))
    };
    scheme(headers).is_some_and(is_match)
}

fn scheme(headers: &Headers) -> Option<&[u8]> {
    (headers
        .get(AUTHORIZATION)?
        .as_bytes()
        .split(|byte| *byte == b' '))
    .next()
}

/// Whether a signature (S3, Azure or RFC 9421) may cover the request's headers, which must then
/// stay unchanged.
pub fn is_signed(request: &Request) -> bool {
    let headers = request.headers();
    let is_plain = |scheme: &[u8]| {
        [&b"bearer"[..], b"basic", b"token"]
            .iter()
            .any(|it| scheme.eq_ignore_ascii_case(it))
    };
    let has_parameters = |it: Value<'_>| it.as_bytes().contains(&b' ');
    let signs_more_than_host = |query: &str| {
        let mut pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        pairs.any(|(name, value)| name.ends_with("SignedHeaders") && value != "host")
    };
    scheme(headers)
        .is_some_and(|it| !is_plain(it) && headers.get(AUTHORIZATION).is_some_and(has_parameters))
        || headers.contains_key(SIGNATURE)
        || request.uri().query().is_some_and(signs_more_than_host)
}

/// The method that a CORS preflight asks about.
pub fn preflight_method(request: &Request) -> Option<Method> {
    let headers = request.headers();
    let is_preflight = request.method() == Method::OPTIONS && headers.contains_key(ORIGIN);
    let asked = is_preflight.then(|| headers.get(ACCESS_CONTROL_REQUEST_METHOD))??;
    Method::from_bytes(asked.as_bytes()).ok()
}

/// Removes this header and its aliases with `_` for `-`, which many servers treat as the same.
pub fn remove_with_aliases<'a>(headers: &mut Headers, name: impl Into<Name<'a>>) {
    let (plain, name) = (
        |byte: &u8| if *byte == b'_' { b'-' } else { *byte },
        name.into().as_bytes(),
    );
    headers.retain(|other| {
        !other
            .as_bytes()
            .iter()
            .map(plain)
            .eq(name.iter().map(plain))
    });
}

pub fn apply_edits(headers: &mut Headers, edits: &HeaderEdits) {
    for name in edits.set.iter().map(|(name, _)| name).chain(&edits.remove) {
        remove_with_aliases(headers, name);
    }
    headers.extend(
        edits
            .set
            .iter()
            .chain(&edits.add)
            .map(|(name, value)| (name, value)),
    );
}

/// The first cookie of this name, in a request whose cookies have been joined.
pub fn cookie<'a>(headers: &'a Headers, name: &str) -> Option<&'a [u8]> {
    let mut pairs = headers.get(COOKIE)?.as_bytes().split(|byte| *byte == b';');
    pairs.find_map(|it| {
        it.trim_ascii()
            .strip_prefix(name.as_bytes())?
            .strip_prefix(b"=")
    })
}

pub fn expects_continue(headers: &Headers) -> bool {
    list_contains(headers, EXPECT, "100-continue")
}

/// Tests the media type, in lower case and without its parameters.
pub fn has_content_type(headers: &Headers, test: impl FnOnce(&str) -> bool) -> bool {
    with_content_type(headers, test).unwrap_or(false)
}

fn with_content_type<T>(headers: &Headers, read: impl FnOnce(&str) -> T) -> Option<T> {
    let essence = headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.as_bytes().split(|byte| *byte == b';').next())
        .and_then(|essence| str::from_utf8(essence.trim_ascii()).ok());
    essence.map(|name| match name.bytes().any(|b| b.is_ascii_uppercase()) {
        true => read(&name.to_ascii_lowercase()),
        false => read(name),
    })
}

pub fn accepts_event_stream(headers: &Headers) -> bool {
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
    pub fn from_headers(headers: &Headers) -> Option<Self> {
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
pub fn grpc_timeout(headers: &Headers) -> Option<Duration> {
    GrpcKind::from_headers(headers)?;
    let (unit, digits) = headers.get(GRPC_TIMEOUT)?.as_bytes().split_last()?;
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
pub fn is_stream(headers: &Headers, extra_types: &[String]) -> bool {
    // The commonest types need no parsing.
    let is_ordinary = |kind: Value<'_>| match kind.as_bytes() {
        b"application/json" | b"application/octet-stream" => true,
        other => other.starts_with(b"image/") || other.starts_with(b"text/html"),
    };
    if extra_types.is_empty() && headers.get(CONTENT_TYPE).is_none_or(is_ordinary) {
        return false;
    }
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
pub fn content_length(headers: &mut Headers) -> Result<Option<u64>, InvalidLength> {
    let (mut length, mut count) = (None, 0);
    for item in list_items(headers, CONTENT_LENGTH) {
        let add_digit = |number: u64, byte: &u8| {
            number
                .checked_mul(10)?
                .checked_add(char::from(*byte).to_digit(10)?.into())
        };
        let number = item
            .iter()
            .try_fold(0, add_digit)
            .filter(|_| !item.is_empty())
            .ok_or(InvalidLength)?;
        if length.replace(number).is_some_and(|other| other != number) {
            return Err(InvalidLength);
        }
        count += 1;
    }
    if let Some(length) = length.filter(|_| count > 1) {
        headers.insert(CONTENT_LENGTH, length);
    }
    Ok(length)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(fields: &[(&'static str, &'static str)]) -> Headers {
        let parse = |(name, value): &(&'static str, &'static str)| {
            (Name::from_static(name), Value::from_static(value))
        };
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

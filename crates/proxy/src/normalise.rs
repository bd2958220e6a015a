//! Normalises a request to one form for all HTTP versions, and rejects an invalid one.

use http::uri::{Authority, PathAndQuery};
use http::{Method, Uri};
use menshen_exchange::headers::Value;
use menshen_exchange::headers::names::{COOKIE, HOST};
use menshen_exchange::{Caller, Failure, Headers, Request};
use proxy_config::Limits;

const INVALID_HOST: Failure =
    Failure::Malformed("the request's host is missing, repeated or invalid");

/// Leaves the path and query in the URI and the authority in `Host`, and returns the host's name.
pub fn request<'a>(
    request: &'a mut Request,
    caller: &Caller,
    limits: &Limits,
) -> Result<&'a str, Failure> {
    join_cookies(request.headers_mut());
    if request.method() == Method::CONNECT {
        return Err(Failure::Unsupported(
            "CONNECT opens only WebSockets, over HTTP/2 or HTTP/3",
        ));
    }
    // RFC 8470 §5.2.
    if caller.early_data.is_some() && (!request.method().is_safe() || caller.websocket) {
        return Err(Failure::TooEarly);
    }
    // Nearly every request is in this form already.
    if request.uri().authority().is_none() && request.uri().path().starts_with('/') {
        resolve_authority(None, request)?;
    } else {
        let target = std::mem::take(request.uri_mut()).into_parts();
        resolve_authority(target.authority, request)?;
        let path = target
            .path_and_query
            .ok_or(Failure::Malformed("the request has no path"))?;
        *request.uri_mut() = origin_form(path, request.method())?;
    }
    check_size(request, limits)?;
    (request.headers().get(HOST).and_then(host_name)).ok_or(INVALID_HOST)
}

/// HTTP/2 and HTTP/3 may split `Cookie`, and HTTP/1.1 may not (RFC 9113 §8.2.3).
fn join_cookies(headers: &mut Headers) {
    if headers.get_all(COOKIE).nth(1).is_some() {
        let joined = Vec::from_iter(headers.get_all(COOKIE).map(Value::as_bytes)).join(&b"; "[..]);
        headers.insert(COOKIE, &joined[..]);
    }
}

/// The target's authority wins over `Host` (RFC 9112 §3.2.2).
fn resolve_authority(
    target_authority: Option<Authority>,
    request: &mut Request,
) -> Result<(), Failure> {
    let mut hosts = request.headers().get_all(HOST);
    let (host, None) = (hosts.next(), hosts.next()) else {
        return Err(INVALID_HOST);
    };
    let name = match (&target_authority, host) {
        (None, Some(_)) => return Ok(()),

        (Some(authority), _) => authority.as_str(),
        // Only HTTP/1.0 may name no host at all.
        (None, None) if request.version() == http::Version::HTTP_10 => "localhost",
        (None, None) => return Err(INVALID_HOST),
    };
    request.headers_mut().insert(HOST, name);
    Ok(())
}

/// This also rejects userinfo, and keeps commas and quotes out of the forwarding headers.
fn host_name(authority: Value<'_>) -> Option<&str> {
    let text = authority.as_bytes();
    static IS_PLAIN: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0u8);
        while byte < 128 {
            table[byte as usize] =
                byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_' | b'~');
            byte += 1;
        }
        table
    };
    let is_plain = |byte: &&u8| IS_PLAIN[usize::from(**byte)];
    let length = match text {
        [b'[', inside @ ..] => {
            let length = inside
                .iter()
                .take_while(|byte| is_plain(byte) || **byte == b':')
                .count();
            (length > 0 && inside.get(length) == Some(&b']')).then_some(length + 2)?
        }
        _ => text.iter().take_while(is_plain).count(),
    };
    let (name, rest) = authority.to_str()?.split_at(length);
    let is_port = match rest.strip_prefix(':') {
        Some(port) => port.is_empty() || !port.starts_with('+') && port.parse::<u16>().is_ok(),
        None => rest.is_empty(),
    };
    (length > 0 && is_port).then_some(name)
}

fn origin_form(path: PathAndQuery, method: &Method) -> Result<Uri, Failure> {
    const INVALID: Failure = Failure::Malformed("the request's path does not start with a slash");
    match path.as_str().as_bytes() {
        [b'/', ..] => Ok(path.into()),
        b"*" if method == Method::OPTIONS => Ok(path.into()),
        // As in http://host?query.
        [b'?', ..] => format!("/{}", path.as_str()).parse().map_err(|_| INVALID),
        _ => Err(INVALID),
    }
}

/// Counts the head as HTTP/1.1 would write it, so that the limits are the same on every version.
fn check_size(request: &Request, limits: &Limits) -> Result<(), Failure> {
    let headers = request.headers();
    if headers.len() > limits.head_fields {
        return Err(Failure::TooManyFields(limits.head_fields));
    }
    let target = request
        .uri()
        .path_and_query()
        .map_or(0, |path| path.as_str().len());
    let request_line = request.method().as_str().len() + target + "  HTTP/1.1\r\n\r\n".len();
    match request_line + headers.http1_length() > limits.head_size {
        true => Err(Failure::HeadTooLarge(limits.head_size)),
        false => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn a_host_that_is_accepted_is_read_as_the_http_crate_reads_it(text in r"(a|a|\[|\]|:|:|80|65536|@|,|\+|\[::1\]){0,4}") {
            if let Some(name) = host_name(Value::new(text.as_bytes()).unwrap()) {
                let authority: Authority = text.parse().unwrap();
                prop_assert_eq!(name, authority.host());
                prop_assert!(!text.contains(['@', ',', '+']));
            }
        }
    }
}

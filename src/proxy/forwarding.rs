//! The fields that a proxy removes and adds, on the way to an origin and back.

use std::net::IpAddr;

use http::header::{FORWARDED, HOST, TE, VIA};
use http::{HeaderMap, HeaderName, HeaderValue, Version};
use ipnet::IpNet;

use crate::exchange::fields::{items, lists, remove_hop_by_hop};
use crate::exchange::{Caller, Failure, Request, Response, TraceId};

const FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const EARLY_DATA: HeaderName = HeaderName::from_static("early-data");

/// More proxies than this in `Via` are taken for a loop.
const MAX_HOPS: usize = 16;

pub fn outbound(request: &mut Request, caller: &Caller, trusted: &[IpNet]) -> Result<(), Failure> {
    let (via, headers) = (via(request.version()), request.headers_mut());
    if items(headers, VIA).count() >= MAX_HOPS {
        return Err(Failure::Loop);
    }
    let takes_trailers = lists(headers, TE, "trailers");
    remove_hop_by_hop(headers);
    let client = caller.address.ip();
    if !trusted.iter().any(|network| network.contains(&client)) {
        let claims: Vec<_> = headers
            .keys()
            .filter(|name| is_claim(name))
            .cloned()
            .collect();
        for name in claims {
            headers.remove(name);
        }
    }

    let scheme = if caller.tls { "https" } else { "http" };
    let host = headers
        .get(HOST)
        .cloned()
        .unwrap_or(HeaderValue::from_static(""));
    let (address, name) = (client.to_string(), host.to_str().unwrap_or_default());
    let (open, close) = match client {
        IpAddr::V4(_) => ("", ""),
        IpAddr::V6(_) => ("\"[", "]\""),
    };
    let element = [
        "for=",
        open,
        &address,
        close,
        ";host=\"",
        name,
        "\";proto=",
        scheme,
    ]
    .concat();
    headers.reserve(8);
    extend(headers, FORWARDED, element);
    extend(headers, FOR, address);
    headers
        .entry(PROTO)
        .or_insert(HeaderValue::from_static(scheme));
    headers.entry(FORWARDED_HOST).or_insert(host);
    headers.append(VIA, via);
    TraceId::propagate(headers);
    if takes_trailers {
        // gRPC servers insist on it.
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if caller.early {
        headers.insert(EARLY_DATA, HeaderValue::from_static("1"));
    }
    Ok(())
}

pub fn inbound(response: &mut Response) {
    let (via, headers) = (via(response.version()), response.headers_mut());
    // The origin's other ports are not where our clients should go.
    headers.remove(http::header::ALT_SVC);
    headers.append(VIA, via);
}

/// A statement about who the client is. Many origins read `_` in a name as `-`.
fn is_claim(name: &HeaderName) -> bool {
    let starts = |prefix: &str| {
        let same = |(a, b): (u8, u8)| a == b || (a, b) == (b'_', b'-');
        name.as_str().len() >= prefix.len() && name.as_str().bytes().zip(prefix.bytes()).all(same)
    };
    name == FORWARDED || starts("x-forwarded-") || starts("x-real-ip")
}

/// Adds an item to a list, on one line, since many origins read only the first.
fn extend(headers: &mut HeaderMap, name: HeaderName, item: String) {
    let mut list = Vec::new();
    for value in headers.get_all(&name) {
        list.extend([value.as_bytes(), b", "].concat());
    }
    let list = if list.is_empty() {
        item.into_bytes()
    } else {
        [list, item.into_bytes()].concat()
    };
    if let Ok(value) = HeaderValue::from_maybe_shared(bytes::Bytes::from(list)) {
        headers.insert(name, value);
    }
}

fn via(received_as: Version) -> HeaderValue {
    HeaderValue::from_static(match received_as {
        Version::HTTP_10 => "1.0 menshen",
        Version::HTTP_2 => "2 menshen",
        Version::HTTP_3 => "3 menshen",
        _ => "1.1 menshen",
    })
}

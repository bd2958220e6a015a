//! The headers that a proxy removes and adds, on the way to an origin and back.

use std::io::Write;
use std::net::IpAddr;
use std::rc::Rc;

use aws_lc_rs::hmac;
use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use http::header::{ALLOW, AUTHORIZATION, COOKIE, Entry, FORWARDED, HOST, MAX_FORWARDS, TE, VIA};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Version};
use ipnet::IpNet;
use menshen_exchange::headers::{
    FORWARDED_FOR, FORWARDED_HOST, FORWARDED_PROTO, list_contains, list_items, remove_hop_by_hop,
};
use menshen_exchange::{Caller, Failure, Fetch, Request, Response};
use proxy_config::{Auth, Config, KEY_NAME_HEADER};

static CDN_LOOP: HeaderName = HeaderName::from_static("cdn-loop");

/// Origins trust these for the client's address, their outbound proxy or the path, and load
/// balancers pass them on from the client unchecked.
const ALWAYS_STRIPPED: [&str; 5] = [
    "true-client-ip",
    "client-ip",
    "proxy",
    "x-original-url",
    "x-rewrite-url",
];
/// Other proxies' names for `X-Real-IP`.
const CLIENT_IP_HEADERS: [&str; 4] = [
    "x-client-ip",
    "x-cluster-client-ip",
    "cf-connecting-ip",
    "fastly-client-ip",
];

/// A request with this many proxies in `Via` is treated as a loop.
const MAX_HOPS: usize = 16;

/// Names one route of one node in `CDN-Loop` (RFC 8586). A request may pass a node twice, by
/// different routes.
#[derive(Clone)]
pub struct LoopToken(HeaderValue);

impl LoopToken {
    pub fn new(node: &hmac::Key, route: &str) -> Self {
        let id = hex::encode(&hmac::sign(node, route.as_bytes()).as_ref()[..6]);
        Self(
            HeaderValue::try_from(format!("menshen-{id}"))
                .unwrap_or(HeaderValue::from_static("menshen")),
        )
    }

    pub fn check(&self, headers: &HeaderMap) -> Result<(), Failure> {
        let is_ours = |item: &[u8]| item.starts_with(self.0.as_bytes());
        match list_items(headers, VIA).count() >= MAX_HOPS
            || list_items(headers, CDN_LOOP.clone()).any(is_ours)
        {
            true => Err(Failure::Loop),
            false => Ok(()),
        }
    }

    pub fn add_to(&self, headers: &mut HeaderMap) {
        headers.append(&CDN_LOOP, self.0.clone());
    }
}

/// Removes hop-by-hop and spoofable headers, and adds this hop to `Via`.
pub fn sanitize_request(
    request: &mut Request,
    caller: &Caller,
    trusted: &[IpNet],
    identity_headers: &[HeaderName],
) {
    let (via, headers) = (via(request.version()), request.headers_mut());
    let takes_trailers = list_contains(headers, TE, "trailers");
    remove_hop_by_hop(headers);
    let client = caller.address.ip();
    let is_trusted = trusted.iter().any(|network| network.contains(&client));
    let is_forged = |name: &&HeaderName| {
        let ours = identity_headers.iter().map(HeaderName::as_str);
        ours.chain(ALWAYS_STRIPPED).any(|it| name_matches(name, it))
            || !is_trusted && is_forwarding_header(name)
    };
    while let Some(claim) = headers.keys().find(is_forged).cloned() {
        headers.remove(claim);
    }
    headers.append(VIA, via);
    if takes_trailers {
        // gRPC servers insist on it.
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
}

/// The headers in which any route tells its origin who is calling. Clients may not set them.
pub fn identity_headers(config: &Config) -> Vec<HeaderName> {
    let from_auth = config
        .routes()
        .flat_map(|route| &route.auth)
        .flat_map(Auth::identity_headers);
    let mut names = Vec::from_iter(
        from_auth
            .chain([KEY_NAME_HEADER])
            .filter(|it| ![AUTHORIZATION, COOKIE].contains(it)),
    );
    names.sort_unstable_by(|a, b| a.as_str().cmp(b.as_str()));
    names.dedup();
    names
}

/// Answers a request that must not be forwarded (RFC 9110 §7.6.2). `TRACE` is rejected, since an
/// origin's echo would show the client the route's secrets.
pub fn check_last_hop(request: &mut Request) -> Result<Option<Response>, Failure> {
    const ALLOWED_METHODS: &str = "GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS";
    let method = request.method().as_str();
    if method.eq_ignore_ascii_case("TRACE") || method.eq_ignore_ascii_case("TRACK") {
        return Err(Failure::MethodNotAllowed(ALLOWED_METHODS.into()));
    }
    let left = (request.method() == Method::OPTIONS).then(|| request.headers().get(MAX_FORWARDS));
    match left
        .flatten()
        .and_then(|left| left.to_str().ok()?.parse::<u64>().ok())
    {
        Some(0) => {
            let mut response = Response::default();
            response
                .headers_mut()
                .insert(ALLOW, HeaderValue::from_static(ALLOWED_METHODS));
            return Ok(Some(response));
        }
        Some(left) => drop(
            request
                .headers_mut()
                .insert(MAX_FORWARDS, (left - 1).into()),
        ),
        None => {}
    }
    Ok(None)
}

/// The stage that adds the forwarding headers. It runs after the cache, so that hits skip it.
pub struct AddForwardedHeaders(pub Rc<dyn Fetch>, pub LoopToken);

impl Fetch for AddForwardedHeaders {
    fn fetch<'a>(
        &'a self,
        mut request: Request,
        caller: &'a Caller,
    ) -> LocalBoxFuture<'a, Result<Response, Failure>> {
        add_forwarded_headers(request.headers_mut(), caller);
        self.1.add_to(request.headers_mut());
        self.0.fetch(request, caller)
    }
}

pub fn add_forwarded_headers(headers: &mut HeaderMap, caller: &Caller) {
    let host = headers.get(HOST).cloned();
    let host = host.unwrap_or(HeaderValue::from_static(""));
    let (mut element, client) = (Vec::with_capacity(80 + host.len()), caller.address.ip());
    element.extend_from_slice(if client.is_ipv4() {
        b"for="
    } else {
        b"for=\"["
    });
    let start = element.len();
    write_address(&mut element, client);
    let address = start..element.len();
    let close = if client.is_ipv4() { "" } else { "]\"" };
    for piece in [
        close.as_bytes(),
        b";host=\"",
        host.as_bytes(),
        b"\";proto=",
        caller.scheme().as_bytes(),
    ] {
        element.extend_from_slice(piece);
    }
    let element = Bytes::from(element);

    append_list_item(headers, &FORWARDED, element.clone());
    append_list_item(headers, &FORWARDED_FOR, element.slice(address));
    headers
        .entry(&FORWARDED_PROTO)
        .or_insert(HeaderValue::from_static(caller.scheme()));
    headers.entry(&FORWARDED_HOST).or_insert(host);
    caller.context.trace.get().propagate(headers);
}

/// `Display` takes five times as long.
fn write_address(text: &mut Vec<u8>, address: IpAddr) {
    let IpAddr::V4(address) = address else {
        let _ = write!(text, "{address}");
        return;
    };
    for octet in address.octets() {
        text.extend_from_slice(itoa::Buffer::new().format(octet).as_bytes());
        text.push(b'.');
    }
    text.pop();
}

pub fn sanitize_response(response: &mut Response) {
    let (via, headers) = (via(response.version()), response.headers_mut());
    // The origin's other ports are not where our clients should go.
    headers.remove(http::header::ALT_SVC);
    headers.append(VIA, via);
}

/// Whether the header makes a claim about the client, which only a trusted proxy may do.
fn is_forwarding_header(name: &HeaderName) -> bool {
    name == FORWARDED
        || ["x-forwarded-", "x-real-ip"]
            .iter()
            .any(|it| name_starts_with(name, it))
        || CLIENT_IP_HEADERS.iter().any(|it| name_matches(name, it))
}

fn name_matches(name: &HeaderName, other: &str) -> bool {
    name.as_str().len() == other.len() && name_starts_with(name, other)
}

/// Many origins read `_` in a name as `-`.
fn name_starts_with(name: &HeaderName, prefix: &str) -> bool {
    let same = |(a, b): (u8, u8)| a == b || b"-_".contains(&a) && b"-_".contains(&b);
    name.as_str().len() >= prefix.len() && name.as_str().bytes().zip(prefix.bytes()).all(same)
}

/// Adds an item to a list, on one line, since many origins read only the first.
fn append_list_item(headers: &mut HeaderMap, name: &HeaderName, item: Bytes) {
    match headers.entry(name) {
        Entry::Vacant(entry) => {
            drop(HeaderValue::from_maybe_shared(item).map(|item| entry.insert(item)))
        }
        Entry::Occupied(mut list) => {
            let items = Vec::from_iter(list.iter().map(HeaderValue::as_bytes).chain([&item[..]]));
            let joined = HeaderValue::try_from(items.join(&b", "[..]));
            drop(joined.map(|joined| list.insert(joined)));
        }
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

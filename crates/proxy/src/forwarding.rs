//! The headers that a proxy removes and adds, on the way to an origin and back.

use std::net::IpAddr;
use std::rc::Rc;

use aws_lc_rs::hmac;
use http::{HeaderName, HeaderValue, Method, Version};
use ipnet::IpNet;
use menshen_exchange::headers::names::{
    ALLOW, ALT_SVC, AUTHORIZATION, CDN_LOOP, COOKIE, FORWARDED, HOST, MAX_FORWARDS, TE, VIA,
    X_FORWARDED_FOR, X_FORWARDED_HOST, X_FORWARDED_PROTO,
};
use menshen_exchange::headers::{
    Name, NameFilter, Value, list_contains, list_items, remove_hop_by_hop,
};
use menshen_exchange::{Caller, Failure, Fetch, Fetching, Headers, Request, Response};
use proxy_config::{Auth, CLIENT_SUBJECT_HEADER, Config, KEY_NAME_HEADER};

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

    pub fn check(&self, headers: &Headers) -> Result<(), Failure> {
        let is_ours = |item: &[u8]| item.starts_with(self.0.as_bytes());
        match (headers.contains_key(VIA) || headers.contains_key(CDN_LOOP))
            && (list_items(headers, VIA).count() >= MAX_HOPS
                || list_items(headers, CDN_LOOP).any(is_ours))
        {
            true => Err(Failure::Loop),
            false => Ok(()),
        }
    }

    pub fn add_to(&self, headers: &mut Headers) {
        headers.append(CDN_LOOP, &self.0);
    }
}

/// The headers that a peer may not set.
pub struct ForgedHeaders {
    from_proxy: NameFilter,
    from_client: NameFilter,
}

impl ForgedHeaders {
    pub fn new(config: &Config) -> Self {
        let filter = |is_trusted: bool| {
            let ours = identity_headers(config);
            NameFilter::new(move |name| {
                let ours = ours.iter().map(HeaderName::as_str);
                ours.chain(ALWAYS_STRIPPED).any(|it| name_matches(name, it))
                    || !is_trusted && is_forwarding_header(name)
            })
        };
        Self {
            from_proxy: filter(true),
            from_client: filter(false),
        }
    }
}

/// Removes hop-by-hop and spoofable headers, and adds this hop to `Via`.
pub fn sanitize_request(
    request: &mut Request,
    caller: &Caller,
    trusted: &[IpNet],
    forged: &ForgedHeaders,
) {
    let (via, headers) = (via(request.version()), request.headers_mut());
    let takes_trailers = list_contains(headers, TE, "trailers");
    remove_hop_by_hop(headers);
    let client = caller.address.ip();
    let is_trusted = trusted.iter().any(|network| network.contains(&client));
    headers.remove_matching(if is_trusted {
        &forged.from_proxy
    } else {
        &forged.from_client
    });
    headers.append(VIA, via);
    if takes_trailers {
        // gRPC servers insist on it.
        headers.insert(TE, "trailers");
    }
}

/// The headers in which any route tells its origin who is calling. Clients may not set them.
fn identity_headers(config: &Config) -> Vec<HeaderName> {
    let from_auth = config
        .routes()
        .flat_map(|route| &route.auth)
        .flat_map(Auth::identity_headers);
    let mut names = Vec::from_iter(
        from_auth
            .chain([KEY_NAME_HEADER])
            .chain(
                (config.sites.iter())
                    .filter_map(|it| it.client_ca.as_ref().map(|_| CLIENT_SUBJECT_HEADER)),
            )
            .filter(|it| ![AUTHORIZATION, COOKIE].contains(&it.into())),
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
        .and_then(|left| left.to_str()?.parse::<u64>().ok())
    {
        Some(0) => {
            let mut response = Response::default();
            response.headers_mut().insert(ALLOW, ALLOWED_METHODS);
            return Ok(Some(response));
        }
        Some(left) => request.headers_mut().insert(MAX_FORWARDS, left - 1),
        None => {}
    }
    Ok(None)
}

/// The stage that adds the forwarding headers. It runs after the cache, so that hits skip it.
pub struct AddForwardedHeaders(pub Rc<dyn Fetch>, pub LoopToken);

impl Fetch for AddForwardedHeaders {
    fn fetch<'a>(&'a self, mut request: Request, caller: &'a Caller) -> Fetching<'a> {
        add_forwarded_headers(request.headers_mut(), caller);
        self.1.add_to(request.headers_mut());
        self.0.fetch(request, caller)
    }
}

pub fn add_forwarded_headers(headers: &mut Headers, caller: &Caller) {
    let (client, host) = (
        caller.address.ip(),
        headers.get(HOST).map_or(&[][..], Value::as_bytes),
    );
    let mut cached = caller
        .connection
        .as_ref()
        .map(|it| it.forwarding_headers.borrow_mut());
    let mut uncached = None;
    let last = cached.as_deref_mut().unwrap_or(&mut uncached);
    last.take_if(|(address, ours)| {
        *address != client || ours.get(X_FORWARDED_HOST).is_none_or(|it| it != host)
    });
    let (_, ours) =
        last.get_or_insert_with(|| (client, describe_client(client, host, caller.scheme())));
    if [
        FORWARDED,
        X_FORWARDED_FOR,
        X_FORWARDED_PROTO,
        X_FORWARDED_HOST,
    ]
    .iter()
    .any(|it| headers.contains_key(*it))
    {
        // A trusted proxy has come before us.
        for (name, value) in ours.iter() {
            match name == FORWARDED || name == X_FORWARDED_FOR {
                true => append_list_item(headers, name, value),
                false => headers.insert_if_absent(name, value),
            }
        }
    } else {
        headers.append_all(ours);
    }
    caller.context.trace.get().propagate(headers);
}

fn describe_client(client: IpAddr, host: &[u8], scheme: &str) -> Headers {
    let (mut headers, address, name) = (
        Headers::new(),
        client.to_string(),
        String::from_utf8_lossy(host),
    );
    let (open, close) = if client.is_ipv4() {
        ("", "")
    } else {
        ("\"[", "]\"")
    };
    headers.append(
        FORWARDED,
        format!("for={open}{address}{close};host=\"{name}\";proto={scheme}"),
    );
    headers.append(X_FORWARDED_FOR, address);
    headers.append(X_FORWARDED_PROTO, scheme);
    headers.append(X_FORWARDED_HOST, host);
    headers.compact()
}

pub fn sanitize_response(response: &mut Response) {
    let (via, headers) = (via(response.version()), response.headers_mut());
    // The origin's other ports are not where our clients should go.
    headers.remove(ALT_SVC);
    headers.append(VIA, via);
}

/// Whether the header makes a claim about the client, which only a trusted proxy may do.
fn is_forwarding_header(name: Name<'_>) -> bool {
    name == FORWARDED
        || ["x-forwarded-", "x-real-ip"]
            .iter()
            .any(|it| name_starts_with(name, it))
        || CLIENT_IP_HEADERS.iter().any(|it| name_matches(name, it))
}

fn name_matches(name: Name<'_>, other: &str) -> bool {
    name.as_bytes().len() == other.len() && name_starts_with(name, other)
}

/// Many origins read `_` in a name as `-`.
fn name_starts_with(name: Name<'_>, prefix: &str) -> bool {
    let same = |(a, b): (u8, u8)| a == b || b"-_".contains(&a) && b"-_".contains(&b);
    name.as_bytes().len() >= prefix.len()
        && name
            .as_bytes()
            .iter()
            .copied()
            .zip(prefix.bytes())
            .all(same)
}

/// Adds an item to a list, on one line, since many origins read only the first.
fn append_list_item(headers: &mut Headers, name: Name<'_>, item: Value<'_>) {
    let joined =
        Vec::from_iter(headers.get_all(name).chain([item]).map(Value::as_bytes)).join(&b", "[..]);
    headers.insert(name, &joined[..]);
}

fn via(received_as: Version) -> Value<'static> {
    match received_as {
        Version::HTTP_10 => const { Value::from_static("1.0 menshen") },
        Version::HTTP_2 => const { Value::from_static("2 menshen") },
        Version::HTTP_3 => const { Value::from_static("3 menshen") },
        _ => const { Value::from_static("1.1 menshen") },
    }
}

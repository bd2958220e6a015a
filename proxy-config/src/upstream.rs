//! What a proxied route does on the way to its origins and back.

use std::path::PathBuf;
use std::time::Duration;

use toml::de::DeValue;

use crate::route::Prefix;
use crate::section::Section;
use crate::value::{Value, quoted};
use crate::{
    Balance, Breaker, CacheRules, CertificateFiles, HeaderEdits, HealthCheck, HostPattern, Invalid,
    Member, Origin, OriginHost, OriginProtocol, Replacement, Uplink,
};

const STREAM_IDLE_FLOOR: Duration = Duration::from_secs(300);

/// A route's origins, and how patient it is with them.
#[derive(Debug, Clone, PartialEq)]
pub struct Upstream {
    pub members: Vec<Member>,
    pub balance: Balance,
    pub health_check: Option<HealthCheck>,
    pub breaker: Breaker,
    /// How long an origin that has come back takes to get its whole share.
    pub slow_start: Duration,
    /// How often an idempotent request is sent again when an origin may have acted on it.
    pub retries: usize,
    /// Such retries, as a share of requests.
    pub retry_budget: f64,
    /// Empty for the system's own routes.
    pub uplinks: Vec<Uplink>,
    pub host: OriginHost,
    /// The name for TLS, where it is neither the URL's nor `host`.
    pub sni: Option<String>,
    /// Shown to origins that ask.
    pub client_certificate: Option<CertificateFiles>,
    /// What takes the place of the route's prefix.
    pub rewrite: Option<String>,
    pub request_headers: HeaderEdits,
    /// Its origins understand `Early-Data`, so a request need not wait for the handshake.
    pub early_data: bool,
    pub protocol: OriginProtocol,
    /// Trusted for these origins in place of the system's roots.
    pub ca: Option<PathBuf>,
    pub connect_timeout: Duration,
    /// The wait for the response head.
    pub response_timeout: Duration,
    /// Silence in an ordinary response body.
    pub read_timeout: Duration,
    /// Silence in a stream or a WebSocket.
    pub stream_idle_timeout: Duration,
    /// Media types that are streams besides the built-in ones, in lower case.
    pub stream_types: Vec<String>,
    /// The silence after which an event stream gets a comment.
    pub sse_heartbeat: Option<Duration>,
    /// Connections to each origin from each worker.
    pub pool_size: usize,
    /// The wait for a slot in a full pool.
    pub pool_timeout: Duration,
    pub cache: Option<CacheRules>,
    pub compress: bool,
    pub replace: Vec<Replacement>,
}

impl Upstream {
    /// One origin, with every default.
    pub fn of(origin: Origin) -> Self {
        Self::new(vec![Member::new(origin)])
    }

    pub fn origins(&self) -> impl Iterator<Item = &Origin> + Clone {
        self.members.iter().map(|member| &member.origin)
    }

    /// The name that an origin's certificate must have.
    pub fn server_name<'a>(&'a self, origin: &'a Origin) -> &'a str {
        match (&self.sni, &self.host) {
            (Some(name), _) => name,
            (_, OriginHost::Named(host)) => host.host().trim_matches(['[', ']']),
            _ => &origin.host,
        }
    }

    fn new(members: Vec<Member>) -> Self {
        Self {
            members,
            balance: Balance::RoundRobin,
            health_check: None,
            breaker: Breaker::default(),
            slow_start: Duration::from_secs(10),
            retries: 2,
            retry_budget: 0.2,
            uplinks: Vec::new(),
            host: OriginHost::Client,
            sni: None,
            client_certificate: None,
            rewrite: None,
            request_headers: HeaderEdits::default(),
            early_data: false,
            protocol: OriginProtocol::Auto,
            ca: None,
            connect_timeout: Duration::from_secs(5),
            // As long as the SDKs of language models wait for a whole answer.
            response_timeout: Duration::from_secs(600),
            read_timeout: STREAM_IDLE_FLOOR,
            stream_idle_timeout: STREAM_IDLE_FLOOR,
            stream_types: Vec::new(),
            sse_heartbeat: None,
            // An HTTP/1.1 stream holds a connection, and Linux has about 28,000 source ports.
            pool_size: 20_000,
            pool_timeout: Duration::from_millis(500),
            cache: None,
            compress: false,
            replace: Vec::new(),
        }
    }

    pub(crate) fn read(section: &mut Section<'_>, uplinks: &[Uplink]) -> Self {
        let default = Self::new(Member::read_all(section));
        let protocol = section.get("origin_protocol").unwrap_or(default.protocol);
        if protocol == OriginProtocol::H3 && default.origins().any(|origin| !origin.tls) {
            section.reject(
                "origin_protocol",
                "HTTP/3 needs TLS",
                "give https:// origins",
            );
        }
        let request_headers = HeaderEdits::read(section, "site.route.request_headers");
        if let Some(name) = request_headers.secret() {
            let gets_it = |it: &&Member| {
                let own = &it.request_headers;
                !own.remove.contains(name) && own.set.iter().all(|(set, _)| set != name)
            };
            let mut owners =
                (default.members.iter().filter(gets_it)).filter_map(|it| it.origin.owner());
            if let Some(first) = owners.next()
                && let Some(second) = owners.find(|it| *it != first)
            {
                section.reject(
                    "request_headers",
                    format!("{name} would go to both {first} and {second}"),
                    format!("give each origin its own, as {{ url = \"…\", request_headers.set.{name} = … }}"),
                );
            }
        }
        let read_timeout = section.get("read_timeout").unwrap_or(default.read_timeout);
        Self {
            protocol,
            ca: section.file("origin_ca"),
            connect_timeout: section
                .get("connect_timeout")
                .unwrap_or(default.connect_timeout),
            response_timeout: section
                .get("response_timeout")
                .unwrap_or(default.response_timeout),
            read_timeout,
            stream_idle_timeout: section
                .get("stream_idle_timeout")
                .unwrap_or(read_timeout.max(STREAM_IDLE_FLOOR)),
            stream_types: section
                .list("stream_types")
                .into_iter()
                .map(|MediaType(name)| name)
                .collect(),
            sse_heartbeat: section.get("sse_heartbeat"),
            pool_size: section
                .count("pool_size", 1..=1_000_000)
                .unwrap_or(default.pool_size),
            pool_timeout: section.get("pool_timeout").unwrap_or(default.pool_timeout),
            cache: CacheRules::read(section),
            compress: section.get("compress").unwrap_or(default.compress),
            replace: Replacement::read_all(section),
            balance: section.get("balance").unwrap_or(default.balance),
            health_check: HealthCheck::read(section),
            breaker: (section.table("site.route.breaker", Breaker::read)).unwrap_or_default(),
            slow_start: (section.time("slow_start", Duration::ZERO..=Duration::from_secs(3600)))
                .unwrap_or(default.slow_start),
            retries: section.count("retries", 0..=10).unwrap_or(default.retries),
            retry_budget: (section.fraction("retry_budget", 0.0..=1.0))
                .unwrap_or(default.retry_budget),
            uplinks: Uplink::read_named(section, uplinks),
            host: section.get("origin_host").unwrap_or(default.host),
            sni: match section.get("origin_sni") {
                Some(HostPattern::Exact(name)) => Some(name),
                Some(_) => {
                    section.reject("origin_sni", "it has a wildcard", "give one name");
                    None
                }
                None => None,
            },
            client_certificate: (section.table("site.route.origin_cert", CertificateFiles::read))
                .flatten(),
            rewrite: section.get("rewrite").map(|Prefix(path)| path),
            request_headers,
            early_data: section.get("early_data").unwrap_or(default.early_data),
            members: default.members,
        }
    }
}

struct MediaType(String);

impl Value for MediaType {
    const EXAMPLE: &str = "\"multipart/x-mixed-replace\"";

    fn read(value: &DeValue<'_>) -> Result<Self, Invalid> {
        let text = quoted::<Self>("a media type", value)?;
        let essence = text.split(';').next().unwrap_or_default().trim();
        let is_name = |name: &str| {
            !name.is_empty()
                && name
                    .bytes()
                    .all(|b| b.is_ascii_alphanumeric() || b"+-._".contains(&b))
        };
        match essence.split_once('/') {
            Some((kind, subtype)) if is_name(kind) && is_name(subtype) => {
                Ok(Self(essence.to_ascii_lowercase()))
            }
            _ => Err(Invalid::new(
                format!("{text:?} is not a media type"),
                format!("write it like {}", Self::EXAMPLE),
            )),
        }
    }
}

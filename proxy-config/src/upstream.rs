//! The settings of a route that proxies to origins.

use std::path::PathBuf;
use std::time::Duration;

use toml::de::DeValue;

use crate::section::Section;
use crate::value::{Value, quoted};
use crate::{
    Affinity, Balance, Breaker, CacheRules, CertificateFiles, Failover, HeaderEdits, HealthCheck,
    HostPattern, InvalidValue, Llm, Origin, OriginHost, OriginProtocol, PathPattern, Replacement,
    Rewrite, Uplink, UpstreamMember,
};

const TLS_PAGE: &str = "origins.md#names-and-tls";
const TIMEOUTS_PAGE: &str = "proxy.md#timeouts";
const POOL_PAGE: &str = "origins.md#connections";
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, PartialEq)]
pub struct Upstream {
    pub members: Vec<UpstreamMember>,
    pub balance: Balance,
    pub affinity: Option<Affinity>,
    pub health_check: Option<HealthCheck>,
    pub breaker: Breaker,
    pub slow_start: Duration,
    pub retries: usize,
    pub retry_budget: f64,
    /// Empty to use the system's routing table.
    pub uplinks: Vec<Uplink>,
    pub host: OriginHost,
    pub sni: Option<String>,
    pub client_certificate: Option<CertificateFiles>,
    pub rewrite: Option<Rewrite>,
    pub request_headers: HeaderEdits,
    pub early_data: bool,
    pub protocol: OriginProtocol,
    pub ca: Option<PathBuf>,
    pub connect_timeout: Duration,
    pub response_timeout: Duration,
    pub read_timeout: Duration,
    pub stream_idle_timeout: Duration,
    /// In lower case.
    pub stream_types: Vec<String>,
    pub sse_heartbeat: Option<Duration>,
    pub pool_size: usize,
    pub pool_timeout: Duration,
    pub cache: Option<CacheRules>,
    pub compress: bool,
    pub replace: Vec<Replacement>,
    pub llm: Option<Llm>,
    pub failover: Failover,
    /// How long an answer waits for its client to come back.
    pub resume: Option<Duration>,
    pub grpc_web: bool,
    /// `None` buffers only forms, JSON and XML.
    pub buffer_requests: Option<bool>,
    pub parents: Option<Box<Self>>,
}

impl Upstream {
    /// One origin, with every default.
    pub fn from_origin(origin: Origin) -> Self {
        Self::new(vec![UpstreamMember::new(origin)])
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

    pub fn new(members: Vec<UpstreamMember>) -> Self {
        Self {
            members,
            balance: Balance::RoundRobin,
            affinity: Some(Affinity::MCP),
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
            // Matches how long LLM SDKs wait for a non-streamed response.
            response_timeout: Duration::from_secs(600),
            read_timeout: DEFAULT_IDLE_TIMEOUT,
            stream_idle_timeout: DEFAULT_IDLE_TIMEOUT,
            stream_types: Vec::new(),
            sse_heartbeat: None,
            // An HTTP/1.1 stream holds a connection, and Linux has about 28,000 source ports.
            pool_size: 20_000,
            pool_timeout: Duration::from_millis(500),
            cache: None,
            compress: false,
            replace: Vec::new(),
            llm: None,
            failover: Failover::default(),
            resume: None,
            grpc_web: false,
            buffer_requests: None,
            parents: None,
        }
    }

    pub(crate) fn read(
        section: &mut Section<'_>,
        uplinks: &[Uplink],
        regex: Option<&PathPattern>,
    ) -> Self {
        let mut default = Self::new(UpstreamMember::read_all(section));
        let protocol = section
            .key(
                "origin_protocol",
                "HTTP/2 if TLS offers it or for gRPC; or `\"h1\"`, `\"h2\"`, `\"h3\"`.",
            )
            .get_or(default.protocol);
        if protocol == OriginProtocol::H3 && default.origins().any(|origin| !origin.tls) {
            section.reject(
                "origin_protocol",
                "HTTP/3 needs TLS",
                "give https:// origins",
            );
        }
        let mut request_headers = HeaderEdits::read(section, "site.route.request_headers");
        if let Some(name) = request_headers.first_credential() {
            let receives_credential = |it: &&UpstreamMember| {
                let own = &it.request_headers;
                !own.remove.contains(name) && own.set.iter().all(|(set, _)| set != name)
            };
            let mut domains = (default.members.iter().filter(receives_credential))
                .filter_map(|it| it.origin.registrable_domain());
            if let Some(first) = domains.next()
                && let Some(second) = domains.find(|it| *it != first)
            {
                section.reject(
                    "request_headers",
                    format!("{name} would go to both {first} and {second}"),
                    format!("give each origin its own, as {{ url = \"…\", request_headers.set.{name} = … }}"),
                );
            }
        }
        let llm = Llm::read(section);
        if llm.is_none() && default.members.iter().any(|it| !it.models.has_all()) {
            let problem = "an origin has models, but the route does not look at them";
            section.reject("origins", problem, "add llm = true");
        }
        if llm.is_some() {
            request_headers.hide_client(&HeaderEdits::default());
            for member in &mut default.members {
                (member.request_headers).hide_client(&request_headers);
            }
        }
        let read_timeout = section
            .key("read_timeout", "Silence in an ordinary response.")
            .doc_link(TIMEOUTS_PAGE)
            .get_or(default.read_timeout);
        let mut upstream = Self {
            protocol,
            read_timeout,
            stream_idle_timeout: section
                .key(
                    "stream_idle_timeout",
                    "Silence in a stream; a longer `read_timeout` raises the default.",
                )
                .doc_link(TIMEOUTS_PAGE)
                .get_or(read_timeout.max(default.stream_idle_timeout)),
            connect_timeout: section
                .key(
                    "connect_timeout",
                    "For DNS, connection and handshake, per origin.",
                )
                .doc_link(TIMEOUTS_PAGE)
                .get_or(default.connect_timeout),
            response_timeout: section
                .key("response_timeout", "The wait for the response head.")
                .doc_link(TIMEOUTS_PAGE)
                .get_or(default.response_timeout),
            stream_types: section
                .key("stream_types", "More media types that are streams.")
                .doc_link("proxy.md")
                .list()
                .into_iter()
                .map(|MediaType(name)| name)
                .collect(),
            sse_heartbeat: section
                .key("sse_heartbeat", "Sends an SSE comment after this silence.")
                .doc_link("proxy.md")
                .get(),
            pool_size: section
                .key("pool_size", "Connections per origin and worker.")
                .doc_link(POOL_PAGE)
                .count_or(1..=1_000_000, default.pool_size),
            pool_timeout: section
                .key("pool_timeout", "The wait on a full pool; then 503.")
                .doc_link(POOL_PAGE)
                .get_or(default.pool_timeout),
            balance: section
                .key("balance", "How it chooses an origin.")
                .doc_link("origins.md")
                .get_or(default.balance),
            affinity: section
                .key("affinity", "Keeps a session at the origin that began it.")
                .describe_default("`\"header:mcp-session-id\"`")
                .doc_link("origins.md#sessions")
                .get()
                .unwrap_or(default.affinity),
            health_check: HealthCheck::read(section),
            breaker: section
                .key(
                    "site.route.breaker",
                    "Each worker stops using a failing origin.",
                )
                .doc_link("origins.md#health")
                .table(Breaker::read)
                .unwrap_or_default(),
            slow_start: section
                .key("slow_start", "A recovered origin's ramp to full share.")
                .doc_link("origins.md#health")
                .duration_or(
                    Duration::ZERO..=Duration::from_secs(3600),
                    default.slow_start,
                ),
            retries: section
                .key("retries", "Retries per idempotent request.")
                .doc_link("origins.md")
                .count_or(0..=10, default.retries),
            retry_budget: section
                .key("retry_budget", "Retries as a share of requests.")
                .doc_link("origins.md")
                .fraction_or(0.0..=1.0, default.retry_budget),
            uplinks: Uplink::read_named(section, uplinks),
            host: section
                .key(
                    "origin_host",
                    "The `Host` sent; or `\"origin\"`, the default with `llm`; or a name.",
                )
                .doc_link(TLS_PAGE)
                .get_or(llm.map_or(default.host, |_| OriginHost::Origin)),
            sni: read_sni(section),
            ca: section
                .key("origin_ca", "Certificates to trust.")
                .describe_default("The system's")
                .doc_link(TLS_PAGE)
                .file(),
            client_certificate: section
                .key(
                    "site.route.origin_cert",
                    "A client certificate for origins.",
                )
                .doc_link(TLS_PAGE)
                .table(CertificateFiles::read)
                .flatten(),
            rewrite: Rewrite::read(section, regex),
            request_headers,
            early_data: section
                .key("early_data", "The origins understand `Early-Data`.")
                .doc_link("quic.md#early-data")
                .get_or(default.early_data),
            compress: read_compress(section),
            replace: Replacement::read_all(section),
            cache: CacheRules::read(section),
            llm,
            failover: Failover::read(section),
            resume: section
                .key(
                    "resume",
                    "How long an event stream waits for its client to return.",
                )
                .doc_link("llm.md#resuming-a-stream")
                .get(),
            grpc_web: section
                .key("grpc_web", "Translates browsers' gRPC-Web into gRPC.")
                .doc_link("proxy.md#grpc")
                .get_or(default.grpc_web),
            buffer_requests: section
                .key(
                    "buffer_requests",
                    "Reads a body that has no `Content-Length` before sending it on.",
                )
                .describe_default("Forms, JSON and XML")
                .doc_link("proxy.md#uploads-without-a-length")
                .get(),
            parents: None,
            members: default.members,
        };
        upstream.parents = crate::parents::read(section, &upstream);
        if !upstream.uplinks.is_empty() && upstream.origins().any(|it| it.socket.is_some()) {
            section.reject(
                "uplinks",
                "a Unix socket is on this machine",
                "remove this line",
            );
        }
        if regex.is_some() && upstream.members.iter().any(|it| it.rewrite.is_some()) {
            section.reject(
                "origins",
                "a regex has no prefix for an origin to replace",
                "use the route's rewrite",
            );
        }
        upstream
    }
}

pub(crate) fn read_compress(route: &mut Section<'_>) -> bool {
    route
        .key("compress", "Compresses responses.")
        .doc_link("compression.md")
        .get_or(false)
}

fn read_sni(section: &mut Section<'_>) -> Option<String> {
    let host = section
        .key("origin_sni", "The TLS server name.")
        .describe_default("`origin_host`'s name, else the URL's")
        .doc_link(TLS_PAGE)
        .get()?;
    let HostPattern::Exact(name) = host else {
        section.reject("origin_sni", "it has a wildcard", "give one name");
        return None;
    };
    Some(name)
}

struct MediaType(String);

impl Value for MediaType {
    const EXAMPLE: &str = "\"multipart/x-mixed-replace\"";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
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
            _ => Err(InvalidValue::new(
                format!("{text:?} is not a media type"),
                format!("write it like {}", Self::EXAMPLE),
            )),
        }
    }
}

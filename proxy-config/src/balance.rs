//! A route's load balancing, health checks and circuit breaker.

use std::time::Duration;

use http::HeaderName;
use http::uri::PathAndQuery;
use toml::de::DeValue;

use crate::headers::field_name;
use crate::route::Prefix;
use crate::section::Section;
use crate::value::{ToToml, Value, choice, quoted, word_for};
use crate::{HeaderEdits, InvalidValue, Origin, OriginModels};

/// A request tracks the origins that it has tried in a 64-bit mask.
pub const MAX_ORIGINS: usize = 64;

/// One of a route's origins.
#[derive(Debug, Clone, PartialEq)]
pub struct UpstreamMember {
    pub origin: Origin,
    pub weight: usize,
    pub backup: bool,
    /// Applied after the route's own.
    pub request_headers: HeaderEdits,
    /// Replaces the route's prefix, in place of the route's own `rewrite`.
    pub rewrite: Option<String>,
    pub models: OriginModels,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Balance {
    RoundRobin,
    Latency,
    LeastRequests,
    Hash(HashOn),
}

#[derive(Debug, Clone, PartialEq)]
pub enum HashOn {
    Client,
    Path,
    Header(HeaderName),
    Cookie(String),
}

/// What an origin issues to begin a session. Requests that carry it return to that origin.
#[derive(Debug, Clone, PartialEq)]
pub enum Affinity {
    Header(HeaderName),
    Cookie(String),
}

impl Affinity {
    pub(crate) const MCP: Self = Self::Header(HeaderName::from_static("mcp-session-id"));
}

impl Value for Option<Affinity> {
    const EXAMPLE: &str = "\"cookie:sessionid\", \"header:x-session\" or \"off\"";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        let text = quoted::<Self>("a word in quotes", value)?;
        match text.split_once(':') {
            Some(("header", name)) => Ok(Some(Affinity::Header(field_name(name)?))),
            Some(("cookie", name)) if field_name(name).is_ok() => {
                Ok(Some(Affinity::Cookie(name.into())))
            }
            None if text == "off" => Ok(None),
            _ => Err(InvalidValue::new(
                format!("{text:?} names no session"),
                format!("write it like {}", Self::EXAMPLE),
            )),
        }
    }
}

pub const GRPC_HEALTH_PATH: &str = "/grpc.health.v1.Health/Check";

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct HealthCheck {
    pub path: PathAndQuery,
    /// What a gRPC check asks about. Empty for the whole server.
    pub service: String,
    pub interval: Duration,
    pub timeout: Duration,
    pub fall: usize,
    pub rise: usize,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Breaker {
    pub failures: usize,
    pub cooldown: Duration,
    pub fail_fast: bool,
}

impl UpstreamMember {
    const DEFAULT_WEIGHT: usize = 1;

    pub(crate) fn new(origin: Origin) -> Self {
        Self {
            origin,
            weight: Self::DEFAULT_WEIGHT,
            backup: false,
            request_headers: HeaderEdits::default(),
            rewrite: None,
            models: OriginModels::default(),
        }
    }

    /// Whether its credential or its models show it to have Anthropic's API. `None` if it may have any.
    pub fn is_anthropic(&self) -> Option<bool> {
        match self.request_headers.first_credential() {
            Some(name) if name == "x-api-key" => Some(true),
            Some(_) if self.models.has_all() => Some(false),
            _ if self.models.has_all() => None,
            _ => Some(self.models.are_all_claude()),
        }
    }

    /// One provider may be listed again with another account, path or models.
    fn is_same_as(&self, other: &Self) -> bool {
        self.origin == other.origin
            && self.request_headers == other.request_headers
            && self.rewrite == other.rewrite
            && self.models == other.models
    }

    pub(crate) fn read_all(route: &mut Section<'_>) -> Vec<Self> {
        let members = route
            .key(
                "site.route.origins",
                "`http://`, `https://` or `unix:` URLs; or tables.",
            )
            .describe_default("Required to proxy")
            .doc_link("origins.md")
            .values_or_tables(Self::new, Self::read_table);
        let repeats = |(index, member): &(usize, &Self)| {
            (members[..*index].iter()).any(|earlier| earlier.is_same_as(member))
        };
        if members.len() > MAX_ORIGINS {
            let problem = format!("{} are too many", members.len());
            route.reject("origins", problem, format!("use at most {MAX_ORIGINS}"));
        } else if let Some((_, member)) = members.iter().enumerate().find(repeats) {
            let problem = format!("{} is listed twice", member.origin);
            route.reject("origins", problem, "write { url = \"…\", weight = 2 }");
        }
        members
    }

    fn read_table(section: &mut Section<'_>) -> Option<Self> {
        section.require("url", &format!("url = {}", Origin::EXAMPLE));
        let origin = section.key("url", "The origin's URL.").get();
        let weight = section
            .key("weight", "Its relative share of requests.")
            .count_or(1..=1000, Self::DEFAULT_WEIGHT);
        let backup = section
            .key("backup", "Used only while the others are down.")
            .get_or(false);
        let request_headers = HeaderEdits::read(section, "site.route.origins.request_headers");
        if !request_headers.variable.is_empty() {
            section.reject(
                "request_headers",
                "an origin's own cannot have variables",
                "set those on the route",
            );
        }
        let rewrite = section
            .key("rewrite", "Replaces the path's prefix for this origin.")
            .doc_link("llm.md#models")
            .get()
            .map(|Prefix(path)| path);
        let models = OriginModels::read(section);
        Some(Self {
            rewrite,
            models,
            origin: origin?,
            weight,
            backup,
            request_headers,
        })
    }
}

impl Balance {
    fn choices() -> [(&'static str, Self); 5] {
        [
            ("round_robin", Self::RoundRobin),
            ("latency", Self::Latency),
            ("least_requests", Self::LeastRequests),
            ("hash:client", Self::Hash(HashOn::Client)),
            ("hash:path", Self::Hash(HashOn::Path)),
        ]
    }
}

impl ToToml for Balance {
    fn to_toml(&self) -> String {
        word_for(self, &Self::choices())
    }
}

impl Value for Balance {
    const EXAMPLE: &str = "\"latency\" or \"hash:header:x-user\"";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        let text = quoted::<Self>("a word in quotes", value)?;
        if let Some(name) = text.strip_prefix("hash:header:") {
            return Ok(Self::Hash(HashOn::Header(field_name(name)?)));
        }
        if let Some(name) = text
            .strip_prefix("hash:cookie:")
            .filter(|it| !it.is_empty())
        {
            return Ok(Self::Hash(HashOn::Cookie(name.to_owned())));
        }
        choice(value, &Self::choices()).map_err(|invalid| {
            let more = "\"hash:header:NAME\" and \"hash:cookie:NAME\" work too";
            InvalidValue::new(invalid.problem, format!("{} ({more})", invalid.suggestion))
        })
    }
}

impl HealthCheck {
    fn with_path(path: PathAndQuery) -> Self {
        Self {
            path,
            service: String::new(),
            interval: Duration::from_secs(2),
            timeout: Duration::from_secs(2),
            fall: 2,
            rise: 2,
        }
    }

    pub(crate) fn read(route: &mut Section<'_>) -> Option<Self> {
        route
            .key(
                "site.route.health_check",
                "A path to probe, or `\"grpc\"`; or a table.",
            )
            .doc_link("origins.md#health")
            .value_or_table(|Probe(path)| Self::with_path(path), Self::read_table)
    }

    fn read_table(section: &mut Section<'_>) -> Option<Self> {
        section.require("path", "path = \"/healthz\"");
        let path = section
            .key("path", "Passes on 2xx or 3xx; or `\"grpc\"`.")
            .get()
            .map(|Probe(path)| path);
        let service = section
            .key("service", "The gRPC service to ask about.")
            .describe_default("The whole server")
            .get();
        if service.is_some() && path.as_ref().is_some_and(|it| it != GRPC_HEALTH_PATH) {
            section.reject(
                "service",
                "only a gRPC check has one",
                "set path = \"grpc\"",
            );
        }
        let default = Self::with_path(PathAndQuery::from_static("/"));
        let intervals = Duration::from_millis(50)..=Duration::from_secs(3600);
        Some(Self {
            service: service.unwrap_or_default(),
            interval: section
                .key("every", "The time between probes.")
                .duration_or(intervals, default.interval),
            timeout: section
                .key("timeout", "The wait for each.")
                .get_or(default.timeout),
            fall: section
                .key("fall", "Consecutive failures that remove an origin.")
                .count_or(1..=100, default.fall),
            rise: section
                .key("rise", "Consecutive passes that restore it.")
                .count_or(1..=100, default.rise),
            path: path?,
        })
    }
}

struct Probe(PathAndQuery);

impl Value for Probe {
    const EXAMPLE: &str = "\"/healthz\" or \"grpc\"";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        let text = quoted::<Self>("a path", value)?;
        let text = if text == "grpc" {
            GRPC_HEALTH_PATH
        } else {
            text
        };
        let path = text.parse().ok().filter(|_| text.starts_with('/'));
        path.map(Self).ok_or_else(|| {
            let suggestion = format!("write it like {}", Self::EXAMPLE);
            InvalidValue::new(format!("{text:?} is not a path"), suggestion)
        })
    }
}

impl Default for Breaker {
    fn default() -> Self {
        Self {
            failures: 5,
            cooldown: Duration::from_secs(5),
            fail_fast: false,
        }
    }
}

impl Breaker {
    pub(crate) fn read(section: &mut Section<'_>) -> Self {
        let default = Self::default();
        Self {
            failures: section
                .key(
                    "failures",
                    "Consecutive failed requests that remove an origin.",
                )
                .count_or(1..=1_000_000, default.failures),
            cooldown: section
                .key("rest", "The wait before a trial request.")
                .get_or(default.cooldown),
            fail_fast: section
                .key("fail_fast", "Answers 503 when every origin is out.")
                .get_or(default.fail_fast),
        }
    }
}

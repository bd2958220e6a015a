//! A path prefix, and what answers under it.

use std::path::PathBuf;
use std::time::Duration;

use toml::de::DeValue;

use crate::section::Section;
use crate::value::{Value, choice, quoted};
use crate::{CacheRules, Invalid, Origin, OriginProtocol, Replacement};

const STREAM_IDLE_FLOOR: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, PartialEq)]
pub struct Route {
    /// Unescaped, with no dot segments or doubled slashes.
    pub path: String,
    pub service: Service,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Service {
    Proxy(Box<Upstream>),
    Gates,
    /// The page that `serve` shows when it is given no origin.
    Welcome,
}

/// A route's origins, and how patient it is with them.
#[derive(Debug, Clone, PartialEq)]
pub struct Upstream {
    pub origins: Vec<Origin>,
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

impl Route {
    pub(crate) fn read(section: &mut Section<'_>) -> Option<Self> {
        section.require("path", "path = \"/\"");
        let path = section.get::<Prefix>("path");
        let service = if section.has("service") {
            if section.has("origins") {
                section.reject(
                    "origins",
                    "a route has either a service or origins",
                    "split it into two routes",
                );
            }
            section
                .get::<BuiltIn>("service")
                .map(|BuiltIn::Gates| Service::Gates)
        } else {
            section.require(
                "origins",
                "origins = [\"http://127.0.0.1:3000\"], or service = \"gates\"",
            );
            // Asked for, so that a misspelling of it gets a suggestion.
            section.get::<BuiltIn>("service");
            Some(Service::Proxy(Box::new(Upstream::read(section))))
        };
        Some(Self {
            path: path?.0,
            service: service?,
        })
    }
}

impl Upstream {
    pub(crate) fn new(origins: Vec<Origin>) -> Self {
        Self {
            origins,
            protocol: OriginProtocol::Auto,
            ca: None,
            connect_timeout: Duration::from_secs(5),
            response_timeout: Duration::from_secs(60),
            read_timeout: Duration::from_secs(10),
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

    fn read(section: &mut Section<'_>) -> Self {
        let default = Self::new(section.list("origins"));
        let protocol = section.get("origin_protocol").unwrap_or(default.protocol);
        if protocol == OriginProtocol::H3 && default.origins.iter().any(|origin| !origin.tls) {
            section.reject(
                "origin_protocol",
                "HTTP/3 needs TLS",
                "give https:// origins",
            );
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
            origins: default.origins,
        }
    }
}

#[derive(Clone, Copy)]
enum BuiltIn {
    Gates,
}

impl Value for BuiltIn {
    const EXAMPLE: &str = "\"gates\"";

    fn read(value: &DeValue<'_>) -> Result<Self, Invalid> {
        choice(value, &[("gates", Self::Gates)])
    }
}

struct Prefix(String);

impl Value for Prefix {
    const EXAMPLE: &str = "\"/api/\"";

    fn read(value: &DeValue<'_>) -> Result<Self, Invalid> {
        let path = quoted::<Self>("a path", value)?;
        let suggestion = if !path.starts_with('/') {
            "start it with a slash"
        } else if path.contains('*') {
            "leave out the *: a path already matches everything that starts with it"
        } else if path.contains(['?', '#']) {
            "leave out the query"
        } else if path.contains(['%', '\\']) || path.contains(char::is_control) {
            "write the characters themselves, with no escapes"
        } else if ["//", "/./", "/../"].iter().any(|part| path.contains(part)) {
            "leave out dot segments and doubled slashes"
        } else {
            return Ok(Self(path.to_owned()));
        };
        Err(Invalid::new(
            format!("{path:?} is not a path prefix"),
            suggestion,
        ))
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

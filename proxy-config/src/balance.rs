//! How a route chooses among its origins, and how it finds that one has failed.

use std::time::Duration;

use http::HeaderName;
use http::uri::PathAndQuery;
use toml::de::DeValue;

use crate::headers::field_name;
use crate::section::Section;
use crate::value::{Value, choice, quoted};
use crate::{HeaderEdits, Invalid, Origin};

/// A request keeps the ones that it has tried in one word.
pub const MAX_ORIGINS: usize = 64;

/// One of a route's origins.
#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    pub origin: Origin,
    pub weight: usize,
    /// Used only while none of the others can be.
    pub backup: bool,
    /// After the route's own.
    pub request_headers: HeaderEdits,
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

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct HealthCheck {
    pub path: PathAndQuery,
    pub every: Duration,
    pub timeout: Duration,
    /// Failures in a row that take an origin out, and successes that bring it back.
    pub fall: usize,
    pub rise: usize,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Breaker {
    /// Requests that fail in a row, on one worker.
    pub failures: usize,
    pub rest: Duration,
    /// With every origin out, refuse at once in place of trying one anyway.
    pub fail_fast: bool,
}

impl Member {
    pub(crate) fn new(origin: Origin) -> Self {
        Self {
            origin,
            weight: 1,
            backup: false,
            request_headers: HeaderEdits::default(),
        }
    }

    pub(crate) fn read_all(route: &mut Section<'_>) -> Vec<Self> {
        let members = route.shorts_or_tables("site.route.origins", Self::new, |section| {
            section.require("url", &format!("url = {}", Origin::EXAMPLE));
            Some(Self {
                weight: section.count("weight", 1..=1000).unwrap_or(1),
                backup: section.get("backup").unwrap_or(false),
                request_headers: HeaderEdits::read(section, "site.route.origins.request_headers"),
                origin: section.get("url")?,
            })
        });
        let repeats = |(index, member): &(usize, &Self)| {
            (members[..*index].iter()).any(|earlier| earlier.origin == member.origin)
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
}

impl Value for Balance {
    const EXAMPLE: &str = "\"latency\" or \"hash:header:x-user\"";

    fn read(value: &DeValue<'_>) -> Result<Self, Invalid> {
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
        let words = [
            ("round_robin", Self::RoundRobin),
            ("latency", Self::Latency),
            ("least_requests", Self::LeastRequests),
            ("hash:client", Self::Hash(HashOn::Client)),
            ("hash:path", Self::Hash(HashOn::Path)),
        ];
        choice(value, &words).map_err(|invalid| {
            let more = "\"hash:header:NAME\" and \"hash:cookie:NAME\" work too";
            Invalid::new(invalid.problem, format!("{} ({more})", invalid.suggestion))
        })
    }
}

impl HealthCheck {
    fn at(path: PathAndQuery) -> Self {
        Self {
            path,
            every: Duration::from_secs(2),
            timeout: Duration::from_secs(2),
            fall: 2,
            rise: 2,
        }
    }

    pub(crate) fn read(route: &mut Section<'_>) -> Option<Self> {
        route.short_or_table("site.route.health_check", Self::at, |section| {
            section.require("path", "path = \"/healthz\"");
            let every = section.time(
                "every",
                Duration::from_millis(50)..=Duration::from_secs(3600),
            );
            let (fall, rise) = (
                section.count("fall", 1..=100),
                section.count("rise", 1..=100),
            );
            let timeout = section.get("timeout");
            let default = Self::at(section.get("path")?);
            Some(Self {
                every: every.unwrap_or(default.every),
                timeout: timeout.unwrap_or(default.timeout),
                fall: fall.unwrap_or(default.fall),
                rise: rise.unwrap_or(default.rise),
                path: default.path,
            })
        })
    }
}

impl Value for PathAndQuery {
    const EXAMPLE: &str = "\"/healthz\"";

    fn read(value: &DeValue<'_>) -> Result<Self, Invalid> {
        let text = quoted::<Self>("a path", value)?;
        let path = text.parse().ok().filter(|_| text.starts_with('/'));
        path.ok_or_else(|| {
            let suggestion = format!("write it like {}", Self::EXAMPLE);
            Invalid::new(format!("{text:?} is not a path"), suggestion)
        })
    }
}

impl Default for Breaker {
    fn default() -> Self {
        Self {
            failures: 5,
            rest: Duration::from_secs(5),
            fail_fast: false,
        }
    }
}

impl Breaker {
    pub(crate) fn read(section: &mut Section<'_>) -> Self {
        let default = Self::default();
        Self {
            failures: (section.count("failures", 1..=1_000_000)).unwrap_or(default.failures),
            rest: section.get("rest").unwrap_or(default.rest),
            fail_fast: section.get("fail_fast").unwrap_or(default.fail_fast),
        }
    }
}

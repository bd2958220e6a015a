//! Limits on request rate, streams and bandwidth, for a node, a site or a route.

use std::fmt;

use http::HeaderName;
use toml::de::DeValue;

use crate::InvalidValue;
use crate::key::Key;
use crate::section::Section;
use crate::value::{Value, closest_match, quoted};

/// One request a day.
const MIN_RATE: f64 = 1.0 / 86_400.0;
const MAX_RATE: usize = 1_000_000_000;
/// The longest that a burst may take to refill.
const MAX_REFILL_DAYS: f64 = 31.0;

#[derive(Debug, Clone, PartialEq)]
pub struct Quota {
    pub amount: LimitKind,
    /// `None` for one counter shared by the whole node, site or route.
    pub by: Option<LimitKey>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum LimitKind {
    Requests(Rate),
    /// Requests in progress at once.
    Streams(usize),
    /// Body bytes, in each direction.
    Bytes(Rate),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rate {
    pub per_second: f64,
    pub burst: usize,
}

/// What a limit counts separately.
#[derive(Debug, Clone, PartialEq)]
pub enum LimitKey {
    Client,
    Site,
    Route,
    Gate,
    /// An API key, or the caller that `forward_auth` identifies.
    Key,
    Header(HeaderName),
}

/// The dotted names of the rate, stream and bandwidth limits at one level.
pub(crate) struct TableNames([&'static str; 3]);

pub(crate) const NODE_TABLES: TableNames =
    TableNames(["rate_limit", "stream_limit", "bandwidth_limit"]);
pub(crate) const SITE_TABLES: TableNames = TableNames([
    "site.rate_limit",
    "site.stream_limit",
    "site.bandwidth_limit",
]);
pub(crate) const ROUTE_TABLES: TableNames = TableNames([
    "site.route.rate_limit",
    "site.route.stream_limit",
    "site.route.bandwidth_limit",
]);

impl Quota {
    pub(crate) fn read_all(section: &mut Section<'_>, TableNames(names): TableNames) -> Vec<Self> {
        let readers = [LimitKind::requests, LimitKind::streams, LimitKind::bytes];
        let descriptions = [
            "Limits requests; each level takes one table or a list.",
            "Limits requests in progress.",
            "Limits body bytes in each direction.",
        ];
        let mut quotas = Vec::new();
        for ((name, read), description) in names.into_iter().zip(readers).zip(descriptions) {
            let key = section.key(name, description).doc_link("limits.md");
            quotas.extend(key.table_or_tables(|section| {
                let amount = read(section);
                let by = section
                    .key("by", "What is counted separately, such as `\"client\"`.")
                    .get();
                amount.map(|amount| Self { amount, by })
            }));
        }
        quotas
    }
}

impl LimitKind {
    pub fn config_key(&self) -> &'static str {
        let TableNames([requests, streams, bytes]) = NODE_TABLES;
        match self {
            Self::Requests(_) => requests,
            Self::Streams(_) => streams,
            Self::Bytes(_) => bytes,
        }
    }

    fn requests(section: &mut Section<'_>) -> Option<Self> {
        section.require("per_second", "per_second = 100");
        let per_second = section
            .key("per_second", "The sustained rate.")
            .get::<f64>();
        let burst = Rate::burst_key(section).count(1..=MAX_RATE);
        let per_second = per_second?;
        if !(MIN_RATE..=MAX_RATE as f64).contains(&per_second) {
            let problem = format!("{per_second} is out of range");
            let suggestion = format!("use 0.000012, which is one a day, to {MAX_RATE}");
            section.reject("per_second", problem, suggestion);
            return None;
        }
        Rate::checked(section, per_second, burst).map(Self::Requests)
    }

    fn streams(section: &mut Section<'_>) -> Option<Self> {
        section.require("max", "max = 100");
        section
            .key("max", "The most at once.")
            .count(1..=MAX_RATE)
            .map(Self::Streams)
    }

    fn bytes(section: &mut Section<'_>) -> Option<Self> {
        section.require("per_second", "per_second = \"1MiB\"");
        let per_second = section
            .key("per_second", "The sustained rate, as a size.")
            .size(1000..=100 << 30);
        let burst = Rate::burst_key(section).size(1000..=1 << 43);
        Rate::checked(section, per_second? as f64, burst).map(Self::Bytes)
    }
}

impl Rate {
    fn burst_key<'s, 'a>(section: &'s mut Section<'a>) -> Key<'s, 'a> {
        section
            .key("burst", "The most at once.")
            .describe_default("A second's worth")
    }

    fn checked(section: &mut Section<'_>, per_second: f64, burst: Option<usize>) -> Option<Self> {
        let burst = burst.unwrap_or(per_second.ceil() as usize);
        if burst as f64 / per_second > MAX_REFILL_DAYS * 86_400.0 {
            let problem = format!("it would take over {MAX_REFILL_DAYS} days to come back");
            section.reject("burst", problem, "lower it, or raise per_second");
            return None;
        }
        Some(Self { per_second, burst })
    }
}

impl LimitKey {
    const WORDS: [Self; 5] = [Self::Client, Self::Site, Self::Route, Self::Gate, Self::Key];
}

impl fmt::Display for LimitKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Client => f.write_str("client"),
            Self::Site => f.write_str("site"),
            Self::Route => f.write_str("route"),
            Self::Gate => f.write_str("gate"),
            Self::Key => f.write_str("key"),
            Self::Header(name) => write!(f, "header:{name}"),
        }
    }
}

impl Value for LimitKey {
    const EXAMPLE: &str =
        "\"client\", \"site\", \"route\", \"gate\", \"key\" or \"header:x-api-key\"";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        let written = quoted::<Self>("a word in quotes", value)?;
        let read = match written.strip_prefix("header:") {
            Some(name) => name.trim().parse().ok().map(Self::Header),
            None => Self::WORDS.into_iter().find(|by| by.to_string() == written),
        };
        read.ok_or_else(|| {
            let words = Self::WORDS.map(|by| by.to_string());
            let suggestion = match closest_match(written, words.iter().map(String::as_str)) {
                Some(word) => format!("did you mean {word:?}?"),
                None => format!("use {}", Self::EXAMPLE),
            };
            InvalidValue::new(format!("{written:?} is not a choice here"), suggestion)
        })
    }
}

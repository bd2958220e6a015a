//! Limits on request rate, streams and bandwidth, for a node, a site or a route.

use std::fmt;

use http::HeaderName;
use toml::de::DeValue;

use crate::Invalid;
use crate::section::Section;
use crate::value::{Value, nearest, quoted};

/// One request a day.
const MIN_RATE: f64 = 1.0 / 86_400.0;
const MAX_RATE: usize = 1_000_000_000;
/// The longest that a burst may take to come back.
const MAX_REFILL_DAYS: f64 = 31.0;

#[derive(Debug, Clone, PartialEq)]
pub struct Quota {
    pub amount: Amount,
    /// Left out: one count for everything under the table that holds the limit.
    pub by: Option<By>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Amount {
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

/// What gets a count of its own.
#[derive(Debug, Clone, PartialEq)]
pub enum By {
    Client,
    Site,
    Route,
    Gate,
    /// An API key, or whom `forward_auth` names.
    Key,
    Header(HeaderName),
}

/// The dotted names of the three keys, in one kind of table.
pub(crate) struct Keys([&'static str; 3]);

pub(crate) const OF_NODE: Keys = Keys(["rate_limit", "stream_limit", "bandwidth_limit"]);
pub(crate) const OF_SITE: Keys = Keys([
    "site.rate_limit",
    "site.stream_limit",
    "site.bandwidth_limit",
]);
pub(crate) const OF_ROUTE: Keys = Keys([
    "site.route.rate_limit",
    "site.route.stream_limit",
    "site.route.bandwidth_limit",
]);

impl Quota {
    pub(crate) fn read_all(section: &mut Section<'_>, Keys(names): Keys) -> Vec<Self> {
        let readers = [Amount::requests, Amount::streams, Amount::bytes];
        let mut quotas = Vec::new();
        for (name, read) in names.into_iter().zip(readers) {
            quotas.extend(section.one_or_more(name, |section| {
                let by = section.get("by");
                read(section).map(|amount| Self { amount, by })
            }));
        }
        quotas
    }
}

impl Amount {
    /// The key that sets it.
    pub fn setting(&self) -> &'static str {
        let Keys([requests, streams, bytes]) = OF_NODE;
        match self {
            Self::Requests(_) => requests,
            Self::Streams(_) => streams,
            Self::Bytes(_) => bytes,
        }
    }

    fn requests(section: &mut Section<'_>) -> Option<Self> {
        section.require("per_second", "per_second = 100");
        let burst = section.count("burst", 1..=MAX_RATE);
        let per_second: f64 = section.get("per_second")?;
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
        section.count("max", 1..=MAX_RATE).map(Self::Streams)
    }

    fn bytes(section: &mut Section<'_>) -> Option<Self> {
        section.require("per_second", "per_second = \"1MiB\"");
        let burst = section.size("burst", 1000..=1 << 43);
        let per_second = section.size("per_second", 1000..=100 << 30)?;
        Rate::checked(section, per_second as f64, burst).map(Self::Bytes)
    }
}

impl Rate {
    /// The burst is a second's worth unless it is given.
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

impl By {
    const WORDS: [Self; 5] = [Self::Client, Self::Site, Self::Route, Self::Gate, Self::Key];
}

impl fmt::Display for By {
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

impl Value for By {
    const EXAMPLE: &str =
        "\"client\", \"site\", \"route\", \"gate\", \"key\" or \"header:x-api-key\"";

    fn read(value: &DeValue<'_>) -> Result<Self, Invalid> {
        let written = quoted::<Self>("a word in quotes", value)?;
        let read = match written.strip_prefix("header:") {
            Some(name) => name.trim().parse().ok().map(Self::Header),
            None => Self::WORDS.into_iter().find(|by| by.to_string() == written),
        };
        read.ok_or_else(|| {
            let words = Self::WORDS.map(|by| by.to_string());
            let suggestion = match nearest(written, words.iter().map(String::as_str)) {
                Some(word) => format!("did you mean {word:?}?"),
                None => format!("use {}", Self::EXAMPLE),
            };
            Invalid::new(format!("{written:?} is not a choice here"), suggestion)
        })
    }
}

//! The cache's size, and each route's rules for it.

use std::path::PathBuf;
use std::time::Duration;

use http::HeaderName;
use toml::de::DeValue;

use crate::Invalid;
use crate::headers::field_name;
use crate::section::Section;
use crate::value::{Value, quoted};

const MIN_DISK: usize = 32 << 20;

/// Shared by every route that caches.
#[derive(Debug, Clone, PartialEq)]
pub struct Cache {
    pub memory: usize,
    /// 0 for no disk tier.
    pub disk: usize,
    /// Left out: `cache` in the data folder.
    pub dir: Option<PathBuf>,
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            memory: 256 << 20,
            disk: 1 << 30,
            dir: None,
        }
    }
}

impl Cache {
    pub(crate) fn read(section: &mut Section<'_>) -> Self {
        let default = Self::default();
        let disk = section.size("disk", 0..=1 << 43).unwrap_or(default.disk);
        if (1..MIN_DISK).contains(&disk) {
            section.reject(
                "disk",
                "that is too small",
                "use at least \"32MiB\", or 0 for none",
            );
        }
        Self {
            memory: section
                .size("memory", 16 << 20..=1 << 43)
                .unwrap_or(default.memory),
            disk,
            dir: section.path("dir"),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct CacheRules {
    /// The lifetime of a response that states none.
    pub ttl: Option<Duration>,
    pub max_ttl: Option<Duration>,
    /// For a response that does not state its own.
    pub stale_while_revalidate: Option<Duration>,
    pub stale_if_error: Option<Duration>,
    /// Request fields that are part of the key.
    pub key_headers: Vec<HeaderName>,
    /// Query parameters that are dropped. A final `*` matches the rest of a name.
    pub ignore_query: Vec<String>,
    /// Cookies that are dropped, named likewise.
    pub ignore_cookies: Vec<String>,
    /// A client cannot demand a fresh response.
    pub ignore_no_cache: bool,
    /// Tells the route from others that may take the same URL. Empty for one with no conditions.
    pub route: String,
}

impl CacheRules {
    /// `None` unless the route has `cache = true`.
    pub(crate) fn read(section: &mut Section<'_>) -> Option<Self> {
        let enabled = section.get("cache");
        let rules = Self {
            ttl: section.get("cache_ttl"),
            max_ttl: section.get("cache_max_ttl"),
            stale_while_revalidate: section.get("stale_while_revalidate"),
            stale_if_error: section.get("stale_if_error"),
            key_headers: section.list("cache_key_headers"),
            ignore_query: section.list("cache_ignore_query"),
            ignore_cookies: section.list("cache_ignore_cookies"),
            ignore_no_cache: section.get("cache_ignore_no_cache").unwrap_or(false),
            route: String::new(),
        };
        if !section.has("cache") && rules != Self::default() {
            section.reject(
                "cache",
                "this route has cache settings but does not cache",
                "add cache = true",
            );
        }
        enabled.unwrap_or(false).then_some(rules)
    }
}

impl Value for HeaderName {
    const EXAMPLE: &str = "\"x-tenant\"";

    fn read(value: &DeValue<'_>) -> Result<Self, Invalid> {
        field_name(quoted::<Self>("a header's name", value)?)
    }
}

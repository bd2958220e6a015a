//! The cache's size, and each route's rules for it.

use std::path::PathBuf;
use std::time::Duration;

use http::HeaderName;
use toml::de::DeValue;

use crate::InvalidValue;
use crate::headers::field_name;
use crate::section::Section;
use crate::value::{Value, quoted};

const MIN_DISK: usize = 32 << 20;
const MAX_DEFAULT_MEMORY: usize = 256 << 20;

/// Shared by every route that caches.
#[derive(Debug, Clone, PartialEq)]
pub struct Cache {
    pub memory: usize,
    /// 0 for no disk tier.
    pub disk: usize,
    pub dir: Option<PathBuf>,
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            memory: crate::memory_share(MAX_DEFAULT_MEMORY),
            disk: 1 << 30,
            dir: None,
        }
    }
}

impl Cache {
    pub(crate) fn read(section: &mut Section<'_>) -> Self {
        let default = Self::default();
        let memory = section
            .key("memory", "All the memory that it takes.")
            .size_or_memory_share(16 << 20..=1 << 43, MAX_DEFAULT_MEMORY);
        let disk = section
            .key("disk", "The disk tier's size; 0 for none.")
            .size_or(0..=1 << 43, default.disk);
        if (1..MIN_DISK).contains(&disk) {
            section.reject(
                "disk",
                "that is too small",
                "use at least \"32MiB\", or 0 for none",
            );
        }
        Self {
            memory,
            disk,
            dir: section
                .key("dir", "The disk tier's folder.")
                .describe_default("`cache` in `data_dir`")
                .path(),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct CacheRules {
    pub ttl: Option<Duration>,
    pub max_ttl: Option<Duration>,
    pub stale_while_revalidate: Option<Duration>,
    pub stale_if_error: Option<Duration>,
    pub key_headers: Vec<HeaderName>,
    /// A final `*` matches the rest of a name.
    pub ignore_query: Vec<String>,
    /// Matched as `ignore_query` is.
    pub ignore_cookies: Vec<String>,
    pub ignore_no_cache: bool,
    /// The route's conditions, as part of the cache key, since routes may share a URL.
    pub route: String,
}

impl CacheRules {
    /// `None` unless the route has `cache = true`.
    pub(crate) fn read(section: &mut Section<'_>) -> Option<Self> {
        let enabled = section
            .key("cache", "Caches responses.")
            .doc_link("cache.md")
            .get_or(false);
        let rules = Self {
            ttl: section
                .key("cache_ttl", "The lifetime of responses that state none.")
                .describe_default("From `Last-Modified`")
                .get(),
            max_ttl: section.key("cache_max_ttl", "The longest lifetime.").get(),
            stale_while_revalidate: section
                .key(
                    "stale_while_revalidate",
                    "How long to serve stale while revalidating, if the response does not say.",
                )
                .get(),
            stale_if_error: section
                .key(
                    "stale_if_error",
                    "How long to serve stale after an origin error, if the response does not say.",
                )
                .get(),
            key_headers: section
                .key("cache_key_headers", "Request headers in the cache key.")
                .list(),
            ignore_query: section
                .key("cache_ignore_query", "Query parameters to drop.")
                .list(),
            ignore_cookies: section
                .key("cache_ignore_cookies", "Cookies to drop.")
                .list(),
            ignore_no_cache: section
                .key(
                    "cache_ignore_no_cache",
                    "Clients cannot demand a fresh response.",
                )
                .get_or(false),
            route: String::new(),
        };
        if !section.has("cache") && rules != Self::default() {
            section.reject(
                "cache",
                "this route has cache settings but does not cache",
                "add cache = true",
            );
        }
        enabled.then_some(rules)
    }
}

impl Value for HeaderName {
    const EXAMPLE: &str = "\"x-tenant\"";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        field_name(quoted::<Self>("a header's name", value)?)
    }
}

//! RFC 9111 for a shared cache. Nothing here does I/O or reads a clock.

pub mod conditions;
mod credentials;
mod directives;
mod freshness;
mod vary;

use std::time::SystemTime;

pub use credentials::Credentials;
pub use directives::Directives;
pub use freshness::{Freshness, Lifetime, generation_time};
use http::{HeaderMap, HeaderName};
pub use vary::VaryKey;

/// `None` unless the header occurs exactly once and holds a valid date.
fn date_header(headers: &HeaderMap, name: HeaderName) -> Option<SystemTime> {
    let mut values = headers.get_all(name).iter();
    let only = values.next().filter(|_| values.next().is_none())?;
    httpdate::parse_http_date(only.to_str().ok()?).ok()
}

#[cfg(test)]
fn fields(lines: &str) -> HeaderMap {
    let field = |line: &str| {
        line.split_once(": ")
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
    };
    lines.lines().filter_map(field).collect()
}

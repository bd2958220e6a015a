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
use menshen_exchange::Headers;
use menshen_exchange::headers::Name;
pub use vary::VaryKey;

/// `None` unless the header occurs exactly once and holds a valid date.
pub fn date_header(headers: &Headers, name: Name<'_>) -> Option<SystemTime> {
    let mut values = headers.get_all(name);
    let only = values.next().filter(|_| values.next().is_none())?;
    httpdate::parse_http_date(only.to_str()?).ok()
}

#[cfg(test)]
fn fields(lines: &str) -> Headers {
    let fields = lines.lines().filter_map(|line| line.split_once(": "));
    fields
        .map(|(name, value)| (Name::from_static(name), value))
        .collect()
}

//! The site's time zone.

use std::sync::OnceLock;

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};
use proxy_config::Recognition;

static SITE: OnceLock<TimeZone> = OnceLock::new();

#[derive(Debug, thiserror::Error)]
#[error("{0}: {1:?} is not a known time zone; write it like \"Asia/Shanghai\"")]
pub struct UnknownTimeZone(&'static str, String);

/// It reads files, so call it at the start.
pub fn site_time_zone(config: &Recognition) -> Result<TimeZone, UnknownTimeZone> {
    match (&config.time_zone, std::env::var_os("TZ")) {
        (Some(name), _) => {
            TimeZone::get(name).map_err(|_| UnknownTimeZone("recognition.time_zone", name.clone()))
        }
        (None, Some(name)) => TimeZone::try_system()
            .map_err(|_| UnknownTimeZone("TZ", name.to_string_lossy().into_owned())),
        (None, None) => Ok(TimeZone::system()),
    }
}

/// By its IANA name, or a POSIX rule such as `CST-8` that a node's `TZ` had.
pub fn named_time_zone(name: &str) -> Result<TimeZone, super::StoreError> {
    (TimeZone::get(name).or_else(|_| TimeZone::posix(name)))
        .map_err(|_| super::StoreError::NoTimeZone(name.to_owned()))
}

pub(super) fn tell_times_in(zone: &TimeZone) {
    SITE.get_or_init(|| zone.clone());
}

/// RFC 3339 in the zone of the store that is open, with this many decimals of a second.
pub fn local_time(time: Timestamp, decimals: usize) -> String {
    let offset = SITE.get().map_or(Offset::UTC, |zone| zone.to_offset(time));
    let time = time.display_with_offset(offset);
    format!("{time:.decimals$}")
}

//! Stored time zones, and times as the APIs write them.

use std::sync::OnceLock;

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

static DISPLAY_TIME_ZONE: OnceLock<TimeZone> = OnceLock::new();

/// Parses an IANA name, or a POSIX rule such as `CST-8` from a node's `TZ`.
pub fn named_time_zone(name: &str) -> Result<TimeZone, crate::StoreError> {
    (TimeZone::get(name).or_else(|_| TimeZone::posix(name)))
        .map_err(|_| crate::StoreError::NoTimeZone(name.to_owned()))
}

pub(super) fn set_display_time_zone(zone: &TimeZone) {
    DISPLAY_TIME_ZONE.get_or_init(|| zone.clone());
}

/// Formats RFC 3339 in the open store's time zone, with this many decimals of a second.
pub fn local_time(time: Timestamp, decimals: usize) -> String {
    let offset = DISPLAY_TIME_ZONE
        .get()
        .map_or(Offset::UTC, |zone| zone.to_offset(time));
    let time = time.display_with_offset(offset);
    format!("{time:.decimals$}")
}

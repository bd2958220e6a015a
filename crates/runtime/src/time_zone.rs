//! The node's time zone.

use jiff::tz::TimeZone;
use proxy_config::Recognition;

#[derive(Debug, thiserror::Error)]
#[error("{0}: {1:?} is not a known time zone; write it like \"Asia/Shanghai\"")]
pub struct UnknownTimeZone(&'static str, String);

/// This reads files, so call it at startup.
pub fn node_time_zone(config: &Recognition) -> Result<TimeZone, UnknownTimeZone> {
    match (&config.time_zone, std::env::var_os("TZ")) {
        (Some(name), _) => {
            TimeZone::get(name).map_err(|_| UnknownTimeZone("recognition.time_zone", name.clone()))
        }
        (None, Some(name)) => TimeZone::try_system()
            .map_err(|_| UnknownTimeZone("TZ", name.to_string_lossy().into_owned())),
        (None, None) => Ok(TimeZone::system()),
    }
}

//! Where a store is, and how long it keeps things.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::tz::TimeZone;
use menshen_runtime::time_zone::{UnknownTimeZone, node_time_zone};
use proxy_config::{Config, FleetRole, Recognition};

use crate::key_file;

#[derive(Debug, Clone)]
pub struct StoreSettings {
    pub folder: PathBuf,
    pub master_key: PathBuf,
    pub time_zone: TimeZone,
    /// `None` if the system's time zone has no name.
    pub time_zone_name: Option<String>,
    /// False where it may be UTC only because nobody has set one, as in a container.
    pub has_own_time_zone: bool,
    /// Its people and rules are managed by a centre.
    pub is_edge: bool,
    pub is_gate_replica: bool,
    pub event_retention: Duration,
    pub audit_retention: Duration,
    pub expired_people_retention: Duration,
    pub visitor_log_retention: Duration,
}

pub(super) fn is_utc(name: &str) -> bool {
    matches!(name, "UTC" | "Etc/UTC")
}

impl StoreSettings {
    pub fn from_config(config: &Config) -> Result<Self, UnknownTimeZone> {
        let recognition = &config.recognition;
        let usual = Self::new(&config.data_dir, recognition, node_time_zone(recognition)?);
        Ok(Self {
            master_key: config.master_key_file.clone().unwrap_or(usual.master_key),
            is_edge: config.has_role(FleetRole::Edge),
            has_own_time_zone: recognition.time_zone.is_some()
                || !usual.time_zone_name.as_deref().is_none_or(is_utc),
            ..usual
        })
    }

    /// The defaults, in UTC.
    pub fn in_folder(folder: &Path) -> Self {
        Self::new(folder, &Recognition::default(), TimeZone::UTC)
    }

    /// Each gate's replica needs a folder of its own.
    pub fn for_gate_replica(folder: &Path, master_key: PathBuf, time_zone: TimeZone) -> Self {
        Self {
            master_key,
            is_edge: true,
            is_gate_replica: true,
            ..Self::new(folder, &Recognition::default(), time_zone)
        }
    }

    fn new(folder: &Path, config: &Recognition, time_zone: TimeZone) -> Self {
        let rule = || {
            std::env::var("TZ")
                .ok()
                .filter(|it| TimeZone::posix(it).is_ok())
        };
        Self {
            time_zone_name: time_zone.iana_name().map(str::to_owned).or_else(rule),
            folder: folder.to_owned(),
            master_key: key_file::locate(folder),
            time_zone,
            is_edge: false,
            is_gate_replica: false,
            has_own_time_zone: false,
            event_retention: config.event_retention,
            audit_retention: config.audit_retention,
            expired_people_retention: config.expired_people_retention,
            visitor_log_retention: config.visitor_log_retention,
        }
    }
}

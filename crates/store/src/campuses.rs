//! Settings that apply to a whole campus.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use menshen_access::{CampusId, Dated, Profile, Zone};
use rusqlite::{Transaction, TransactionBehavior};
use serde::{Deserialize, Serialize};

use crate::settings::is_utc;
use crate::{Db, StoreError, named_time_zone};

const FOLDER: &str = "campus settings";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CampusSettings {
    pub id: CampusId,
    /// Copied into its zones, which take it to edges and gates. `None` only if the node's time zone
    /// has no name.
    pub time_zone: Option<String>,
    /// The time zone was taken from the node, not set by an operator.
    pub is_assumed: bool,
    /// The history, including the current time zone, if it has changed since punches began.
    pub earlier_time_zones: Option<Dated<String>>,
    /// The encoding label for imported files that are not UTF-8.
    pub encoding: Option<String>,
}

impl Db {
    pub fn campus_settings(&self, id: &CampusId) -> Result<CampusSettings, StoreError> {
        let stored: Option<_> = self.kv_get(&format!("{FOLDER}/{}", id.as_str()))?;
        Ok(CampusSettings {
            id: id.clone(),
            ..stored.unwrap_or_default()
        })
    }

    pub fn all_campus_settings(&self) -> Result<Vec<CampusSettings>, StoreError> {
        self.kv_list(FOLDER)
    }

    pub fn put_campus_settings(&self, settings: &CampusSettings) -> Result<(), StoreError> {
        self.check_writable()?;
        for zone in self.zones()? {
            if zone.campus == settings.id && zone.time_zone != settings.time_zone {
                let time_zone = settings.time_zone.clone();
                self.put_zone(&Zone { time_zone, ..zone })?;
            }
        }
        self.kv_put(&format!("{FOLDER}/{}", settings.id.as_str()), settings)
    }

    pub fn time_zone_of(&self, zone: &Zone) -> Result<TimeZone, StoreError> {
        (zone.time_zone.as_deref())
            .map_or_else(|| self.campus_time_zone(&zone.campus), named_time_zone)
    }

    pub fn campus_time_zone(&self, campus: &CampusId) -> Result<TimeZone, StoreError> {
        let name = match self.replica_state()? {
            Some(replica_state) => replica_state.time_zone,
            None => self.campus_settings(campus)?.time_zone,
        };
        name.as_deref()
            .map_or(Ok(self.time_zone().clone()), named_time_zone)
    }

    /// Includes its earlier time zones.
    pub fn campus_time_zones(&self, campus: &CampusId) -> Result<Dated<TimeZone>, StoreError> {
        match self.campus_settings(campus)?.earlier_time_zones {
            Some(names) => names.try_map(|name| named_time_zone(name)),
            None => self.campus_time_zone(campus).map(Dated::new),
        }
    }

    pub fn today_at(&self, campus: &CampusId) -> Result<Date, StoreError> {
        Ok(self
            .campus_time_zone(campus)?
            .to_datetime(Timestamp::now())
            .date())
    }

    pub fn node_time_zone_name(&self) -> Option<String> {
        self.settings.time_zone_name.clone()
    }

    /// Gives each campus without a time zone the default campus's, or else the node's.
    pub fn fill_missing_time_zones(&self) -> Result<(), StoreError> {
        let usual = self
            .campus_settings(&CampusId::default())?
            .time_zone
            .or(self.node_time_zone_name());
        for id in self.campus_names()?.iter().filter(|_| usual.is_some()) {
            let old = self.campus_settings(id)?;
            if old.time_zone.is_none() {
                self.put_campus_settings(&CampusSettings {
                    time_zone: usual.clone(),
                    is_assumed: true,
                    ..old
                })?;
            }
        }
        Ok(())
    }

    /// Runs at startup. An assumed UTC may be an accident of the first start, so the node's own
    /// time zone replaces it while there are no events or corrections.
    pub(super) fn init_time_zones(&self) -> Result<(), StoreError> {
        let transaction = Transaction::new_unchecked(&self.sql, TransactionBehavior::Immediate)?;
        let sql =
            "SELECT NOT EXISTS (SELECT 1 FROM events) AND NOT EXISTS (SELECT 1 FROM corrections)";
        let is_unused = self.query_one(sql, [], |row| row.get(0))?;
        let own = self.node_time_zone_name();
        for old in self.all_campus_settings()? {
            let Some(name) = old
                .time_zone
                .as_ref()
                .filter(|_| old.is_assumed && self.settings.has_own_time_zone)
            else {
                continue;
            };
            if is_unused && is_utc(name) && own.is_some() {
                self.put_campus_settings(&CampusSettings {
                    time_zone: own.clone(),
                    ..old
                })?;
            } else if old.time_zone != own {
                tracing::warn!(
                    "campus {} goes by {name}, and not by this node's time zone; `menshen campuses set` changes that",
                    old.id
                );
            }
        }
        self.fill_missing_time_zones()?;
        Ok(transaction.commit()?)
    }

    /// A campus with an assumed time zone adopts that of its first edge, which its gates have been
    /// using, unless the centre has made most of the decisions there.
    pub fn adopt_edge_time_zone(&self, campus: &CampusId, name: &str) -> Result<(), StoreError> {
        let old = self.campus_settings(campus)?;
        let sql = "
            SELECT total(node IS NULL) > total(node IS NOT NULL)
            FROM (SELECT zone, node FROM events ORDER BY number DESC LIMIT 10000) JOIN zones ON zone = id
            WHERE coalesce(settings ->> 'campus', 'default') = ?";
        if !old.is_assumed {
            return Ok(());
        }
        let is_taken = named_time_zone(name).is_ok()
            && !self.query_one::<bool>(sql, [campus], |row| row.get(0))?;
        let time_zone = is_taken.then(|| name.to_owned()).or(old.time_zone);
        self.put_campus_settings(&CampusSettings {
            time_zone,
            is_assumed: false,
            ..old
        })
    }

    /// When their validity ends, in the latest time zone among their campuses' zones.
    pub fn validity_end(&self, person: &Profile) -> Result<Option<Timestamp>, StoreError> {
        let Some(until) = person.valid_until else {
            return Ok(None);
        };
        let own = self
            .zones()?
            .into_iter()
            .filter(|it| person.campuses.contains(&it.campus));
        let ends = own.filter_map(|zone| Some(until.end(&self.time_zone_of(&zone).ok()?)));
        Ok(ends.max().or(Some(until.end(self.time_zone()))))
    }
}

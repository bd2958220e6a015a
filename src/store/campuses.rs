//! What is set once for a whole campus.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::{CampusId, Db, Profile, StoreError, Zone};

const FOLDER: &str = "campus settings";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CampusSettings {
    pub id: CampusId,
    /// Its zones carry it to its edges and gates. `None`: each node's own.
    pub time_zone: Option<String>,
    /// The label of the encoding of its files that are not UTF-8.
    pub encoding: Option<String>,
}

impl Db {
    pub fn campus_settings(&self, id: &CampusId) -> Result<CampusSettings, StoreError> {
        let stored: Option<_> = self.note(&format!("{FOLDER}/{}", id.as_str()))?;
        Ok(CampusSettings {
            id: id.clone(),
            ..stored.unwrap_or_default()
        })
    }

    pub fn all_campus_settings(&self) -> Result<Vec<CampusSettings>, StoreError> {
        self.notes(FOLDER)
    }

    pub fn put_campus_settings(&self, settings: &CampusSettings) -> Result<(), StoreError> {
        self.check_licence()?;
        for zone in self.zones()? {
            if zone.campus == settings.id && zone.time_zone != settings.time_zone {
                let time_zone = settings.time_zone.clone();
                self.put_zone(&Zone { time_zone, ..zone })?;
            }
        }
        self.put_note(&format!("{FOLDER}/{}", settings.id.as_str()), settings)
    }

    /// The wall clock that its doors go by.
    pub fn time_zone_of(&self, zone: &Zone) -> Result<TimeZone, StoreError> {
        let footing = self
            .settings
            .lacks_time_zone
            .then(|| self.footing())
            .transpose()?
            .flatten();
        match zone
            .time_zone
            .clone()
            .or(footing.and_then(|it| it.time_zone))
        {
            Some(name) => TimeZone::get(&name).map_err(|_| StoreError::NoTimeZone(name)),
            None => Ok(self.time_zone().clone()),
        }
    }

    /// When their validity is over at the last of their doors.
    pub fn end_of(&self, person: &Profile) -> Result<Option<Timestamp>, StoreError> {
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

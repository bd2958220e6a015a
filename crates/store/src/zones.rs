//! The table of zones.

use menshen_access::{Zone, ZoneId};
use rusqlite::Row;

use crate::changes::Subject;
use crate::sql_types::Json;
use crate::{Db, StoreError};

fn read_zone(row: &Row<'_>) -> rusqlite::Result<Zone> {
    let Json(settings) = row.get("settings")?;
    Ok(Zone {
        id: row.get("id")?,
        ..settings
    })
}

impl Db {
    pub fn zone(&self, id: &ZoneId) -> Result<Option<Zone>, StoreError> {
        self.query_optional("SELECT * FROM zones WHERE id = ?", [id], read_zone)
    }

    pub fn zones(&self) -> Result<Vec<Zone>, StoreError> {
        self.query_all("SELECT * FROM zones ORDER BY id", [], read_zone)
    }

    pub fn put_zone(&self, zone: &Zone) -> Result<(), StoreError> {
        let sql = "
            INSERT INTO zones (id, settings) VALUES (?1, ?2)
            ON CONFLICT (id) DO UPDATE SET settings = ?2";
        self.record_former_campus(&zone.id, Some(&zone.campus))?;
        self.execute(sql, (&zone.id, Json(zone)))?;
        self.log_change(Subject::Zone(&zone.id))?;
        self.update_counting_periods()
    }

    /// Returns false while the zone has a gate or a stored capture.
    pub fn delete_zone(&self, id: &ZoneId) -> Result<bool, StoreError> {
        let sql = "
            DELETE FROM zones WHERE id = ?1
            AND NOT EXISTS (SELECT 1 FROM gates WHERE zone = ?1)
            AND NOT EXISTS (SELECT 1 FROM captures WHERE zone = ?1)";
        self.record_former_campus(id, None)?;
        let deleted = self.execute(sql, [id])? > 0;
        if deleted {
            self.log_tombstone(Subject::Zone(id))?;
        }
        Ok(deleted)
    }
}

//! Zones: the settings that a group of gates share.

use std::ops::RangeInclusive;

use rusqlite::Row;
use serde::{Deserialize, Serialize};

use super::changes::Subject;
use super::ids::sql_newtype;
use super::{Db, Liveness, StoreError, ZoneId};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Zone {
    pub id: ZoneId,
    pub liveness: Liveness,
    pub liveness_cut: LivenessCut,
    pub false_accept_target: FalseAcceptTarget,
}

/// The liveness score that a face must reach.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct LivenessCut(f64);
sql_newtype!(LivenessCut);

/// The share of strangers' attempts that may be admitted.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct FalseAcceptTarget(f64);
sql_newtype!(FalseAcceptTarget);

fn within(name: &str, value: f64, range: RangeInclusive<f64>) -> Result<f64, String> {
    match range.contains(&value) {
        true => Ok(value),
        false => Err(format!(
            "{name} is a fraction from {} to {}, not {value}",
            range.start(),
            range.end()
        )),
    }
}

impl TryFrom<f64> for LivenessCut {
    type Error = String;

    fn try_from(value: f64) -> Result<Self, String> {
        within("liveness_cut", value, 0.05..=0.99).map(Self)
    }
}

impl TryFrom<f64> for FalseAcceptTarget {
    type Error = String;

    /// The upper end refuses 0.2 written for 0.2%.
    fn try_from(value: f64) -> Result<Self, String> {
        within("false_accept_target", value, 0.000_001..=0.05).map(Self)
    }
}

impl LivenessCut {
    pub fn get(self) -> f64 {
        self.0
    }
}

impl FalseAcceptTarget {
    pub fn get(self) -> f64 {
        self.0
    }
}

impl Zone {
    pub fn new(id: ZoneId) -> Self {
        Self {
            id,
            liveness: Liveness::Balanced,
            liveness_cut: LivenessCut(0.5),
            false_accept_target: FalseAcceptTarget(0.002),
        }
    }

    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            id: row.get("id")?,
            liveness: row.get("liveness")?,
            liveness_cut: row.get("liveness_cut")?,
            false_accept_target: row.get("false_accept_target")?,
        })
    }
}

impl Db {
    pub fn zone(&self, id: &ZoneId) -> Result<Option<Zone>, StoreError> {
        self.find("SELECT * FROM zones WHERE id = ?", [id], Zone::read)
    }

    pub fn zones(&self) -> Result<Vec<Zone>, StoreError> {
        self.all("SELECT * FROM zones ORDER BY id", [], Zone::read)
    }

    pub fn put_zone(&self, zone: &Zone) -> Result<(), StoreError> {
        let sql = "
            INSERT INTO zones (id, liveness, liveness_cut, false_accept_target)
            VALUES (?1, ?2, ?3, ?4)
            ON CONFLICT (id) DO UPDATE
            SET liveness = ?2, liveness_cut = ?3, false_accept_target = ?4";
        let (cut, target) = (zone.liveness_cut, zone.false_accept_target);
        self.run(sql, (&zone.id, zone.liveness, cut, target))?;
        self.log_change(Subject::Zone(&zone.id)).map(drop)
    }
}

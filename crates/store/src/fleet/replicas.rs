//! The version of each record that a campus has, and the checksum that compares two replicas.

use menshen_access::replica::Replica;
use menshen_access::{
    CampusId, RecordKind,
};
use rusqlite::Row;
use serde::{Deserialize, Serialize};

use crate::{Db, StoreError};

pub(super) const TAG_BITS: i64 = (1 << 62) - 1;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub sum: i64,
    /// The highest version.
    pub version: i64,
}

pub(super) fn read_replica(row: &Row<'_>) -> rusqlite::Result<Replica> {
    Ok(Replica {
        kind: row.get("kind")?,
        subject: row.get::<_, Vec<u8>>("subject")?.into(),
        version: row.get("version")?,
        state: row.get("state")?,
        tag: row.get("tag")?,
    })
}

impl Db {
    pub(super) fn replica(
        &self,
        campus: &CampusId,
        (kind, subject): (RecordKind, &[u8]),
    ) -> Result<Option<Replica>, StoreError> {
        let sql = "SELECT * FROM replicas WHERE kind = ? AND subject = ? AND campus = ?";
        self.find(sql, (kind, subject, campus), read_replica)
    }

    pub(super) fn put_replica(&self, campus: &CampusId, new: &Replica) -> Result<(), StoreError> {
        let old = self
            .replica(campus, (new.kind, &new.subject))?
            .map_or(0, |old| old.tag);
        let sql = "
            INSERT INTO replicas (kind, subject, campus, version, state, tag) VALUES (?1, ?2, ?3, ?4, ?5, ?6)
            ON CONFLICT DO UPDATE SET version = ?4, state = ?5, tag = ?6";
        self.run(
            sql,
            (
                new.kind,
                &new.subject[..],
                campus,
                new.version,
                new.state,
                new.tag,
            ),
        )?;
        let Tally { sum, version } = self.tally(campus)?;
        let sum = sum.wrapping_add(new.tag).wrapping_sub(old) & TAG_BITS;
        let sql = "INSERT OR REPLACE INTO tallies VALUES (?, ?, ?)";
        self.run(sql, (campus, sum, version.max(new.version)))
            .map(drop)
    }

    pub fn tally(&self, campus: &CampusId) -> Result<Tally, StoreError> {
        let sql = "SELECT sum, version FROM tallies WHERE campus = ?";
        let read = |row: &Row<'_>| {
            Ok(Tally {
                sum: row.get(0)?,
                version: row.get(1)?,
            })
        };
        Ok(self.find(sql, [campus], read)?.unwrap_or_default())
    }

    pub fn tallies(&self) -> Result<Vec<(CampusId, Tally)>, StoreError> {
        self.all("SELECT campus, sum, version FROM tallies", [], |row| {
            Ok((
                row.get(0)?,
                Tally {
                    sum: row.get(1)?,
                    version: row.get(2)?,
                },
            ))
        })
    }
}

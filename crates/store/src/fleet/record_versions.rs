//! The version of each record that a campus has, and the checksum that compares two replicas.

use menshen_access::replica::RecordVersion;
use menshen_access::{CampusId, RecordKind};
use rusqlite::Row;
use serde::{Deserialize, Serialize};

use crate::{Db, StoreError};

pub(super) const TAG_BITS: i64 = (1 << 62) - 1;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct ReplicaChecksum {
    pub sum: i64,
    /// The highest version.
    pub version: i64,
}

pub(super) fn read_record_version(row: &Row<'_>) -> rusqlite::Result<RecordVersion> {
    Ok(RecordVersion {
        kind: row.get("kind")?,
        subject: row.get::<_, Vec<u8>>("subject")?.into(),
        version: row.get("version")?,
        state: row.get("state")?,
        tag: row.get("tag")?,
    })
}

impl Db {
    pub(super) fn record_version(
        &self,
        campus: &CampusId,
        (kind, subject): (RecordKind, &[u8]),
    ) -> Result<Option<RecordVersion>, StoreError> {
        let sql = "SELECT * FROM replicas WHERE kind = ? AND subject = ? AND campus = ?";
        self.query_optional(sql, (kind, subject, campus), read_record_version)
    }

    pub(super) fn put_record_version(
        &self,
        campus: &CampusId,
        new: &RecordVersion,
    ) -> Result<(), StoreError> {
        let old = self
            .record_version(campus, (new.kind, &new.subject))?
            .map_or(0, |old| old.tag);
        let sql = "
            INSERT INTO replicas (kind, subject, campus, version, state, tag) VALUES (?1, ?2, ?3, ?4, ?5, ?6)
            ON CONFLICT DO UPDATE SET version = ?4, state = ?5, tag = ?6";
        self.execute(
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
        let ReplicaChecksum { sum, version } = self.checksum(campus)?;
        let sum = sum.wrapping_add(new.tag).wrapping_sub(old) & TAG_BITS;
        let sql = "INSERT OR REPLACE INTO tallies VALUES (?, ?, ?)";
        self.execute(sql, (campus, sum, version.max(new.version)))
            .map(drop)
    }

    pub fn checksum(&self, campus: &CampusId) -> Result<ReplicaChecksum, StoreError> {
        let sql = "SELECT sum, version FROM tallies WHERE campus = ?";
        let read = |row: &Row<'_>| {
            Ok(ReplicaChecksum {
                sum: row.get(0)?,
                version: row.get(1)?,
            })
        };
        Ok(self
            .query_optional(sql, [campus], read)?
            .unwrap_or_default())
    }

    pub fn checksums(&self) -> Result<Vec<(CampusId, ReplicaChecksum)>, StoreError> {
        self.query_all("SELECT campus, sum, version FROM tallies", [], |row| {
            Ok((
                row.get(0)?,
                ReplicaChecksum {
                    sum: row.get(1)?,
                    version: row.get(2)?,
                },
            ))
        })
    }
}

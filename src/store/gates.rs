//! Gates, and the hashes of their tokens.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rusqlite::Row;
use rusqlite::types::Type;

use super::changes::Subject;
use super::ids::Millis;
use super::{Db, Digest, GateId, GateKey, Right, StoreError, ZoneId};

#[derive(Debug, Clone, PartialEq)]
pub struct Gate {
    pub key: GateKey,
    pub id: GateId,
    pub zone: ZoneId,
    pub rights: BTreeSet<Right>,
    pub token_hash: Digest,
    pub added_at: Timestamp,
}

impl Gate {
    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        let rights = serde_json::from_str(&row.get::<_, String>("rights")?).map_err(|error| {
            rusqlite::Error::FromSqlConversionFailure(3, Type::Text, Box::new(error))
        })?;
        Ok(Self {
            key: row.get("key")?,
            id: row.get("id")?,
            zone: row.get("zone")?,
            rights,
            token_hash: row.get("token_hash")?,
            added_at: row.get::<_, Millis>("added_at")?.0,
        })
    }
}

impl Db {
    pub fn gate(&self, key: GateKey) -> Result<Option<Gate>, StoreError> {
        self.find("SELECT * FROM gates WHERE key = ?", [key], Gate::read)
    }

    pub fn gates(&self) -> Result<Vec<Gate>, StoreError> {
        self.all("SELECT * FROM gates ORDER BY id", [], Gate::read)
    }

    /// False, and nothing changes, if the id is taken.
    pub fn add_gate(&self, gate: &Gate) -> Result<bool, StoreError> {
        let sql = "
            INSERT INTO gates (key, id, zone, rights, token_hash, added_at)
            VALUES (?, ?, ?, ?, ?, ?)
            ON CONFLICT (id) DO NOTHING";
        let rights = serde_json::json!(gate.rights).to_string();
        let (hash, added_at) = (gate.token_hash, Millis(gate.added_at));
        let added = self.run(
            sql,
            (gate.key, &gate.id, &gate.zone, rights, hash, added_at),
        )? > 0;
        if added {
            self.log_change(Subject::Gate(gate.key))?;
        }
        Ok(added)
    }

    /// Whether there was such a gate.
    pub fn revoke_gate(&self, id: &GateId) -> Result<bool, StoreError> {
        let sql = "DELETE FROM gates WHERE id = ? RETURNING key";
        let Some(key) = self.find(sql, [id], |row| row.get(0))? else {
            return Ok(false);
        };
        self.log_tombstone(Subject::Gate(key))?;
        Ok(true)
    }
}

//! Admin tokens, stored as hashes.

use menshen_access::{Grant, TokenId};
use rusqlite::Row;

use crate::changes::Subject;
use crate::sql_types::{Json, Millis};
use crate::{Db, StoreError};

fn read_grant(row: &Row<'_>) -> rusqlite::Result<Grant> {
    Ok(Grant {
        id: row.get("id")?,
        role: row.get("role")?,
        zones: row.get::<_, Json<_>>("zones")?.0,
        token_hash: row.get("token_hash")?,
        expires_at: row.get::<_, Millis>("expires_at")?.0,
    })
}

impl Db {
    pub fn grant(&self, id: &TokenId) -> Result<Option<Grant>, StoreError> {
        self.query_optional("SELECT * FROM tokens WHERE id = ?", [id], read_grant)
    }

    pub fn grants(&self) -> Result<Vec<Grant>, StoreError> {
        self.query_all("SELECT * FROM tokens ORDER BY id", [], read_grant)
    }

    /// Returns false and changes nothing if its id is taken.
    pub fn add_grant(&self, grant: &Grant) -> Result<bool, StoreError> {
        let sql = "
            INSERT INTO tokens (id, role, zones, token_hash, expires_at) VALUES (?, ?, ?, ?, ?)
            ON CONFLICT (id) DO NOTHING";
        let (zones, expires_at) = (Json(&grant.zones), Millis(grant.expires_at));
        let values = (&grant.id, grant.role, zones, grant.token_hash, expires_at);
        let added = self.execute(sql, values)? > 0;
        if added {
            self.log_change(Subject::Token(&grant.id))?;
        }
        Ok(added)
    }

    /// Whether there was such a token.
    pub fn revoke_grant(&self, id: &TokenId) -> Result<bool, StoreError> {
        let revoked = self.execute("DELETE FROM tokens WHERE id = ?", [id])? > 0;
        if revoked {
            self.log_tombstone(Subject::Token(id))?;
        }
        Ok(revoked)
    }
}

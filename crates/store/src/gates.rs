//! Gates, and the hashes of their tokens.

use menshen_access::{ANONYMOUS_PHONE_ID, Gate, GateId, GateKey, PHONE_PREFIX, PinnedCertificate};
use rusqlite::{Row, named_params};

use crate::changes::Subject;
use crate::sql_types::{Json, Millis};
use crate::{Db, StoreError};

fn read_gate(row: &Row<'_>) -> rusqlite::Result<Gate> {
    let certificate = row
        .get::<_, Option<_>>("certificate")?
        .zip(row.get("certified_until")?);
    Ok(Gate {
        certificate: certificate
            .map(|(fingerprint, Millis(until))| PinnedCertificate { fingerprint, until }),
        door: row.get::<_, Json<_>>("door")?.0,
        phone: row.get::<_, Json<_>>("phone")?.0,
        key: row.get("key")?,
        id: row.get("id")?,
        zone: row.get("zone")?,
        rights: row.get::<_, Json<_>>("rights")?.0,
        purpose: row.get("purpose")?,
        direction: row.get("direction")?,
        counts_attendance: row.get("counts_attendance")?,
        region: row.get::<_, Json<_>>("region")?.0,
        token_hash: row.get("token_hash")?,
        added_at: row.get::<_, Millis>("added_at")?.0,
    })
}

impl Db {
    pub fn gate(&self, key: GateKey) -> Result<Option<Gate>, StoreError> {
        self.query_optional("SELECT * FROM gates WHERE key = ?", [key], read_gate)
    }

    pub fn gate_by_id(&self, id: &GateId) -> Result<Option<Gate>, StoreError> {
        self.query_optional("SELECT * FROM gates WHERE id = ?", [id], read_gate)
    }

    pub fn gates(&self) -> Result<Vec<Gate>, StoreError> {
        self.query_all("SELECT * FROM gates ORDER BY id", [], read_gate)
    }

    /// Adds or updates the gate. Returns false and changes nothing if another gate has its id.
    pub fn put_gate(&self, gate: &Gate) -> Result<bool, StoreError> {
        let sql = "
            INSERT INTO gates (
                key, id, zone, rights, purpose, direction, counts_attendance, region,
                token_hash, certificate, certified_until, added_at, door, phone
            ) VALUES (
                :key, :id, :zone, :rights, :purpose, :direction, :counts_attendance, :region,
                :token_hash, :certificate, :certified_until, :added_at, :door, :phone
            )
            ON CONFLICT (id) DO UPDATE
            SET zone = :zone, rights = :rights, purpose = :purpose, direction = :direction,
                counts_attendance = :counts_attendance, region = :region,
                certificate = :certificate, certified_until = :certified_until, door = :door
            WHERE key = :key";
        let values = named_params! {
            ":key": gate.key,
            ":id": gate.id,
            ":zone": gate.zone,
            ":rights": Json(&gate.rights),
            ":purpose": gate.purpose,
            ":direction": gate.direction,
            ":counts_attendance": gate.counts_attendance,
            ":region": Json(gate.region),
            ":token_hash": gate.token_hash,
            ":certificate": gate.certificate.map(|it| it.fingerprint),
            ":certified_until": gate.certificate.map(|it| Millis(it.until)),
            ":door": Json(gate.door),
            ":phone": Json(&gate.phone),
            ":added_at": Millis(gate.added_at),
        };
        let put = self.execute(sql, values)? > 0;
        if put {
            self.log_change(Subject::Gate(gate.key))?;
            self.update_counting_periods()?;
        }
        Ok(put)
    }

    /// For someone who is being erased. A phone's id would still tie their events together.
    pub(super) fn anonymise_phones(
        &self,
        holder: menshen_access::PersonKey,
    ) -> Result<(), StoreError> {
        let sql = "SELECT DISTINCT gate FROM events WHERE person = ? AND gate GLOB 'phone-*'";
        let mut ids: Vec<GateId> = self.query_all(sql, [holder], |row| row.get(0))?;
        ids.extend(self.phones_of(holder)?.into_iter().map(|it| it.id));
        for id in ids {
            let sql = "DELETE FROM idempotency_keys WHERE event IN (SELECT number FROM events WHERE gate = ?)";
            self.execute(sql, [&id])?;
            self.execute(
                "UPDATE events SET gate = ? WHERE gate = ?",
                (ANONYMOUS_PHONE_ID, &id),
            )?;
            let sql = "UPDATE captures SET gate = ?, gate_key = zeroblob(16) WHERE gate = ?";
            self.execute(sql, (ANONYMOUS_PHONE_ID, &id))?;
            self.revoke_gate(&id)?;
        }
        Ok(())
    }

    pub fn phones_of(&self, holder: menshen_access::PersonKey) -> Result<Vec<Gate>, StoreError> {
        let sql = "SELECT * FROM gates WHERE phone -> 'holder' = ?";
        self.query_all(sql, [Json(holder.0)], read_gate)
    }

    /// Whether there was such a gate.
    pub fn revoke_gate(&self, id: &GateId) -> Result<bool, StoreError> {
        let sql = "DELETE FROM gates WHERE id = ? RETURNING key";
        let Some(key) = self.query_optional(sql, [id], |row| row.get(0))? else {
            return Ok(false);
        };
        self.log_tombstone(Subject::Gate(key))?;
        if !id.as_str().starts_with(PHONE_PREFIX) {
            self.execute("INSERT OR IGNORE INTO former_gates VALUES (?)", [id])?;
        }
        self.update_counting_periods()?;
        Ok(true)
    }
}

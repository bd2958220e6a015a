//! Gates, and the hashes of their tokens.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rusqlite::{Row, named_params};
use serde::{Deserialize, Serialize};

use super::changes::Subject;
use super::ids::{Json, Millis};
use super::{Db, Digest, Direction, GateId, GateKey, Purpose, Region, Right, StoreError, ZoneId};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    pub key: GateKey,
    pub id: GateId,
    pub zone: ZoneId,
    pub rights: BTreeSet<Right>,
    /// For an attempt that names none, as is `direction`.
    pub purpose: Purpose,
    pub direction: Option<Direction>,
    /// An access `allow` here is also an attendance record.
    pub counts_attendance: bool,
    pub region: Option<Region>,
    pub token_hash: Digest,
    pub certificate: Option<Certified>,
    pub added_at: Timestamp,
    pub door: Door,
    pub phone: Option<Phone>,
}

/// How often a door's code changes.
const CODE_SECONDS: i64 = 30;

/// How a phone's id starts, and no other gate's.
pub const PHONE_PREFIX: &str = "phone-";
/// Stands for a phone's id wherever that would outlast its holder.
pub const ANY_PHONE: &str = "phone";

/// What an operator has ordered.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Door {
    pub lockdown: bool,
    pub held_until: Option<Timestamp>,
    /// A gate that hears of it within seconds opens once.
    pub opened_at: Option<Timestamp>,
    /// Whoever hears of a new value forgets the spoofs at this gate.
    pub spoofs_cleared_at: Option<Timestamp>,
    /// Of the latest order to open, hold, lock down or release. The gate names it when it has obeyed.
    pub ordered_at: Option<Timestamp>,
}

/// A gate that is one person's, and can tell only whether a face is theirs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Phone {
    pub holder: [u8; 16],
    /// With none, and no door code, its punches are remote.
    pub networks: Vec<ipnet::IpNet>,
    pub needs_door_code: bool,
}

/// The client certificate that stands for a gate's token.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Certified {
    pub fingerprint: Digest,
    pub until: Timestamp,
}

impl Gate {
    /// With the default settings.
    pub fn new(key: GateKey, id: GateId, token_hash: Digest, added_at: Timestamp) -> Self {
        Self {
            key,
            id,
            zone: ZoneId::default(),
            rights: BTreeSet::new(),
            purpose: Purpose::Access,
            direction: None,
            counts_attendance: false,
            region: None,
            certificate: None,
            door: Door::default(),
            phone: None,
            token_hash,
            added_at,
        }
    }

    /// What phones scan at the door now, and when the next comes. Every node that has the gate can check it.
    pub fn door_code(&self, now: Timestamp) -> (String, Timestamp) {
        let step = now.as_second().div_euclid(CODE_SECONDS);
        let next = Timestamp::from_second((step + 1) * CODE_SECONDS).unwrap_or(now);
        (self.code_of(step), next)
    }

    /// It allows for the time that taking a photo needs, and for a clock that is a little ahead.
    pub fn takes_door_code(&self, code: &str, now: Timestamp) -> bool {
        let step = now.as_second().div_euclid(CODE_SECONDS);
        (step - 3..=step + 1).any(|step| self.code_of(step) == code)
    }

    fn code_of(&self, step: i64) -> String {
        hex::encode(
            &Digest::of([&b"door code"[..], &self.token_hash.0, &step.to_be_bytes()]).0[..12],
        )
    }

    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        let certificate = row
            .get::<_, Option<_>>("certificate")?
            .zip(row.get("certified_until")?);
        Ok(Self {
            certificate: certificate
                .map(|(fingerprint, Millis(until))| Certified { fingerprint, until }),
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
}

impl Db {
    pub fn gate(&self, key: GateKey) -> Result<Option<Gate>, StoreError> {
        self.find("SELECT * FROM gates WHERE key = ?", [key], Gate::read)
    }

    pub fn gate_by_id(&self, id: &GateId) -> Result<Option<Gate>, StoreError> {
        self.find("SELECT * FROM gates WHERE id = ?", [id], Gate::read)
    }

    pub fn gates(&self) -> Result<Vec<Gate>, StoreError> {
        self.all("SELECT * FROM gates ORDER BY id", [], Gate::read)
    }

    /// Adds the gate, or changes its settings. False, and nothing changes, if another has its id.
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
        let put = self.run(sql, values)? > 0;
        if put {
            self.log_change(Subject::Gate(gate.key))?;
            self.note_counting()?;
        }
        Ok(put)
    }

    /// For someone who is being erased. A phone's id would still tie their events together.
    pub(super) fn forget_phones(&self, holder: super::PersonKey) -> Result<(), StoreError> {
        let sql = "SELECT DISTINCT gate FROM events WHERE person = ? AND gate GLOB 'phone-*'";
        let mut ids: Vec<GateId> = self.all(sql, [holder], |row| row.get(0))?;
        ids.extend(self.phones_of(holder)?.into_iter().map(|it| it.id));
        for id in ids {
            let sql = "DELETE FROM idempotency_keys WHERE event IN (SELECT number FROM events WHERE gate = ?)";
            self.run(sql, [&id])?;
            self.run(
                "UPDATE events SET gate = ? WHERE gate = ?",
                (ANY_PHONE, &id),
            )?;
            let sql = "UPDATE captures SET gate = ?, gate_key = zeroblob(16) WHERE gate = ?";
            self.run(sql, (ANY_PHONE, &id))?;
            self.revoke_gate(&id)?;
        }
        Ok(())
    }

    pub fn phones_of(&self, holder: super::PersonKey) -> Result<Vec<Gate>, StoreError> {
        let sql = "SELECT * FROM gates WHERE phone -> 'holder' = ?";
        self.all(sql, [Json(holder.0)], Gate::read)
    }

    /// Whether there was such a gate.
    pub fn revoke_gate(&self, id: &GateId) -> Result<bool, StoreError> {
        let sql = "DELETE FROM gates WHERE id = ? RETURNING key";
        let Some(key) = self.find(sql, [id], |row| row.get(0))? else {
            return Ok(false);
        };
        self.log_tombstone(Subject::Gate(key))?;
        if !id.as_str().starts_with(PHONE_PREFIX) {
            self.run("INSERT OR IGNORE INTO former_gates VALUES (?)", [id])?;
        }
        self.note_counting()?;
        Ok(true)
    }
}

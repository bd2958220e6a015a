//! Records a gate's attempt exactly once. The last word on an `allow` is given here, inside the
//! transaction, where no erasure or revocation can slip between the check and the record.

use jiff::Timestamp;
use rusqlite::named_params;

use super::ids::{Millis, sql_newtype};
use super::{
    ChangeNumber, Db, Decision, Digest, Event, EventNumber, Fingerprint, Gate, GateKey, Liveness,
    PersonKey, Purpose, Reason, StoreError, random,
};
use crate::exchange::TraceId;

/// A cosine between two faces, or a liveness net's confidence. Gates never see one.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub struct Score(pub f32);
sql_newtype!(Score);

/// What the engine made of an attempt's frames.
#[derive(Debug, Clone, PartialEq)]
pub struct Finding {
    pub reason: Reason,
    pub person: Option<PersonKey>,
    /// The last change that the gallery had followed.
    pub as_of: ChangeNumber,
    pub model: Fingerprint,
    pub liveness: Liveness,
    pub live_score: Option<Score>,
    pub score: Option<Score>,
    pub threshold: Option<Score>,
}

#[derive(Debug, Clone)]
pub struct Attempt {
    pub gate: Gate,
    pub purpose: Purpose,
    pub trace_id: TraceId,
    pub captured_at: Timestamp,
    pub expires_at: Timestamp,
    pub idempotency: Option<Idempotency>,
    pub finding: Finding,
}

#[derive(Debug, Clone, Copy)]
pub struct Idempotency {
    pub key: Digest,
    pub request: Digest,
}

#[derive(Debug, PartialEq)]
pub enum Recorded {
    Event(Box<Event>),
    /// The gate has used this key for another request.
    KeyReused,
}

impl Db {
    /// Records the attempt, unless its key shows that it is recorded already.
    pub fn record(&self, attempt: &Attempt, now: Timestamp) -> Result<Recorded, StoreError> {
        let Attempt { gate, finding, .. } = attempt;
        if let Some(idempotency) = attempt.idempotency
            && let Some(first) = self.replay(gate.key, idempotency)?
        {
            return Ok(first);
        }
        let revoked = finding.reason.decision() == Decision::Allow
            && !self.still_admits(gate.key, finding.person, finding.as_of)?;
        let (reason, person) = match revoked {
            true => (Reason::Revoked, None),
            false => (finding.reason, finding.person),
        };

        let sql = "
            INSERT INTO events (
                id, captured_at, recorded_at, expires_at, trace_id, gate, zone, purpose,
                decision, reason, person, as_of, model, liveness, live_score, score, threshold
            ) VALUES (
                :id, :captured_at, :recorded_at, :expires_at, :trace_id, :gate, :zone, :purpose,
                :decision, :reason, :person, :as_of, :model, :liveness, :live_score, :score,
                :threshold
            )";
        let values = named_params! {
            ":id": uuid_v7(now)?,
            ":captured_at": Millis(attempt.captured_at),
            ":recorded_at": Millis(now),
            ":expires_at": Millis(attempt.expires_at),
            ":trace_id": attempt.trace_id.to_string(),
            ":gate": gate.id,
            ":zone": gate.zone,
            ":purpose": attempt.purpose,
            ":decision": reason.decision(),
            ":reason": reason,
            ":person": person,
            ":as_of": finding.as_of,
            ":model": finding.model,
            ":liveness": finding.liveness,
            ":live_score": finding.live_score,
            ":score": finding.score,
            ":threshold": finding.threshold,
        };
        self.run(sql, values)?;
        let number = EventNumber(self.sql.last_insert_rowid());

        if let Some(Idempotency { key, request }) = attempt.idempotency {
            let sql = "
                INSERT INTO idempotency_keys (event, gate, key_hash, request_hash)
                VALUES (?, ?, ?, ?)";
            self.run(sql, (number, gate.key, key, request))?;
        }
        Ok(Recorded::Event(Box::new(self.event(number)?)))
    }

    /// The first answer under this key, if there is one. An `allow` that no longer holds comes
    /// back as a `deny`.
    pub fn replay(
        &self,
        gate: GateKey,
        idempotency: Idempotency,
    ) -> Result<Option<Recorded>, StoreError> {
        let sql = "
            SELECT event, request_hash, person, as_of
            FROM idempotency_keys AS keys JOIN events ON number = event
            WHERE keys.gate = ? AND key_hash = ?";
        let first: Option<(EventNumber, Digest, Option<PersonKey>, ChangeNumber)> =
            self.find(sql, (gate, idempotency.key), |row| row.try_into())?;
        let Some((number, request, person, as_of)) = first else {
            return Ok(None);
        };
        if request != idempotency.request {
            return Ok(Some(Recorded::KeyReused));
        }
        let mut event = self.event(number)?;
        if event.reason.decision() == Decision::Allow && !self.still_admits(gate, person, as_of)? {
            (event.reason, event.person) = (Reason::Revoked, None);
        }
        Ok(Some(Recorded::Event(Box::new(event))))
    }

    /// Whether the gate still stands, and the person still has a face that was enrolled when the
    /// match was made: one enrolled since then was not what matched.
    fn still_admits(
        &self,
        gate: GateKey,
        person: Option<PersonKey>,
        as_of: ChangeNumber,
    ) -> Result<bool, StoreError> {
        let sql = "
            SELECT EXISTS (SELECT 1 FROM gates WHERE key = ?)
               AND EXISTS (SELECT 1 FROM photos WHERE person = ? AND change <= ?)";
        let stands: bool = self.one(sql, (gate, person, as_of), |row| row.get(0))?;
        Ok(stands && self.identity(person)?.is_some())
    }
}

/// RFC 9562 §5.7. It starts with the time, so its index grows at one end.
fn uuid_v7(now: Timestamp) -> Result<[u8; 16], StoreError> {
    let mut id = random::<16>()?;
    id[..6].copy_from_slice(&now.as_millisecond().to_be_bytes()[2..]);
    id[6] = 0x70 | (id[6] & 0x0f);
    id[8] = 0x80 | (id[8] & 0x3f);
    Ok(id)
}

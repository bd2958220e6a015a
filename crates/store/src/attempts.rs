//! Records a gate's attempt exactly once.

use jiff::Timestamp;
use menshen_access::{
    ChangeNumber, Credential, CredentialKind, Decision, Digest, Direction, Finding, Gate, GateKey,
    InputKind, PersonKey, Purpose, Reason,
};
use menshen_exchange::TraceId;
use rusqlite::named_params;

use crate::sql_types::Millis;
use crate::{Db, Event, EventNumber, StoreError, random};

/// Where, when and why an attempt was made.
#[derive(Debug, Clone, PartialEq)]
pub struct Occasion {
    pub gate: Gate,
    pub purpose: Purpose,
    pub direction: Option<Direction>,
    pub input: InputKind,
    pub credential: Option<CredentialKind>,
    pub trace_id: TraceId,
    pub captured_at: Timestamp,
}

#[derive(Debug, Clone)]
pub struct Attempt {
    pub occasion: Occasion,
    pub expires_at: Timestamp,
    pub idempotency: Option<Idempotency>,
    pub credential: Option<Credential>,
    /// `None` where a credential is all that was judged.
    pub finding: Option<Finding>,
}

#[derive(Debug, Clone, Copy)]
pub struct Idempotency {
    pub key: Digest,
    pub request: Digest,
}

#[derive(Debug, PartialEq)]
pub enum Recorded {
    Event(Box<Event>),
    /// The gate has used this idempotency key for a different request.
    KeyReused,
}

/// A row to append to the events table.
pub(super) struct Entry<'a> {
    pub occasion: &'a Occasion,
    pub reason: Reason,
    pub person: Option<PersonKey>,
    /// `None` for a decision that opens no door: a `pending`, or a late one.
    pub expires_at: Option<Timestamp>,
    pub late: bool,
    pub attendance: bool,
    /// `None` where the engine did not run.
    pub finding: Option<&'a Finding>,
    pub idempotency: Option<Idempotency>,
}

impl<'a> Entry<'a> {
    pub fn late(occasion: &'a Occasion, reason: Reason, finding: Option<&'a Finding>) -> Self {
        Self {
            occasion,
            reason,
            person: finding.and_then(|finding| finding.person),
            expires_at: None,
            late: true,
            attendance: false,
            finding,
            idempotency: None,
        }
    }
}

impl Db {
    /// Decides and records the attempt, or replays the event recorded under its idempotency key.
    pub fn record(&self, attempt: &Attempt, now: Timestamp) -> Result<Recorded, StoreError> {
        let occasion = &attempt.occasion;
        if let Some(first) = self.replay(occasion.gate.key, attempt.idempotency)? {
            return Ok(first);
        }
        let ruling = self.rule_on(attempt, (now, self.unstepped(now)))?;
        let entry = Entry {
            occasion,
            reason: ruling.reason,
            person: ruling.person,
            attendance: ruling.attendance,
            expires_at: Some(attempt.expires_at),
            late: false,
            finding: attempt.finding.as_ref(),
            idempotency: attempt.idempotency,
        };
        let event = self.append(&entry, now)?;
        if let Some(spoof) = entry.finding.filter(|it| it.repeated_spoofs) {
            let alarm = Entry {
                person: spoof.nearest,
                ..Entry::late(occasion, Reason::RepeatedSpoofs, Some(spoof))
            };
            self.append(&alarm, now)?;
        }
        Ok(Recorded::Event(event))
    }

    /// Records a further result for an attempt that has already had its response.
    pub fn record_late(
        &self,
        occasion: &Occasion,
        finding: &Finding,
        now: Timestamp,
    ) -> Result<(), StoreError> {
        self.append(&Entry::late(occasion, finding.reason, Some(finding)), now)
            .map(drop)
    }

    pub(super) fn append(
        &self,
        entry: &Entry<'_>,
        now: Timestamp,
    ) -> Result<Box<Event>, StoreError> {
        let &Entry {
            occasion,
            finding,
            reason,
            ..
        } = entry;
        let sql = "
            INSERT INTO events (
                id, captured_at, recorded_at, expires_at, trace_id, gate, zone, purpose, direction,
                decision, reason, person, attendance, late, input, credential, as_of, model, liveness,
                live_score, quality, score, threshold, peak, detector_side, heavy_pass, search, cached, remote
            ) VALUES (
                :id, :captured_at, :recorded_at, :expires_at, :trace_id, :gate, :zone, :purpose,
                :direction, :decision, :reason, :person, :attendance, :late, :input, :credential, :as_of, :model,
                :liveness, :live_score, :quality, :score, :threshold, :peak, :detector_side,
                :heavy_pass, :search, :cached, EXISTS (SELECT 1 FROM remote_phones WHERE id = :gate)
            )";
        let values = named_params! {
            ":id": uuid_v7(now)?,
            ":captured_at": Millis(occasion.captured_at),
            ":recorded_at": Millis(now),
            ":expires_at": Millis(entry.expires_at.unwrap_or(occasion.captured_at)),
            ":trace_id": occasion.trace_id.to_string(),
            ":gate": occasion.gate.id,
            ":zone": occasion.gate.zone,
            ":purpose": occasion.purpose,
            ":direction": occasion.direction,
            ":decision": reason.decision(),
            ":reason": reason,
            // They may have been erased since the match.
            ":person": self.identity(entry.person)?.and(entry.person),
            ":attendance": entry.attendance,
            ":late": entry.late,
            ":input": occasion.input,
            ":credential": occasion.credential,
            ":as_of": finding.map_or_else(|| self.last_change(), |ran| Ok(ran.as_of))?,
            ":model": finding.map(|ran| &ran.model),
            ":liveness": finding.map(|ran| ran.liveness),
            ":live_score": finding.and_then(|ran| ran.live_score),
            ":quality": finding.and_then(|ran| ran.quality),
            ":score": finding.and_then(|ran| ran.score),
            ":threshold": finding.and_then(|ran| ran.threshold),
            ":peak": finding.is_some_and(|ran| ran.peak),
            ":detector_side": finding.and_then(|ran| ran.detector_side),
            ":heavy_pass": finding.and_then(|ran| ran.heavy_pass),
            ":search": finding.and_then(|ran| ran.search),
            ":cached": finding.is_some_and(|ran| ran.cached),
        };
        self.run(sql, values)?;
        let number = EventNumber(self.sql.last_insert_rowid());

        if let Some(Idempotency { key, request }) = entry.idempotency {
            let sql = "
                INSERT INTO idempotency_keys (event, gate, key_hash, request_hash)
                VALUES (?, ?, ?, ?)";
            self.run(
                sql,
                (number, occasion.gate.key, key, self.request_hash(request)),
            )?;
        }
        self.event(number).map(Box::new)
    }

    /// Keyed, since a card number could be brute-forced from a plain hash.
    fn request_hash(&self, request: Digest) -> Vec<u8> {
        self.keys.lookup("request", &request.0)
    }

    /// The event first recorded under this idempotency key, if any. An `allow` that has since been
    /// revoked is returned as a `deny`.
    pub fn replay(
        &self,
        gate: GateKey,
        idempotency: Option<Idempotency>,
    ) -> Result<Option<Recorded>, StoreError> {
        let Some(idempotency) = idempotency else {
            return Ok(None);
        };
        let sql = "
            SELECT event, request_hash, person, as_of
            FROM idempotency_keys AS keys JOIN events ON number = event
            WHERE keys.gate = ? AND key_hash = ?";
        let first: Option<(EventNumber, Vec<u8>, Option<PersonKey>, ChangeNumber)> =
            self.find(sql, (gate, idempotency.key), |row| row.try_into())?;
        let Some((number, request, person, as_of)) = first else {
            return Ok(None);
        };
        if request != self.request_hash(idempotency.request) {
            return Ok(Some(Recorded::KeyReused));
        }
        let mut event = self.event(number)?;
        if event.reason.decision() == Decision::Allow
            && !self.still_holds(&event, gate, person, as_of)?
        {
            (event.reason, event.person) = (Reason::Revoked, None);
        }
        Ok(Some(Recorded::Event(Box::new(event))))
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

//! Records a gate's attempt exactly once.

use jiff::Timestamp;
use menshen_access::{
    ChangeNumber, Credential, CredentialKind, Decision, Digest, Direction, Gate, GateKey,
    InputKind, MatchResult, PersonKey, Purpose, Reason,
};
use menshen_exchange::TraceId;
use rusqlite::named_params;

use crate::sql_types::Millis;
use crate::{Db, Event, EventNumber, StoreError, random};

/// Where, when and why an attempt was made.
#[derive(Debug, Clone, PartialEq)]
pub struct AttemptContext {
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
    pub context: AttemptContext,
    pub expires_at: Timestamp,
    pub idempotency: Option<Idempotency>,
    pub credential: Option<Credential>,
    /// `None` where a credential is all that was judged.
    pub match_result: Option<MatchResult>,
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
pub(super) struct NewEvent<'a> {
    pub context: &'a AttemptContext,
    pub reason: Reason,
    pub person: Option<PersonKey>,
    /// `None` for a decision that opens no door: a `pending`, or a late one.
    pub expires_at: Option<Timestamp>,
    pub late: bool,
    pub attendance: bool,
    /// `None` where the engine did not run.
    pub match_result: Option<&'a MatchResult>,
    pub idempotency: Option<Idempotency>,
}

impl<'a> NewEvent<'a> {
    pub fn late(
        context: &'a AttemptContext,
        reason: Reason,
        match_result: Option<&'a MatchResult>,
    ) -> Self {
        Self {
            context,
            reason,
            person: match_result.and_then(|match_result| match_result.person),
            expires_at: None,
            late: true,
            attendance: false,
            match_result,
            idempotency: None,
        }
    }
}

impl Db {
    /// Decides and records the attempt, or replays the event recorded under its idempotency key.
    pub fn record_attempt(
        &self,
        attempt: &Attempt,
        now: Timestamp,
    ) -> Result<Recorded, StoreError> {
        let context = &attempt.context;
        if let Some(first) = self.replay(context.gate.key, attempt.idempotency)? {
            return Ok(first);
        }
        let decision = self.decide(attempt, (now, self.pre_jump_time(now)))?;
        let entry = NewEvent {
            context,
            reason: decision.reason,
            person: decision.person,
            attendance: decision.attendance,
            expires_at: Some(attempt.expires_at),
            late: false,
            match_result: attempt.match_result.as_ref(),
            idempotency: attempt.idempotency,
        };
        let event = self.append_event(&entry, now)?;
        if let Some(spoof) = entry.match_result.filter(|it| it.repeated_spoofs) {
            let alarm = NewEvent {
                person: spoof.nearest,
                ..NewEvent::late(context, Reason::RepeatedSpoofs, Some(spoof))
            };
            self.append_event(&alarm, now)?;
        }
        Ok(Recorded::Event(event))
    }

    /// Records a further result for an attempt that has already had its response.
    pub fn record_late(
        &self,
        context: &AttemptContext,
        match_result: &MatchResult,
        now: Timestamp,
    ) -> Result<(), StoreError> {
        self.append_event(
            &NewEvent::late(context, match_result.reason, Some(match_result)),
            now,
        )
        .map(drop)
    }

    pub(super) fn append_event(
        &self,
        entry: &NewEvent<'_>,
        now: Timestamp,
    ) -> Result<Box<Event>, StoreError> {
        let &NewEvent {
            context,
            match_result,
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
            ":captured_at": Millis(context.captured_at),
            ":recorded_at": Millis(now),
            ":expires_at": Millis(entry.expires_at.unwrap_or(context.captured_at)),
            ":trace_id": context.trace_id.to_string(),
            ":gate": context.gate.id,
            ":zone": context.gate.zone,
            ":purpose": context.purpose,
            ":direction": context.direction,
            ":decision": reason.decision(),
            ":reason": reason,
            // They may have been erased since the match.
            ":person": self.identity(entry.person)?.and(entry.person),
            ":attendance": entry.attendance,
            ":late": entry.late,
            ":input": context.input,
            ":credential": context.credential,
            ":as_of": match_result.map_or_else(|| self.last_change(), |ran| Ok(ran.as_of))?,
            ":model": match_result.map(|ran| &ran.model),
            ":liveness": match_result.map(|ran| ran.liveness),
            ":live_score": match_result.and_then(|ran| ran.live_score),
            ":quality": match_result.and_then(|ran| ran.quality),
            ":score": match_result.and_then(|ran| ran.score),
            ":threshold": match_result.and_then(|ran| ran.threshold),
            ":peak": match_result.is_some_and(|ran| ran.peak),
            ":detector_side": match_result.and_then(|ran| ran.detector_side),
            ":heavy_pass": match_result.and_then(|ran| ran.heavy_pass),
            ":search": match_result.and_then(|ran| ran.search),
            ":cached": match_result.is_some_and(|ran| ran.cached),
        };
        self.execute(sql, values)?;
        let number = EventNumber(self.sql.last_insert_rowid());

        if let Some(Idempotency { key, request }) = entry.idempotency {
            let sql = "
                INSERT INTO idempotency_keys (event, gate, key_hash, request_hash)
                VALUES (?, ?, ?, ?)";
            self.execute(
                sql,
                (number, context.gate.key, key, self.request_hash(request)),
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
            self.query_optional(sql, (gate, idempotency.key), |row| row.try_into())?;
        let Some((number, request, person, as_of)) = first else {
            return Ok(None);
        };
        if request != self.request_hash(idempotency.request) {
            return Ok(Some(Recorded::KeyReused));
        }
        let mut event = self.event(number)?;
        if event.reason.decision() == Decision::Allow
            && !self.is_still_allowed(&event, gate, person, as_of)?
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

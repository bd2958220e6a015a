//! Support for offline gates: the pages of a gate's replica, its decisions, and their upload.

use jiff::Timestamp;
use menshen_access::replica::{GateRecord, Record, RecordBody, RecordVersion};
use menshen_access::{
    ChangeNumber, CredentialKind, Decision, Digest, Direction, EXIT_GRACE, Fingerprint, Gate,
    InputKind, Liveness, MatchResult, PersonKey, Profile, Purpose, Reason, RecordKind, RecordState,
    Score, Status, Template, Zone,
};
use rusqlite::types::Value;
use serde::{Deserialize, Serialize};

use crate::attempts::NewEvent;
use crate::error::default_if_damaged;
use crate::sql_types::Millis;
use crate::{Attempt, AttemptContext, Db, Idempotency, Identity, LastPassage, StoreError};

const PAGE: u32 = 1024;
/// A node's and a gate's records of one attempt are at most this far apart.
const SAME_ATTEMPT_MS: i64 = 60_000;

/// Chooses which templates go into a gate's replica.
pub trait GalleryFilter {
    /// The templates to send for someone whom the zone admits, if a gate may have them.
    fn faces(&self, person: PersonKey, templates: &[Template]) -> Vec<Template>;
    /// The person whom this outsider's face, as of that change, could be mistaken for.
    fn look_alike(
        &self,
        outsider: PersonKey,
        change: i64,
        templates: &[Template],
    ) -> Option<PersonKey>;
}

/// A decision that a gate made.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OfflineEvent {
    pub trace_id: [u8; 16],
    /// The hash of the `Idempotency-Key`, in case a node received the attempt too.
    pub key: Digest,
    /// By the node's clock.
    pub captured_at: Timestamp,
    pub purpose: Purpose,
    pub direction: Option<Direction>,
    pub input: InputKind,
    pub credential: Option<CredentialKind>,
    pub reason: Reason,
    pub person: Option<[u8; 16]>,
    pub attendance: bool,
    /// If the engine ran: the model, the liveness tier, the score and the threshold.
    pub ran: Option<(Fingerprint, Liveness, Option<Score>, Option<Score>)>,
}

impl Db {
    /// The next page of the change log, filtered for this gate, and the number at which it ends.
    pub fn replica_page(
        &self,
        (gate, zone): (&Gate, &Zone),
        (after, through): (i64, ChangeNumber),
        gallery: &impl GalleryFilter,
    ) -> Result<(Vec<GateRecord>, i64), StoreError> {
        let sql = "SELECT number, kind, subject FROM changes WHERE number > ? AND number <= ? ORDER BY number LIMIT ?";
        let rows: Vec<(i64, String, Value)> =
            self.query_all(sql, (after, through, PAGE), |row| row.try_into())?;
        let end = rows
            .last()
            .filter(|_| rows.len() == PAGE as usize)
            .map_or(through.0, |(number, ..)| *number);
        let (mut items, time_zone, now) = (Vec::new(), self.time_zone_of(zone)?, Timestamp::now());
        let earliest = self.earliest_plausible(now);
        // Blocked people stay, so that they are denied by name and not matched to a look-alike.
        let has_left = |person: &Profile| {
            let ago = person
                .valid_until
                .map(|it| earliest.duration_since(it.end(&time_zone)));
            person.status != Status::Blocked
                && ago.is_some_and(|it| it.is_positive() && it.unsigned_abs() >= EXIT_GRACE)
        };
        for (version, kind, subject) in rows {
            let item = |kind, subject: &[u8], body: Option<RecordBody>, faces: Option<_>| {
                let state = if body.is_some() {
                    RecordState::Live
                } else {
                    RecordState::Left
                };
                let replica = RecordVersion {
                    kind,
                    subject: subject.to_vec().into(),
                    version,
                    state,
                    tag: 0,
                };
                GateRecord {
                    record: Record { replica, body },
                    faces: faces.unwrap_or_default(),
                }
            };
            match (kind.parse(), subject) {
                (Ok(RecordKind::Person), Value::Blob(key)) => {
                    let mut next = Some((
                        PersonKey(
                            key[..]
                                .try_into()
                                .map_err(|_| StoreError::Damaged("change"))?,
                        ),
                        true,
                    ));
                    while let Some((key, is_first)) = next.take() {
                        let person = default_if_damaged(self.person(key))?;
                        let templates = default_if_damaged(self.templates(key))?;
                        let insider = person
                            .map(|it| it.profile)
                            .filter(|it| zone.exclusion_reason(it).is_none() && !has_left(it));
                        if insider.is_none() && is_first {
                            next = gallery
                                .look_alike(key, version, &templates)
                                .map(|other| (other, false));
                        }
                        let faces = insider.as_ref().map(|_| gallery.faces(key, &templates));
                        let body = insider.map(|it| RecordBody::Person {
                            profile: it.stripped_for_gate().into(),
                            photos: None,
                        });
                        items.push(item(RecordKind::Person, &key.0, body, faces));
                    }
                }
                (Ok(kind @ (RecordKind::Schedule | RecordKind::Calendar)), Value::Text(id)) => {
                    let sql = "SELECT settings FROM rules WHERE kind = ? AND id = ?";
                    let body = self
                        .query_optional(sql, (kind, &id), |row| row.get(0))?
                        .map(RecordBody::Rule);
                    items.push(item(kind, id.as_bytes(), body, None));
                }
                (Ok(RecordKind::Zone), Value::Text(id)) if id == zone.id.as_str() => {
                    // One gate sees too few passages for anti-passback, and it checks the replica's
                    // age itself.
                    let anti_passback_minutes = Zone::new(zone.id.clone()).anti_passback_minutes;
                    let when_stale = menshen_access::WhenStale::CarryOn;
                    let own = self.zone(&zone.id)?.map(|now| Zone {
                        anti_passback_minutes,
                        when_stale,
                        // The replica's settings have the campus's time zone.
                        time_zone: None,
                        ..now
                    });
                    items.push(item(
                        RecordKind::Zone,
                        id.as_bytes(),
                        own.map(RecordBody::Zone),
                        None,
                    ));
                }
                (Ok(RecordKind::Gate), Value::Blob(key)) if key == gate.key.0 => {
                    items.push(item(
                        RecordKind::Gate,
                        &key,
                        self.gate(gate.key)?.map(RecordBody::Gate),
                        None,
                    ));
                }
                _ => {}
            }
        }
        Ok((items, end))
    }

    /// Decides against a gate's replica, by the same rules as a node. Writes nothing.
    pub fn decide_offline(
        &self,
        attempt: &Attempt,
        key: Digest,
        times: (Timestamp, Option<Timestamp>),
    ) -> Result<(OfflineEvent, Option<Identity>), StoreError> {
        let decision = self.decide(attempt, times)?;
        let event = OfflineEvent {
            person: decision.person.map(|it| it.0),
            attendance: decision.attendance,
            ran: attempt
                .match_result
                .as_ref()
                .map(|it| (it.model.clone(), it.liveness, it.score, it.threshold)),
            ..OfflineEvent::anonymous(&attempt.context, key, decision.reason)
        };
        Ok((event, self.identity(decision.person)?))
    }

    /// Idempotent. Also skipped if the node recorded the same decision for that attempt.
    pub fn record_offline(
        &self,
        gate: &Gate,
        event: OfflineEvent,
        now: Timestamp,
    ) -> Result<(), StoreError> {
        let context = AttemptContext {
            gate: gate.clone(),
            purpose: event.purpose,
            direction: event.direction,
            input: event.input,
            credential: event.credential,
            trace_id: u128::from_be_bytes(event.trace_id).into(),
            captured_at: event.captured_at.min(now),
        };
        let sql = "
            SELECT coalesce(max(offline OR decision = ?5), 0), coalesce(max(attendance OR reason = 'queued'), 0)
            FROM (SELECT * FROM events INDEXED BY events_by_trace WHERE trace_id = ?4 AND captured_at BETWEEN ?2 - ?3 AND ?2 + ?3 LIMIT 64)
            WHERE gate = ?1";
        let same = (
            &gate.id,
            Millis(context.captured_at),
            SAME_ATTEMPT_MS,
            context.trace_id.to_string(),
            event.reason.decision(),
        );
        let (is_known, is_counted): (bool, bool) =
            self.query_one(sql, same, |row| row.try_into())?;
        let request = Digest::of([&event.trace_id[..]]);
        let idempotency = Some(Idempotency {
            key: event.key,
            request,
        });
        let first = self.replay(gate.key, idempotency)?;
        if is_known || matches!(first, Some(crate::Recorded::Event(_))) {
            return Ok(());
        }
        // A gate vouches only for its own campus's people.
        let zone = self.zone(&gate.zone)?;
        let person = event.person.map_or(Ok(None), |key| {
            default_if_damaged(self.person(PersonKey(key)))
        })?;
        let person = person
            .filter(|it| {
                zone.as_ref()
                    .is_some_and(|zone| it.profile.campuses.contains(&zone.campus))
            })
            .map(|it| it.key);
        let as_of = self.last_change()?;
        let match_result = event
            .ran
            .map(|(model, liveness, score, threshold)| MatchResult {
                liveness,
                score,
                threshold,
                ..MatchResult::new(event.reason, as_of, model)
            });
        let entry = NewEvent {
            context: &context,
            reason: event.reason,
            person,
            expires_at: None,
            late: event.reason.event_type() != "decision",
            attendance: event.attendance && !is_counted,
            match_result: match_result.as_ref(),
            idempotency: idempotency.filter(|_| first.is_none()),
        };
        let number = self.append_event(&entry, now)?.number;
        self.execute("UPDATE events SET offline = 1 WHERE number = ?", [number])?;
        let Some(person) = person.filter(|_| event.reason.decision() == Decision::Allow) else {
            return Ok(());
        };
        self.record_past_passage(LastPassage {
            zone: gate.zone.clone(),
            at: context.captured_at,
            direction: event.direction,
            gate: Some(gate.id.clone()),
            passback_until: None,
            person,
        })
    }

    pub fn people_count(&self) -> Result<i64, StoreError> {
        self.query_one("SELECT count(*) FROM people", [], |row| row.get(0))
    }

    pub fn record_alarm(
        &self,
        gate: Gate,
        reason: Reason,
        now: Timestamp,
    ) -> Result<(), StoreError> {
        let context = AttemptContext {
            purpose: gate.purpose,
            direction: gate.direction,
            input: InputKind::Credential,
            credential: None,
            trace_id: fastrand::u128(1..).into(),
            captured_at: now,
            gate,
        };
        self.append_event(&NewEvent::late(&context, reason, None), now)
            .map(drop)
    }
}

impl OfflineEvent {
    /// One of [`Reason::DOOR_EVENTS`].
    pub fn of_door(reason: Reason, at: Timestamp) -> Self {
        let trace_id = fastrand::u128(1..).to_be_bytes();
        Self {
            key: Digest::of([&trace_id[..]]),
            captured_at: at,
            purpose: Purpose::Access,
            direction: None,
            input: InputKind::Credential,
            credential: None,
            person: None,
            attendance: false,
            ran: None,
            trace_id,
            reason,
        }
    }

    /// The alarm event for this spoof, which has restricted that person.
    pub fn alarm(&self, person: Option<PersonKey>) -> Self {
        let trace_id = fastrand::u128(1..).to_be_bytes();
        Self {
            key: Digest::of([&trace_id[..]]),
            reason: Reason::RepeatedSpoofs,
            person: person.map(|it| it.0),
            trace_id,
            ..self.clone()
        }
    }

    pub fn anonymous(context: &AttemptContext, key: Digest, reason: Reason) -> Self {
        Self {
            trace_id: context.trace_id.to_bytes(),
            captured_at: context.captured_at,
            purpose: context.purpose,
            direction: context.direction,
            input: context.input,
            credential: context.credential,
            person: None,
            attendance: false,
            ran: None,
            key,
            reason,
        }
    }
}

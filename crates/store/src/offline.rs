//! Support for offline gates: the pages of a gate's replica, its decisions, and their upload.

use menshen_access::replica::CopyItem;
use jiff::Timestamp;
use menshen_access::replica::{Body, Record, Replica};
use menshen_access::{
    ChangeNumber, CredentialKind, Decision, Digest, Direction, EXIT_GRACE, Finding, Fingerprint,
    Gate, InputKind, Liveness, PersonKey, Profile, Purpose, Reason, RecordKind, RecordState, Score,
    Status, Template, Zone,
};
use rusqlite::types::Value;
use serde::{Deserialize, Serialize};

use crate::attempts::Entry;
use crate::error::unless_damaged;
use crate::sql_types::Millis;
use crate::{Attempt, Db, Idempotency, Identity, Occasion, StoreError};

const PAGE: u32 = 1024;
/// A node's and a gate's records of one attempt are at most this far apart.
const SAME_ATTEMPT_MS: i64 = 60_000;

/// Chooses which templates go into a gate's replica.
pub trait Sieve {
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
    pub fn copy_page(
        &self,
        (gate, zone): (&Gate, &Zone),
        (after, through): (i64, ChangeNumber),
        sieve: &impl Sieve,
    ) -> Result<(Vec<CopyItem>, i64), StoreError> {
        let sql = "SELECT number, kind, subject FROM changes WHERE number > ? AND number <= ? ORDER BY number LIMIT ?";
        let rows: Vec<(i64, String, Value)> =
            self.all(sql, (after, through, PAGE), |row| row.try_into())?;
        let end = rows
            .last()
            .filter(|_| rows.len() == PAGE as usize)
            .map_or(through.0, |(number, ..)| *number);
        let (mut items, time_zone, now) = (Vec::new(), self.time_zone_of(zone)?, Timestamp::now());
        let earliest = self.at_the_earliest(now);
        // Blocked people stay, so that they are denied by name and not matched to a look-alike.
        let has_left = |person: &Profile| {
            let ago = person
                .valid_until
                .map(|it| earliest.duration_since(it.end(&time_zone)));
            person.status != Status::Blocked
                && ago.is_some_and(|it| it.is_positive() && it.unsigned_abs() >= EXIT_GRACE)
        };
        for (version, kind, subject) in rows {
            let item = |kind, subject: &[u8], body: Option<Body>, faces: Option<_>| {
                let state = if body.is_some() {
                    RecordState::Live
                } else {
                    RecordState::Left
                };
                let replica = Replica {
                    kind,
                    subject: subject.to_vec().into(),
                    version,
                    state,
                    tag: 0,
                };
                CopyItem {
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
                        let (person, templates) = (
                            unless_damaged(self.person(key))?,
                            unless_damaged(self.templates(key))?,
                        );
                        let insider = person
                            .map(|it| it.profile)
                            .filter(|it| zone.excludes(it).is_none() && !has_left(it));
                        if insider.is_none() && is_first {
                            next = sieve
                                .look_alike(key, version, &templates)
                                .map(|other| (other, false));
                        }
                        let faces = insider.as_ref().map(|_| sieve.faces(key, &templates));
                        let body = insider.map(|it| Body::Person {
                            profile: it.for_a_gate().into(),
                            photos: None,
                        });
                        items.push(item(RecordKind::Person, &key.0, body, faces));
                    }
                }
                (Ok(kind @ (RecordKind::Schedule | RecordKind::Calendar)), Value::Text(id)) => {
                    let sql = "SELECT settings FROM rules WHERE kind = ? AND id = ?";
                    let body = self
                        .find(sql, (kind, &id), |row| row.get(0))?
                        .map(Body::Rule);
                    items.push(item(kind, id.as_bytes(), body, None));
                }
                (Ok(RecordKind::Zone), Value::Text(id)) if id == zone.id.as_str() => {
                    // One gate sees too few passages for anti-passback, and it checks the replica's
                    // age itself.
                    let (anti_passback_minutes, when_stale) = (
                        Zone::new(zone.id.clone()).anti_passback_minutes,
                        menshen_access::WhenStale::CarryOn,
                    );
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
                        own.map(Body::Zone),
                        None,
                    ));
                }
                (Ok(RecordKind::Gate), Value::Blob(key)) if key == gate.key.0 => {
                    items.push(item(
                        RecordKind::Gate,
                        &key,
                        self.gate(gate.key)?.map(Body::Gate),
                        None,
                    ));
                }
                _ => {}
            }
        }
        Ok((items, end))
    }

    /// Decides against a gate's replica, by the same rules as a node. Writes nothing.
    pub fn rule_offline(
        &self,
        attempt: &Attempt,
        key: Digest,
        times: (Timestamp, Option<Timestamp>),
    ) -> Result<(OfflineEvent, Option<Identity>), StoreError> {
        let ruling = self.rule_on(attempt, times)?;
        let event = OfflineEvent {
            person: ruling.person.map(|it| it.0),
            attendance: ruling.attendance,
            ran: attempt
                .finding
                .as_ref()
                .map(|it| (it.model.clone(), it.liveness, it.score, it.threshold)),
            ..OfflineEvent::of(&attempt.occasion, key, ruling.reason)
        };
        Ok((event, self.identity(ruling.person)?))
    }

    /// Idempotent. Also skipped if the node recorded the same decision for that attempt.
    pub fn record_offline(
        &self,
        gate: &Gate,
        event: OfflineEvent,
        now: Timestamp,
    ) -> Result<(), StoreError> {
        let occasion = Occasion {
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
            Millis(occasion.captured_at),
            SAME_ATTEMPT_MS,
            occasion.trace_id.to_string(),
            event.reason.decision(),
        );
        let (is_known, is_counted): (bool, bool) = self.one(sql, same, |row| row.try_into())?;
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
        let person = event
            .person
            .map_or(Ok(None), |key| unless_damaged(self.person(PersonKey(key))))?;
        let person = person
            .filter(|it| {
                zone.as_ref()
                    .is_some_and(|zone| it.profile.campuses.contains(&zone.campus))
            })
            .map(|it| it.key);
        let as_of = self.last_change()?;
        let finding = event
            .ran
            .map(|(model, liveness, score, threshold)| Finding {
                liveness,
                score,
                threshold,
                ..Finding::new(event.reason, as_of, model)
            });
        let entry = Entry {
            occasion: &occasion,
            reason: event.reason,
            person,
            expires_at: None,
            late: event.reason == Reason::RepeatedSpoofs,
            attendance: event.attendance && !is_counted,
            finding: finding.as_ref(),
            idempotency: idempotency.filter(|_| first.is_none()),
        };
        let number = self.append(&entry, now)?.number;
        self.run("UPDATE events SET offline = 1 WHERE number = ?", [number])?;
        match (person.zip(zone), event.reason.decision(), event.direction) {
            (Some((person, zone)), Decision::Allow, Some(Direction::Out)) => {
                self.mark_outside(person, &zone)
            }
            _ => Ok(()),
        }
    }

    pub fn people_count(&self) -> Result<i64, StoreError> {
        self.one("SELECT count(*) FROM people", [], |row| row.get(0))
    }

    pub fn record_alarm(
        &self,
        gate: Gate,
        reason: Reason,
        now: Timestamp,
    ) -> Result<(), StoreError> {
        let occasion = Occasion {
            purpose: gate.purpose,
            direction: gate.direction,
            input: InputKind::Credential,
            credential: None,
            trace_id: fastrand::u128(1..).into(),
            captured_at: now,
            gate,
        };
        self.append(&Entry::late(&occasion, reason, None), now)
            .map(drop)
    }
}

impl OfflineEvent {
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

    pub fn of(occasion: &Occasion, key: Digest, reason: Reason) -> Self {
        Self {
            trace_id: occasion.trace_id.to_bytes(),
            captured_at: occasion.captured_at,
            purpose: occasion.purpose,
            direction: occasion.direction,
            input: occasion.input,
            credential: occasion.credential,
            person: None,
            attendance: false,
            ran: None,
            key,
            reason,
        }
    }
}

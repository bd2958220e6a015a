//! Loads what the access rules need, inside the transaction that records an attempt, so that no
//! erasure or change of rule can come between the check and the record.

use jiff::Timestamp;
use menshen_access::authorize::{AccessRequest, Authorization, authorize};
use menshen_access::{
    ChangeNumber, Direction, EXIT_GRACE, GateKey, InputKind, MatchResult, Passage, Person,
    PersonKey, Purpose, Reason, Zone, ZoneId,
};

use crate::error::default_if_damaged;
use crate::{Attempt, AttemptContext, Db, Event, StoreError};

pub(super) struct AttemptDecision {
    pub reason: Reason,
    pub person: Option<PersonKey>,
    pub attendance: bool,
}

impl AttemptDecision {
    fn denied(reason: Reason, person: Option<PersonKey>) -> Self {
        let attendance = false;
        Self {
            reason,
            person,
            attendance,
        }
    }
}

impl Db {
    /// `pre_jump_time` is given while a clock jump is unconfirmed.
    pub(super) fn decide(
        &self,
        attempt: &Attempt,
        (now, pre_jump_time): (Timestamp, Option<Timestamp>),
    ) -> Result<AttemptDecision, StoreError> {
        let context = &attempt.context;
        let is_exit = context.direction == Some(Direction::Out);
        let for_codes = match is_exit {
            true => now
                .min(pre_jump_time.unwrap_or(now))
                .saturating_sub(EXIT_GRACE)
                .unwrap_or(now),
            false => now.max(pre_jump_time.unwrap_or(now)),
        };
        let key = match self.identify_person(attempt, for_codes)? {
            Ok(key) => key,
            Err((reason, person)) => return Ok(AttemptDecision::denied(reason, person)),
        };
        let Some((person, zone)) = self.person_and_gate_zone(Some(key), context.gate.key)? else {
            return Ok(AttemptDecision::denied(Reason::Revoked, None));
        };
        if let Some(reason) = self.pin_refusal(attempt, &person, &zone, now)? {
            return Ok(AttemptDecision::denied(reason, Some(key)));
        }
        // A punch from a phone, or one that was delivered late, says nothing of where they are now.
        let is_present = context.gate.phone.is_none()
            && (context.purpose != Purpose::Attendance || now < attempt.expires_at);
        let passage = Passage {
            inside_until: self.inside_until(key, &zone)?.filter(|_| is_present),
            ..self.passage(context, &zone, now)?
        };
        let request = AccessRequest {
            purpose: context.purpose,
            counts_attendance: context.gate.counts_attendance,
            now: passage,
            by_pre_jump_clock: pre_jump_time
                .map(|it| self.passage(context, &zone, it))
                .transpose()?,
            at_capture: self.passage(context, &zone, context.captured_at)?,
            is_stale: self.is_too_stale(&zone, context.direction, now)?,
            is_locked_down: (self.gate(context.gate.key)?).is_some_and(|gate| gate.door.lockdown),
        };
        let passages = [&request.now, &request.at_capture]
            .into_iter()
            .chain(&request.by_pre_jump_clock);
        let facts = self.access_facts(&person, &zone, &Vec::from_iter(passages))?;
        let Authorization { reason, attendance } = authorize(&facts, &request);
        if reason == Reason::Matched && is_present && !self.settings.is_gate_replica {
            self.record_passage(
                (key, &zone),
                (Some(&context.gate.id), context.direction),
                now,
            )?;
        }
        Ok(AttemptDecision {
            reason,
            person: Some(key),
            attendance,
        })
    }

    /// Decides pending attendance as of its capture. It opens no door, so anti-passback is skipped.
    pub(super) fn decide_late(
        &self,
        context: &AttemptContext,
        match_result: &MatchResult,
    ) -> Result<AttemptDecision, StoreError> {
        if match_result.reason != Reason::Matched {
            return Ok(AttemptDecision::denied(
                match_result.reason,
                match_result.person,
            ));
        }
        let (true, Some((person, zone))) = (
            self.is_still_enrolled(match_result.person, match_result.as_of)?,
            self.person_and_zone(match_result.person, &context.gate.zone)?,
        ) else {
            return Ok(AttemptDecision::denied(Reason::Revoked, None));
        };
        let passage = self.passage(context, &zone, context.captured_at)?;
        let Authorization { reason, attendance } = self
            .access_facts(&person, &zone, &[&passage])?
            .authorize_punch(&passage);
        Ok(AttemptDecision {
            reason,
            person: match_result.person,
            attendance,
        })
    }

    /// Whether an `allow` would still be given, as of its capture.
    pub(super) fn is_still_allowed(
        &self,
        event: &Event,
        gate: GateKey,
        person: Option<PersonKey>,
        as_of: ChangeNumber,
    ) -> Result<bool, StoreError> {
        let Some((person, zone)) = self.person_and_gate_zone(person, gate)? else {
            return Ok(false);
        };
        let passage = Passage {
            at: event
                .captured_at
                .to_zoned_datetime(self.time_zone_of(&zone)?),
            direction: event.direction,
            with_face: event.ran.is_some(),
            with_card: event.credential.is_some(),
            inside_until: None,
        };
        let sql = "SELECT recalled > ? FROM people WHERE key = ?";
        let is_card_revoked: bool = self.query_one(sql, (as_of, person.key), |row| row.get(0))?;
        Ok(!(passage.with_card && is_card_revoked)
            && (!passage.with_face || self.is_still_enrolled(Some(person.key), as_of)?)
            && self.evaluate_access(&person, &zone, &passage)? == Reason::Matched)
    }

    /// Whether the person still has a face that was enrolled when the match was made: one enrolled
    /// since then was not what matched.
    pub(super) fn is_still_enrolled(
        &self,
        person: Option<PersonKey>,
        as_of: ChangeNumber,
    ) -> Result<bool, StoreError> {
        let sql = "SELECT EXISTS (SELECT 1 FROM photos WHERE person = ? AND change <= ?)";
        let has_photo: bool = self.query_one(sql, (person, as_of), |row| row.get(0))?;
        Ok(has_photo && self.identity(person)?.is_some())
    }

    /// The person whom the face and the credential both identify, or the reason to deny.
    fn identify_person(
        &self,
        attempt: &Attempt,
        now: Timestamp,
    ) -> Result<Result<PersonKey, (Reason, Option<PersonKey>)>, StoreError> {
        let holder = attempt.credential.as_ref();
        let holder = holder
            .map(|it| self.credential_holder(it, now))
            .transpose()?;
        let revoked = (Reason::Revoked, None);
        Ok(match (holder, &attempt.match_result) {
            (Some(Err(refusal)), _) => Err(refusal),
            // The frames were not examined, because the credential had no holder a moment ago.
            (Some(Ok(_)), None) if attempt.context.input != InputKind::Credential => Err(revoked),
            (Some(Ok(holder)), None) => Ok(holder),
            (_, Some(face)) if face.reason != Reason::Matched => Err((face.reason, face.person)),
            (Some(Ok(holder)), Some(face)) if face.person != Some(holder) => Err(revoked),
            (_, Some(face)) if self.is_still_enrolled(face.person, face.as_of)? => {
                face.person.ok_or(revoked)
            }
            _ => Err(revoked),
        })
    }

    fn passage(
        &self,
        context: &AttemptContext,
        zone: &Zone,
        at: Timestamp,
    ) -> Result<Passage, StoreError> {
        Ok(Passage {
            at: at.to_zoned_datetime(self.time_zone_of(zone)?),
            direction: context.direction,
            with_face: context.input != InputKind::Credential,
            with_card: context.credential.is_some(),
            inside_until: None,
        })
    }

    fn person_and_gate_zone(
        &self,
        person: Option<PersonKey>,
        gate: GateKey,
    ) -> Result<Option<(Person, Zone)>, StoreError> {
        (self.gate(gate)?).map_or(Ok(None), |gate| self.person_and_zone(person, &gate.zone))
    }

    fn person_and_zone(
        &self,
        person: Option<PersonKey>,
        zone: &ZoneId,
    ) -> Result<Option<(Person, Zone)>, StoreError> {
        let person = person.map_or(Ok(None), |key| default_if_damaged(self.person(key)))?;
        Ok(person.zip(self.zone(zone)?))
    }
}

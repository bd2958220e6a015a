//! Loads what the access rules need, inside the transaction that records an attempt, so that no
//! erasure or change of rule can come between the check and the record.

use menshen_access::authorize::{AccessRequest, Authorization, authorize};
use jiff::Timestamp;
use menshen_access::{
    ChangeNumber, Direction, EXIT_GRACE, Finding, GateKey, InputKind, Passage, Person, PersonKey,
    Purpose, Reason, Zone, ZoneId,
};

use crate::error::unless_damaged;
use crate::{Attempt, Db, Event, Occasion, StoreError};

pub(super) struct Ruling {
    pub reason: Reason,
    pub person: Option<PersonKey>,
    pub attendance: bool,
}

impl Ruling {
    fn refusal(reason: Reason, person: Option<PersonKey>) -> Self {
        let attendance = false;
        Self {
            reason,
            person,
            attendance,
        }
    }
}

impl Db {
    /// `other` is the pre-jump time, while a clock jump is unconfirmed.
    pub(super) fn rule_on(
        &self,
        attempt: &Attempt,
        (now, other): (Timestamp, Option<Timestamp>),
    ) -> Result<Ruling, StoreError> {
        let occasion = &attempt.occasion;
        let is_exit = occasion.direction == Some(Direction::Out);
        let for_codes = match is_exit {
            true => now
                .min(other.unwrap_or(now))
                .saturating_sub(EXIT_GRACE)
                .unwrap_or(now),
            false => now.max(other.unwrap_or(now)),
        };
        let key = match self.identified(attempt, for_codes)? {
            Ok(key) => key,
            Err((reason, person)) => return Ok(Ruling::refusal(reason, person)),
        };
        let Some((person, zone)) = self.at_gate(Some(key), occasion.gate.key)? else {
            return Ok(Ruling::refusal(Reason::Revoked, None));
        };
        // A punch from a phone, or one that was delivered late, says nothing of where they are now.
        let is_present = occasion.gate.phone.is_none()
            && (occasion.purpose != Purpose::Attendance || now < attempt.expires_at);
        let passage = Passage {
            inside_until: self.inside_until(key, &zone)?.filter(|_| is_present),
            ..self.passage(occasion, &zone, now)?
        };
        let request = AccessRequest {
            purpose: occasion.purpose,
            counts_attendance: occasion.gate.counts_attendance,
            now: passage,
            by_other_clock: other
                .map(|it| self.passage(occasion, &zone, it))
                .transpose()?,
            at_capture: self.passage(occasion, &zone, occasion.captured_at)?,
            is_stale: self.is_too_stale(&zone, occasion.direction, now)?,
            is_locked_down: (self.gate(occasion.gate.key)?).is_some_and(|gate| gate.door.lockdown),
        };
        let passages = [&request.now, &request.at_capture]
            .into_iter()
            .chain(&request.by_other_clock);
        let facts = self.facts(&person, &zone, &Vec::from_iter(passages))?;
        let Authorization { reason, attendance } = authorize(&facts, &request);
        if reason == Reason::Matched && is_present {
            self.note_passage(key, &zone, &request.now)?;
        }
        Ok(Ruling {
            reason,
            person: Some(key),
            attendance,
        })
    }

    /// Decides pending attendance as of its capture. It opens no door, so anti-passback is skipped.
    pub(super) fn rule_late(
        &self,
        occasion: &Occasion,
        finding: &Finding,
    ) -> Result<Ruling, StoreError> {
        if finding.reason != Reason::Matched {
            return Ok(Ruling::refusal(finding.reason, finding.person));
        }
        let (true, Some((person, zone))) = (
            self.still_enrolled(finding.person, finding.as_of)?,
            self.in_zone(finding.person, &occasion.gate.zone)?,
        ) else {
            return Ok(Ruling::refusal(Reason::Revoked, None));
        };
        let passage = self.passage(occasion, &zone, occasion.captured_at)?;
        let Authorization { reason, attendance } = self
            .facts(&person, &zone, &[&passage])?
            .authorize_punch(&passage);
        Ok(Ruling {
            reason,
            person: finding.person,
            attendance,
        })
    }

    /// Whether an `allow` would still be given, as of its capture.
    pub(super) fn still_holds(
        &self,
        event: &Event,
        gate: GateKey,
        person: Option<PersonKey>,
        as_of: ChangeNumber,
    ) -> Result<bool, StoreError> {
        let Some((person, zone)) = self.at_gate(person, gate)? else {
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
        let recalled: bool = self.one(sql, (as_of, person.key), |row| row.get(0))?;
        Ok(!(passage.with_card && recalled)
            && (!passage.with_face || self.still_enrolled(Some(person.key), as_of)?)
            && self.verdict(&person, &zone, &passage)? == Reason::Matched)
    }

    /// Whether the person still has a face that was enrolled when the match was made: one enrolled
    /// since then was not what matched.
    pub(super) fn still_enrolled(
        &self,
        person: Option<PersonKey>,
        as_of: ChangeNumber,
    ) -> Result<bool, StoreError> {
        let sql = "SELECT EXISTS (SELECT 1 FROM photos WHERE person = ? AND change <= ?)";
        let stands: bool = self.one(sql, (person, as_of), |row| row.get(0))?;
        Ok(stands && self.identity(person)?.is_some())
    }

    /// The person whom the face and the credential both identify, or the reason to deny.
    fn identified(
        &self,
        attempt: &Attempt,
        now: Timestamp,
    ) -> Result<Result<PersonKey, (Reason, Option<PersonKey>)>, StoreError> {
        let holder = attempt.credential.as_ref();
        let holder = holder.map(|it| self.holder(it, now)).transpose()?;
        let revoked = (Reason::Revoked, None);
        Ok(match (holder, &attempt.finding) {
            (Some(Err(refusal)), _) => Err(refusal),
            // The frames were not examined, because the credential had no holder a moment ago.
            (Some(Ok(_)), None) if attempt.occasion.input != InputKind::Credential => Err(revoked),
            (Some(Ok(holder)), None) => Ok(holder),
            (_, Some(face)) if face.reason != Reason::Matched => Err((face.reason, face.person)),
            (Some(Ok(holder)), Some(face)) if face.person != Some(holder) => Err(revoked),
            (_, Some(face)) if self.still_enrolled(face.person, face.as_of)? => {
                face.person.ok_or(revoked)
            }
            _ => Err(revoked),
        })
    }

    fn passage(
        &self,
        occasion: &Occasion,
        zone: &Zone,
        at: Timestamp,
    ) -> Result<Passage, StoreError> {
        Ok(Passage {
            at: at.to_zoned_datetime(self.time_zone_of(zone)?),
            direction: occasion.direction,
            with_face: occasion.input != InputKind::Credential,
            with_card: occasion.credential.is_some(),
            inside_until: None,
        })
    }

    fn at_gate(
        &self,
        person: Option<PersonKey>,
        gate: GateKey,
    ) -> Result<Option<(Person, Zone)>, StoreError> {
        (self.gate(gate)?).map_or(Ok(None), |gate| self.in_zone(person, &gate.zone))
    }

    fn in_zone(
        &self,
        person: Option<PersonKey>,
        zone: &ZoneId,
    ) -> Result<Option<(Person, Zone)>, StoreError> {
        let person = person.map_or(Ok(None), |key| unless_damaged(self.person(key)))?;
        Ok(person.zip(self.zone(zone)?))
    }
}

//! Recent liveness evidence, spoofs and challenges for each person at each gate. Retries add to
//! this record, so they give an attacker no fresh chance.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use menshen_access::{Gate, GateKey, Liveness, PersonKey, Reason, Zone};

use super::{
    LIVE_EVIDENCE, LivenessSignals, MAX_FRAME_EVIDENCE, MIN_EVIDENCE, Movement, SPOOF_EVIDENCE,
};

/// How long positive evidence and a challenge last. Someone else may stand there afterwards.
const APPROACH_WINDOW: Duration = Duration::from_secs(10);
/// How long negative evidence lasts, and the restriction after repeated spoofs.
const SPOOF_WINDOW: Duration = Duration::from_secs(300);
const SPOOFS_TO_RESTRICT: u8 = 3;
/// After this many, only a card is accepted.
const MAX_FAILED_CHALLENGES: u8 = 5;
/// Attempts in a row that settle nothing, before a card is suggested.
const MAX_UNDECIDED: u8 = 20;

/// An attempt whose face has matched someone.
pub struct Presentation<'a> {
    pub gate: &'a Gate,
    pub zone: &'a Zone,
    pub person: PersonKey,
    /// `None` from a gate that is trusted to have checked.
    pub signals: Option<&'a LivenessSignals>,
    pub is_exit: bool,
    pub has_card: bool,
}

#[derive(Debug, PartialEq)]
pub struct Verdict {
    pub reason: Reason,
    /// This spoof, or this failed challenge, has begun a restriction.
    pub alarm: bool,
}

#[derive(Default)]
pub struct History(HashMap<(GateKey, PersonKey), Record>);

struct Record {
    /// The gate's `spoofs_cleared_at` when the record began. Any other value invalidates it.
    cleared: Option<Timestamp>,
    seen_at: Instant,
    expires_at: Instant,
    evidence: f32,
    undecided: u8,
    spoofs: u8,
    restricted_until: Option<Instant>,
    /// It stays until it is met, or an attacker could retry until they got the one they wanted.
    challenge: Option<(Movement, Reason)>,
    asked_at: Option<Instant>,
    failures: u8,
}

impl History {
    pub fn evaluate(&mut self, presentation: &Presentation<'_>, now: Instant) -> Verdict {
        let key = (presentation.gate.key, presentation.person);
        let cleared = presentation.gate.door.spoofs_cleared_at;
        let known = self.0.remove(&key);
        let mut record = (known.filter(|it| it.cleared == cleared && now < it.expires_at))
            .unwrap_or_else(|| Record::new(cleared, now));
        let (failures, reason) = (record.failures, record.evaluate(presentation, now));
        let is_last_failure =
            failures < record.failures && record.failures == MAX_FAILED_CHALLENGES;
        let alarm = (reason == Reason::Spoof && record.count_spoof(now)) || is_last_failure;
        if reason != Reason::Matched || record.is_restricted(now) {
            self.0.insert(key, record);
        }
        Verdict { reason, alarm }
    }

    pub fn purge(&mut self, now: Instant) {
        self.0.retain(|_, record| now < record.expires_at);
    }
}

impl Record {
    fn new(cleared: Option<Timestamp>, now: Instant) -> Self {
        Self {
            cleared,
            seen_at: now,
            expires_at: now + SPOOF_WINDOW,
            evidence: 0.0,
            undecided: 0,
            spoofs: 0,
            restricted_until: None,
            challenge: None,
            asked_at: None,
            failures: 0,
        }
    }

    fn is_restricted(&self, now: Instant) -> bool {
        self.restricted_until.is_some_and(|until| now < until)
    }

    fn evaluate(&mut self, presentation: &Presentation<'_>, now: Instant) -> Reason {
        if now >= std::mem::replace(&mut self.seen_at, now) + APPROACH_WINDOW {
            (self.evidence, self.undecided) = (self.evidence.min(0.0), 0);
        }
        let frame_evidence = (presentation.signals).map_or(MAX_FRAME_EVIDENCE, |it| {
            it.evidence(presentation.zone.liveness_cut)
        });
        if frame_evidence < 0.0 {
            self.expires_at = now + SPOOF_WINDOW;
        }
        let is_exempt = presentation.is_exit || presentation.has_card;
        if presentation.zone.liveness != Liveness::Challenge
            && (is_exempt || !self.is_restricted(now))
        {
            self.add_evidence(frame_evidence)
        } else if self.failures >= MAX_FAILED_CHALLENGES && !is_exempt {
            Reason::TooManyTries
        } else {
            self.challenge(
                frame_evidence,
                presentation.signals.and_then(|it| it.movement),
                now,
            )
        }
    }

    fn add_evidence(&mut self, frame_evidence: f32) -> Reason {
        self.evidence = (self.evidence + frame_evidence).max(MIN_EVIDENCE);
        if self.evidence >= LIVE_EVIDENCE {
            (self.evidence, self.undecided) = (0.0, 0);
            Reason::Matched
        } else if self.evidence.max(frame_evidence) <= SPOOF_EVIDENCE
            || self.evidence == MIN_EVIDENCE
        {
            Reason::Spoof
        } else if self.undecided == MAX_UNDECIDED {
            self.undecided = 0;
            Reason::TooManyTries
        } else {
            self.undecided += 1;
            Reason::MoreFrames
        }
    }

    fn challenge(
        &mut self,
        frame_evidence: f32,
        movement: Option<Movement>,
        now: Instant,
    ) -> Reason {
        let is_awaited = self.asked_at.is_some_and(|at| now < at + APPROACH_WINDOW);
        let answer = movement.filter(|_| is_awaited);
        if answer.is_some() {
            self.asked_at = None;
            if answer == self.challenge.map(|(asked, _)| asked) && frame_evidence >= 0.0 {
                (self.challenge, self.failures, self.evidence) = (None, 0, 0.0);
                return Reason::Matched;
            }
            self.failures = self.failures.saturating_add(1);
            self.expires_at = now + SPOOF_WINDOW;
        }
        if frame_evidence <= SPOOF_EVIDENCE {
            self.evidence = (self.evidence + frame_evidence).max(MIN_EVIDENCE);
            return Reason::Spoof;
        } else if answer.is_some() {
            return Reason::ChallengeFailed;
        }
        if self.challenge.is_none() {
            let choose = |[byte]: [u8; 1]| {
                Movement::CHALLENGES[usize::from(byte) % Movement::CHALLENGES.len()]
            };
            let mut byte = [0];
            self.challenge = aws_lc_rs::rand::fill(&mut byte).ok().map(|()| choose(byte));
        }
        self.asked_at = Some(now);
        self.expires_at = self.expires_at.max(now + APPROACH_WINDOW);
        self.challenge
            .map_or(Reason::TooManyTries, |(_, reason)| reason)
    }

    /// Returns whether this spoof begins a restriction.
    fn count_spoof(&mut self, now: Instant) -> bool {
        self.spoofs = self.spoofs.saturating_add(1);
        let begins = self.spoofs >= SPOOFS_TO_RESTRICT && !self.is_restricted(now);
        if begins {
            self.restricted_until = Some(now + SPOOF_WINDOW);
        }
        begins
    }
}

#[cfg(test)]
mod tests;

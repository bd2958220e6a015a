//! Decides an attempt on the gate, with the same engine and rules as a node.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use jiff::Timestamp;
use menshen_access::{Finding, InputKind, PersonKey, Reason};
use menshen_gate_protocol::wire::Terms;
use menshen_recognition::{Case, Input, Probe, Recognizer, Settings};
use menshen_runtime::timings::Timings;
use menshen_store::{Identity, Occasion, OfflineEvent};
use tokio::task::spawn_blocking;

use super::Copy;
use crate::{Attempt, Framing, Intent, Shot};

pub struct Local {
    pub event: OfflineEvent,
    pub person: Option<Identity>,
    /// Set if this spoof began a restriction.
    pub alarm: Option<OfflineEvent>,
}

pub struct Judge<'a> {
    pub terms: &'a Terms,
    pub intent: &'a Intent,
    pub shot: &'a Shot,
    pub attempt: &'a Attempt,
    pub captured_at: Timestamp,
}

impl Judge<'_> {
    fn occasion(&self) -> Occasion {
        let gate = &self.terms.gate;
        Occasion {
            gate: gate.clone(),
            purpose: self.intent.purpose.unwrap_or(gate.purpose),
            direction: self.intent.direction.or(gate.direction),
            input: match self.shot.framing {
                _ if self.shot.frames.is_empty() => InputKind::Credential,
                Framing::Whole => InputKind::Frames,
                Framing::Crop(_) => InputKind::Crop,
            },
            credential: self.intent.credential.as_ref().map(|it| it.kind),
            trace_id: u128::from_str_radix(&self.attempt.trace_id, 16)
                .unwrap_or(1)
                .into(),
            captured_at: self.captured_at,
        }
    }

    fn case(&self, claim: Option<PersonKey>) -> Case {
        Case {
            input: match self.shot.framing {
                Framing::Crop(_) => Input::Crops(self.shot.frames.clone()),
                Framing::Whole => Input::Frames(self.shot.frames.clone()),
            },
            settings: Settings::new(&self.terms.zone, self.occasion().purpose, None)
                .among(self.terms.campus_people, self.terms.campus_fit)
                .passing(self.occasion().direction, self.intent.credential.is_some()),
            gate: self.terms.gate.clone(),
            late: false,
            timings: Timings::start(),
            claim,
        }
    }

    /// The vector to send with its liveness signals, or the rejection of a poor frame.
    pub async fn embed(&self, engine: Arc<Recognizer>) -> Result<Result<Probe, Local>> {
        let case = self.case(None);
        let face = spawn_blocking(move || engine.face_in(case)).await??;
        Ok(face.map_err(|reason| Local {
            event: OfflineEvent::of(&self.occasion(), self.attempt.key_hash(), reason),
            person: None,
            alarm: None,
        }))
    }

    /// Records nothing: the caller commits the result.
    pub async fn rule(
        &self,
        copy: &Copy,
        engine: Option<Arc<Recognizer>>,
        times @ (now, _): (Timestamp, Option<Timestamp>),
    ) -> Result<Local> {
        let (credential, named) = (self.intent.credential.clone(), self.intent.claim.clone());
        let claim = copy.store.read(move |db| match (credential, named) {
            (Some(credential), _) => Ok(db.holder(&credential, now)?.ok()),
            (_, Some(id)) => Ok(Some(
                db.person_key(&menshen_store::Name::as_stored(&id, db)?)?
                    .unwrap_or(PersonKey([0; 16])),
            )),
            _ => Ok(None),
        });
        let claim = claim.await?;
        let is_settled =
            self.shot.frames.is_empty() || self.intent.credential.is_some() && claim.is_none();
        let finding = match is_settled {
            true => None,
            false => Some(
                self.examine(
                    copy,
                    engine.context("the gate does not have the model files")?,
                    claim,
                )
                .await?,
            ),
        };
        let spoofed = (finding.as_ref().filter(|it| it.repeated_spoofs)).map(|it| it.nearest);
        let attempt = menshen_store::Attempt {
            occasion: self.occasion(),
            expires_at: Timestamp::MAX,
            idempotency: None,
            credential: self.intent.credential.clone(),
            finding,
        };
        let key = self.attempt.key_hash();
        let ruled = copy
            .store
            .read(move |db| db.rule_offline(&attempt, key, times));
        let (event, person) = ruled.await?;
        Ok(Local {
            alarm: spoofed.map(|whose| event.alarm(whose)),
            event,
            person,
        })
    }

    async fn examine(
        &self,
        copy: &Copy,
        engine: Arc<Recognizer>,
        claim: Option<PersonKey>,
    ) -> Result<Finding> {
        let (case, snapshot) = (self.case(claim), copy.snapshot.now());
        let examined = spawn_blocking(move || engine.examine_one(case, &snapshot, Instant::now()));
        let finding = examined.await?.finding?;
        anyhow::ensure!(
            finding.reason != Reason::Unknown || finding.search.is_some(),
            "the offline copy has no faces that this gate's models can match"
        );
        Ok(finding)
    }
}

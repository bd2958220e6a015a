//! Decides an attempt on the gate, with the same engine and rules as a node.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use jiff::Timestamp;
use menshen_access::{InputKind, MatchResult, PersonKey, Reason};
use menshen_gate_protocol::wire::GateConfig;
use menshen_recognition::{Input, Job, Probe, Recognizer, Settings};
use menshen_runtime::timings::Timings;
use menshen_store::{AttemptContext, Identity, OfflineEvent};
use tokio::task::spawn_blocking;

use super::Replica;
use crate::{Attempt, Framing, Intent, Payload};

pub struct LocalDecision {
    pub event: OfflineEvent,
    pub person: Option<Identity>,
    /// Set if this spoof began a restriction.
    pub alarm: Option<OfflineEvent>,
}

pub struct LocalDecider<'a> {
    pub gate_config: &'a GateConfig,
    pub intent: &'a Intent,
    pub payload: &'a Payload,
    pub attempt: &'a Attempt,
    pub captured_at: Timestamp,
}

impl LocalDecider<'_> {
    fn attempt_context(&self) -> AttemptContext {
        let gate = &self.gate_config.gate;
        AttemptContext {
            gate: gate.clone(),
            purpose: self.intent.purpose.unwrap_or(gate.purpose),
            direction: self.intent.direction.or(gate.direction),
            input: match self.payload.framing {
                _ if self.payload.frames.is_empty() => InputKind::Credential,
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

    fn job(&self, claim: Option<PersonKey>) -> Job {
        Job {
            input: match self.payload.framing {
                Framing::Crop(_) => Input::Crops(self.payload.frames.clone()),
                Framing::Whole => Input::Frames(self.payload.frames.clone()),
            },
            settings: Settings::new(&self.gate_config.zone, self.attempt_context().purpose, None)
                .with_campus(self.gate_config.campus_people, self.gate_config.campus_fit)
                .with_passage(
                    self.attempt_context().direction,
                    self.intent.credential.is_some(),
                ),
            gate: self.gate_config.gate.clone(),
            late: false,
            timings: Timings::start(),
            claim,
        }
    }

    /// The vector to send with its liveness signals, or the rejection of a poor frame.
    pub async fn embed(&self, engine: Arc<Recognizer>) -> Result<Result<Probe, LocalDecision>> {
        let job = self.job(None);
        let face = spawn_blocking(move || engine.extract_probe(job)).await??;
        Ok(face.map_err(|reason| LocalDecision {
            event: OfflineEvent::anonymous(
                &self.attempt_context(),
                self.attempt.key_hash(),
                reason,
            ),
            person: None,
            alarm: None,
        }))
    }

    /// Records nothing: the caller commits the result.
    pub async fn decide(
        &self,
        replica: &Replica,
        engine: Option<Arc<Recognizer>>,
        times @ (now, _): (Timestamp, Option<Timestamp>),
    ) -> Result<LocalDecision> {
        let (credential, named) = (self.intent.credential.clone(), self.intent.claim.clone());
        let claim = replica.store.read(move |db| match (credential, named) {
            (Some(credential), _) => Ok(db.credential_holder(&credential, now)?.ok()),
            (_, Some(id)) => Ok(Some(
                db.person_key(&menshen_store::StoredName::as_stored(&id, db)?)?
                    .unwrap_or(PersonKey([0; 16])),
            )),
            _ => Ok(None),
        });
        let claim = claim.await?;
        let is_settled =
            self.payload.frames.is_empty() || self.intent.credential.is_some() && claim.is_none();
        let finding = match is_settled {
            true => None,
            false => Some(
                self.recognize(
                    replica,
                    engine.context("the gate does not have the model files")?,
                    claim,
                )
                .await?,
            ),
        };
        let spoofed = (finding.as_ref().filter(|it| it.repeated_spoofs)).map(|it| it.nearest);
        let attempt = menshen_store::Attempt {
            context: self.attempt_context(),
            expires_at: Timestamp::MAX,
            idempotency: None,
            credential: self.intent.credential.clone(),
            match_result: finding,
        };
        let key = self.attempt.key_hash();
        let decided = replica
            .store
            .read(move |db| db.decide_offline(&attempt, key, times));
        let (event, person) = decided.await?;
        Ok(LocalDecision {
            alarm: spoofed.map(|whose| event.alarm(whose)),
            event,
            person,
        })
    }

    async fn recognize(
        &self,
        replica: &Replica,
        engine: Arc<Recognizer>,
        claim: Option<PersonKey>,
    ) -> Result<MatchResult> {
        let (job, snapshot) = (self.job(claim), replica.snapshot.load());
        let result = spawn_blocking(move || engine.recognize_one(job, &snapshot, Instant::now()));
        let finding = result.await?.finding?;
        anyhow::ensure!(
            finding.reason != Reason::Unknown || finding.search.is_some(),
            "the offline copy has no faces that this gate's models can match"
        );
        Ok(finding)
    }
}

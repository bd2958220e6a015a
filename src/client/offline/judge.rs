//! A decision on the gate, by the node's own engine and rules.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use jiff::Timestamp;
use tokio::task::spawn_blocking;

use super::Copy;
use crate::client::wire::Terms;
use crate::client::{Attempt, Framing, Intent, Shot};
use crate::decide::{Case, Input, Recognizer, Settings};
use crate::exchange::Timings;
use crate::store::{
    self, Finding, Identity, InputKind, Occasion, OfflineEvent, PersonKey, Reason, Template,
};

pub type Local = (OfflineEvent, Option<Identity>);

/// One attempt.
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
            input: match (self.shot.framing, &self.shot.frames[..]) {
                (Framing::Crop(_), [crop]) => Input::Crop(crop.clone()),
                (_, frames) => Input::Frames(frames.to_vec()),
            },
            settings: Settings::new(&self.terms.zone, self.occasion().purpose, None)
                .among(self.terms.campus_people),
            gate: self.terms.gate.clone(),
            late: false,
            timings: Timings::start(),
            claim,
        }
    }

    /// The vector to send, or the refusal of a spoof or a poor frame.
    pub async fn embed(&self, engine: Arc<Recognizer>) -> Result<Result<Template, Local>> {
        let case = self.case(None);
        let face = spawn_blocking(move || engine.face_in(case)).await??;
        Ok(face.map_err(|reason| {
            (
                OfflineEvent::of(&self.occasion(), self.attempt.key_hash(), reason),
                None,
            )
        }))
    }

    /// It records nothing. `engine` is for the copy's faces.
    pub async fn rule(
        &self,
        copy: &Copy,
        engine: Option<Arc<Recognizer>>,
        now: Timestamp,
    ) -> Result<Local> {
        let (credential, named) = (self.intent.credential.clone(), self.intent.claim.clone());
        let claim = copy.store.read(move |db| match (credential, named) {
            (Some(credential), _) => Ok(db.holder(&credential, now)?.ok()),
            (_, Some(id)) => Ok(Some(db.person_key(&id)?.unwrap_or(PersonKey([0; 16])))),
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
                    engine.context("the gate does not have the node's models")?,
                    claim,
                )
                .await?,
            ),
        };
        let attempt = store::Attempt {
            occasion: self.occasion(),
            expires_at: Timestamp::MAX,
            idempotency: None,
            credential: self.intent.credential.clone(),
            finding,
        };
        let key = self.attempt.key_hash();
        Ok(copy
            .store
            .read(move |db| db.rule_offline(&attempt, key, now))
            .await?)
    }

    async fn examine(
        &self,
        copy: &Copy,
        engine: Arc<Recognizer>,
        claim: Option<PersonKey>,
    ) -> Result<Finding> {
        let (case, snapshot, mut found) = (self.case(claim), copy.snapshot.now(), None);
        let examined = spawn_blocking(move || {
            engine.examine([(case, ())], &snapshot, Instant::now(), |(), it| {
                found = Some(it.finding)
            });
            found
        });
        let finding = examined.await?.context("the engine gave no answer")??;
        anyhow::ensure!(
            finding.reason != Reason::Unknown || finding.search.is_some(),
            "the offline copy has no faces"
        );
        Ok(finding)
    }
}

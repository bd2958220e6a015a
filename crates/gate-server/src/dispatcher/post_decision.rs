//! Work done after an attempt is answered: cross-checking a claim, retaining a failed attempt, and
//! learning a new photo of someone who has few.

use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use menshen_access::{InputKind, MatchResult, PersonKey, Reason, Search};
use menshen_people::GatePhoto;
use menshen_recognition::{Job, Probe, Recognizer, Settings, Snapshot};
use menshen_runtime::memory_budget::Reservation;
use menshen_runtime::timings::Timings;
use menshen_store::{AttemptContext, Capture, StoreError};

use super::processor::Processor;
use super::queue::Queue;
use crate::request;
use crate::request::ValidatedAttempt;

const MAX_ENGINE_WAIT: Duration = Duration::from_secs(5);

pub struct FollowUp {
    pub finding: MatchResult,
    pub claim: Option<PersonKey>,
    pub probe: Option<Probe>,
    /// The admitted person may gain a photo from this attempt.
    pub may_learn: bool,
}

impl FollowUp {
    /// A result that names the other person, if the face is not the claimed person's.
    pub fn claim_mismatch(
        &self,
        context: &AttemptContext,
        recognizer: &Recognizer,
        snapshot: &Snapshot,
    ) -> Option<MatchResult> {
        let zone = snapshot.zone(&context.gate.zone)?;
        // A spoof of someone's face does not show that they were there.
        let probe = self
            .probe
            .as_ref()
            .filter(|_| self.finding.reason != Reason::Spoof)?;
        let other = recognizer.cross_check(probe, self.claim?, zone, snapshot)?;
        Some(MatchResult {
            reason: Reason::ClaimMismatch,
            person: Some(other.person),
            nearest: Some(other.person),
            as_of: snapshot.as_of(),
            score: Some(other.score),
            threshold: None,
            search: Some(Search::Campus),
            ..self.finding.clone()
        })
    }
}

/// For a zone that retains attempts. A poor frame is not worth matching again, and a vector has no
/// image to show.
pub fn is_worth_retaining(context: &AttemptContext, finding: &MatchResult) -> bool {
    use Reason::{ChallengeFailed, ClaimMismatch, NearTie, Spoof, TooManyTries, Unknown};
    context.input != InputKind::Vector
        && matches!(
            finding.reason,
            Unknown | Spoof | NearTie | TooManyTries | ClaimMismatch | ChallengeFailed
        )
}

impl Processor {
    pub(super) async fn follow_up(
        &self,
        queue: &Rc<Queue>,
        attempt: ValidatedAttempt,
        follow_up: FollowUp,
        memory: Reservation,
    ) {
        if let Some(person) = follow_up.finding.person.filter(|_| follow_up.may_learn) {
            self.offer_photo(queue, &attempt, person).await;
        }
        let ValidatedAttempt { context, parts, .. } = attempt;
        let retains = (self.snapshot.load().zone(&context.gate.zone))
            .is_some_and(|zone| zone.keep_attempts_days.get().is_some());
        let frames = retains.then_some((parts, memory));
        let (claim, mut finding) = (follow_up.claim, follow_up.finding.clone());

        let followed = async {
            if follow_up.probe.is_some()
                && let Some(mismatch) = self.cross_check(queue, &context, follow_up).await?
            {
                finding = mismatch;
            }
            let Some((parts, _memory)) = frames.filter(|_| is_worth_retaining(&context, &finding))
            else {
                return Ok(());
            };
            let capture = Capture {
                context,
                claim,
                frames: self.store.spool(parts).await?,
            };
            let storage = self.config.capture_storage;
            self.store
                .write(move |db| db.retain_attempt(&capture, &finding, storage))
                .await
        };
        if let Err(error) = followed.await {
            tracing::error!("an attempt was answered, but not followed up: {error}");
        }
    }

    /// The photo is dropped if the queue is full, since the person will come again.
    async fn offer_photo(
        &self,
        queue: &Rc<Queue>,
        attempt: &ValidatedAttempt,
        person: PersonKey,
    ) -> Option<()> {
        let (permit, AttemptContext { gate, input, .. }) =
            (self.gate_photos.try_reserve().ok()?, &attempt.context);
        let job = Job {
            input: request::input(*input, &attempt.parts),
            claim: None,
            gate: gate.clone(),
            settings: Settings::thorough(self.snapshot.load().zone(&gate.zone)?),
            late: false,
            timings: Timings::start(),
        };
        let crop = queue.run_in_background(MAX_ENGINE_WAIT, |recognizer, _| {
            recognizer.crop_to_learn(job)
        });
        permit.send(GatePhoto {
            person,
            gate: gate.id.clone(),
            zone: gate.zone.clone(),
            has_card: attempt.credential.is_some(),
            crop: crop.await??,
        });
        Some(())
    }

    async fn cross_check(
        &self,
        queue: &Rc<Queue>,
        context: &AttemptContext,
        follow_up: FollowUp,
    ) -> Result<Option<MatchResult>, StoreError> {
        let context = context.clone();
        let searched = queue.run_in_background(MAX_ENGINE_WAIT, move |recognizer, snapshot| {
            Some((
                follow_up.claim_mismatch(&context, recognizer, snapshot)?,
                context,
            ))
        });
        let Some((mismatch, context)) = searched.await.flatten() else {
            return Ok(None);
        };
        let flagged = self.store.write(move |db| {
            db.record_late(&context, &mismatch, Timestamp::now())
                .map(|()| Some(mismatch))
        });
        flagged.await
    }
}

//! Work done after an attempt is answered: cross-checking a claim, retaining a failed attempt, and
//! learning a new photo of someone who has few.

use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use menshen_access::{Finding, InputKind, PersonKey, Reason, Search};
use menshen_people::GatePhoto;
use menshen_recognition::{Case, Probe, Recognizer, Settings, Snapshot};
use menshen_runtime::memory_budget::Share;
use menshen_runtime::timings::Timings;
use menshen_store::{Capture, Occasion, StoreError};

use super::processor::Clerk;
use super::queue::Queue;
use crate::request;
use crate::request::Checked;

const WITHIN: Duration = Duration::from_secs(5);

pub struct Sequel {
    pub finding: Finding,
    pub claim: Option<PersonKey>,
    pub probe: Option<Probe>,
    /// The admitted person may gain a photo from this attempt.
    pub learns: bool,
}

impl Sequel {
    /// A result that names the other person, if the face is not the claimed person's.
    pub fn mismatch(
        &self,
        occasion: &Occasion,
        recognizer: &Recognizer,
        snapshot: &Snapshot,
    ) -> Option<Finding> {
        let zone = snapshot.zone(&occasion.gate.zone)?;
        // A spoof of someone's face does not show that they were there.
        let probe = self
            .probe
            .as_ref()
            .filter(|_| self.finding.reason != Reason::Spoof)?;
        let other = recognizer.cross_check(probe, self.claim?, zone, snapshot)?;
        Some(Finding {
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
pub fn is_worth_keeping(occasion: &Occasion, finding: &Finding) -> bool {
    use Reason::{ChallengeFailed, ClaimMismatch, NearTie, Spoof, TooManyTries, Unknown};
    occasion.input != InputKind::Vector
        && matches!(
            finding.reason,
            Unknown | Spoof | NearTie | TooManyTries | ClaimMismatch | ChallengeFailed
        )
}

impl Clerk {
    pub(super) async fn follow_up(
        &self,
        queue: &Rc<Queue>,
        attempt: Checked,
        sequel: Sequel,
        memory: Share,
    ) {
        if let Some(person) = sequel.finding.person.filter(|_| sequel.learns) {
            self.offer_photo(queue, &attempt, person).await;
        }
        let Checked {
            occasion, parts, ..
        } = attempt;
        let keeps = (self.snapshot.now().zone(&occasion.gate.zone))
            .is_some_and(|zone| zone.keep_attempts_days.get().is_some());
        let frames = keeps.then_some((parts, memory));
        let (claim, mut finding) = (sequel.claim, sequel.finding.clone());

        let followed = async {
            if sequel.probe.is_some()
                && let Some(mismatch) = self.cross_check(queue, &occasion, sequel).await?
            {
                finding = mismatch;
            }
            let Some((parts, _memory)) = frames.filter(|_| is_worth_keeping(&occasion, &finding))
            else {
                return Ok(());
            };
            let capture = Capture {
                occasion,
                claim,
                frames: self.store.spool(parts).await?,
            };
            let storage = self.config.capture_storage;
            self.store
                .write(move |db| db.keep(&capture, &finding, storage))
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
        attempt: &Checked,
        person: PersonKey,
    ) -> Option<()> {
        let (place, Occasion { gate, input, .. }) =
            (self.gate_photos.try_reserve().ok()?, &attempt.occasion);
        let case = Case {
            input: request::input(*input, &attempt.parts),
            claim: None,
            gate: gate.clone(),
            settings: Settings::thorough(self.snapshot.now().zone(&gate.zone)?),
            late: false,
            timings: Timings::start(),
        };
        let crop = queue.chore(WITHIN, |recognizer, _| recognizer.crop_to_learn(case));
        place.send(GatePhoto {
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
        occasion: &Occasion,
        sequel: Sequel,
    ) -> Result<Option<Finding>, StoreError> {
        let occasion = occasion.clone();
        let searched = queue.chore(WITHIN, move |recognizer, snapshot| {
            Some((sequel.mismatch(&occasion, recognizer, snapshot)?, occasion))
        });
        let Some((mismatch, occasion)) = searched.await.flatten() else {
            return Ok(None);
        };
        let flagged = self.store.write(move |db| {
            db.record_late(&occasion, &mismatch, Timestamp::now())
                .map(|()| Some(mismatch))
        });
        flagged.await
    }
}

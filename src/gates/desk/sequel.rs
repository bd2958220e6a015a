//! What follows an answer: the search behind a claim, and the keeping of a failed attempt.

use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;

use super::clerk::Clerk;
use super::queue::Queue;
use crate::decide::{Recognizer, Snapshot};
use crate::exchange::Share;
use crate::gates::ask::Checked;
use crate::store::{
    Capture, Finding, InputKind, Occasion, PersonKey, Reason, Search, StoreError, Template,
};

/// How long the search behind a claim waits for an idle engine.
const CROSS_CHECK_WITHIN: Duration = Duration::from_secs(5);

pub struct Sequel {
    pub finding: Finding,
    pub claim: Option<PersonKey>,
    pub probe: Option<Template>,
}

impl Sequel {
    /// A finding that names the other person, if the face is someone else's than was claimed.
    pub fn mismatch(
        &self,
        occasion: &Occasion,
        recognizer: &Recognizer,
        snapshot: &Snapshot,
    ) -> Option<Finding> {
        let zone = snapshot.zone(&occasion.gate.zone)?;
        let other = recognizer.cross_check(self.probe.as_ref()?, self.claim?, zone, snapshot)?;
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

/// Whether a zone that keeps attempts would keep this one. A poor frame is not worth a second look,
/// and a vector has nothing to show.
pub fn is_worth_keeping(occasion: &Occasion, finding: &Finding) -> bool {
    use Reason::{ClaimMismatch, NearTie, Spoof, TooManyTries, Unknown};
    occasion.input != InputKind::Vector
        && matches!(
            finding.reason,
            Unknown | Spoof | NearTie | TooManyTries | ClaimMismatch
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

    async fn cross_check(
        &self,
        queue: &Rc<Queue>,
        occasion: &Occasion,
        sequel: Sequel,
    ) -> Result<Option<Finding>, StoreError> {
        let occasion = occasion.clone();
        let searched = queue.chore(CROSS_CHECK_WITHIN, move |recognizer, snapshot| {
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

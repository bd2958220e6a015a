//! Runs the liveness nets over the frames of one attempt.

use menshen_access::{Liveness, Score};
use menshen_runtime::timings::Stage;
use models::{LivenessNet, ModelError};

use super::{CONCLUSIVE_EVIDENCE, LivenessSignals, MIN_EVIDENCE, evidence};
use crate::frames::{Burst, FaceImage};
use crate::{Job, RecognizeError, Recognizer, cosine};

/// Frames of one person, even turned, score more, and two strangers in a thousand do.
const SAME_FACE: Score = Score(0.35);
/// Under `strict`, a frame's log-odds are at most this far above the wide net's.
const STRICT_LEAD: f32 = 1.0;

impl Recognizer {
    /// `None` where liveness is off. `face` is the embedding of the burst's best frame.
    pub(crate) fn liveness_signals(
        &self,
        burst: &Burst,
        face: &[f32],
        job: &mut Job,
    ) -> Result<Option<LivenessSignals>, RecognizeError> {
        let (tier, cut) = (job.settings.zone.liveness, job.settings.zone.liveness_cut);
        if tier == Liveness::Off {
            return Ok(None);
        }
        let mut signals = LivenessSignals {
            log_odds: vec![self.log_odds(&burst.best, tier)?],
            movement: self.movement(burst, face, job)?,
        };
        for index in burst.others_by_quality() {
            let so_far = signals.evidence(cut);
            if so_far >= CONCLUSIVE_EVIDENCE || so_far <= MIN_EVIDENCE {
                break;
            }
            let picture = self.face_image(burst, index, job)?;
            let log_odds = self.log_odds(&picture, tier)?;
            // Otherwise someone holding up a photo could add frames of their own live face.
            if evidence(log_odds, cut) <= 0.0 || self.is_same_face(&picture, face)? {
                signals.log_odds.push(log_odds);
            }
        }
        job.timings.lap(Stage::Liveness);
        Ok(Some(signals))
    }

    pub(super) fn is_same_face(
        &self,
        picture: &FaceImage,
        face: &[f32],
    ) -> Result<bool, ModelError> {
        let embedding = self.engine.embed(&picture.image, &picture.face)?;
        Ok(cosine(&zeroize::Zeroizing::new(embedding), face) >= SAME_FACE)
    }

    pub(crate) fn log_odds(&self, picture: &FaceImage, tier: Liveness) -> Result<f32, ModelError> {
        let run = |net| self.engine.liveness(&picture.image, &picture.face, net);
        Ok(combine(
            tier,
            run(LivenessNet::Near)?.log_odds,
            run(LivenessNet::Wide)?.log_odds,
        ))
    }
}

/// Surroundings alone can make the wide net sure that a spoof is live, so it may halve the near
/// net's doubt and never overrule it. `strict` never passes a face that `balanced` refuses.
fn combine(tier: Liveness, near: f32, wide: f32) -> f32 {
    let balanced = near.midpoint(if near < 0.0 { wide.min(0.0) } else { wide });
    match tier {
        Liveness::Strict => balanced.min(wide + STRICT_LEAD),
        _ => balanced,
    }
}

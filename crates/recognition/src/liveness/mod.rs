//! Checks that a live person is at the gate. `frames` measures the signals in one attempt, and
//! `history` combines them with that person's earlier attempts there.

mod frames;
mod history;
mod movement;

pub use history::{History, Presentation};
use menshen_access::{LivenessCut, Score};
pub use movement::{MOVEMENT_FRAMES, Movement};
use serde::{Deserialize, Serialize};

/// The nets judge by what surrounds a face, such as a screen's edge. A frame that is under this
/// many faces across could have been cropped to hide it.
pub const MIN_CONTEXT: f32 = 1.5;

/// Evidence is log-odds above the zone's cut, summed over frames. Each frame is clamped to this
/// range, so that one very good frame outweighs one bad frame, but not two.
const MIN_FRAME_EVIDENCE: f32 = -4.0;
const MAX_FRAME_EVIDENCE: f32 = 6.0;
/// At this much evidence, or at `MIN_EVIDENCE`, an attempt's remaining frames are skipped.
const CONCLUSIVE_EVIDENCE: f32 = 4.0;
/// Two very good frames make up for it.
const MIN_EVIDENCE: f32 = 2.0 * MIN_FRAME_EVIDENCE;
/// At or above the first a face is live, and at or below the second it is a spoof.
const LIVE_EVIDENCE: f32 = 0.5;
const SPOOF_EVIDENCE: f32 = -2.0;

/// The liveness measurements of an attempt's frames, independent of who is in them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LivenessSignals {
    /// The log-odds that each checked frame is live, starting with the best-quality frame.
    pub log_odds: Vec<f32>,
    /// `None` with too few frames to tell.
    pub movement: Option<Movement>,
}

impl LivenessSignals {
    fn evidence(&self, cut: LivenessCut) -> f32 {
        self.log_odds.iter().map(|odds| evidence(*odds, cut)).sum()
    }

    /// Judged on this attempt alone.
    pub fn is_spoof(&self, cut: LivenessCut) -> bool {
        self.evidence(cut) < 0.0
    }

    /// Whether the best frame would have passed on its own, with room to spare.
    pub fn is_clearly_live(&self, cut: LivenessCut) -> bool {
        (self.log_odds.first()).is_some_and(|odds| evidence(*odds, cut) >= 2.0 * LIVE_EVIDENCE)
    }

    /// The frames' mean, as a probability.
    pub fn score(&self) -> Score {
        let mean = self.log_odds.iter().sum::<f32>() / self.log_odds.len().max(1) as f32;
        Score((1.0 + (-mean).exp()).recip())
    }
}

/// A NaN from the net counts against the face.
fn evidence(log_odds: f32, cut: LivenessCut) -> f32 {
    match log_odds - (cut.get() / (1.0 - cut.get())).ln() as f32 {
        lead if lead.is_nan() => MIN_FRAME_EVIDENCE,
        lead => lead.clamp(MIN_FRAME_EVIDENCE, MAX_FRAME_EVIDENCE),
    }
}

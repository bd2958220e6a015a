//! Whether a live person stands at the gate. `frames` reads the signs in one attempt, and `history`
//! weighs them with that person's earlier attempts there.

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

/// Evidence is in natural logarithms of odds, above the zone's cut, and adds up over frames. One
/// frame counts for no more than this against a face and for it, so that one very good frame
/// outweighs one bad frame, and not two.
const FRAME_AGAINST: f32 = -4.0;
const FRAME_FOR: f32 = 6.0;
/// With this much for a face, or the most that is held against it, an attempt's other frames are skipped.
const SETTLED: f32 = 4.0;
/// Two very good frames make up for it.
const MOST_AGAINST: f32 = 2.0 * FRAME_AGAINST;
/// With this much a face is live, and with this little it is a spoof.
const LIVE: f32 = 0.5;
const SPOOF: f32 = -2.0;

/// What an attempt's frames show, whoever is in them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Signs {
    /// The log-odds that each judged frame is live, the frame of the best quality first.
    pub log_odds: Vec<f32>,
    /// `None` with too few frames to tell.
    pub movement: Option<Movement>,
}

impl Signs {
    fn evidence(&self, cut: LivenessCut) -> f32 {
        self.log_odds.iter().map(|odds| evidence(*odds, cut)).sum()
    }

    /// By this attempt alone.
    pub fn is_spoof(&self, cut: LivenessCut) -> bool {
        self.evidence(cut) < 0.0
    }

    /// Whether the best frame would have passed on its own, with room to spare.
    pub fn is_clearly_live(&self, cut: LivenessCut) -> bool {
        (self.log_odds.first()).is_some_and(|odds| evidence(*odds, cut) >= 2.0 * LIVE)
    }

    /// The frames' mean, as a probability.
    pub fn score(&self) -> Score {
        let mean = self.log_odds.iter().sum::<f32>() / self.log_odds.len().max(1) as f32;
        Score((1.0 + (-mean).exp()).recip())
    }
}

/// A net that answers nonsense passes nobody.
fn evidence(log_odds: f32, cut: LivenessCut) -> f32 {
    match log_odds - (cut.get() / (1.0 - cut.get())).ln() as f32 {
        lead if lead.is_nan() => FRAME_AGAINST,
        lead => lead.clamp(FRAME_AGAINST, FRAME_FOR),
    }
}

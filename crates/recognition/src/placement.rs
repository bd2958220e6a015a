//! Judges where a camera is mounted, from a frame with someone standing at the gate.

use std::collections::BTreeSet;

use menshen_access::Reason;
use menshen_runtime::timings::Timings;
use models::{Appearance, Image, ModelError};

use crate::{FrameScorer, ScoredFrame, liveness, quality};

/// How far the nose is from the eyes to the mouth. Seen level it is a little over a half.
const LEVEL_NOSE: std::ops::Range<f32> = 0.3..0.8;

#[derive(Debug)]
pub struct Placement {
    pub face_pixels: u32,
    /// From 0 to 255.
    pub brightness: u32,
    /// From 0 to 1.
    pub quality: f64,
    /// How many more degrees clockwise the frame must be turned.
    pub rotation: u16,
    pub advice: Vec<&'static str>,
}

impl FrameScorer {
    /// `None` if the frame has no face, whichever way it is turned.
    pub fn judge_placement(&self, image: &Image) -> Result<Option<Placement>, ModelError> {
        let mut best: Option<Placement> = None;
        for quarters in 0..4 {
            let image = image.clone().rotated(quarters);
            let Some(scored) = self.score(&image, None, &mut Timings::start())? else {
                continue;
            };
            if self.is_upright(&image, &scored)? {
                return judge(&image, &scored, quarters).map(Some);
            } else if best.is_none() {
                best = Some(judge(&image, &scored, 0)?);
            }
        }
        Ok(best)
    }
}

fn judge(image: &Image, scored: &ScoredFrame, quarters: u8) -> Result<Placement, ModelError> {
    let (appearance, size) = (
        Appearance::from_face(image, &scored.face)?,
        scored.bounds.side(),
    );
    let low = quality::scores(size, &appearance)
        .into_iter()
        .filter(|(score, _)| *score < ScoredFrame::GOOD.0);
    let mut reasons = BTreeSet::from_iter(low.map(|(_, reason)| reason).chain(scored.flaw));
    if (image.width().min(image.height()) as f32) < liveness::MIN_CONTEXT * size {
        reasons.insert(Reason::FrameTooTight);
    }
    let [left_eye, right_eye, nose, left_mouth, right_mouth] =
        scored.face.landmarks.map(|[_, y]| y);
    let eyes = left_eye.midpoint(right_eye);
    let tilt = match (nose - eyes) / (left_mouth.midpoint(right_mouth) - eyes) {
        share if share >= LEVEL_NOSE.end => {
            Some("the face is seen from above; mount the camera nearer to eye level")
        }
        share if share < LEVEL_NOSE.start => {
            Some("the face is seen from below; mount the camera nearer to eye level")
        }
        _ => None,
    };
    Ok(Placement {
        face_pixels: size as u32,
        brightness: appearance.brightness as u32,
        quality: (f64::from(scored.quality.0) * 100.0).round() / 100.0,
        rotation: 90 * u16::from(quarters),
        advice: reasons.into_iter().filter_map(advice).chain(tilt).collect(),
    })
}

fn advice(reason: Reason) -> Option<&'static str> {
    Some(match reason {
        Reason::FaceTooSmall => {
            "the face is small; zoom in or move the camera closer, to 80 pixels or more"
        }
        Reason::FrameTooTight => {
            "the face fills the frame, and liveness needs the shoulders too; move the camera back"
        }
        Reason::TooDark => "the face is dark or flat; add light from the camera's side",
        Reason::TooBright => "the face is overexposed; lower the exposure, or shade the camera",
        Reason::Backlit => {
            "the light is behind the face; turn on the camera's WDR, or point it away from the window"
        }
        Reason::Blurred => "the face is blurred; focus the lens, and shorten the exposure",
        Reason::FaceTurned => {
            "the face is seen from the side; mount the camera where people look as they come"
        }
        Reason::SeveralFaces => "several faces are about as near; give the gate a region",
        _ => return None,
    })
}

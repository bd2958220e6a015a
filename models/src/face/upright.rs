//! Detects sideways and upside-down faces. The detector reports many of them with upright
//! landmarks, and their embeddings all resemble each other.

use super::{Canvas, Detector, Face};
use crate::{Image, ModelError, Rect};

/// No rotated face has been seen to score this high.
const UPRIGHT_SCORE: f32 = 0.91;
/// The face is looked at in a square this many times its side, shrunk to `SIDE`.
const MARGIN: f32 = 2.0;
const SIDE: u32 = 128;

impl Detector {
    /// The [quarter turns](Image::rotated) under which the face scores best: 0 for an upright one.
    pub fn upright_rotation(&self, image: &Image, face: &Face) -> Result<u8, ModelError> {
        if face.score >= UPRIGHT_SCORE {
            return Ok(0);
        }
        let side = face.bounds.side() * MARGIN;
        let [x, y] = (face.bounds.centre()).map(|centre| (centre - side / 2.0).floor().max(0.0));
        let around = image.crop(Rect {
            x,
            y,
            width: side,
            height: side,
        });
        self.best_rotation(&around.shrink_to(SIDE))
    }

    /// The quarter turns that give the highest face score. The image is not shrunk.
    pub fn best_rotation(&self, image: &Image) -> Result<u8, ModelError> {
        let (side, mut best) = (image.longer_side(), (0, 0.0));
        for turns in 0..4 {
            let faces = self.detect(&image.clone().rotated(turns), side, Canvas::Fitted)?;
            let score = faces.iter().map(|face| face.score).fold(0.0, f32::max);
            if score > best.1 {
                best = (turns, score);
            }
        }
        Ok(best.0)
    }
}

//! Multi-scale detection. One cheap pass finds the face at a gate; more passes run only when that
//! face is small, low-scoring or missing.

use super::detect::MAX_IOU;
use super::{Canvas, Detector, Face};
use crate::{Image, ModelError, Rect};

const FINE_SIDE: u32 = 640;
/// For a face that fills the frame, which is too large for the detector at the first side.
const COARSE_SIDE: u32 = 128;
/// In the detector's pixels. Where the largest face is smaller, one like it may have been missed.
const MIN_RELIABLE_FACE_SIDE: f32 = 20.0;
/// A coarse pass can take a raised hand for a face, but scores it less than this.
const CONFIDENT_SCORE: f32 = 0.8;
/// In the detector's pixels. The landmarks of a smaller face are too coarse to align it well.
const SMALL_FACE_SIDE: f32 = 48.0;
/// A small face is found again in a square this many times its side, shrunk to `REFINING_SIDE`.
const REFINING_MARGIN: f32 = 2.0;
const REFINING_SIDE: u32 = 160;
/// How many of the largest faces may be found again. The rest are bystanders.
const MAX_REFINED: usize = 3;

impl Detector {
    /// The side at which a face at a gate is found in one pass.
    pub const DEFAULT_SIDE: u32 = 320;

    /// Detects at `first_side` pixels, and retries at other scales only if the largest face is
    /// small or low-scoring, or there is none. Best score first.
    pub fn find_faces(&self, image: &Image, first_side: u32) -> Result<Vec<Face>, ModelError> {
        let shrinkage = |side: u32| (image.longer_side() as f32 / side as f32).max(1.0);
        let mut side = first_side;
        let mut faces = self.detect(image, side, Canvas::Fitted)?;
        let rival_side = largest(&faces) / 2.0;
        let in_doubt =
            (faces.iter()).any(|it| it.score < CONFIDENT_SCORE && it.bounds.side() > rival_side);
        if faces.is_empty() && image.longer_side() > COARSE_SIDE {
            side = COARSE_SIDE;
            faces = self.detect(image, side, Canvas::Fitted)?;
        }
        let mut finest = first_side;
        for closer_side in [Self::DEFAULT_SIDE, FINE_SIDE] {
            let is_tiny = largest(&faces) < MIN_RELIABLE_FACE_SIDE * shrinkage(side);
            let is_wanted = is_tiny || (in_doubt && closer_side == Self::DEFAULT_SIDE);
            if is_wanted && finest < closer_side.min(image.longer_side()) {
                finest = closer_side;
                let closer = self.detect(image, closer_side, Canvas::Fitted)?;
                if !closer.is_empty() {
                    (faces, side) = (closer, closer_side);
                }
            }
        }

        let largest = largest(&faces);
        if largest < SMALL_FACE_SIDE * shrinkage(side) && shrinkage(side) > 1.0 {
            faces.sort_by(|a, b| b.bounds.side().total_cmp(&a.bounds.side()));
            for face in faces.iter_mut().take(MAX_REFINED) {
                if face.bounds.side() > largest / 2.0 {
                    *face = self.refine(image, face, REFINING_SIDE)?;
                }
            }
            faces.sort_by(|a, b| b.score.total_cmp(&a.score));
        }
        Ok(faces)
    }

    /// Detects again in a crop of twice the face's side, shrunk to `detail` pixels, for better
    /// landmarks. Returns the face unchanged if that finds none.
    pub fn refine(&self, image: &Image, face: &Face, detail: u32) -> Result<Face, ModelError> {
        let side = face.bounds.side() * REFINING_MARGIN;
        let [x, y] = (face.bounds.centre()).map(|centre| (centre - side / 2.0).floor().max(0.0));
        let around = image.crop(Rect {
            x,
            y,
            width: side,
            height: side,
        });
        let found = self.detect(&around, detail, Canvas::Fitted)?;
        let same = (found.iter().map(|closer| closer.transformed(1.0, [x, y])))
            .map(|closer| (closer.bounds.iou(&face.bounds), closer))
            .filter(|(overlap, _)| *overlap > MAX_IOU)
            .max_by(|(a, _), (b, _)| a.total_cmp(b));
        Ok(same.map_or(*face, |(_, closer)| closer))
    }
}

fn largest(faces: &[Face]) -> f32 {
    let sides = faces.iter().map(|face| face.bounds.side());
    sides.fold(0.0, f32::max)
}

//! Chooses how closely to look: one cheap pass finds the face at a gate, and more follow only
//! when that face is small or missing.

use super::detect::MAX_OVERLAP;
use super::{Canvas, Detector, Face};
use crate::{Image, ModelError, Rect};

const FIRST_SIDE: u32 = 320;
const CLOSER_SIDE: u32 = 640;
/// For a face that fills the frame, which is too large for the detector at the first side.
const FARTHER_SIDE: u32 = 128;
/// In the detector's pixels. Where the largest face is smaller, one like it may have been missed.
const BARELY_SEEN: f32 = 20.0;
/// In the detector's pixels. The landmarks of a smaller face are too coarse to align it well.
const SMALL: f32 = 48.0;
/// A small face is found again in a square this many times its side, shrunk to `REFINING_SIDE`.
const REFINING_MARGIN: f32 = 2.0;
const REFINING_SIDE: u32 = 160;
/// How many of the largest faces may be found again. The rest are bystanders.
const MAX_REFINED: usize = 3;

impl Detector {
    /// Best score first.
    pub fn find_faces(&self, image: &Image) -> Result<Vec<Face>, ModelError> {
        let shrinkage = |side: u32| (image.longer_side() as f32 / side as f32).max(1.0);
        let mut side = FIRST_SIDE;
        let mut faces = self.detect(image, side, Canvas::Fitted)?;
        if faces.is_empty() && image.longer_side() > FARTHER_SIDE {
            side = FARTHER_SIDE;
            faces = self.detect(image, side, Canvas::Fitted)?;
        }
        if largest(&faces) < BARELY_SEEN * shrinkage(side) && image.longer_side() > FIRST_SIDE {
            let closer = self.detect(image, CLOSER_SIDE, Canvas::Fitted)?;
            if !closer.is_empty() {
                (faces, side) = (closer, CLOSER_SIDE);
            }
        }

        let largest = largest(&faces);
        if largest < SMALL * shrinkage(side) && shrinkage(side) > 1.0 {
            faces.sort_by(|a, b| b.bounds.side().total_cmp(&a.bounds.side()));
            for face in faces.iter_mut().take(MAX_REFINED) {
                if face.bounds.side() > largest / 2.0 {
                    *face = self.refined(image, face)?;
                }
            }
            faces.sort_by(|a, b| b.score.total_cmp(&a.score));
        }
        Ok(faces)
    }

    fn refined(&self, image: &Image, face: &Face) -> Result<Face, ModelError> {
        let side = face.bounds.side() * REFINING_MARGIN;
        let [x, y] = (face.bounds.centre()).map(|centre| (centre - side / 2.0).floor().max(0.0));
        let around = image.crop(Rect {
            x,
            y,
            width: side,
            height: side,
        });
        let found = self.detect(&around, REFINING_SIDE, Canvas::Fitted)?;
        let same = (found.iter().map(|closer| closer.placed(1.0, [x, y])))
            .map(|closer| (closer.bounds.overlap(&face.bounds), closer))
            .filter(|(overlap, _)| *overlap > MAX_OVERLAP)
            .max_by(|(a, _), (b, _)| a.total_cmp(b));
        Ok(same.map_or(*face, |(_, closer)| closer))
    }
}

fn largest(faces: &[Face]) -> f32 {
    let sides = faces.iter().map(|face| face.bounds.side());
    sides.fold(0.0, f32::max)
}

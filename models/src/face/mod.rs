//! Face detection, embedding and liveness: each a network with its pre- and post-processing.

mod align;
mod appearance;
mod detect;
mod embed;
mod liveness;
mod parallax;
mod search;
mod upright;

pub use align::Alignment;
pub use appearance::Appearance;
pub(crate) use detect::Canvas;
pub use detect::Detector;
pub use embed::{Channels, Embedder, EmbedderModel, EmbedderSpec};
pub(crate) use liveness::LivenessModel;
pub use liveness::{Liveness, LivenessNet};

use crate::{Image, ModelError, Rect};

/// The distance between the eyes, in widths of the mouth.
const EYE_TO_MOUTH_WIDTH_RATIO: f32 = 1.2;

/// A face, in pixels of the image that it was found in. Its bounds may pass the image's edge.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Face {
    /// The detector's confidence, from 0.6 to 1.
    pub score: f32,
    pub bounds: Rect,
    /// `[x, y]` of the eyes, the nose's tip and the mouth's corners, each pair from the image's left.
    pub landmarks: [[f32; 2]; 5],
}

impl Face {
    /// How far the nose lies to the image's right of the eyes and the mouth, as a share of the distance
    /// between the eyes: 0 is frontal. Stretching or shearing the picture does not change it.
    pub fn yaw(&self) -> f32 {
        let [left_eye, right_eye, nose, left_lip, right_lip] = self.landmarks;
        let eyes = [0, 1].map(|i| left_eye[i].midpoint(right_eye[i]));
        let down = [0, 1].map(|i| left_lip[i].midpoint(right_lip[i]) - eyes[i]);
        let across = [0, 1].map(|i| {
            (right_eye[i] - left_eye[i])
                .midpoint((right_lip[i] - left_lip[i]) * EYE_TO_MOUTH_WIDTH_RATIO)
        });
        let from_midline = |[x, y]: [f32; 2]| x * down[1] - y * down[0];
        from_midline([nose[0] - eyes[0], nose[1] - eyes[1]]) / from_midline(across).max(1.0)
    }

    fn is_finite(&self) -> bool {
        let b = self.bounds;
        let bounds = [b.x, b.y, b.width, b.height, b.width * b.height];
        (bounds.iter().chain(self.landmarks.as_flattened())).all(|n| n.is_finite())
    }

    /// Rejects a face outside this image. Its crop would be blank, and all blank crops match.
    fn check(&self, image: &Image) -> Result<(), ModelError> {
        let (width, height) = (image.width() as f32, image.height() as f32);
        let inside = |&[x, y]: &[f32; 2]| (0.0..width).contains(&x) && (0.0..height).contains(&y);
        let b = self.bounds;
        let usable = self.is_finite()
            && b.width.min(b.height) >= 1.0
            && b.x < width
            && b.y < height
            && (b.x + b.width).min(b.y + b.height) > 0.0
            && self.landmarks.iter().any(inside);
        usable.then_some(()).ok_or(ModelError::UnusableFace)
    }

    /// The same face in a picture that is `scale` times larger, where this one starts at `origin`.
    pub fn transformed(&self, scale: f32, origin: [f32; 2]) -> Self {
        let place = |[x, y]: [f32; 2]| [x * scale + origin[0], y * scale + origin[1]];
        let [x, y] = place([self.bounds.x, self.bounds.y]);
        Self {
            score: self.score,
            bounds: Rect {
                x,
                y,
                width: self.bounds.width * scale,
                height: self.bounds.height * scale,
            },
            landmarks: self.landmarks.map(place),
        }
    }
}

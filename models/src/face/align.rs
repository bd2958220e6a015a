//! Rotates, scales and shifts a face so that its landmarks fall where an embedder expects them.

use crate::{Face, Image, ModelError};

/// If the crop spans fewer source pixels than this, the landmarks have collapsed to a point.
const MIN_SOURCE_SIDE: f64 = 4.0;

/// The layout of landmarks that an embedder was trained on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alignment {
    /// Used by ArcFace, MobileFaceNet, SFace and most other embedders.
    ArcFace,
    /// Used by Intel's `face-reidentification-retail-0095`.
    Intel,
}

impl Alignment {
    /// The input's height and width, for a model that leaves them open.
    pub(super) fn default_size(self) -> [usize; 2] {
        match self {
            Self::ArcFace => [112; 2],
            Self::Intel => [128; 2],
        }
    }

    /// The target landmark positions. A non-square crop is trimmed or extended on both sides.
    fn template(self, [height, width]: [usize; 2]) -> [[f64; 2]; 5] {
        let (side, points) = match self {
            Self::ArcFace => (
                112.0,
                [
                    [38.2946, 51.6963],
                    [73.5318, 51.5014],
                    [56.0252, 71.7366],
                    [41.5493, 92.3655],
                    [70.7299, 92.2041],
                ],
            ),
            Self::Intel => (
                1.0,
                [
                    [0.31556875, 0.46157411],
                    [0.68262292, 0.46157411],
                    [0.5002625, 0.64050536],
                    [0.34947188, 0.82469196],
                    [0.65343646, 0.82469196],
                ],
            ),
        };
        let (scale, shift) = (height as f64 / side, (width as f64 - height as f64) / 2.0);
        points.map(|[x, y]| [x * scale + shift, y * scale])
    }

    /// The face as a picture of this height and width.
    pub(super) fn crop(
        self,
        image: &Image,
        face: &Face,
        size: [usize; 2],
    ) -> Result<Image, ModelError> {
        Ok(image.sample(size, self.source_transform(image, face, size)?))
    }

    /// Maps each `[x, y]` of the aligned crop to a point in the source image.
    pub(super) fn source_transform(
        self,
        image: &Image,
        face: &Face,
        size: [usize; 2],
    ) -> Result<impl Fn([f32; 2]) -> [f32; 2], ModelError> {
        face.check(image)?;
        let (from_centre, from) = centred(face.landmarks.map(|point| point.map(f64::from)));
        let (to_centre, to) = centred(self.template(size));

        // The least-squares rotation and scale from image to crop, as one complex number.
        let (mut real, mut imaginary, mut spread) = (0.0, 0.0, 0.0);
        for ([x, y], [u, v]) in from.into_iter().zip(to) {
            real += x * u + y * v;
            imaginary += x * v - y * u;
            spread += x * x + y * y;
        }
        // Sampling needs its inverse.
        let inverse = spread / (real * real + imaginary * imaginary);
        let (cos, sin) = (real * inverse, -imaginary * inverse);
        let source_side = cos.hypot(sin) * size[0] as f64;
        if !(MIN_SOURCE_SIDE..=8.0 * f64::from(image.longer_side())).contains(&source_side) {
            return Err(ModelError::UnusableFace);
        }
        let [u, v] = to_centre;
        let left = (from_centre[0] - cos * u + sin * v) as f32;
        let top = (from_centre[1] - sin * u - cos * v) as f32;
        let (cos, sin) = (cos as f32, sin as f32);
        Ok(move |[u, v]: [f32; 2]| [cos * u - sin * v + left, sin * u + cos * v + top])
    }
}

/// The mean of the points, and each point less that mean.
fn centred(points: [[f64; 2]; 5]) -> ([f64; 2], [[f64; 2]; 5]) {
    let mean = [0, 1].map(|axis| points.iter().map(|point| point[axis]).sum::<f64>() / 5.0);
    (mean, points.map(|[x, y]| [x - mean[0], y - mean[1]]))
}

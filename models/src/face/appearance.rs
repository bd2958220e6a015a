//! Measures the light, focus and pose of a face, with no network.

use super::{Alignment, Face};
use crate::{Image, ModelError};

/// The face is aligned at twice this side and halved, which averages away most of a sensor's noise.
const SIDE: usize = 56;
/// From the brows to the mouth, and from cheek to cheek: no hair and no background.
const COLUMNS: std::ops::Range<usize> = 14..42;
const ROWS: std::ops::Range<usize> = 19..51;
/// The scene is sampled on a grid of this side, across `SCENE_FACES` sides of the face.
const SCENE_GRID: usize = 16;
const SCENE_FACES: f32 = 2.5;
const WHITE: f32 = 245.0;

/// Levels run from 0 to 255.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Appearance {
    /// The face's mean level.
    pub brightness: f32,
    /// The standard deviation of its levels.
    pub contrast: f32,
    /// The fraction of its pixels that are clipped to white.
    pub overexposed: f32,
    /// The 75th percentile of brightness in the scene around it.
    pub background_brightness: f32,
    /// Its fine detail as a share of its contrast, whatever its size and light.
    pub sharpness: f32,
    /// How far the nose lies to one side of the eyes and the mouth, as a share of the distance
    /// between those: 0 is frontal.
    pub head_turn: f32,
}

impl Appearance {
    pub fn from_face(image: &Image, face: &Face) -> Result<Self, ModelError> {
        let source = Alignment::ArcFace.source_transform(image, face, [2 * SIDE; 2])?;
        // Sample only the measured area, plus a one-pixel border for the Laplacian.
        let (top, left) = (ROWS.start - 1, COLUMNS.start - 1);
        let [height, width] = [ROWS, COLUMNS].map(|span| 2 * (span.len() + 2));
        let part = image.sample([height, width], |[x, y]| {
            source([x + 2.0 * left as f32, y + 2.0 * top as f32])
        });
        let pixels = part.rgb().as_chunks::<3>().0;
        let mut levels = [[0.0; SIDE]; SIDE];
        for (y, row) in levels[top..=ROWS.end].iter_mut().enumerate() {
            for (x, level) in row[left..=COLUMNS.end].iter_mut().enumerate() {
                let first = 2 * (y * width + x);
                let four = [0, 1, width, width + 1].map(|corner| luma(pixels[first + corner]));
                *level = four.iter().sum::<f32>() / 4.0;
            }
        }
        let mean = |of: &dyn Fn(usize, usize) -> f32| {
            let all = ROWS.flat_map(|y| COLUMNS.map(move |x| of(y, x)));
            all.sum::<f32>() / (ROWS.len() * COLUMNS.len()) as f32
        };
        let brightness = mean(&|y, x| levels[y][x]);
        let contrast = mean(&|y, x| (levels[y][x] - brightness).powi(2)).sqrt();
        let across = mean(&|y, x| (levels[y][x - 1] + levels[y][x + 1] - 2.0 * levels[y][x]).abs());
        let down = mean(&|y, x| (levels[y - 1][x] + levels[y + 1][x] - 2.0 * levels[y][x]).abs());
        Ok(Self {
            brightness,
            contrast,
            overexposed: mean(&|y, x| f32::from(levels[y][x] >= WHITE)),
            background_brightness: background_brightness(image, face),
            sharpness: across.midpoint(down) / contrast.max(1.0),
            head_turn: head_turn(face),
        })
    }
}

pub(super) fn luma([red, green, blue]: [u8; 3]) -> f32 {
    0.299 * f32::from(red) + 0.587 * f32::from(green) + 0.114 * f32::from(blue)
}

fn background_brightness(image: &Image, face: &Face) -> f32 {
    let (centre, span) = (face.bounds.centre(), face.bounds.side() * SCENE_FACES);
    let last = [image.width(), image.height()].map(|length| (length - 1) as f32);
    let scene = image.sample([SCENE_GRID; 2], |point| {
        let offset = |axis: usize| ((point[axis] + 0.5) / SCENE_GRID as f32 - 0.5) * span;
        [0, 1].map(|axis| (centre[axis] + offset(axis)).clamp(0.0, last[axis]))
    });
    let pixels = scene.rgb().as_chunks::<3>().0;
    let mut levels: Vec<f32> = pixels.iter().copied().map(luma).collect();
    let quarter = levels.len() * 3 / 4;
    *levels.select_nth_unstable_by(quarter, f32::total_cmp).1
}

fn head_turn(face: &Face) -> f32 {
    let [left_eye, right_eye, nose, left_lip, right_lip] = face.landmarks;
    let between = |a: [f32; 2], b: [f32; 2]| [a[0].midpoint(b[0]), a[1].midpoint(b[1])];
    let (eyes, mouth) = (between(left_eye, right_eye), between(left_lip, right_lip));
    let [[ax, ay], [nx, ny]] = [mouth, nose].map(|[x, y]| [x - eyes[0], y - eyes[1]]);
    (ax * ny - ay * nx).abs() / (ax * ax + ay * ay).max(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Rect;

    fn measure(nose: f32, colour: fn(usize, usize) -> [u8; 3]) -> Appearance {
        let face = Face {
            score: 1.0,
            bounds: Rect {
                x: 110.0,
                y: 110.0,
                width: 80.0,
                height: 90.0,
            },
            landmarks: [
                [132.0, 140.0],
                [168.0, 140.0],
                [nose, 160.0],
                [135.0, 180.0],
                [165.0, 180.0],
            ],
        };
        Appearance::from_face(&Image::from_fn([300; 2], colour), &face).unwrap()
    }

    #[test]
    fn each_measure_follows_its_own_cause() {
        let white = measure(150.0, |_, _| [255; 3]);
        assert_eq!((white.overexposed, white.head_turn), (1.0, 0.0));
        assert!(white.contrast < 0.1 && white.sharpness < 0.01);
        assert_eq!(measure(130.0, |_, _| [0; 3]).head_turn, 0.5);

        let backlit = measure(150.0, |x, _| {
            [if x.abs_diff(150) < 45 { 20 } else { 240 }; 3]
        });
        assert_eq!(backlit.brightness.round(), 20.0);
        assert_eq!(backlit.background_brightness.round(), 240.0);

        let fine = measure(150.0, |x, y| [((x / 4 + y / 4) % 2 * 200) as u8; 3]);
        let dim = measure(150.0, |x, y| [((x / 4 + y / 4) % 2 * 40) as u8; 3]);
        let smooth = measure(150.0, |x, _| [(x / 2) as u8; 3]);
        assert!((fine.sharpness / dim.sharpness - 1.0).abs() < 0.05);
        assert!(fine.sharpness > 20.0 * smooth.sharpness);
    }
}

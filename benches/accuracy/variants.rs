//! Synthetic image faults and scenes, made from the test photos.

use benches::LIMITS;
use bytes::Bytes;
use menshen_recognition::{FrameScorer, Image, Rect};
use menshen_runtime::timings::Timings;

#[derive(Debug, Clone, Copy)]
pub enum Variant {
    /// The next frame of a burst: turned by these degrees, a little nearer, and with new noise.
    Moved(f32),
    /// Out of focus: two passes of a box blur with this radius in pixels.
    Blurred(usize),
    /// Brightness is multiplied by this.
    Exposed(f32),
    /// The head's brightness is multiplied by this, with flare from a bright background.
    Backlit(f32),
    /// A plain mask from the bridge of the nose to the chin.
    Masked,
}

/// The amplitude of sensor noise, in pixel levels.
const NOISE: f32 = 4.0;

impl Variant {
    pub fn of(self, scout: &FrameScorer, photo: &[u8], seed: usize) -> Bytes {
        let image = Image::decode(photo, LIMITS).expect("a shared photo");
        let seen = scout
            .score(&image, None, &mut Timings::start())
            .ok()
            .flatten();
        jpeg(&self.paint(&image, seen.expect("a face").bounds, seed as u64))
    }

    fn paint(self, image: &Image, bounds: Rect, seed: u64) -> Image {
        let (width, height) = (image.width() as usize, image.height() as usize);
        let mut levels: Vec<f32> = image.rgb().iter().copied().map(f32::from).collect();
        let [cx, cy] = bounds.centre();
        let mut paint = |colour: &dyn Fn(f32, f32, usize, f32) -> f32| {
            for (i, level) in levels.iter_mut().enumerate() {
                *level = colour(
                    (i / 3 % width) as f32,
                    (i / 3 / width) as f32,
                    i % 3,
                    *level,
                );
            }
        };
        match self {
            Self::Moved(degrees) => {
                let (sin, cos) = degrees.to_radians().sin_cos();
                paint(&|x, y, channel, _| {
                    let (dx, dy) = ((x - cx) * 0.95, (y - cy) * 0.95);
                    let from = [cx + cos * dx - sin * dy, cy + sin * dx + cos * dy];
                    between_pixels(image, from, channel)
                });
            }
            Self::Blurred(radius) => {
                for (step, length) in [(3, width), (3 * width, height)].repeat(2) {
                    levels = box_blur(&levels, step, length, radius);
                }
            }
            Self::Exposed(gain) => paint(&|_, _, _, level| level * gain),
            Self::Backlit(gain) => paint(&|x, y, _, level| {
                let out = ((x - cx) / bounds.width).hypot((y - cy) / bounds.height);
                let scene = ((out - 0.6) / 0.15).clamp(0.0, 1.0);
                (level * gain + 15.0) * (1.0 - scene) + (200.0 + level / 3.0) * scene
            }),
            Self::Masked => {
                paint(&|x, y, channel, level| {
                    let out = ((x - cx) / bounds.width).hypot((y - cy) / bounds.height);
                    let covered = out < 0.52 && y > cy + (x - cx).abs() / 5.0;
                    if covered {
                        [165.0, 200.0, 225.0][channel]
                    } else {
                        level
                    }
                });
            }
        }
        let mut rng = fastrand::Rng::with_seed(seed);
        let noisy = |level: f32| (level + (rng.f32() - 0.5) * 2.0 * NOISE + 0.5) as u8;
        let rgb = levels.into_iter().map(noisy).collect();
        Image::from_rgb(image.width(), image.height(), rgb).expect("the size is unchanged")
    }
}

/// A frame of this width and height, with the photo enlarged in its middle and grey around it.
pub fn scene(photo: &[u8], [width, height]: [u32; 2], scale: f32) -> Bytes {
    let image = Image::decode(photo, LIMITS).expect("a shared photo");
    let side = image.width() as f32;
    let pixel = |at: u32| {
        let from = [(at % width, width), (at / width, height)]
            .map(|(at, length)| (at as f32 - length as f32 / 2.0) / scale + side / 2.0);
        match from.iter().all(|at| (0.0..side).contains(at)) {
            true => [0, 1, 2].map(|channel| between_pixels(&image, from, channel) as u8),
            false => [128; 3],
        }
    };
    let rgb = (0..width * height).flat_map(pixel).collect();
    jpeg(&Image::from_rgb(width, height, rgb).expect("the size is right"))
}

fn jpeg(image: &Image) -> Bytes {
    image
        .encode_jpeg(85)
        .expect("any picture can be a JPEG")
        .into()
}

fn between_pixels(image: &Image, [x, y]: [f32; 2], channel: usize) -> f32 {
    let x = x.clamp(0.0, image.width() as f32 - 1.001);
    let y = y.clamp(0.0, image.height() as f32 - 1.001);
    let at = |x: usize, y: usize| image.rgb()[(y * image.width() as usize + x) * 3 + channel];
    let row = |y| {
        let (left, right) = (at(x as usize, y), at(x as usize + 1, y));
        f32::from(left) * (1.0 - x.fract()) + f32::from(right) * x.fract()
    };
    row(y as usize) * (1.0 - y.fract()) + row(y as usize + 1) * y.fract()
}

/// Blurs along one axis, which has stride `step` and is `length` long.
fn box_blur(levels: &[f32], step: usize, length: usize, radius: usize) -> Vec<f32> {
    let mean = |i: usize| {
        let at = i / step % length;
        let near = at.saturating_sub(radius)..length.min(at + radius + 1);
        let sum: f32 = (near.clone().map(|k| levels[i - at * step + k * step])).sum();
        sum / near.len() as f32
    };
    (0..levels.len()).map(mean).collect()
}

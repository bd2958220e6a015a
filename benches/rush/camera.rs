//! Generates a gate camera's JPEG frames: a real photo placed in a synthetic lobby.

use std::sync::LazyLock;

use anyhow::Result;
use benches::{LIMITS, read};
use bytes::Bytes;
use fastrand::Rng;
use models::{Image, Rect};

use crate::pulse::Approach;

pub const FULL_HD: [usize; 2] = [1920, 1080];
pub const VGA: [usize; 2] = [640, 480];
const QUALITY: u8 = 85;
/// The background's size. Each frame shows a different part of it.
const LOBBY: [usize; 2] = [2560, 1440];
/// The amplitude of sensor noise, in pixel levels.
const GRAIN: i32 = 3;

/// Textured colour panels, which give a JPEG about the size of a real room's.
static SCENE: LazyLock<Image> = LazyLock::new(|| {
    let (mut rng, [width, height]) = (Rng::with_seed(1), LOBBY);
    let mut rgb = vec![140; width * height * 3];
    for _ in 0..150 {
        let (left, top) = (rng.usize(..width), rng.usize(..height));
        let (right, bottom) = (left + rng.usize(8..500), top + rng.usize(8..500));
        let grey = rng.u8(70..170);
        let colour = [(); 3].map(|()| grey + rng.u8(..30));
        for row in rgb.chunks_mut(width * 3).take(bottom).skip(top) {
            let pixels = row.chunks_mut(3).take(right).skip(left);
            pixels.for_each(|pixel| pixel.copy_from_slice(&colour));
        }
    }
    let texture: Vec<i32> = (0..width * height / 64).map(|_| rng.i32(-3..=3)).collect();
    for (i, pixel) in rgb.chunks_mut(3).enumerate() {
        let patch = i / width / 8 * (width / 8) + i % width / 8;
        let change = (texture[patch] + rng.i32(-GRAIN..=GRAIN)) as i8;
        pixel
            .iter_mut()
            .for_each(|b| *b = b.saturating_add_signed(change));
    }
    Image::from_rgb(width as u32, height as u32, rgb).expect("the sizes agree")
});

/// Deterministic. The position, size, exposure and noise differ from frame to frame.
pub fn frame(approach: &Approach, index: usize, [width, height]: [usize; 2]) -> Result<Bytes> {
    let mut rng = Rng::with_seed(approach.seed.wrapping_add(index as u64));
    let window = SCENE.crop(Rect {
        x: rng.usize(..LOBBY[0] - width) as f32,
        y: rng.usize(..LOBBY[1] - height) as f32,
        width: width as f32,
        height: height as f32,
    });
    let mut rgb = window.rgb().to_vec();

    let photo = Image::decode(&read(&approach.photo)?, LIMITS)?;
    let side = (height as f32 * (0.5 + 0.1 * rng.f32())) as usize;
    let mut place = |length: usize| (length - side) / 2 - height / 10 + rng.usize(..height / 5);
    let (left, top) = (place(width), place(height));
    let exposure = 0.92 + 0.16 * rng.f32();
    for (y, row) in rgb.chunks_mut(width * 3).skip(top).take(side).enumerate() {
        for (x, pixel) in row[left * 3..].chunks_mut(3).take(side).enumerate() {
            let at = [x, y].map(|n| n as f32 / side as f32);
            // An upright oval with a soft edge, since a hard one looks like a photo held up.
            let out = ((at[0] - 0.5).powi(2) * 5.5 + (at[1] - 0.5).powi(2) * 4.0).sqrt();
            let share = ((1.0 - out) * 4.0).min(1.0);
            if share > 0.0 {
                let noise = rng.i32(-GRAIN..=GRAIN) as f32;
                for (byte, value) in pixel.iter_mut().zip(colour_at(&photo, at)) {
                    let behind = f32::from(*byte);
                    *byte = (behind + (value * exposure + noise - behind) * share) as u8;
                }
            }
        }
    }
    let frame = Image::from_rgb(width as u32, height as u32, rgb)?;
    Ok(frame.encode_jpeg(QUALITY)?.into())
}

/// `at` is in fractions of the photo, from 0 to under 1.
fn colour_at(photo: &Image, at: [f32; 2]) -> [f32; 3] {
    let (width, height) = (photo.width() as usize, photo.height() as usize);
    let (x, y) = (at[0] * (width - 1) as f32, at[1] * (height - 1) as f32);
    let (across, down) = (x - (x as usize) as f32, y - (y as usize) as f32);
    let pixels = &photo.rgb()[(y as usize * width + x as usize) * 3..];
    let between =
        |i: usize| f32::from(pixels[i]) * (1.0 - across) + f32::from(pixels[i + 3]) * across;
    [0, 1, 2].map(|i| between(i) * (1.0 - down) + between(i + width * 3) * down)
}

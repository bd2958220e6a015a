//! Makes a new picture from points of another, by bilinear interpolation to a 256th of a pixel.

use super::Image;
use crate::buffer::Buffer;
use crate::kernels::vectorised;

/// Far outside any picture, and small enough for fixed point.
const MAX_COORDINATE: f32 = 1e6;

impl Image {
    /// `source` gives the point of this picture for each `[x, y]` of the new one. Whole numbers
    /// are pixel centres, and all is black outside.
    pub(crate) fn sample(
        &self,
        [height, width]: [usize; 2],
        source: impl Fn([f32; 2]) -> [f32; 2],
    ) -> Self {
        // One spare byte, because each pixel is written as four bytes.
        let mut rgb = Buffer::zeroed(height * width * 3 + 1);
        let [mut xs, mut ys] = [(); 2].map(|()| vec![0; width]);
        let [mut above, mut below] = [(); 2].map(|()| vec![0; width]);
        let mut mixed = vec![0; width];
        // Each pass over a row does one thing, so that all but the fetching vectorises.
        vectorised(
            #[inline(always)]
            || {
                let (xs, ys, mixed) = (&mut xs[..width], &mut ys[..width], &mut mixed[..width]);
                let (above, below) = (&mut above[..width], &mut below[..width]);
                for row in 0..height {
                    for i in 0..width {
                        let [x, y] = source([i as i32 as f32, row as i32 as f32]);
                        (xs[i], ys[i]) = (fixed_point(x), fixed_point(y));
                    }
                    for i in 0..width {
                        (above[i], below[i]) = self.pairs(xs[i] >> 8, ys[i] >> 8);
                    }
                    for i in 0..width {
                        mixed[i] = interpolate(above[i], below[i], xs[i], ys[i]);
                    }
                    let row = &mut rgb[row * width * 3..][..width * 3 + 1];
                    for (i, pixel) in mixed.iter().enumerate() {
                        row[i * 3..i * 3 + 4].copy_from_slice(&pixel.to_le_bytes());
                    }
                }
            },
        );
        rgb.truncate(height * width * 3);
        Self {
            width: width as u32,
            height: height as u32,
            rgb,
        }
    }

    /// The pixel and its right-hand neighbour as the low six bytes, and the two below them.
    #[inline(always)]
    fn pairs(&self, x: i32, y: i32) -> (u64, u64) {
        let row_bytes = self.width as usize * 3;
        if (x as u32) < self.width - 1
            && (y as u32) < self.height
            && let Some(rest) = self.rgb.get(y as usize * row_bytes + x as usize * 3..)
            && let Some(below) = rest.get(row_bytes..).and_then(<[u8]>::first_chunk)
            && let Some(above) = rest.first_chunk()
        {
            return (u64::from_le_bytes(*above), u64::from_le_bytes(*below));
        }
        (self.pair_at_edge(x, y), self.pair_at_edge(x, y + 1))
    }

    #[cold]
    fn pair_at_edge(&self, x: i32, y: i32) -> u64 {
        let mut bytes = [0; 8];
        for (x, pixel) in (x..).zip(bytes.chunks_exact_mut(3)) {
            if (x as u32) < self.width && (y as u32) < self.height {
                let index = y as usize * self.width as usize + x as usize;
                pixel.copy_from_slice(&self.rgb[index * 3..][..3]);
            }
        }
        u64::from_le_bytes(bytes)
    }
}

/// The pixel between two pairs, at the fractions of `x` and `y`, as the low three bytes.
#[inline(always)]
fn interpolate(above: u64, below: u64, x: i32, y: i32) -> u32 {
    const EVEN_BYTES: u32 = 0x00ff_00ff;
    let between = |a: u32, b: u32, at: i32| {
        let share = at as u32 & 0xff;
        (a.wrapping_mul(256 - share)).wrapping_add(b.wrapping_mul(share))
    };
    // A channel's two rows are mixed across in one go, each in its own half of the number.
    let channel = |c: u32| {
        let column =
            |at: u32| ((above >> at) as u32 & 0xff | ((below >> at) as u32) << 16) & EVEN_BYTES;
        let rows = between(column(8 * c), column(8 * c + 24), x);
        between(rows & 0xffff, rows >> 16, y).wrapping_add(0x8000) >> 16 << (8 * c)
    };
    channel(0) | channel(1) | channel(2)
}

/// Rounds to 256ths by adding a number so large that only they fit in what is left of the
/// mantissa. Unlike a cast this vectorises.
#[inline(always)]
fn fixed_point(coordinate: f32) -> i32 {
    const SHIFT: f64 = (3u64 << 43) as f64;
    (f64::from(coordinate.clamp(-MAX_COORDINATE, MAX_COORDINATE)) + SHIFT).to_bits() as i32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_point_is_the_weighted_mean_of_its_four_neighbours_and_black_outside() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..3000 {
            let (width, height) = (rng.u32(1..6), rng.u32(1..6));
            let rgb = (0..width * height * 3).map(|_| rng.u8(..)).collect();
            let image = Image::from_rgb(width, height, rgb).unwrap();
            let [x, y] = [(); 2].map(|()| rng.f32() * 8.0 - 2.0);

            let found = image.sample([1, 1], |_| [x, y]);

            let share = |pixel: usize, at: f32| (1.0 - (pixel as f32 - at).abs()).max(0.0);
            let mut expected = [0.0; 3];
            for (j, row) in image.rows().enumerate() {
                for (i, &byte) in row.iter().enumerate() {
                    expected[i % 3] += f32::from(byte) * share(i / 3, x) * share(j, y);
                }
            }
            for (&found, expected) in found.rgb.iter().zip(expected) {
                assert!((f32::from(found) - expected).abs() < 1.5, "at {x}, {y}");
            }
        }
    }
}

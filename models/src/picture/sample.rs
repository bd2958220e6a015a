//! Makes a new picture from points of another, by bilinear interpolation to a 256th of a pixel.

use super::Image;

/// Far outside any picture, and small enough for fixed point.
const FAR: f32 = 1e6;

impl Image {
    /// `source` gives the point of this picture for each `[x, y]` of the new one. Whole numbers
    /// are pixel centres, and all is black outside.
    pub(crate) fn sample(
        &self,
        [height, width]: [usize; 2],
        source: impl Fn([f32; 2]) -> [f32; 2],
    ) -> Self {
        let mut pixels = Vec::with_capacity(height * width);
        let mut points = vec![[0; 2]; width];
        for y in 0..height as i32 {
            // A pass of its own, so that it vectorises.
            for (x, point) in (0..width as i32).zip(&mut points) {
                *point = source([x as f32, y as f32]).map(fixed_point);
            }
            pixels.extend(points.iter().map(|&point| self.at(point)));
        }
        Self {
            width: width as u32,
            height: height as u32,
            rgb: pixels.into_flattened(),
        }
    }

    #[inline(always)]
    fn at(&self, [x, y]: [i32; 2]) -> [u8; 3] {
        const EVEN_BYTES: u64 = 0x00ff_00ff_00ff_00ff;
        let (above, below) = self.pairs(x >> 8, y >> 8);
        let mix = |a: u64, b: u64, at: i32| {
            let share = (at & 0xff) as u64;
            (a.wrapping_mul(256 - share)).wrapping_add(b.wrapping_mul(share))
        };
        // Six bytes are mixed downwards in two multiplications, each in a 16-bit lane.
        let lanes = [0, 8].map(|s| mix((above >> s) & EVEN_BYTES, (below >> s) & EVEN_BYTES, y));
        let lane = |byte: usize| (lanes[byte % 2] >> (byte / 2 * 16)) & 0xffff;
        [0, 1, 2].map(|c| ((mix(lane(c), lane(c + 3), x) + 0x8000) >> 16) as u8)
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

/// Rounds to 256ths by adding a number so large that only they fit in what is left of the
/// mantissa. Unlike a cast this vectorises.
#[inline(always)]
fn fixed_point(coordinate: f32) -> i32 {
    const SHIFT: f64 = (3u64 << 43) as f64;
    (f64::from(coordinate.clamp(-FAR, FAR)) + SHIFT).to_bits() as i32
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

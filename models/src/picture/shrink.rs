//! Shrinks a picture by averaging the area under each new pixel, as OpenCV's `INTER_AREA` does.
//!
//! Weights are in 256ths, so a weighted sum of bytes fits 16 bits. Rows are summed first, which
//! vectorises and leaves the slower pass along a row less to do.

use super::Image;
use crate::buffer::Buffer;
use crate::kernels::vectorised;

impl Image {
    /// Fits the picture into a square of this side, keeping its proportions. Never enlarges.
    pub fn shrink_to(&self, side: u32) -> Self {
        if self.longer_side() <= side {
            return self.clone();
        }
        let factor = f64::from(side) / f64::from(self.longer_side());
        let scaled = |length: u32| ((f64::from(length) * factor).round_ties_even() as u32).max(1);
        let (width, height) = (scaled(self.width), scaled(self.height));
        let factor = self.width / width;
        let is_whole = (width * factor, height * factor) == (self.width, self.height);
        let rgb = vectorised(
            #[inline(always)]
            || match factor {
                2..=MAX_INTEGER_FACTOR if is_whole => self.block_means(factor as usize),
                _ => self.area_means(width, height),
            },
        );
        Self { width, height, rgb }
    }

    /// The fast path for integer factors, which common camera sizes give. All weights are equal, so
    /// row sums are computed with SIMD at every pixel, and the needed ones picked out.
    #[inline(always)]
    fn block_means(&self, factor: usize) -> Buffer {
        let row_bytes = self.width as usize * 3;
        let (new_row_bytes, area) = (row_bytes / factor, (factor * factor) as u16);
        let share = 0x1_0000u32.div_ceil(area.into()) as u16;
        // One spare byte, because each pixel is written as four bytes.
        let mut rgb = Buffer::zeroed(self.rgb.len() / usize::from(area) + 1);
        let mut means = vec![0; row_bytes];
        let mut columns = vec![0u16; row_bytes];
        let mut blocks = vec![0u16; row_bytes];
        for (y, rows) in self.rgb.chunks_exact(row_bytes * factor).enumerate() {
            let (first, rest) = rows.split_at(row_bytes);
            for ((sum, &a), &b) in columns.iter_mut().zip(first).zip(rest) {
                *sum = u16::from(a) + u16::from(b);
            }
            for row in rest.chunks_exact(row_bytes).skip(1) {
                for (sum, &byte) in columns.iter_mut().zip(row) {
                    *sum = sum.wrapping_add(byte.into());
                }
            }
            for ((sum, &a), &b) in blocks.iter_mut().zip(&columns).zip(&columns[3..]) {
                *sum = a.wrapping_add(b).wrapping_add(area / 2);
            }
            for x in 2..factor {
                for (sum, &column) in blocks.iter_mut().zip(&columns[x * 3..]) {
                    *sum = sum.wrapping_add(column);
                }
            }
            for (mean, &sum) in means.iter_mut().zip(&blocks) {
                *mean = ((u32::from(sum) * u32::from(share)) >> 16) as u8;
            }
            let row = &mut rgb[y * new_row_bytes..][..new_row_bytes + 1];
            for (x, block) in means.chunks_exact(factor * 3).enumerate() {
                row[x * 3..x * 3 + 4].copy_from_slice(&block[..4]);
            }
        }
        rgb.truncate(rgb.len() - 1);
        rgb
    }

    #[inline(always)]
    fn area_means(&self, width: u32, height: u32) -> Buffer {
        let rows = Coverage::new(self.height, height);
        let columns = Coverage::new(self.width, width);
        let (row_bytes, new_row_bytes) = (self.width as usize * 3, width as usize * 3);
        // Both have a spare element, because each pixel is moved as four lanes.
        let mut summed = vec![0; row_bytes + 1];
        let mut narrowed = vec![0; new_row_bytes + 1];
        let mut rgb = Buffer::zeroed(new_row_bytes * height as usize);
        for ((first, weights), new_row) in rows.spans(rows.taps).zip(rgb.chunks_mut(new_row_bytes))
        {
            let sources = self.rgb[first * row_bytes..].chunks_exact(row_bytes);
            summed.fill(HALF);
            for (row, &weight) in sources.zip(weights).filter(|(_, weight)| **weight > 0) {
                for (sum, &byte) in summed.iter_mut().zip(row) {
                    *sum = sum.wrapping_add(u16::from(byte).wrapping_mul(weight));
                }
            }
            // The usual counts get loops of their own, which unroll.
            match columns.taps {
                2 => columns.narrow(2, &summed, &mut narrowed),
                3 => columns.narrow(3, &summed, &mut narrowed),
                4 => columns.narrow(4, &summed, &mut narrowed),
                taps => columns.narrow(taps, &summed, &mut narrowed),
            }
            for (byte, sum) in new_row.iter_mut().zip(&narrowed) {
                *byte = (sum >> 8) as u8;
            }
        }
        rgb
    }
}

/// Up to here, multiplying by a 16-bit reciprocal cannot round white past 255.
const MAX_INTEGER_FACTOR: u32 = 8;
/// Added to a sum so that dropping its low byte rounds it.
const HALF: u16 = 128;

/// For each new pixel along an axis: the first old pixel under it, and `taps` weights from there.
struct Coverage {
    taps: usize,
    firsts: Vec<usize>,
    weights: Vec<u16>,
}

impl Coverage {
    fn new(from: u32, to: u32) -> Self {
        // In units where an old pixel is `to` long, and a new one `from`.
        let (from, to) = (u64::from(from), u64::from(to));
        let touched = |new: u64| ((new + 1) * from).div_ceil(to) - new * from / to;
        let taps = (0..to).map(touched).max().unwrap_or(1);
        let mut coverage = Self {
            taps: taps as usize,
            firsts: Vec::new(),
            weights: Vec::new(),
        };
        for start in (0..to).map(|new| new * from) {
            let first = (start / to).min(from - taps);
            // Rounding the running total, not each weight, makes the weights add up to one.
            let before =
                |old: u64| ((old * to).saturating_sub(start).min(from) * 256 + from / 2) / from;
            let weights = (first..first + taps).map(|old| (before(old + 1) - before(old)) as u16);
            coverage.weights.extend(weights);
            coverage.firsts.push(first as usize);
        }
        coverage
    }

    #[inline(always)]
    fn spans(&self, taps: usize) -> impl Iterator<Item = (usize, &[u16])> {
        (self.firsts.iter().copied()).zip(self.weights.chunks_exact(taps))
    }

    /// Sums along one row, with a pixel's channels side by side in the lanes of one integer.
    #[inline(always)]
    fn narrow(&self, taps: usize, summed: &[u16], narrowed: &mut [u16]) {
        const LANES: u64 = 0x0001_0001_0001_0001;
        let mut at = 0usize;
        for (first, weights) in self.spans(taps) {
            let pixels = &summed[first.wrapping_mul(3)..][..taps * 3 + 1];
            let mut sum = LANES * u64::from(HALF);
            for tap in 0..taps {
                let lane = |i: usize| u64::from(pixels[tap * 3 + i]) << (16 * i);
                let bytes = ((lane(0) | lane(1) | lane(2) | lane(3)) >> 8) & (LANES * 0xff);
                sum = sum.wrapping_add(bytes.wrapping_mul(weights[tap].into()));
            }
            narrowed[at..][..4].copy_from_slice(&[0, 16, 32, 48].map(|bits| (sum >> bits) as u16));
            at = at.wrapping_add(3);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The exact mean of one channel under a new pixel.
    fn area_mean(old: &Image, new: &Image, [x, y, channel]: [usize; 3]) -> f64 {
        let share = |old: usize, new: usize, scale: f64| {
            let (start, end) = (new as f64 * scale, (new + 1) as f64 * scale);
            (end.min(old as f64 + 1.0) - start.max(old as f64)).max(0.0) / scale
        };
        let across = f64::from(old.width) / f64::from(new.width);
        let down = f64::from(old.height) / f64::from(new.height);
        let mut mean = 0.0;
        for (j, row) in old.rows().enumerate() {
            for (i, pixel) in row.chunks(3).enumerate() {
                mean += f64::from(pixel[channel]) * share(i, x, across) * share(j, y, down);
            }
        }
        mean
    }

    #[test]
    fn each_new_pixel_is_the_mean_of_the_area_under_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        let any: Vec<_> = (0..60)
            .map(|_| (rng.u32(1..40), rng.u32(1..40), rng.u32(0..24)))
            .collect();
        let whole = (2..12).map(|factor| (5 * factor, 3 * factor, 5));
        let sizes = any.into_iter().chain(whole);
        for ((width, height, side), least) in sizes.flat_map(|size| [(size, 0), (size, 255)]) {
            let rgb = (0..width * height * 3).map(|_| rng.u8(least..)).collect();
            let old = Image::from_rgb(width, height, rgb).unwrap();

            let new = old.shrink_to(side);

            assert_eq!(new.longer_side(), old.longer_side().min(side.max(1)));
            for (y, row) in new.rows().enumerate() {
                for (i, &byte) in row.iter().enumerate() {
                    let error = f64::from(byte) - area_mean(&old, &new, [i / 3, y, i % 3]);
                    assert!(error.abs() < 2.5, "{old:?} to {new:?}: off by {error}");
                }
            }
        }
    }
}

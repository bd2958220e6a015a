//! Int8 embeddings, and an exact search that reads only half of their bytes.
//!
//! Each value's upper and lower four bits are stored apart. The upper bits estimate a row's score,
//! and the Cauchy–Schwarz inequality bounds what the lower bits can add: at most the norm of their
//! deviations from the midpoint. The lower bits are read only for rows whose estimate plus that
//! bound could beat the best scores so far.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use zeroize::Zeroizing;

use crate::kernels::int4::{self, CHUNK, ProbeChunk};
use crate::kernels::{Kernels, vectorised};

/// Added to each number, to make it unsigned.
const OFFSET: i32 = 128;
/// The midpoint of 0 to 15.
const NIBBLE_MIDPOINT: f32 = 7.5;
/// Covers the rounding of a bound that is worked out in `f32`.
const ROUNDING_MARGIN: f32 = 1e-3;
/// The widest vector whose products fit an `i32` with room to spare.
const MAX_WIDTH: usize = 16_384;
/// Bounds are tested this many at a time, since nearly all of them fail.
const SCAN_GROUP: usize = 16;

static FASTEST: LazyLock<Kernels> = LazyLock::new(Kernels::fastest);

/// An embedding scaled to integers from -127 to 127. Only its direction is preserved.
#[derive(Clone)]
pub struct QuantisedEmbedding {
    /// Padded with zeros.
    chunks: Zeroizing<Vec<ProbeChunk>>,
    width: usize,
    sum: i32,
    /// The factor that gives it unit length.
    scale: f32,
}

impl QuantisedEmbedding {
    /// `None` if the vector is all zeros, is not finite, or has over 16,384 numbers.
    pub fn new(vector: &[f32]) -> Option<Self> {
        let (width, peak) = (vector.len(), vector.iter().fold(0.0, |a, v| v.abs().max(a)));
        if width > MAX_WIDTH || !peak.is_normal() || vector.iter().any(|v| v.is_nan()) {
            return None;
        }
        let mut chunks = Zeroizing::new(vec![[[0; CHUNK]; 2]; width.div_ceil(2 * CHUNK)]);
        let (mut sum, mut squares) = (0, 0);
        for (whole, value) in (chunks.as_flattened_mut().as_flattened_mut().iter_mut()).zip(vector)
        {
            *whole = (value / peak * 127.0 + 0.5f32.copysign(*value)) as i8;
            sum += i32::from(*whole);
            squares += i32::from(*whole).pow(2);
        }
        Some(Self {
            chunks,
            width,
            sum,
            scale: (squares as f32).sqrt().recip(),
        })
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// Differs between embeddings, barring collisions. It is only valid within this process.
    pub fn checksum(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.values().hash(&mut hasher);
        hasher.finish()
    }

    fn values(&self) -> &[i8] {
        &self.chunks.as_flattened().as_flattened()[..self.width]
    }
}

/// Up to [`Self::CAPACITY`] embeddings of one width. Memory is zeroed before it is freed.
#[derive(Clone)]
pub struct EmbeddingBlock {
    upper: Zeroizing<Vec<[u8; CHUNK]>>,
    lower: Zeroizing<Vec<[u8; CHUNK]>>,
    scales: Vec<f32>,
    /// The most that each row's lower bits can move a score.
    error_bounds: Vec<f32>,
    width: usize,
    kernels: Kernels,
}

impl EmbeddingBlock {
    /// Few enough to copy for each change, and to stay in the processor's cache for a batch.
    pub const CAPACITY: usize = 1024;

    pub fn new(width: usize) -> Self {
        Self::with_kernels(width, *FASTEST)
    }

    pub(crate) fn with_kernels(width: usize, kernels: Kernels) -> Self {
        Self {
            upper: Zeroizing::default(),
            lower: Zeroizing::default(),
            scales: Vec::new(),
            error_bounds: Vec::new(),
            width,
            kernels,
        }
    }

    /// # Panics
    /// If it is full, or `row` has another width.
    pub fn push(&mut self, row: &QuantisedEmbedding) {
        assert!(row.width == self.width && self.scales.len() < Self::CAPACITY);
        let unsigned = |number: i8| (i32::from(number) + OFFSET) as u8;
        let span = self.chunk_range(self.scales.len());
        if span.end > self.upper.len() {
            // Letting the `Vec` reallocate would free the old contents without zeroing them.
            for plane in [&mut self.upper, &mut self.lower] {
                let mut larger = vec![[0; CHUNK]; span.end.max(2 * span.start)];
                larger[..plane.len()].copy_from_slice(plane);
                *plane = larger.into();
            }
        }
        let planes = (self.upper[span.clone()].iter_mut()).zip(&mut self.lower[span]);
        for ((upper, lower), [first, second]) in planes.zip(row.chunks.iter()) {
            for i in 0..CHUNK {
                let (first, second) = (unsigned(first[i]), unsigned(second[i]));
                upper[i] = first >> 4 | second & 0xf0;
                lower[i] = first & 15 | second << 4;
            }
        }
        let deviation = |number: &i8| (f32::from(unsigned(*number) & 15) - NIBBLE_MIDPOINT).powi(2);
        let squares: f32 = row.values().iter().map(deviation).sum();
        self.scales.push(row.scale);
        self.error_bounds
            .push(squares.sqrt() * row.scale + ROUNDING_MARGIN);
    }

    /// The last row takes its place.
    pub fn swap_remove(&mut self, index: usize) {
        self.scales.swap_remove(index);
        self.error_bounds.swap_remove(index);
        let last = self.chunk_range(self.scales.len());
        let start = self.chunk_range(index).start;
        for plane in [&mut self.upper, &mut self.lower] {
            plane.copy_within(last.clone(), start);
            plane[last.clone()].fill([0; CHUNK]);
        }
    }

    pub fn get(&self, index: usize) -> QuantisedEmbedding {
        let planes =
            (self.upper[self.chunk_range(index)].iter()).zip(&self.lower[self.chunk_range(index)]);
        let chunks = planes.map(|(upper, lower)| {
            [0, 4].map(|shift| {
                let byte = |i: usize| (upper[i] >> shift) << 4 | lower[i] >> shift & 15;
                std::array::from_fn(|i| (i32::from(byte(i)) - OFFSET) as i8)
            })
        });
        let mut row = QuantisedEmbedding {
            chunks: Zeroizing::new(chunks.collect()),
            width: self.width,
            sum: 0,
            scale: self.scales[index],
        };
        row.sum = row.values().iter().map(|number| i32::from(*number)).sum();
        row
    }

    /// The cosine of a row and a probe of the same width.
    pub fn score(&self, index: usize, probe: &QuantisedEmbedding) -> f32 {
        assert_eq!(probe.width, self.width);
        let [upper, lower] = [&self.upper, &self.lower].map(|plane| {
            let mut dot = [0];
            int4::dots(
                self.kernels,
                &plane[self.chunk_range(index)],
                &probe.chunks,
                &mut dot,
            );
            dot[0]
        });
        (16 * upper + lower - OFFSET * probe.sum) as f32 * self.scales[index] * probe.scale
    }

    /// Calls `found` with the index and [score](Self::score) of each row that scores over `floor`.
    /// `found` returns the floor for the remaining rows.
    pub fn search(
        &self,
        probe: &QuantisedEmbedding,
        floor: f32,
        found: &mut dyn FnMut(usize, f32) -> f32,
    ) {
        assert_eq!(probe.width, self.width);
        let count = self.scales.len();
        let (mut dots, mut bounds) = ([0; Self::CAPACITY], [f32::NEG_INFINITY; Self::CAPACITY]);
        int4::prefetch(&self.scales);
        int4::prefetch(&self.error_bounds);
        let upper = &self.upper[..self.chunk_range(count).start];
        int4::dots(self.kernels, upper, &probe.chunks, &mut dots[..count]);
        vectorised(
            #[inline(always)]
            || {
                let (offset, middle) = (OFFSET * probe.sum, NIBBLE_MIDPOINT * probe.sum as f32);
                let rows = dots.iter().zip(&self.scales).zip(&self.error_bounds);
                for (bound, ((dot, scale), error_bound)) in bounds.iter_mut().zip(rows) {
                    *bound =
                        ((16 * dot - offset) as f32 + middle) * scale * probe.scale + error_bound;
                }
                // Collect the candidates first, so that all their lower bits are prefetched.
                let mut candidates = Vec::new();
                for (run, bounds) in bounds.as_chunks::<SCAN_GROUP>().0.iter().enumerate() {
                    if bounds
                        .iter()
                        .fold(false, |any, bound| any | (*bound > floor))
                    {
                        for (index, _) in (run * SCAN_GROUP..)
                            .zip(bounds)
                            .filter(|(_, b)| **b > floor)
                        {
                            int4::prefetch(&self.lower[self.chunk_range(index)]);
                            candidates.push(index);
                        }
                    }
                }
                let mut floor = floor;
                for index in candidates {
                    if bounds[index] > floor
                        && let score = self.score(index, probe)
                        && score > floor
                    {
                        floor = found(index, score);
                    }
                }
            },
        );
    }

    fn chunk_range(&self, index: usize) -> std::ops::Range<usize> {
        let chunks = self.width.div_ceil(2 * CHUNK);
        index * chunks..(index + 1) * chunks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bound_never_hides_a_row_even_from_a_probe_that_follows_its_lower_bits() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (width, kernels) in [1, 33, 192, 256, 4096]
            .into_iter()
            .flat_map(|width| Kernels::available().into_iter().map(move |k| (width, k)))
        {
            let (mut rows, mut kept) = (EmbeddingBlock::with_kernels(width, kernels), Vec::new());
            for _ in 0..rng.usize(20..=EmbeddingBlock::CAPACITY) {
                // A higher power gives one large value and many small: the widest error bound.
                let power = [1, 3, 31][rng.usize(..3)];
                let number = |_| ((0.1 + rng.f32()).copysign(rng.f32() - 0.5)).powi(power);
                kept.push(
                    QuantisedEmbedding::new(&(0..width).map(number).collect::<Vec<_>>()).unwrap(),
                );
                rows.push(kept.last().unwrap());
            }
            rows.swap_remove(3);
            kept.swap_remove(3);

            for (index, row) in kept.iter().enumerate().take(20) {
                let lower = |number: &i8| f32::from(*number as u8 & 15) - NIBBLE_MIDPOINT;
                let worst = row.values().iter().map(lower).collect::<Vec<_>>();
                let probe = QuantisedEmbedding::new(&worst).unwrap();
                let plain = |row: &QuantisedEmbedding| {
                    let pairs = row.values().iter().zip(probe.values());
                    let dot: i32 = pairs.map(|(a, b)| i32::from(*a) * i32::from(*b)).sum();
                    dot as f32 * row.scale * probe.scale
                };
                let floor = plain(row).next_down();
                let mut expected: Vec<_> = kept.iter().map(plain).enumerate().collect();
                expected.retain(|(_, score)| *score > floor);

                let mut found = Vec::new();
                rows.search(&probe, floor, &mut |index, score| {
                    found.push((index, score));
                    floor
                });

                assert_eq!(found, expected, "{width} on {}", kernels.name());
                let back = rows.get(index);
                assert_eq!((&back.chunks, back.sum), (&row.chunks, row.sum));
            }
        }
    }
}

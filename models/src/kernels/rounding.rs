//! Rounds one output's weights to 8-bit codes, and packs them as the matrix product reads them.

use super::multiply::{BLOCK_WORDS, CODES};

/// This many products of the largest codes still fit a 32-bit sum.
pub(super) const MAX_PRODUCTS: usize = i32::MAX as usize / (255 * 127);
pub(super) const BLOCK: usize = BLOCK_WORDS * CODES;
/// While the codes of each sign add up to no more, their products with any inputs fit 16 bits.
const HALF_BUDGET: usize = 128;

pub(super) struct QuantisedWeights {
    /// What one unit of a sum is worth.
    pub scale: f32,
    /// Each weight, in those units.
    pub units: Vec<i32>,
    pub words: Vec<u32>,
}

impl QuantisedWeights {
    /// There must be whole words of weights, or whole blocks if it is `in_blocks`.
    pub fn new(weights: &[f32], in_blocks: bool) -> Self {
        match in_blocks {
            true => Self::in_blocks(weights),
            false => Self::uniform(weights),
        }
    }

    fn uniform(weights: &[f32]) -> Self {
        let largest = (weights.iter()).fold(f32::MIN_POSITIVE, |most, it| it.abs().max(most));
        let scale = largest / 127.0;
        let units = Vec::from_iter(weights.iter().map(|it| (it / scale).round() as i32));
        let words = units.chunks(CODES).map(word).collect();
        Self {
            scale,
            units,
            words,
        }
    }

    /// Each half of a block's words has a factor of its own, the least that keeps its codes within
    /// the budget. The two factors follow the block, as one more word.
    fn in_blocks(weights: &[f32]) -> Self {
        let half_of = |index: usize| index % CODES / 2;
        let least_steps = |block: &[f32]| {
            let mut sums = [[0.0f32; 2]; 2];
            for (index, weight) in block.iter().enumerate() {
                sums[half_of(index)][usize::from(*weight < 0.0)] += weight.abs();
            }
            // Rounding may add a half to each code.
            sums.map(|[above, below]| above.max(below) / (HALF_BUDGET - BLOCK / 4) as f32)
        };
        let steps = Vec::from_iter(weights.chunks(BLOCK).map(least_steps));
        let most = i32::MAX as usize / (255 * HALF_BUDGET * 2 * steps.len());
        let most = most.min(i16::MAX as usize) as f32;
        let largest = (steps.iter().flatten()).fold(f32::MIN_POSITIVE, |most, it| it.max(most));
        let scale = largest / most;

        let (mut units, mut words) = (Vec::with_capacity(weights.len()), Vec::new());
        for (block, steps) in weights.chunks(BLOCK).zip(steps) {
            let factors = steps.map(|step| (step / scale).ceil().clamp(1.0, most));
            let codes: [i32; BLOCK] =
                std::array::from_fn(|i| (block[i] / (scale * factors[half_of(i)])).round() as i32);
            units.extend((0..BLOCK).map(|i| codes[i] * factors[half_of(i)] as i32));
            words.extend(codes.chunks(CODES).map(word));
            words.push(factors[0] as u32 | (factors[1] as u32) << 16);
        }
        Self {
            scale,
            units,
            words,
        }
    }
}

fn word(codes: &[i32]) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|i| codes[i] as u8))
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    #[test]
    fn weights_stay_near_and_no_input_can_overflow_a_sum() {
        for seed in 0..200 {
            let rng = &mut Rng::with_seed(seed);
            let blocks = match seed % 50 {
                0 => MAX_PRODUCTS / BLOCK,
                _ => rng.usize(1..40),
            };
            let (low, power) = ([-1.0, 0.0, 1.0][rng.usize(..3)], rng.i32(0..4) * 2 + 1);
            let weight = |_| (low + rng.f32() * (1.0 - low)).powi(power);
            let weights = Vec::from_iter((0..blocks * BLOCK).map(weight));

            for (in_blocks, tolerance) in [(false, 0.004), (true, 0.033)] {
                let rounded = QuantisedWeights::new(&weights, in_blocks);

                for (weight, units) in weights.iter().zip(&rounded.units) {
                    let error = (weight - *units as f32 * rounded.scale).abs();
                    assert!(error <= tolerance, "seed {seed}: {error}");
                }
                let above = rounded.units.iter().map(|it| i64::from(*it.max(&0)) * 255);
                assert!(above.sum::<i64>() <= i32::MAX.into(), "seed {seed}");
            }
            for block in QuantisedWeights::new(&weights, true)
                .words
                .chunks(BLOCK_WORDS + 1)
            {
                for (half, sign) in [(0, 1), (0, -1), (2, 1), (2, -1)] {
                    let pair = |word: &u32| [0, 1].map(|i| word.to_le_bytes()[half + i] as i8);
                    let codes = block[..BLOCK_WORDS].iter().flat_map(pair);
                    let sum: i32 = codes.map(|it| (i32::from(it) * sign).max(0) * 255).sum();
                    assert!(sum <= i16::MAX.into(), "seed {seed}: {sum}");
                }
            }
        }
    }
}

//! A tile's multiply-accumulate step: each lane multiplies two floats, or four pairs of 8-bit
//! codes. Either way a lane is a 32-bit word, so one matrix product serves both.

use std::marker::PhantomData;

use super::lanes::Lanes;

/// The codes in a word.
pub(super) const CODES: usize = 4;
pub(super) const BLOCK_WORDS: usize = 4;

pub(super) trait Multiply {
    type V: Lanes;
    const IS_INTEGER: bool = true;
    /// Whether `add_product` keeps a sum of 16 bits in each half of a word, which is enough only for
    /// a block of words. `start_block` and `add_block` are for these alone.
    const IN_BLOCKS: bool = false;

    /// # Safety
    /// The processor must have the instruction.
    unsafe fn add_product(sum: Self::V, input: Self::V, weights: Self::V) -> Self::V;
    /// The sum as a float.
    fn total(sum: Self::V) -> Self::V;

    fn start_block(_input: Self::V, _weights: Self::V) -> Self::V {
        unreachable!("its sums have 32 bits")
    }
    /// Adds each half of the block's sum, times its factor.
    fn add_block(_sum: Self::V, _block: Self::V, _factors: Self::V) -> Self::V {
        unreachable!("its sums have 32 bits")
    }
}

/// An exact int8 dot product.
pub(super) trait Dot: Multiply {
    /// The lowest of an input's 256 codes. Weights are always -127 to 127.
    const LEAST: i16;

    /// Stores the nearest code to each lane.
    ///
    /// # Safety
    /// `to` must have room for a vector's count of codes.
    unsafe fn store_codes(value: Self::V, to: *mut f32);
}

pub(super) struct Floats<V>(PhantomData<V>);

impl<V: Lanes> Multiply for Floats<V> {
    type V = V;
    const IS_INTEGER: bool = false;

    #[inline(always)]
    unsafe fn add_product(sum: V, input: V, weights: V) -> V {
        input.mul_add(weights, sum)
    }
    #[inline(always)]
    fn total(sum: V) -> V {
        sum
    }
}

/// `$integers` and `$floats` are the bit casts between the two vector types.
macro_rules! dot {
    (
        $(#[$doc:meta])*
        $name:ident($vector:ident): codes from $least:literal;
        $integers:ident, $floats:ident, $convert:ident;
        |$sum:ident, $input:ident, $weights:ident| $product:expr;
        |$value:ident, $to:ident| $store:expr
        $(; $($more:item)*)?
    ) => {
        $(#[$doc])*
        pub struct $name;

        impl super::Multiply for $name {
            type V = $vector;

            #[inline(always)]
            unsafe fn add_product(sum: $vector, input: $vector, weights: $vector) -> $vector {
                // SAFETY: the caller guarantees the instruction, and the vectors prove the rest.
                unsafe {
                    let $sum = $integers(sum.0);
                    let ($input, $weights) = ($integers(input.0), $integers(weights.0));
                    $vector($floats($product))
                }
            }
            #[inline(always)]
            fn total(sum: $vector) -> $vector {
                // SAFETY: `sum` proves the instruction set.
                $vector(unsafe { $convert($integers(sum.0)) })
            }
            $($($more)*)?
        }

        impl super::Dot for $name {
            const LEAST: i16 = $least;

            #[inline(always)]
            unsafe fn store_codes(value: $vector, $to: *mut f32) {
                let $value = value.0;
                // SAFETY: `value` proves the instruction set, and the caller guarantees the room.
                unsafe { $store }
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
pub(super) mod x86 {
    use std::arch::asm;
    use std::arch::x86_64::*;

    use crate::kernels::lanes::x86::{Avx2, Avx512};

    dot! {
        Avx512Vnni(Avx512): codes from 0;
        _mm512_castps_si512, _mm512_castsi512_ps, _mm512_cvtepi32_ps;
        |sum, input, weights| _mm512_dpbusd_epi32(sum, input, weights);
        |value, to| {
            let codes = _mm512_cvtps_epu32(_mm512_max_ps(value, _mm512_setzero_ps()));
            _mm_storeu_si128(to.cast(), _mm512_cvtusepi32_epi8(codes))
        }
    }

    dot! {
        AvxVnni(Avx2): codes from 0;
        _mm256_castps_si256, _mm256_castsi256_ps, _mm256_cvtepi32_ps;
        |sum, input, weights| _mm256_dpbusd_avx_epi32(sum, input, weights);
        |value, to| _mm_storel_epi64(to.cast(), bytes(value))
    }

    dot! {
        /// Widening once a block, and not after each product, halves the instructions.
        Avx2Blocks(Avx2): codes from 0;
        _mm256_castps_si256, _mm256_castsi256_ps, _mm256_cvtepi32_ps;
        |sum, input, weights| add_pairs(sum, input, weights);
        |value, to| _mm_storel_epi64(to.cast(), bytes(value));

        const IN_BLOCKS: bool = true;

        #[inline(always)]
        fn start_block(input: Avx2, weights: Avx2) -> Avx2 {
            // SAFETY: the vectors prove the instruction set.
            unsafe {
                let (input, weights) = (_mm256_castps_si256(input.0), _mm256_castps_si256(weights.0));
                Avx2(_mm256_castsi256_ps(_mm256_maddubs_epi16(input, weights)))
            }
        }
        #[inline(always)]
        fn add_block(sum: Avx2, block: Avx2, factors: Avx2) -> Avx2 {
            // SAFETY: the vectors prove the instruction set.
            unsafe {
                let (block, factors) = (_mm256_castps_si256(block.0), _mm256_castps_si256(factors.0));
                let widened = _mm256_madd_epi16(block, factors);
                Avx2(_mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(sum.0), widened)))
            }
        }
    }

    /// With intrinsics, or if it were declared pure, the compiler would reorder a tile's loads and
    /// additions, and run out of registers.
    #[target_feature(enable = "avx2")]
    #[inline]
    fn add_pairs(mut sum: __m256i, input: __m256i, weights: __m256i) -> __m256i {
        // SAFETY: the instructions are enabled, and touch only these registers.
        unsafe {
            asm!(
                "vpmaddubsw {pairs}, {input}, {weights}",
                "vpaddw {sum}, {sum}, {pairs}",
                sum = inout(ymm_reg) sum, pairs = out(ymm_reg) _,
                input = in(ymm_reg) input, weights = in(ymm_reg) weights,
                options(nostack, preserves_flags),
            );
        }
        sum
    }

    /// The nearest of 0 to 255, in the first eight bytes.
    ///
    /// # Safety
    /// The processor must have AVX2.
    #[inline(always)]
    unsafe fn bytes(value: __m256) -> __m128i {
        // SAFETY: the caller guarantees the instruction set.
        unsafe {
            let codes = _mm256_cvtps_epi32(_mm256_min_ps(value, _mm256_set1_ps(255.0)));
            let upper = _mm256_extracti128_si256::<1>(codes);
            let halves = _mm_packus_epi32(_mm256_castsi256_si128(codes), upper);
            _mm_packus_epi16(halves, halves)
        }
    }
}

#[cfg(target_arch = "aarch64")]
pub(super) mod arm {
    use std::arch::aarch64::*;
    use std::arch::asm;

    use crate::kernels::lanes::arm::Neon;

    dot! {
        NeonDot(Neon): codes from -128;
        vreinterpretq_s32_f32, vreinterpretq_f32_s32, vcvtq_f32_s32;
        |sum, input, weights| sdot(sum, input, weights);
        |value, to| {
            let halves = vqmovn_s32(vcvtnq_s32_f32(value));
            let bytes = vqmovn_s16(vcombine_s16(halves, halves));
            vst1_lane_s32::<0>(to.cast(), vreinterpret_s32_s8(bytes))
        }
    }

    /// Its intrinsic is not yet stable.
    #[target_feature(enable = "neon,dotprod")]
    #[inline]
    fn sdot(mut sum: int32x4_t, input: int32x4_t, weights: int32x4_t) -> int32x4_t {
        // SAFETY: the instruction is enabled, and touches only these registers.
        unsafe {
            asm!(
                "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
                inout(vreg) sum, in(vreg) input, in(vreg) weights,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sum
    }
}

/// Plain loops with the codes of AVX-512 or NEON, so that any processor can test their logic.
#[cfg(test)]
pub(super) mod portable {
    use std::array::from_fn;

    use crate::kernels::lanes::Portable;

    pub struct Bytes<const COUNT: usize, const LEAST: i16>;

    impl<const COUNT: usize, const LEAST: i16> super::Multiply for Bytes<COUNT, LEAST> {
        type V = Portable<COUNT>;

        #[inline(never)]
        unsafe fn add_product(sum: Self::V, input: Self::V, weights: Self::V) -> Self::V {
            let code = |byte: u8| match LEAST {
                0 => i32::from(byte),
                _ => i32::from(byte as i8),
            };
            Portable(from_fn(|i| {
                let pairs = (input.0[i].to_le_bytes().into_iter()).zip(weights.0[i].to_le_bytes());
                let product: i32 = pairs.map(|(x, w)| code(x) * i32::from(w as i8)).sum();
                f32::from_bits(sum.0[i].to_bits().wrapping_add_signed(product))
            }))
        }
        fn total(sum: Self::V) -> Self::V {
            Portable(sum.0.map(|lane| lane.to_bits() as i32 as f32))
        }
    }

    impl<const COUNT: usize, const LEAST: i16> super::Dot for Bytes<COUNT, LEAST> {
        const LEAST: i16 = LEAST;

        unsafe fn store_codes(value: Self::V, to: *mut f32) {
            let code = |lane: f32| (lane.round_ties_even() as i16).clamp(LEAST, LEAST + 255) as u8;
            // SAFETY: the caller guarantees the room.
            unsafe { to.cast::<[u8; COUNT]>().write(value.0.map(code)) }
        }
    }
}

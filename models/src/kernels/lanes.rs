//! A vector of `f32`, for each instruction set.

/// Holding a value proves that the processor has its instruction set, so arithmetic is safe.
/// The vectors' NaN rule is x86's: `max` and `min` pass on a NaN in `other`.
pub(super) trait Lanes: Copy {
    const COUNT: usize;
    /// A convolution's tile is six pixels by this many vectors, which with its operands fills the
    /// registers.
    const TILE_VECTORS: usize;

    /// # Safety
    /// The processor must have the instruction set.
    unsafe fn splat(value: f32) -> Self;
    /// # Safety
    /// The processor must have the instruction set, and `from` must hold `COUNT` numbers.
    unsafe fn load(from: *const f32) -> Self;
    /// # Safety
    /// `to` must have room for `COUNT` numbers.
    unsafe fn store(self, to: *mut f32);

    fn add(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    /// `self * factor + term`.
    fn mul_add(self, factor: Self, term: Self) -> Self;
    fn max(self, other: Self) -> Self;
    fn min(self, other: Self) -> Self;
    /// Multiplies the negative lanes by `slope`.
    fn leaky(self, slope: Self) -> Self;
}

macro_rules! lanes {
    (
        $name:ident($vector:ty): $count:literal lanes, $tile:literal wide;
        $splat:ident, $load:ident, $store:ident, $add:ident, $mul:ident, $max:ident, $min:ident;
        |$a:ident, $b:ident, $c:ident| $mul_add:expr;
        |$x:ident, $slope:ident| $leaky:expr
    ) => {
        #[derive(Clone, Copy)]
        pub struct $name(pub $vector);

        impl super::Lanes for $name {
            const COUNT: usize = $count;
            const TILE_VECTORS: usize = $tile;

            #[inline(always)]
            unsafe fn splat(value: f32) -> Self {
                // SAFETY: the caller guarantees the instruction set.
                Self(unsafe { $splat(value) })
            }
            #[inline(always)]
            unsafe fn load(from: *const f32) -> Self {
                // SAFETY: the caller guarantees the instruction set and the pointer.
                Self(unsafe { $load(from) })
            }
            #[inline(always)]
            unsafe fn store(self, to: *mut f32) {
                // SAFETY: `self` proves the instruction set, and the caller guarantees the pointer.
                unsafe { $store(to, self.0) }
            }
            lanes!(binary add $add, mul $mul, max $max, min $min);
            #[inline(always)]
            fn mul_add(self, factor: Self, term: Self) -> Self {
                let ($a, $b, $c) = (self.0, factor.0, term.0);
                // SAFETY: `self` proves the instruction set.
                Self(unsafe { $mul_add })
            }
            #[inline(always)]
            fn leaky(self, slope: Self) -> Self {
                let ($x, $slope) = (self.0, slope.0);
                // SAFETY: `self` proves the instruction set.
                Self(unsafe { $leaky })
            }
        }
    };
    (binary $($method:ident $instruction:ident),*) => {$(
        #[inline(always)]
        fn $method(self, other: Self) -> Self {
            // SAFETY: `self` proves the instruction set.
            Self(unsafe { $instruction(self.0, other.0) })
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
pub(super) mod x86 {
    use std::arch::x86_64::*;

    lanes! {
        Avx512(__m512): 16 lanes, 4 wide;
        _mm512_set1_ps, _mm512_loadu_ps, _mm512_storeu_ps,
        _mm512_add_ps, _mm512_mul_ps, _mm512_max_ps, _mm512_min_ps;
        |a, b, c| _mm512_fmadd_ps(a, b, c);
        |x, slope| _mm512_mask_mul_ps(x, _mm512_cmplt_ps_mask(x, _mm512_setzero_ps()), x, slope)
    }

    lanes! {
        Avx2(__m256): 8 lanes, 2 wide;
        _mm256_set1_ps, _mm256_loadu_ps, _mm256_storeu_ps,
        _mm256_add_ps, _mm256_mul_ps, _mm256_max_ps, _mm256_min_ps;
        |a, b, c| _mm256_fmadd_ps(a, b, c);
        |x, slope| _mm256_blendv_ps(x, _mm256_mul_ps(x, slope), x)
    }
}

#[cfg(target_arch = "aarch64")]
pub(super) mod arm {
    use std::arch::aarch64::*;

    lanes! {
        Neon(float32x4_t): 4 lanes, 4 wide;
        vdupq_n_f32, vld1q_f32, vst1q_f32, vaddq_f32, vmulq_f32, vmaxq_f32, vminq_f32;
        |a, b, c| vfmaq_f32(c, a, b);
        |x, slope| vbslq_f32(vcltzq_f32(x), vmulq_f32(x, slope), x)
    }
}

/// Plain arrays with the tile of AVX-512 or NEON, so that any processor can test their logic.
#[cfg(test)]
#[derive(Clone, Copy)]
pub(super) struct Portable<const COUNT: usize>(pub [f32; COUNT]);

#[cfg(test)]
impl<const COUNT: usize> Portable<COUNT> {
    // Inlining it would only make the tests slow to compile.
    #[inline(never)]
    fn zip(self, other: Self, f: impl Fn(f32, f32) -> f32) -> Self {
        Self(std::array::from_fn(|i| f(self.0[i], other.0[i])))
    }
}

#[cfg(test)]
impl<const COUNT: usize> Lanes for Portable<COUNT> {
    const COUNT: usize = COUNT;
    const TILE_VECTORS: usize = 4;

    unsafe fn splat(value: f32) -> Self {
        Self([value; COUNT])
    }
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller guarantees the pointer.
        Self(unsafe { from.cast::<[f32; COUNT]>().read() })
    }
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller guarantees the pointer.
        unsafe { to.cast::<[f32; COUNT]>().write(self.0) }
    }
    fn add(self, other: Self) -> Self {
        self.zip(other, |a, b| a + b)
    }
    fn mul(self, other: Self) -> Self {
        self.zip(other, |a, b| a * b)
    }
    fn mul_add(self, factor: Self, term: Self) -> Self {
        self.mul(factor).add(term)
    }
    fn max(self, other: Self) -> Self {
        self.zip(other, |a, b| if a > b { a } else { b })
    }
    fn min(self, other: Self) -> Self {
        self.zip(other, |a, b| if a < b { a } else { b })
    }
    fn leaky(self, slope: Self) -> Self {
        self.zip(slope, |x, slope| if x < 0.0 { x * slope } else { x })
    }
}

//! Fused CPU kernels, written once for any vector width and registered as a Burn backend extension.
//!
//! A map stays a tensor of shape `[1, channels, height, width]`, so stock ops accept it, but its
//! strides put the channels last, padded to whole vectors.

#![allow(unsafe_code)]
// Tiles are arrays of registers, and index loops with constant bounds are what unrolls them.
#![allow(clippy::needless_range_loop)]

mod blend;
mod chain;
mod dense;
mod depthwise;
mod epilogue;
mod extension;
mod gemm;
pub(crate) mod int4;
mod int8;
mod isa;
mod lanes;
mod map;
mod multiply;
mod pool;
mod rounding;
mod storage;
#[cfg(test)]
mod tests;

pub(crate) use extension::Fused;
pub use isa::Kernels;
pub(crate) use isa::vectorised;
pub(crate) use storage::storage;

/// The distance between pixels, in bytes, for inner loops to step by.
#[derive(Clone, Copy)]
struct Pitch(usize);

impl Pitch {
    #[inline(always)]
    fn from_floats(numbers: usize) -> Self {
        Self(opaque(numbers.wrapping_mul(size_of::<f32>())))
    }

    #[inline(always)]
    fn next(self, pixel: *const f32) -> *const f32 {
        pixel.with_addr(opaque(pixel.addr().wrapping_add(self.0)))
    }

    #[inline(always)]
    fn skip(self, pixel: *const f32, count: usize) -> *const f32 {
        pixel.wrapping_byte_add(count.wrapping_mul(self.0))
    }
}

/// Hides a value's origin from the optimiser, which would otherwise recompute a tile's pointers
/// from each other on every step, or keep more offsets than there are registers.
#[inline(always)]
fn opaque(mut number: usize) -> usize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: the assembly is only a comment.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) number, options(pure, nomem, nostack, preserves_flags));
    }
    number
}

/// Divides `total` into the fewest parts of at most `most`, as even as can be: `(size, count)` of
/// the larger and of the smaller. A small last tile would leave the multipliers waiting.
fn even_parts(total: usize, most: usize) -> impl Iterator<Item = (usize, usize)> {
    let parts = total.div_ceil(most);
    let (size, larger) = (total / parts, total % parts);
    [(size + 1, larger), (size, parts - larger)]
        .into_iter()
        .filter(|&(_, count)| count > 0)
}

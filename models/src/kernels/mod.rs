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
mod isa;
mod lanes;
mod map;
mod pool;
#[cfg(test)]
mod tests;

pub(crate) use extension::Fused;
pub use isa::Kernels;

/// Divides `total` into the fewest parts of at most `most`, as even as can be: `(size, count)` of
/// the larger and of the smaller. A small last tile would leave the multipliers waiting.
fn even_parts(total: usize, most: usize) -> impl Iterator<Item = (usize, usize)> {
    let parts = total.div_ceil(most);
    let (size, larger) = (total / parts, total % parts);
    [(size + 1, larger), (size, parts - larger)]
        .into_iter()
        .filter(|&(_, count)| count > 0)
}

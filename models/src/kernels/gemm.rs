//! The indirect matrix product at the heart of every dense convolution: a tile of up to six pixels
//! by a few vectors of output channels stays in registers while the weights stream past.

use super::epilogue::{Epilogue, Target};
use super::isa::{Isa, Kernel};
use super::lanes::Lanes;
use super::map::LINE;
use super::{Pitch, even_parts};

const TILE_PIXELS: usize = 6;
const UNROLL: usize = 4;
/// Three pixels of three channels: so short that it pays to have no loop at all.
const STEM_DEPTH: usize = 9;

/// A run of evenly spaced pixels, times one panel of weights.
#[derive(Clone, Copy)]
pub(super) struct Product<'a> {
    /// One pointer for each row of the window, to the `depth` numbers under the first pixel.
    pub taps: &'a [*const f32],
    pub depth: usize,
    /// How far the taps move from one pixel to the next.
    pub step: usize,
    /// For each tap and each of its numbers, `vectors` vectors.
    pub panel: *const f32,
    pub vectors: usize,
    /// The panel's first output channel.
    pub channel: usize,
    pub epilogue: &'a Epilogue,
    pub target: Target,
}

impl Product<'_> {
    /// # Safety
    /// The taps and the target must have `pixels` pixels, and the panel must be packed for `isa`.
    pub unsafe fn run(&self, isa: Isa, pixels: usize) {
        let is_stem = self.depth == STEM_DEPTH;
        let mut first = 0;
        for (size, count) in even_parts(pixels, TILE_PIXELS) {
            macro_rules! tiles {
                ($($pixels:literal)*) => {
                    match (size, self.vectors) {
                        (6, 1) if is_stem => isa.run(&Tiles::<6, 1, STEM_DEPTH>(self, first, count)),
                        (6, 2) if is_stem => isa.run(&Tiles::<6, 2, STEM_DEPTH>(self, first, count)),
                        (6, 4) if is_stem => isa.run(&Tiles::<6, 4, STEM_DEPTH>(self, first, count)),
                        $(
                            ($pixels, 1) => isa.run(&Tiles::<$pixels, 1>(self, first, count)),
                            ($pixels, 2) => isa.run(&Tiles::<$pixels, 2>(self, first, count)),
                            ($pixels, 3) => isa.run(&Tiles::<$pixels, 3>(self, first, count)),
                            ($pixels, 4) => isa.run(&Tiles::<$pixels, 4>(self, first, count)),
                        )*
                        _ => unreachable!("no tile is that large"),
                    }
                };
            }
            // SAFETY: the parts add up to `pixels`, for which the caller vouches.
            unsafe { tiles!(1 2 3 4 5 6) };
            first += size * count;
        }
    }
}

/// The product, the first pixel, and the number of tiles. `DEPTH` is the product's, or zero.
struct Tiles<'a, const PIXELS: usize, const VECTORS: usize, const DEPTH: usize = 0>(
    &'a Product<'a>,
    usize,
    usize,
);

impl<const PIXELS: usize, const VECTORS: usize, const DEPTH: usize> Kernel
    for Tiles<'_, PIXELS, VECTORS, DEPTH>
{
    #[inline(always)]
    unsafe fn run<V: Lanes>(&self) {
        if const { VECTORS > V::TILE_VECTORS } {
            unreachable!("panels are packed no wider than the tile");
        }
        let &Self(&product, first, count) = self;
        let mut target = product.target.skip(first);
        // Several networks take turns, so weights come from far away. These tiles share out the
        // fetching of the next panel, at up to a line a step.
        let panel_len = product.taps.len() * product.depth * VECTORS * V::COUNT;
        let mut next_panel = product.panel.wrapping_add(panel_len);
        let hop = (UNROLL * VECTORS * V::COUNT / count).min(LINE);
        let step = Pitch::of(product.step);
        let mut offset = first * product.step;
        // SAFETY: each tap has `depth` numbers for each of these pixels, and the panel has
        // `VECTORS` vectors for each of those numbers.
        unsafe {
            for _ in 0..count {
                let mut tile = product
                    .epilogue
                    .start::<V, PIXELS, VECTORS>(product.channel);
                let mut weights = product.panel;
                for tap in product.taps {
                    let mut inputs = [tap.add(offset); PIXELS];
                    for p in 1..PIXELS {
                        inputs[p] = step.next(inputs[p - 1]);
                    }
                    if DEPTH > 0 {
                        for k in 0..DEPTH {
                            weights = accumulate(&mut tile, &inputs, k, weights);
                        }
                        continue;
                    }
                    let mut k = 0;
                    while k + UNROLL <= product.depth {
                        prefetch(next_panel);
                        next_panel = next_panel.wrapping_add(hop);
                        for i in 0..UNROLL {
                            weights = accumulate(&mut tile, &inputs, k + i, weights);
                        }
                        k += UNROLL;
                    }
                    while k < product.depth {
                        weights = accumulate(&mut tile, &inputs, k, weights);
                        k += 1;
                    }
                }
                product.epilogue.finish(tile, product.channel, target);
                target = target.skip(PIXELS);
                offset += PIXELS * product.step;
            }
        }
    }
}

/// Adds each pixel's `k`th number times one row of weights, and returns the next row.
///
/// # Safety
/// The inputs must have that number, and `weights` must have `VECTORS` vectors.
#[inline(always)]
unsafe fn accumulate<V: Lanes, const PIXELS: usize, const VECTORS: usize>(
    tile: &mut [[V; VECTORS]; PIXELS],
    inputs: &[*const f32; PIXELS],
    k: usize,
    weights: *const f32,
) -> *const f32 {
    // SAFETY: the tile proves the instruction set, and the caller vouches for the pointers.
    unsafe {
        let mut w = [V::splat(0.0); VECTORS];
        for v in 0..VECTORS {
            w[v] = V::load(weights.add(v * V::COUNT));
        }
        for p in 0..PIXELS {
            let x = V::splat(*inputs[p].add(k));
            for v in 0..VECTORS {
                tile[p][v] = x.mul_add(w[v], tile[p][v]);
            }
        }
        weights.add(VECTORS * V::COUNT)
    }
}

/// Asks for a line to be brought into the second-level cache.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
fn prefetch(line: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it is a hint that faults on no address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(line.cast());
    }
}

//! The indirect matrix product at the heart of every dense convolution: a tile of up to six pixels
//! by a few vectors of output channels stays in registers while the weights stream past.

use super::epilogue::{Epilogue, Target};
use super::isa::{Int8Isa, Int8Kernel, Isa, Kernel};
use super::lanes::Lanes;
use super::map::LINE;
use super::multiply::{BLOCK_WORDS, Dot, Floats, Multiply};
use super::{Pitch, even_parts};

const TILE_PIXELS: usize = 6;
/// With one vector of channels, it takes this many sums to hide the multipliers' latency.
const NARROW_TILE_PIXELS: usize = 8;
const UNROLL: usize = BLOCK_WORDS;
/// Three pixels of three channels: so short that it pays to have no loop at all.
const STEM_DEPTH: usize = 9;

/// The first channel of each panel, and its width in vectors.
pub(super) fn panels(outputs: usize, isa: Isa) -> impl Iterator<Item = (usize, usize)> {
    let vectors = outputs.div_ceil(isa.lanes);
    let firsts = (0..vectors).step_by(isa.tile_vectors);
    firsts.map(move |first| (first * isa.lanes, isa.tile_vectors.min(vectors - first)))
}

/// A run of evenly spaced pixels, times one panel of weights.
#[derive(Clone, Copy)]
pub(super) struct Gemm<'a> {
    /// One pointer for each row of the window, to the `depth` numbers under the first pixel.
    pub taps: &'a [*const f32],
    pub depth: usize,
    /// How far the taps move from one pixel to the next.
    pub step: usize,
    /// For each tap and each of its numbers, and for each block's factors, `vectors` vectors.
    pub panel: *const f32,
    pub vectors: usize,
    /// The panel's first output channel.
    pub channel: usize,
    pub epilogue: &'a Epilogue,
    pub target: Target,
}

/// Covers the pixels with tiles. It may first try tiles of a known `[pixels, vectors, depth]`.
macro_rules! tiles {
    ($product:ident, $isa:ident, $pixels:ident $(, [$size:literal, $vectors:literal, $depth:ident])*) => {
        let mut first = 0;
        let most = if $product.vectors == 1 { NARROW_TILE_PIXELS } else { TILE_PIXELS };
        for (size, count) in even_parts($pixels, most) {
            let run = ($product, first, count);
            match (size, $product.vectors) {
                $(($size, $vectors) if $product.depth == $depth => {
                    $isa.run(&Tiles::<$size, $vectors, $depth>(run))
                })*
                (8, 1) => $isa.run(&Tiles::<8, 1>(run)),
                (7, 1) => $isa.run(&Tiles::<7, 1>(run)),
                shape => tiles!($isa, run, shape; 1 2 3 4 5 6),
            }
            first += size * count;
        }
    };
    ($isa:ident, $run:ident, $shape:ident; $($pixels:literal)*) => {
        match $shape {
            $(
                ($pixels, 1) => $isa.run(&Tiles::<$pixels, 1>($run)),
                ($pixels, 2) => $isa.run(&Tiles::<$pixels, 2>($run)),
                ($pixels, 3) => $isa.run(&Tiles::<$pixels, 3>($run)),
                ($pixels, 4) => $isa.run(&Tiles::<$pixels, 4>($run)),
            )*
            _ => unreachable!("no tile is that large"),
        }
    };
}

impl Gemm<'_> {
    /// # Safety
    /// The taps and the target must have `pixels` pixels, and the panel must be packed for `isa`.
    pub unsafe fn run(&self, isa: Isa, pixels: usize) {
        // SAFETY: the tiles add up to `pixels`, which the caller guarantees.
        unsafe {
            tiles!(
                self,
                isa,
                pixels,
                [8, 1, STEM_DEPTH],
                [6, 2, STEM_DEPTH],
                [6, 4, STEM_DEPTH]
            );
        }
    }

    /// # Safety
    /// As for [`Self::run`]. Each number is a word of codes, and the epilogue is for integers.
    pub unsafe fn run_int8(&self, isa: Int8Isa, pixels: usize) {
        // SAFETY: as above.
        unsafe {
            tiles!(self, isa, pixels);
        }
    }
}

/// The product, the first pixel, and the number of tiles. `DEPTH` is the product's, or zero.
struct Tiles<'a, const PIXELS: usize, const VECTORS: usize, const DEPTH: usize = 0>(
    (&'a Gemm<'a>, usize, usize),
);

impl<const PIXELS: usize, const VECTORS: usize, const DEPTH: usize> Kernel
    for Tiles<'_, PIXELS, VECTORS, DEPTH>
{
    #[inline(always)]
    unsafe fn run<V: Lanes>(&self) {
        // SAFETY: the safety requirements are the same.
        unsafe { self.multiply::<V, Floats<V>>() }
    }
}

impl<const PIXELS: usize, const VECTORS: usize, const DEPTH: usize> Int8Kernel
    for Tiles<'_, PIXELS, VECTORS, DEPTH>
{
    #[inline(always)]
    unsafe fn run<D: Dot>(&self) {
        // SAFETY: the safety requirements are the same.
        unsafe { self.multiply::<D::V, D>() }
    }
}

impl<const PIXELS: usize, const VECTORS: usize, const DEPTH: usize>
    Tiles<'_, PIXELS, VECTORS, DEPTH>
{
    /// # Safety
    /// As for [`Kernel::run`].
    #[inline(always)]
    unsafe fn multiply<V: Lanes, M: Multiply<V = V>>(&self) {
        if const { VECTORS > V::TILE_VECTORS } {
            unreachable!("panels are packed no wider than the tile");
        }
        let &Self((&product, first, count)) = self;
        let mut target = product.target.skip(first);
        // Several networks alternate, so weights are rarely in cache. These tiles share the
        // prefetching of the next panel, at up to one cache line per step.
        let rows = UNROLL + usize::from(M::IN_BLOCKS);
        let panel_len = product.taps.len() * product.depth * VECTORS * V::COUNT * rows / UNROLL;
        let mut next_panel = product.panel.wrapping_add(panel_len);
        let hop = (rows * VECTORS * V::COUNT / count).min(LINE);
        let step = Pitch::from_floats(product.step);
        let mut offset = first * product.step;
        // SAFETY: each tap has `depth` numbers for each of these pixels, and the panel has
        // `VECTORS` vectors for each of those numbers.
        unsafe {
            for _ in 0..count {
                let mut tile = match M::IS_INTEGER {
                    true => [[V::splat(0.0); VECTORS]; PIXELS],
                    false => product.epilogue.start(product.channel),
                };
                let mut weights = product.panel;
                for tap in product.taps {
                    let mut inputs = [tap.add(offset); PIXELS];
                    for p in 1..PIXELS {
                        inputs[p] = step.next(inputs[p - 1]);
                    }
                    if DEPTH > 0 {
                        for k in 0..DEPTH {
                            weights = accumulate::<V, M, _, _>(&mut tile, &inputs, k, weights);
                        }
                        continue;
                    }
                    let mut k = 0;
                    while k + UNROLL <= product.depth {
                        prefetch(next_panel);
                        next_panel = next_panel.wrapping_add(hop);
                        if M::IN_BLOCKS {
                            weights = add_block::<V, M, _, _>(&mut tile, &inputs, k, weights);
                        } else {
                            for i in 0..UNROLL {
                                weights =
                                    accumulate::<V, M, _, _>(&mut tile, &inputs, k + i, weights);
                            }
                        }
                        k += UNROLL;
                    }
                    while !M::IN_BLOCKS && k < product.depth {
                        weights = accumulate::<V, M, _, _>(&mut tile, &inputs, k, weights);
                        k += 1;
                    }
                }
                if M::IS_INTEGER {
                    tile = product.epilogue.rescale::<M, _, _>(tile, product.channel);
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
/// The processor must have `M`, the inputs that number, and `weights` must have `VECTORS` vectors.
#[inline(always)]
unsafe fn accumulate<V: Lanes, M: Multiply<V = V>, const PIXELS: usize, const VECTORS: usize>(
    tile: &mut [[V; VECTORS]; PIXELS],
    inputs: &[*const f32; PIXELS],
    k: usize,
    weights: *const f32,
) -> *const f32 {
    // SAFETY: the caller guarantees the instructions and the pointers.
    unsafe {
        let mut w = [V::splat(0.0); VECTORS];
        for v in 0..VECTORS {
            w[v] = V::load(weights.add(v * V::COUNT));
        }
        for p in 0..PIXELS {
            let x = V::splat(*inputs[p].add(k));
            for v in 0..VECTORS {
                tile[p][v] = M::add_product(tile[p][v], x, w[v]);
            }
        }
        weights.add(VECTORS * V::COUNT)
    }
}

/// As [`accumulate`], for the block of numbers from `k` on.
///
/// # Safety
/// As for [`accumulate`], and `weights` must have the block's rows and its factors.
#[inline(always)]
unsafe fn add_block<V: Lanes, M: Multiply<V = V>, const PIXELS: usize, const VECTORS: usize>(
    tile: &mut [[V; VECTORS]; PIXELS],
    inputs: &[*const f32; PIXELS],
    k: usize,
    mut weights: *const f32,
) -> *const f32 {
    // SAFETY: the caller guarantees the instructions and the pointers.
    unsafe {
        let mut block = [[V::splat(0.0); VECTORS]; PIXELS];
        for p in 0..PIXELS {
            let x = V::splat(*inputs[p].add(k));
            for v in 0..VECTORS {
                block[p][v] = M::start_block(x, V::load(weights.add(v * V::COUNT)));
            }
        }
        weights = weights.add(VECTORS * V::COUNT);
        for i in 1..BLOCK_WORDS {
            weights = accumulate::<V, M, _, _>(&mut block, inputs, k + i, weights);
        }
        for v in 0..VECTORS {
            let factors = V::load(weights.add(v * V::COUNT));
            for p in 0..PIXELS {
                // Volatile keeps the tile in memory, which leaves the registers to the block.
                let sum = &raw mut tile[p][v];
                sum.write_volatile(M::add_block(sum.read_volatile(), block[p][v], factors));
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

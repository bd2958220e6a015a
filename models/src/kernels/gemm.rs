//! The indirect matrix product at the heart of every dense convolution: a tile of up to six pixels
//! by a few vectors of output channels stays in registers while the weights stream past.

use super::epilogue::{Epilogue, Target};
use super::even_parts;
use super::isa::{Isa, Kernel};
use super::lanes::Lanes;

const TILE_PIXELS: usize = 6;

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
        let mut first = 0;
        for (size, count) in even_parts(pixels, TILE_PIXELS) {
            macro_rules! tiles {
                ($($pixels:literal)*) => {
                    match (size, self.vectors) {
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

/// The product, the first pixel, and the number of tiles.
struct Tiles<'a, const PIXELS: usize, const VECTORS: usize>(&'a Product<'a>, usize, usize);

impl<const PIXELS: usize, const VECTORS: usize> Kernel for Tiles<'_, PIXELS, VECTORS> {
    #[inline(always)]
    unsafe fn run<V: Lanes>(&self) {
        if const { VECTORS > V::TILE_VECTORS } {
            unreachable!("panels are packed no wider than the tile");
        }
        let &Self(&product, first, count) = self;
        let mut target = product.target.skip(first);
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
                        inputs[p] = inputs[p - 1].add(product.step);
                    }
                    for k in 0..product.depth {
                        let mut w = [V::splat(0.0); VECTORS];
                        for v in 0..VECTORS {
                            w[v] = V::load(weights.add(v * V::COUNT));
                        }
                        weights = weights.add(VECTORS * V::COUNT);
                        for p in 0..PIXELS {
                            let x = V::splat(*inputs[p].add(k));
                            for v in 0..VECTORS {
                                tile[p][v] = x.mul_add(w[v], tile[p][v]);
                            }
                        }
                    }
                }
                product.epilogue.finish(tile, product.channel, target);
                target = target.skip(PIXELS);
                offset += PIXELS * product.step;
            }
        }
    }
}

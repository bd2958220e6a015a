//! Max-pooling, and the mean of a whole map.

use std::ops::Range;

use burn::backend::flex::FlexTensor;

use super::isa::{Isa, Kernel};
use super::lanes::Lanes;
use super::map::{self, Dims, FeatureMap, RowView};
use crate::graph::Window;

/// Some rows of a max-pool. The safety requirements are those of `Stage::run`.
pub(super) struct MaxPool<'a> {
    pub window: &'a Window,
    pub input: &'a RowView,
    pub output: &'a RowView,
    pub rows: Range<usize>,
}

impl Kernel for MaxPool<'_> {
    #[inline(always)]
    unsafe fn run<V: Lanes>(&self) {
        let (&window, &input, &output) = (self.window, self.input, self.output);
        let vectors = input.dims.channels.div_ceil(V::COUNT);
        // SAFETY: only places inside the input are read, and both maps' pixels have whole vectors.
        unsafe {
            for y in self.rows.clone() {
                let (taps, first_y) = window.valid_taps(0, y, input.dims.height);
                let to = output.row(y);
                if window == Window::square(2, 2, 0) {
                    let (above, below) = (input.row(first_y), input.row(first_y + 1));
                    for x in 0..output.dims.width {
                        for v in 0..vectors {
                            let left = 2 * x * input.pitch + v * V::COUNT;
                            let right = left + input.pitch;
                            let upper = V::load(above.add(left)).max(V::load(above.add(right)));
                            let lower = V::load(below.add(left)).max(V::load(below.add(right)));
                            upper
                                .max(lower)
                                .store(to.add(x * output.pitch + v * V::COUNT));
                        }
                    }
                    continue;
                }
                for x in 0..output.dims.width {
                    let (columns, first_x) = window.valid_taps(1, x, input.dims.width);
                    for v in 0..vectors {
                        let mut best = V::splat(f32::NEG_INFINITY);
                        for y in first_y..first_y + taps.len() {
                            let row = input.row(y).add(v * V::COUNT);
                            for x in first_x..first_x + columns.len() {
                                best = best.max(V::load(row.add(x * input.pitch)));
                            }
                        }
                        best.store(to.add(x * output.pitch + v * V::COUNT));
                    }
                }
            }
        }
    }
}

pub(super) fn global_mean(x: FlexTensor, isa: Isa) -> FlexTensor {
    let x = FeatureMap::for_vector_loads(x, isa);
    let dims = Dims {
        height: 1,
        width: 1,
        ..x.dims
    };
    // SAFETY: `Mean` writes every vector of the one pixel, and `x` is whole and has whole vectors.
    map::build(dims, isa, |output| unsafe {
        isa.run(&Mean(x.rows(), output.start))
    })
}

/// A whole map, and the pixel to write.
struct Mean(RowView, *mut f32);

impl Kernel for Mean {
    #[inline(always)]
    unsafe fn run<V: Lanes>(&self) {
        /// The map is read once, in order. Adding this many pixels at a time keeps the running
        /// sums, which are in memory, from being the bottleneck.
        const GROUP: usize = 8;
        let &Self(input, sums) = self;
        let pixels = input.dims.height * input.dims.width;
        let vectors = input.dims.channels.div_ceil(V::COUNT);
        // SAFETY: both have whole vectors, and no pixel past the last is read.
        unsafe {
            sums.write_bytes(0, vectors * V::COUNT);
            let share = V::splat(1.0 / pixels as f32);
            let mut pixel = 0;
            while pixel < pixels {
                let grouped = pixel + GROUP <= pixels;
                for v in 0..vectors {
                    let from = input.start.add(pixel * input.pitch + v * V::COUNT);
                    let mut sum = V::load(from);
                    if grouped {
                        for p in 1..GROUP {
                            sum = sum.add(V::load(from.add(p * input.pitch)));
                        }
                    }
                    let to = sums.add(v * V::COUNT);
                    sum.mul_add(share, V::load(to)).store(to);
                }
                pixel += if grouped { GROUP } else { 1 };
            }
        }
    }
}

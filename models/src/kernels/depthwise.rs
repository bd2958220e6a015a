//! Depthwise convolution. The usual window, three wide, slides along up to eight pixels at once,
//! so that each number is loaded once for a row; any other takes one pixel at a time.

use std::ops::Range;

use super::epilogue::{Epilogue, Target};
use super::isa::{Isa, Kernel};
use super::lanes::Lanes;
use super::map::{Packed, Rows};
use super::{Pitch, even_parts};
use crate::graph::{Conv, Window};

/// Eight sums hide the multipliers' latency, and leave AVX2 room for a row of weights and inputs.
const BLOCK_PIXELS: usize = 8;

pub(super) struct Depthwise {
    window: Window,
    /// For each vector of channels, one vector for each place in the window.
    weights: Packed,
    epilogue: Epilogue,
}

impl Depthwise {
    pub fn new(conv: &Conv, isa: Isa) -> Self {
        let taps = conv.window.size[0] * conv.window.size[1];
        let mut packed = Vec::new();
        for first in (0..conv.outputs).step_by(isa.lanes) {
            for tap in 0..taps {
                let weight = |channel| conv.weights.get(channel * taps + tap).unwrap_or(&0.0);
                packed.extend((first..first + isa.lanes).map(weight));
            }
        }
        Self {
            window: conv.window,
            weights: Packed::new(&packed),
            epilogue: Epilogue::new(conv),
        }
    }

    /// # Safety
    /// As for `Layer::run`.
    pub unsafe fn run(
        &self,
        isa: Isa,
        [input, output]: [&Rows; 2],
        residual: Option<&Rows>,
        rows: Range<usize>,
    ) {
        let window = &self.window;
        let (stride, (left, right)) = (window.stride[1], window.padding[1]);
        let slides = window.size == [3, 3] && stride <= 2 && left <= 1 && right <= 1;
        for y in rows {
            let (taps, first_y) = window.inside(0, y, input.dims.height);
            let row = Row {
                layer: self,
                input,
                taps,
                first_y,
                width: output.dims.width,
                target: Target::row(output, residual, y),
            };
            if !slides {
                // SAFETY: the row was made from what the caller vouches for.
                unsafe { isa.run(&row) };
                continue;
            }
            let mut first = 0;
            for (size, count) in even_parts(row.width, BLOCK_PIXELS) {
                macro_rules! blocks {
                    ($($pixels:literal)*) => {
                        match (size, stride) {
                            $(
                                ($pixels, 1) => isa.run(&Blocks::<$pixels, 1>(&row, first, count)),
                                ($pixels, 2) => isa.run(&Blocks::<$pixels, 2>(&row, first, count)),
                            )*
                            _ => unreachable!("no block is that large"),
                        }
                    };
                }
                // SAFETY: as above, and the parts add up to the row's width.
                unsafe { blocks!(1 2 3 4 5 6 7 8) };
                first += size * count;
            }
        }
    }
}

/// One row of the output. As a kernel, it takes any window.
struct Row<'a> {
    layer: &'a Depthwise,
    input: &'a Rows,
    /// The rows of the window that fall on the input, and the input's row under the first of them.
    taps: Range<usize>,
    first_y: usize,
    width: usize,
    target: Target,
}

impl Kernel for Row<'_> {
    #[inline(always)]
    unsafe fn run<V: Lanes>(&self) {
        let (
            Depthwise {
                window,
                weights,
                epilogue,
            },
            input,
        ) = (self.layer, self.input);
        let [height, width] = window.size;
        // SAFETY: only places inside the input are read, and its pixels have whole vectors.
        unsafe {
            for x in 0..self.width {
                let (columns, first_x) = window.inside(1, x, input.dims.width);
                for channel in (0..input.dims.channels).step_by(V::COUNT) {
                    let [[mut sum]] = epilogue.start::<V, 1, 1>(channel);
                    for (y, i) in (self.first_y..).zip(self.taps.clone()) {
                        let row = input.row(y).add(channel);
                        for (x, j) in (first_x..).zip(columns.clone()) {
                            let w =
                                weights.at(channel * height * width + (i * width + j) * V::COUNT);
                            sum = V::load(row.add(x * input.pitch)).mul_add(V::load(w), sum);
                        }
                    }
                    epilogue.finish([[sum]], channel, self.target.skip(x));
                }
            }
        }
    }
}

/// A row under a 3×3 window padded by at most one, the first pixel, and the number of blocks.
struct Blocks<'a, const PIXELS: usize, const STRIDE: usize>(&'a Row<'a>, usize, usize);

impl<const PIXELS: usize, const STRIDE: usize> Kernel for Blocks<'_, PIXELS, STRIDE> {
    #[inline(always)]
    unsafe fn run<V: Lanes>(&self) {
        let &Self(row, first, count) = self;
        let (
            Depthwise {
                window,
                weights,
                epilogue,
            },
            &input,
        ) = (row.layer, row.input);
        let (left, pitch) = (window.padding[1].0, Pitch::of(input.pitch));
        let rows = [0, 1, 2].map(|i| input.row(row.first_y + i));
        let rows = &rows[..row.taps.len()];
        let weights = weights.at(row.taps.start * 3 * V::COUNT);
        // SAFETY: only a block's first and last columns can be padding, and then they are not read.
        // The input's pixels have whole vectors.
        unsafe {
            for x in (first..).step_by(PIXELS).take(count) {
                let has_first = x * STRIDE >= left;
                let has_last = (x + PIXELS - 1) * STRIDE + 2 < left + input.dims.width;
                let offset = (x * STRIDE).wrapping_sub(left).wrapping_mul(input.pitch);
                let target = row.target.skip(x);
                for vector in 0..input.dims.channels.div_ceil(V::COUNT) {
                    let channel = vector * V::COUNT;
                    let mut block = epilogue.start::<V, PIXELS, 1>(channel);
                    let mut weights = weights.add(channel * 9);
                    for row in rows {
                        let mut from = row.wrapping_add(offset).wrapping_add(channel).cast_const();
                        let mut w = [V::splat(0.0); 3];
                        for j in 0..3 {
                            w[j] = V::load(weights.add(j * V::COUNT));
                        }
                        weights = weights.add(3 * V::COUNT);
                        // Each column is loaded once and meets the sums of up to three pixels.
                        let mut columns = [V::splat(0.0); 3];
                        if has_first {
                            columns[0] = V::load(from);
                        }
                        for p in 0..PIXELS {
                            for j in 1..3 {
                                if STRIDE == 2 || j == 2 || p == 0 {
                                    from = pitch.next(from);
                                    let is_padding = p == PIXELS - 1 && j == 2 && !has_last;
                                    columns[j] = if is_padding {
                                        V::splat(0.0)
                                    } else {
                                        V::load(from)
                                    };
                                }
                            }
                            for j in 0..3 {
                                block[p][0] = columns[j].mul_add(w[j], block[p][0]);
                            }
                            columns = [columns[STRIDE], columns[2], columns[2]];
                        }
                    }
                    epilogue.finish(block, channel, target);
                }
            }
        }
    }
}

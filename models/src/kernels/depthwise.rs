//! Depthwise convolution. The usual window, three wide, slides along up to eight pixels of one
//! or two rows at once, so that each number is loaded once for them all; any other takes one pixel
//! at a time.

use std::marker::PhantomData;
use std::ops::Range;

use super::epilogue::{AsFloats, Epilogue, OutputFormat, Target};
use super::int8::{AsCodes, Int8};
use super::isa::{Int8Kernel, Isa, Kernel};
use super::lanes::Lanes;
use super::map::{AlignedFloats, RowView};
use super::multiply::Dot;
use super::{Pitch, even_parts};
use crate::graph::{Conv, Window};

/// Eight sums hide the multipliers' latency, and leave AVX2 room for a row of weights and inputs.
const BLOCK_PIXELS: usize = 8;
/// Where the tile is this wide, there are registers for two rows of sums.
const PAIR_VECTORS: usize = 4;

pub(super) struct Depthwise {
    window: Window,
    /// For each vector of channels, one vector for each place in the window.
    weights: AlignedFloats,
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
            weights: AlignedFloats::new(&packed),
            epilogue: Epilogue::new(conv),
        }
    }

    /// Whether the 3×3 sliding kernel applies. Only that kernel can store quantised output.
    pub fn has_fast_path(&self) -> bool {
        let (window, (left, right)) = (&self.window, self.window.padding[1]);
        window.size == [3, 3] && window.stride[1] <= 2 && left <= 1 && right <= 1
    }

    /// # Safety
    /// As for `Stage::run`. With `codes_of` it must have the fast path, and the output holds that
    /// layer's codes.
    pub unsafe fn run(
        &self,
        isa: Isa,
        [input, output]: [&RowView; 2],
        residual: Option<&RowView>,
        rows: Range<usize>,
        codes_of: Option<&Int8>,
    ) {
        let window = &self.window;
        let (stride, slides) = (window.stride[1], self.has_fast_path());
        let mut y = rows.start;
        while y < rows.end {
            let target = |y| Target::row(output, residual, y);
            if !slides {
                let (taps, first_y) = window.valid_taps(0, y, input.dims.height);
                let row = Row {
                    layer: self,
                    input,
                    taps,
                    first_y,
                    width: output.dims.width,
                    target: target(y),
                };
                // SAFETY: the row was made from what the caller guarantees.
                unsafe { isa.run(&row) };
                y += 1;
                continue;
            }
            let is_pair =
                window.stride == [1; 2] && isa.tile_vectors >= PAIR_VECTORS && y + 1 < rows.end;
            let top = (y * window.stride[0]).wrapping_sub(window.padding[0].0);
            let source = |i: usize| Some(top.wrapping_add(i)).filter(|&y| y < input.dims.height);
            let strip = Strip {
                layer: self,
                input,
                sources: [0, 1, 2, 3].map(|i| source(i).map(|y| input.row(y).cast_const())),
                targets: [target(y), target(y + 1)],
            };
            let mut first = 0;
            for (size, count) in even_parts(output.dims.width, BLOCK_PIXELS) {
                let run = (&strip, first, count);
                macro_rules! blocks {
                    ($($pixels:literal)*) => {
                        match (size, stride) {
                            $(
                                ($pixels, 1) if is_pair => Blocks::<2, $pixels, 1>(run).on(isa, codes_of),
                                ($pixels, 1) => Blocks::<1, $pixels, 1>(run).on(isa, codes_of),
                                ($pixels, 2) => Blocks::<1, $pixels, 2>(run).on(isa, codes_of),
                            )*
                            _ => unreachable!("no block is that large"),
                        }
                    };
                }
                // SAFETY: the strip was made from what the caller guarantees, and the parts add up
                // to its width.
                unsafe { blocks!(1 2 3 4 5 6 7 8) };
                first += size * count;
            }
            y += 1 + usize::from(is_pair);
        }
    }
}

/// One row of the output, under any window.
struct Row<'a> {
    layer: &'a Depthwise,
    input: &'a RowView,
    /// The rows of the window that fall on the input, and the input's row under the first of them.
    taps: Range<usize>,
    first_y: usize,
    width: usize,
    target: Target,
}

impl Kernel for Row<'_> {
    #[inline(always)]
    unsafe fn run<V: Lanes>(&self) {
        let Depthwise {
            window,
            weights,
            epilogue,
        } = self.layer;
        let input = self.input;
        let [height, width] = window.size;
        // SAFETY: only places inside the input are read, and its pixels have whole vectors.
        unsafe {
            for x in 0..self.width {
                let (columns, first_x) = window.valid_taps(1, x, input.dims.width);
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

/// One or two rows of the output, under a 3×3 window that is padded across by at most one.
struct Strip<'a> {
    layer: &'a Depthwise,
    input: &'a RowView,
    /// The input's rows from the window's top, but for padding. Only a pair reads the last.
    sources: [Option<*const f32>; 4],
    targets: [Target; 2],
}

/// The strip, the first pixel, and the number of blocks.
struct Blocks<'a, const ROWS: usize, const PIXELS: usize, const STRIDE: usize>(
    (&'a Strip<'a>, usize, usize),
);

impl<const ROWS: usize, const PIXELS: usize, const STRIDE: usize> Kernel
    for Blocks<'_, ROWS, PIXELS, STRIDE>
{
    #[inline(always)]
    unsafe fn run<V: Lanes>(&self) {
        // SAFETY: the safety requirements are the same.
        unsafe { self.convolve::<V>(&AsFloats) }
    }
}

impl<const ROWS: usize, const PIXELS: usize, const STRIDE: usize> Int8Kernel
    for (&Blocks<'_, ROWS, PIXELS, STRIDE>, &Int8)
{
    #[inline(always)]
    unsafe fn run<D: Dot>(&self) {
        // SAFETY: the safety requirements are the same.
        unsafe { self.0.convolve(&AsCodes::<D>(self.1, PhantomData)) }
    }
}

impl<const ROWS: usize, const PIXELS: usize, const STRIDE: usize> Blocks<'_, ROWS, PIXELS, STRIDE> {
    /// # Safety
    /// As for [`Depthwise::run`].
    #[inline(always)]
    unsafe fn on(&self, isa: Isa, codes_of: Option<&Int8>) {
        // SAFETY: the caller guarantees the strip.
        unsafe {
            match codes_of {
                None => isa.run(self),
                Some(next) => next.isa.run(&(self, next)),
            }
        }
    }

    /// # Safety
    /// As for [`Kernel::run`].
    #[inline(always)]
    unsafe fn convolve<V: Lanes>(&self, form: &impl OutputFormat<V>) {
        if const { ROWS > 1 && V::TILE_VECTORS < PAIR_VECTORS } {
            unreachable!("rows are paired only where they fit");
        }
        let &Self((strip, first, count)) = self;
        let (layer, &input, sources) = (strip.layer, strip.input, strip.sources);
        let (left, pitch) = (layer.window.padding[1].0, Pitch::from_floats(input.pitch));
        // SAFETY: only a block's first and last columns can be padding, and then they are not read.
        // The input's pixels have whole vectors.
        unsafe {
            for x in (first..).step_by(PIXELS).take(count) {
                let has_first = x * STRIDE >= left;
                let has_last = (x + PIXELS - 1) * STRIDE + 2 < left + input.dims.width;
                let offset = (x * STRIDE).wrapping_sub(left).wrapping_mul(input.pitch);
                let targets = strip.targets.map(|target| target.skip(x));
                for vector in 0..input.dims.channels.div_ceil(V::COUNT) {
                    let channel = vector * V::COUNT;
                    let weights = layer.weights.at(channel * 9);
                    let mut sums = [layer.epilogue.start::<V, PIXELS, 1>(channel); ROWS];
                    // A loop this long would not be unrolled.
                    macro_rules! each_source {
                        ($($i:literal)*) => {$(
                            if let Some(row) = sources[$i].filter(|_| $i < ROWS + 2) {
                                let from = row.wrapping_add(offset).wrapping_add(channel);
                                let ends = [has_first, has_last];
                                Self::slide::<V, $i>(&mut sums, weights, from, pitch, ends);
                            }
                        )*};
                    }
                    each_source!(0 1 2 3);
                    layer.epilogue.finish_as(form, sums[0], channel, targets[0]);
                    if ROWS > 1 {
                        layer
                            .epilogue
                            .finish_as(form, sums[ROWS - 1], channel, targets[1]);
                    }
                }
            }
        }
    }

    /// Loads each column of one source once, and adds it to the sums of up to three pixels in each
    /// row whose window has that source.
    ///
    /// # Safety
    /// `weights` must be the window's nine vectors. `from` must have the block's columns, but for
    /// an end that it is said not to have.
    #[inline(always)]
    unsafe fn slide<V: Lanes, const SOURCE: usize>(
        sums: &mut [[[V; 1]; PIXELS]; ROWS],
        weights: *const f32,
        mut from: *const f32,
        pitch: Pitch,
        [has_first, has_last]: [bool; 2],
    ) {
        // SAFETY: the sums prove the instruction set, and the caller guarantees the pointers.
        unsafe {
            let zero = V::splat(0.0);
            let mut w = [[zero; 3]; ROWS];
            for r in 0..ROWS {
                for j in 0..3 {
                    if SOURCE.wrapping_sub(r) < 3 {
                        w[r][j] = V::load(weights.add(((SOURCE - r) * 3 + j) * V::COUNT));
                    }
                }
            }
            let mut columns = [if has_first { V::load(from) } else { zero }; 3];
            for p in 0..PIXELS {
                for j in 1..3 {
                    if STRIDE == 2 || j == 2 || p == 0 {
                        from = pitch.next(from);
                        let is_padding = p == PIXELS - 1 && j == 2 && !has_last;
                        columns[j] = if is_padding { zero } else { V::load(from) };
                    }
                }
                for j in 0..3 {
                    for r in 0..ROWS {
                        if SOURCE.wrapping_sub(r) < 3 {
                            sums[r][p][0] = columns[j].mul_add(w[r][j], sums[r][p][0]);
                        }
                    }
                }
                columns = [columns[STRIDE], columns[2], columns[2]];
            }
        }
    }
}

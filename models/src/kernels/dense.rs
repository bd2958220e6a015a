//! Dense convolution, from 1×1 to the three-channel stem, as a [`Gemm`].
//!
//! A 1×1 convolution reads its input in place. A wider one first copies each row with its padding
//! and with no gap between pixels, so that a row of the window is contiguous: nine values for a 3×3
//! stem, not three runs of three. Padding rows point to one shared row of zeros.

use std::ops::Range;
use std::ptr;

use super::epilogue::{Epilogue, Target};
use super::gemm::{Gemm, panels};
use super::isa::Isa;
use super::map::{AlignedFloats, RowView};
use crate::graph::{Conv, Window};

pub(super) struct Dense {
    window: Window,
    inputs: usize,
    /// Panel after panel, each as wide as a tile but for the last.
    weights: AlignedFloats,
    epilogue: Epilogue,
}

impl Dense {
    pub fn new(conv: &Conv, isa: Isa) -> Self {
        let taps = conv.window.size[0] * conv.window.size[1];
        let mut packed = Vec::with_capacity(isa.padded(conv.outputs) * conv.inputs * taps);
        for (first, vectors) in panels(conv.outputs, isa) {
            for tap in 0..taps {
                for input in 0..conv.inputs {
                    let weight = |output| {
                        conv.weights
                            .get((output * conv.inputs + input) * taps + tap)
                    };
                    let outputs = first..first + vectors * isa.lanes;
                    packed.extend(outputs.map(|output| weight(output).unwrap_or(&0.0)));
                }
            }
        }
        Self {
            window: conv.window,
            inputs: conv.inputs,
            weights: AlignedFloats::new(&packed),
            epilogue: Epilogue::new(conv),
        }
    }

    /// The scratch space that [`Self::run`] needs for this many rows of an input this wide.
    pub fn staging_len(&self, rows: usize, width: usize) -> usize {
        match self.window {
            Window::PIXEL => 0,
            window => (window.input_rows(rows) + 1) * self.staged_row_len(width),
        }
    }

    fn staged_row_len(&self, width: usize) -> usize {
        let (left, right) = self.window.padding[1];
        (left + width + right) * self.inputs
    }

    /// # Safety
    /// As for `Stage::run`, and `staging` must have room for [`Self::staging_len`] numbers.
    pub unsafe fn run(
        &self,
        isa: Isa,
        [input, output]: [&RowView; 2],
        residual: Option<&RowView>,
        rows: Range<usize>,
        staging: *mut f32,
    ) {
        let ([height, width], [down, across]) = (self.window.size, self.window.stride);
        let in_place = [input.row(rows.start).cast_const()];
        let staged;
        // Without a window to slide, all the rows are one run of pixels.
        let (taps, step, runs, pixels) = if self.window == Window::PIXEL {
            assert!(input.is_contiguous(&rows) && output.is_contiguous(&rows));
            (
                &in_place[..],
                input.pitch,
                1,
                rows.len() * output.dims.width,
            )
        } else {
            // SAFETY: the caller guarantees the input's rows and `staging`.
            staged = unsafe { self.stage(input, &rows, staging) };
            (
                &staged[..],
                across * self.inputs,
                rows.len(),
                output.dims.width,
            )
        };
        let depth = width * self.inputs;
        for (channel, vectors) in panels(output.dims.channels, isa) {
            for run in 0..runs {
                let product = Gemm {
                    taps: &taps[run * down..][..height],
                    depth,
                    step,
                    panel: self.weights.at(channel * height * depth),
                    vectors,
                    channel,
                    epilogue: &self.epilogue,
                    target: Target::row(output, residual, rows.start + run),
                };
                // SAFETY: the output's size follows from the window, so it stays within the padded
                // rows at each of the run's pixels. The panel was packed in this order.
                unsafe { product.run(isa, pixels) };
            }
        }
    }

    /// Copies the input under these output rows, and returns where each row of it is.
    ///
    /// # Safety
    /// As for [`Self::run`].
    unsafe fn stage(
        &self,
        input: &RowView,
        rows: &Range<usize>,
        staging: *mut f32,
    ) -> Vec<*const f32> {
        let [(top, _), (left, right)] = self.window.padding;
        let (channels, width) = (self.inputs, input.dims.width);
        let row_len = self.staged_row_len(width);
        let first = rows.start * self.window.stride[0];
        let span = self.window.input_rows(rows.len());
        // SAFETY: `staging` has room for `span` rows and one more of zeros, and each row that is
        // copied lies under the window.
        unsafe {
            let zeros = staging.add(span * row_len);
            let stage_row = |slot: usize| {
                let y = (first + slot).wrapping_sub(top);
                if y >= input.dims.height {
                    zeros.write_bytes(0, row_len);
                    return zeros.cast_const();
                }
                let (from, row) = (input.row(y), staging.add(slot * row_len));
                if left + right == 0 && input.pitch == channels {
                    return from.cast_const();
                }
                let to = row.add(left * channels);
                row.write_bytes(0, left * channels);
                to.add(width * channels).write_bytes(0, right * channels);
                if input.pitch == channels {
                    ptr::copy_nonoverlapping(from, to, width * channels);
                } else {
                    for x in 0..width {
                        let (from, to) = (from.add(x * input.pitch), to.add(x * channels));
                        ptr::copy_nonoverlapping(from, to, channels);
                    }
                }
                row.cast_const()
            };
            (0..span).map(stage_row).collect()
        }
    }
}

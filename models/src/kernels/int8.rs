//! An int8 convolution with f32 input and output. Its window is one pixel, or the whole map.
//!
//! Each input channel is quantised to 256 codes over its own range. Its step size is folded into
//! the weights, which are then rounded.

use std::marker::PhantomData;
use std::ops::Range;

use super::Pitch;
use super::epilogue::{Epilogue, OutputFormat, Target};
use super::gemm::{Gemm, panels};
use super::isa::{Int8Isa, Int8Kernel, Isa};
use super::lanes::Lanes;
use super::map::{AlignedFloats, RowView};
use super::multiply::{BLOCK_WORDS, CODES, Dot};
use super::rounding::{BLOCK, MAX_PRODUCTS, QuantisedWeights};
use crate::graph::{ChannelRange, Conv, Window};

pub(super) struct Int8 {
    pub isa: Int8Isa,
    /// An input's code is `x * factor + offset`, rounded.
    factors: AlignedFloats,
    offsets: AlignedFloats,
    window: Window,
    /// The words that hold the codes under the window.
    depth: usize,
    /// The words per pixel, including padding.
    pub pitch: usize,
    /// As a dense layer's, with a word of codes for each number.
    weights: AlignedFloats,
    epilogue: Epilogue,
}

impl Int8 {
    /// `None` unless the layer is calibrated, and the processor multiplies codes.
    pub fn new(conv: &Conv, floats: Isa) -> Option<Self> {
        let (isa, ranges) = (floats.int8?, conv.input_ranges.as_ref()?);
        let taps = conv.window.size[0] * conv.window.size[1];
        let group = if isa.in_blocks { BLOCK } else { CODES };
        let pitch = floats.padded(conv.inputs).next_multiple_of(group) / CODES;
        let depth = (taps - 1) * pitch + conv.inputs.next_multiple_of(group) / CODES;
        if !conv.is_dense_and_unpadded()
            || ranges.len() != conv.inputs
            || depth * CODES > MAX_PRODUCTS
        {
            return None;
        }
        let factors: Vec<_> = ranges.iter().map(ChannelRange::codes_per_unit).collect();
        // Integer zero points, so that zero, which is common after an activation, is exact.
        let offsets: Vec<_> = (ranges.iter().zip(&factors))
            .map(|(range, factor)| f32::from(isa.least) - (range.low * factor).round())
            .collect();

        // Pixel-major, matching the layout of the input codes.
        let place = |index: usize| index % taps * pitch * CODES + index / taps;
        let (mut rows, mut scales, mut bias) = (Vec::new(), Vec::new(), conv.bias.clone());
        for (row, bias) in conv.weights.chunks(conv.inputs * taps).zip(&mut bias) {
            let mut per_code = vec![0.0; depth * CODES];
            for (index, weight) in row.iter().enumerate() {
                per_code[place(index)] = weight / factors[index / taps];
            }
            let rounded = QuantisedWeights::new(&per_code, isa.in_blocks);
            // Bias correction: despite rounded weights, the mean input gives the same output.
            let correction = row.iter().enumerate().map(|(index, weight)| {
                let (input, units) = (index / taps, rounded.units[place(index)] as f32);
                let mean = ranges[input].mean;
                let mean_code = mean * factors[input] + offsets[input];
                f64::from(weight * mean - rounded.scale * units * mean_code)
            });
            *bias += correction.sum::<f64>() as f32;
            scales.push(rounded.scale);
            rows.push(rounded.words);
        }

        let words = rows.first()?.len();
        let mut packed = Vec::with_capacity(floats.padded(conv.outputs) * words);
        for (first, vectors) in panels(conv.outputs, floats) {
            for index in 0..words {
                let outputs = (first..first + vectors * floats.lanes).map(|o| rows.get(o));
                packed.extend(outputs.map(|row| row.map_or(0.0, |it| f32::from_bits(it[index]))));
            }
        }
        Some(Self {
            isa,
            factors: AlignedFloats::new(&factors),
            offsets: AlignedFloats::new(&offsets),
            depth,
            pitch,
            window: conv.window,
            weights: AlignedFloats::new(&packed),
            epilogue: Epilogue::new(conv).for_integers(&scales, &bias),
        })
    }

    /// The scratch space that [`Self::run`] needs for this many rows of an input this wide.
    pub fn staging_len(&self, rows: usize, width: usize) -> usize {
        self.window.input_rows(rows) * width * self.pitch
    }

    /// # Safety
    /// As for `Stage::run`, and `staging` must have room for [`Self::staging_len`] numbers. With
    /// none, the input must hold this layer's codes, [`Self::pitch`] apart.
    pub unsafe fn run(
        &self,
        floats: Isa,
        [input, output]: [&RowView; 2],
        residual: Option<&RowView>,
        rows: Range<usize>,
        staging: Option<*mut f32>,
    ) {
        let pixels = rows.len() * output.dims.width;
        let read = match self.window {
            Window::PIXEL => rows.clone(),
            window => {
                assert_eq!(window.size, [input.dims.height, input.dims.width]);
                0..input.dims.height
            }
        };
        assert!(input.is_contiguous(&read) && output.is_contiguous(&rows));
        if let Some(codes) = staging {
            let quantise = Quantise {
                layer: self,
                input,
                first_row: read.start,
                pixels: read.len() * input.dims.width,
                codes,
            };
            // SAFETY: the rows are one run of pixels, and the caller guarantees them and `codes`.
            unsafe { self.isa.run(&quantise) };
        }
        let codes = staging.unwrap_or_else(|| input.row(read.start));
        let words = self.depth + usize::from(self.isa.in_blocks) * self.depth / BLOCK_WORDS;
        for (channel, vectors) in panels(output.dims.channels, floats) {
            let product = Gemm {
                taps: &[codes.cast_const()],
                depth: self.depth,
                step: self.pitch,
                panel: self.weights.at(channel * words),
                vectors,
                channel,
                epilogue: &self.epilogue,
                target: Target::row(output, residual, rows.start),
            };
            // SAFETY: every pixel has its codes, and the panel was packed in this order.
            unsafe { product.run_int8(self.isa, pixels) };
        }
    }
}

/// Lets the layer before this one store its results as this one's codes.
pub(super) struct AsCodes<'a, D>(pub &'a Int8, pub PhantomData<D>);

impl<D: Dot> OutputFormat<D::V> for AsCodes<'_, D> {
    #[inline(always)]
    unsafe fn store<const PIXELS: usize, const VECTORS: usize>(
        &self,
        tile: [[D::V; VECTORS]; PIXELS],
        channel: usize,
        first: *mut f32,
        pitch: Pitch,
    ) {
        // SAFETY: the factors and offsets are padded to whole vectors, and the caller guarantees
        // the room.
        unsafe {
            for v in 0..VECTORS {
                let channel = channel + v * D::V::COUNT;
                let factor = D::V::load(self.0.factors.at(channel));
                let offset = D::V::load(self.0.offsets.at(channel));
                let mut to = first.add(channel / CODES);
                for p in 0..PIXELS {
                    D::store_codes(tile[p][v].mul_add(factor, offset), to);
                    to = pitch.next(to).cast_mut();
                }
            }
        }
    }
}

/// Writes the codes of a run of pixels, which have whole vectors.
struct Quantise<'a> {
    layer: &'a Int8,
    input: &'a RowView,
    first_row: usize,
    pixels: usize,
    codes: *mut f32,
}

impl Int8Kernel for Quantise<'_> {
    #[inline(always)]
    unsafe fn run<D: Dot>(&self) {
        let (layer, &input, pixels) = (self.layer, self.input, self.pixels);
        let (first, pitch) = (input.row(self.first_row), layer.pitch);
        // SAFETY: the factors and offsets are padded to whole vectors, as are the pixels and codes.
        unsafe {
            for channel in (0..input.dims.channels).step_by(D::V::COUNT) {
                let factor = D::V::load(layer.factors.at(channel));
                let offset = D::V::load(layer.offsets.at(channel));
                let (from, to) = (first.add(channel), self.codes.add(channel / CODES));
                for p in 0..pixels {
                    let value = D::V::load(from.add(p * input.pitch));
                    D::store_codes(value.mul_add(factor, offset), to.add(p * pitch));
                }
            }
        }
    }
}

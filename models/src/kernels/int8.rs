//! A 1×1 convolution in 8-bit integers, between maps of floats.
//!
//! Each input channel spreads its 256 codes over its own range. The size of its step goes into the
//! weights, which are then rounded with one scale for each output.

use std::ops::Range;

use super::epilogue::{Epilogue, Target};
use super::gemm::{Product, panels};
use super::isa::{Int8Isa, Int8Kernel, Isa};
use super::lanes::Lanes;
use super::map::{Packed, Rows};
use super::multiply::Dot;
use crate::graph::{Conv, Spread};

pub(super) struct Int8 {
    isa: Int8Isa,
    /// An input's code is `x * factor + offset`, rounded.
    factors: Packed,
    offsets: Packed,
    /// The words that hold a pixel's codes, without and with those of its padding.
    depth: usize,
    pitch: usize,
    /// As a dense layer's, with a word of codes for each number.
    weights: Packed,
    epilogue: Epilogue,
}

impl Int8 {
    /// `None` unless the layer is 1×1 and calibrated, and the processor multiplies codes.
    pub fn new(conv: &Conv, floats: Isa) -> Option<Self> {
        let (isa, spreads) = (floats.int8?, conv.spreads.as_ref()?);
        if !conv.is_pointwise() || spreads.len() != conv.inputs {
            return None;
        }
        let factors: Vec<_> = spreads.iter().map(Spread::codes_per_unit).collect();
        // Whole numbers, so that zero, which activations make common, has a code.
        let offsets: Vec<_> = (spreads.iter().zip(&factors))
            .map(|(spread, factor)| f32::from(isa.least) - (spread.low * factor).round())
            .collect();

        let (mut codes, mut scales, mut bias) = (Vec::new(), Vec::new(), conv.bias.clone());
        for (row, bias) in conv.weights.chunks(conv.inputs).zip(&mut bias) {
            let per_code = row
                .iter()
                .zip(&factors)
                .map(|(weight, factor)| weight / factor);
            let largest = per_code
                .clone()
                .fold(f32::MIN_POSITIVE, |a, b| b.abs().max(a));
            let scale = largest / 127.0;
            let rounded: Vec<_> = per_code.map(|weight| (weight / scale).round()).collect();
            // Whatever rounding did to the weights, the mean input gives what it gave before.
            for (i, Spread { mean, .. }) in spreads.iter().enumerate() {
                *bias += row[i] * mean - scale * rounded[i] * (mean * factors[i] + offsets[i]);
            }
            codes.push(rounded);
            scales.push(scale);
        }

        let depth = conv.inputs.div_ceil(isa.codes);
        let mut packed = Vec::with_capacity(floats.padded(conv.outputs) * depth);
        for (first, vectors) in panels(conv.outputs, floats) {
            for index in 0..depth {
                let outputs = (first..first + vectors * floats.lanes).map(|o| codes.get(o));
                let group = |row: &Vec<f32>| word(&row[index * isa.codes..], isa.codes);
                packed.extend(outputs.map(|row| row.map_or(0.0, group)));
            }
        }
        Some(Self {
            isa,
            factors: Packed::new(&factors),
            offsets: Packed::new(&offsets),
            depth,
            pitch: floats.padded(conv.inputs) / isa.codes,
            weights: Packed::new(&packed),
            epilogue: Epilogue::new(conv).for_integers(&scales, &bias),
        })
    }

    /// The scratch space that [`Self::run`] needs for this many pixels.
    pub fn staging_len(&self, pixels: usize) -> usize {
        pixels * self.pitch
    }

    /// # Safety
    /// As for `Layer::run`, and `staging` must have room for [`Self::staging_len`] numbers.
    pub unsafe fn run(
        &self,
        floats: Isa,
        [input, output]: [&Rows; 2],
        residual: Option<&Rows>,
        rows: Range<usize>,
        staging: *mut f32,
    ) {
        assert!(input.is_unbroken(&rows) && output.is_unbroken(&rows));
        let pixels = rows.len() * output.dims.width;
        let quantise = Quantise {
            layer: self,
            input,
            first_row: rows.start,
            pixels,
            codes: staging,
        };
        // SAFETY: the rows are one run of pixels, and the caller vouches for them and for `staging`.
        unsafe { self.isa.run(&quantise) };
        for (channel, vectors) in panels(output.dims.channels, floats) {
            let product = Product {
                taps: &[staging.cast_const()],
                depth: self.depth,
                step: self.pitch,
                panel: self.weights.at(channel * self.depth),
                vectors,
                channel,
                epilogue: &self.epilogue,
                target: Target::row(output, residual, rows.start),
            };
            // SAFETY: every pixel's codes were just written, and the panel was packed in this order.
            unsafe { product.run_int8(self.isa, pixels) };
        }
    }
}

/// Up to `count` of these codes, as the bits of a number.
fn word(codes: &[f32], count: usize) -> f32 {
    let bits = 32 / count;
    let field = |(i, &code): (usize, &f32)| (code as i32 as u32 & ((1 << bits) - 1)) << (i * bits);
    f32::from_bits(codes.iter().take(count).enumerate().map(field).sum())
}

/// Writes the codes of a run of pixels, which have whole vectors.
struct Quantise<'a> {
    layer: &'a Int8,
    input: &'a Rows,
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
                let (from, to) = (first.add(channel), self.codes.add(channel / D::CODES));
                for p in 0..pixels {
                    let value = D::V::load(from.add(p * input.pitch));
                    D::store_codes(value.mul_add(factor, offset), to.add(p * pitch));
                }
            }
        }
    }
}

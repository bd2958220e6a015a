//! A convolution with its bias and activation, and the algebra that folds two of them into one.

use std::ops::Range;

use super::element_count;
use crate::error::{Fault, ensure};

/// The most that a window's size, stride, dilation or padding may be.
const MAX_WINDOW: usize = 1024;

/// How a convolution or a pool slides over rows and columns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Window {
    pub size: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    /// Before and after.
    pub padding: [(usize, usize); 2],
}

impl Window {
    pub const PIXEL: Self = Self::square(1, 1, 0);

    pub const fn square(size: usize, stride: usize, padding: usize) -> Self {
        Self {
            size: [size; 2],
            stride: [stride; 2],
            dilation: [1; 2],
            padding: [(padding, padding); 2],
        }
    }

    /// The distance that the window covers along an axis.
    pub fn extent(&self, axis: usize) -> usize {
        (self.size[axis] - 1) * self.dilation[axis] + 1
    }

    /// The rows of input, with padding, under this many rows of output.
    pub fn input_rows(&self, rows: usize) -> usize {
        (rows - 1) * self.stride[0] + self.extent(0)
    }

    /// For one output position along an axis, without dilation: the window's taps that fall inside
    /// an input of this length, and the input position under the first of them.
    #[inline(always)]
    pub fn valid_taps(&self, axis: usize, position: usize, length: usize) -> (Range<usize>, usize) {
        let (start, before) = (position * self.stride[axis], self.padding[axis].0);
        let end = (before + length).saturating_sub(start).min(self.size[axis]);
        let first = before.saturating_sub(start).min(end);
        (first..end, start.saturating_sub(before))
    }

    pub fn is_padded(&self) -> bool {
        self.padding != [(0, 0); 2]
    }

    pub fn validate(&self) -> Result<(), Fault> {
        let steps = [self.size, self.stride, self.dilation];
        let mut padding = self.padding.iter().map(|&(a, b)| a.max(b));
        ensure!(
            (steps.as_flattened().iter()).all(|step| (1..=MAX_WINDOW).contains(step))
                && padding.all(|pad| pad <= MAX_WINDOW),
            "a window's size, stride and dilation must be 1 to {MAX_WINDOW}, and its padding no more"
        );
        Ok(())
    }

    /// The height and width of the result.
    pub fn output_size(&self, input: [usize; 2]) -> Result<[usize; 2], Fault> {
        self.validate()?;
        let along = |axis: usize| {
            let (before, after) = self.padding[axis];
            let slack = (input[axis] + before + after).checked_sub(self.extent(axis))?;
            Some(slack / self.stride[axis] + 1)
        };
        let size = along(0).zip(along(1)).map(<[usize; 2]>::from);
        size.ok_or_else(|| format!("a {:?} window is larger than its map", self.size).into())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Activation {
    None,
    Relu,
    /// The slope below zero: one for each channel.
    Leaky(Vec<f32>),
    Clip(f32, f32),
}

#[derive(Clone, Debug)]
pub(crate) struct Conv {
    pub window: Window,
    pub inputs: usize,
    pub outputs: usize,
    pub groups: usize,
    /// Shaped `[outputs, inputs / groups, height, width]`.
    pub weights: Vec<f32>,
    pub bias: Vec<f32>,
    pub activation: Activation,
    /// One for each input, in a layer that may run in int8.
    pub input_ranges: Option<Vec<ChannelRange>>,
}

/// The calibrated range and mean of a channel's values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ChannelRange {
    pub low: f32,
    pub mean: f32,
    pub high: f32,
}

impl ChannelRange {
    /// With 256 codes from `low` to `high`.
    pub fn codes_per_unit(&self) -> f32 {
        255.0 / (self.high - self.low)
    }
}

impl Conv {
    /// `x * scale + bias` for each channel, such as a batch normalisation.
    pub fn affine(scale: Vec<f32>, bias: Vec<f32>) -> Self {
        Self {
            window: Window::PIXEL,
            inputs: scale.len(),
            outputs: scale.len(),
            groups: scale.len(),
            weights: scale,
            bias,
            activation: Activation::None,
            input_ranges: None,
        }
    }

    pub fn batch_norm([scale, shift, mean, variance]: [&[f32]; 4], epsilon: f32) -> Self {
        let scale: Vec<_> = (scale.iter().zip(variance))
            .map(|(scale, variance)| scale / (variance + epsilon).sqrt())
            .collect();
        let bias = (shift.iter().zip(mean).zip(&scale))
            .map(|((shift, mean), scale)| shift - mean * scale)
            .collect();
        Self::affine(scale, bias)
    }

    /// A convolution with no bias. `shape` is that of the weights.
    pub fn new(window: Window, groups: usize, shape: [usize; 2], weights: Vec<f32>) -> Self {
        let [outputs, inputs_per_group] = shape;
        Self {
            window,
            inputs: inputs_per_group.saturating_mul(groups),
            outputs,
            groups,
            weights,
            bias: vec![0.0; outputs],
            activation: Activation::None,
            input_ranges: None,
        }
    }

    pub fn is_depthwise(&self) -> bool {
        self.groups == self.inputs && self.groups == self.outputs
    }

    pub fn is_affine(&self) -> bool {
        self.is_depthwise() && self.window == Window::PIXEL
    }

    pub fn is_pointwise(&self) -> bool {
        self.groups == 1 && self.window == Window::PIXEL
    }

    pub fn is_dense_and_unpadded(&self) -> bool {
        let size = self.window.size;
        self.groups == 1
            && self.window
                == Window {
                    size,
                    ..Window::PIXEL
                }
    }

    pub fn weight_shape(&self) -> [usize; 4] {
        let [height, width] = self.window.size;
        [self.outputs, self.inputs / self.groups, height, width]
    }

    pub fn validate(&self) -> Result<(), Fault> {
        ensure!(
            self.groups > 0 && self.outputs.is_multiple_of(self.groups),
            "{} channels cannot form {} groups",
            self.outputs,
            self.groups
        );
        ensure!(
            element_count(&self.weight_shape())? == self.weights.len()
                && self.bias.len() == self.outputs,
            "a layer's weights or bias do not fit its {} channels",
            self.outputs
        );
        ensure!(
            self.weights.iter().chain(&self.bias).all(|w| w.is_finite()),
            "a layer's weights are not all finite"
        );
        Ok(())
    }

    /// Makes a dense convolution take its input's channels in reverse order.
    pub fn reverse_inputs(&mut self) {
        let taps = self.window.size[0] * self.window.size[1];
        for filter in self.weights.chunks_exact_mut(self.inputs * taps) {
            filter.reverse();
            filter.chunks_exact_mut(taps).for_each(<[f32]>::reverse);
        }
    }

    /// Whether one convolution can do the work of this one and then `next`, at no greater cost.
    pub fn folds_into(&self, next: &Self) -> bool {
        let per_output = self.weights.len() / self.outputs;
        let cheaper = per_output * next.outputs <= self.weights.len() + next.weights.len();
        self.activation == Activation::None
            && (next.is_affine()
                // Padding would stay zero where it should have become the bias.
                || (self.is_affine() && !next.window.is_padded())
                || (self.groups == 1 && next.is_pointwise() && cheaper))
    }

    /// The one convolution that [`Self::folds_into`] promised.
    pub fn fold(mut self, mut next: Self) -> Self {
        let per_output = self.weights.len() / self.outputs;
        if next.is_affine() {
            for (o, row) in self.weights.chunks_mut(per_output).enumerate() {
                row.iter_mut().for_each(|w| *w *= next.weights[o]);
                self.bias[o] = self.bias[o] * next.weights[o] + next.bias[o];
            }
            self.activation = next.activation;
            self
        } else if self.is_affine() {
            let [outputs, per_group, height, width] = next.weight_shape();
            for (index, taps) in next.weights.chunks_mut(height * width).enumerate() {
                let o = index / per_group;
                let i = o / (outputs / next.groups) * per_group + index % per_group;
                next.bias[o] += self.bias[i] * taps.iter().sum::<f32>();
                taps.iter_mut().for_each(|w| *w *= self.weights[i]);
            }
            next
        } else {
            let mut weights = vec![0.0; next.outputs * per_output];
            for (o, row) in weights.chunks_mut(per_output).enumerate() {
                for (m, first) in self.weights.chunks(per_output).enumerate() {
                    let factor = next.weights[o * self.outputs + m];
                    row.iter_mut()
                        .zip(first)
                        .for_each(|(w, f)| *w += factor * f);
                    next.bias[o] += factor * self.bias[m];
                }
            }
            Self {
                window: self.window,
                inputs: self.inputs,
                weights,
                ..next
            }
        }
    }
}

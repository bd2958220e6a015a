//! What a node can compute.

use super::{Activation, Conv, Window, element_count};
use crate::error::{Fault, ensure};

/// Numbers on the host, in row-major order. A scalar has an empty shape.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

impl Array {
    pub(crate) fn new(shape: Vec<usize>, values: Vec<f32>) -> Result<Self, Fault> {
        ensure!(
            element_count(&shape)? == values.len(),
            "a constant of shape {shape:?} holds {} numbers",
            values.len()
        );
        Ok(Self { shape, values })
    }

    /// One value for each channel of `target`, if broadcasting to it varies along no other axis.
    pub(crate) fn per_channel(&self, target: &[usize]) -> Option<Vec<f32>> {
        let channels = *target.get(1)?;
        let skipped = target.len().checked_sub(self.shape.len())?;
        let fits = |(axis, &dim): (usize, &usize)| dim == 1 || (axis == 1 && dim == channels);
        (skipped..)
            .zip(&self.shape)
            .all(fits)
            .then(|| self.values.iter().copied().cycle().take(channels).collect())
    }
}

/// A *map* is a value shaped `[1, channels, height, width]`. A *residual* is an optional last
/// input, shaped like the result and added to it.
#[derive(Clone, Debug)]
pub(crate) enum Op {
    Input,
    Constant(Array),
    /// Takes a residual, which is added before the activation.
    Conv(Conv),
    MaxPool(Window),
    AveragePool {
        window: Window,
        count_padding: bool,
    },
    /// The mean of each channel of a map.
    GlobalMean,
    /// A map times one factor per channel, as in squeeze-and-excitation. Takes a residual.
    Gate,
    /// Repeats each row and each column of a map. Takes a residual.
    Upsample([usize; 2]),
    Bilinear {
        size: [usize; 2],
        align_corners: bool,
    },
    Activate(Activation),
    Unary(Unary),
    /// Broadcasts as NumPy does.
    Binary(Binary),
    MatMul,
    Softmax {
        axis: usize,
    },
    /// Leaves the axis in place, with length one.
    Sum {
        axis: usize,
    },
    Concat {
        axis: usize,
    },
    Slice {
        axis: usize,
        start: usize,
        end: usize,
    },
    /// Zeros before and after each axis.
    Pad(Vec<(usize, usize)>),
    /// `None` stands for the one length that follows from the others.
    Reshape(Vec<Option<usize>>),
    Transpose(Vec<usize>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unary {
    Sigmoid,
    HardSigmoid { slope: f32, offset: f32 },
    Tanh,
    Erf,
    Exp,
    Sqrt,
    Abs,
    Neg,
    Floor,
    Trunc,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
}

//! Every op of the graph on Burn's stock operations: the fallback where there is no kernel, and
//! the oracle that the kernels are tested against.

use burn::backend::ops::{
    ActivationOps, ConvOptions, FloatTensorOps, InterpolateMode, InterpolateOptions, ModuleOps,
    PadMode,
};
use burn::backend::{Dispatch as B, DispatchDevice, Shape, Slice, TensorMetadata};

use super::{CPU, Tensor, download, upload, upload_to};
use crate::error::Fault;
use crate::graph::{Activation, Array, Binary, Op, Unary, Window, reshaped};

/// An op with its constants in tensors.
pub(crate) enum BurnOp {
    Constant(Box<Tensor>),
    Conv {
        weights: Box<Tensor>,
        bias: Box<Tensor>,
        options: ConvOptions<2>,
        activation: Activation,
    },
    Other(Op),
}

impl BurnOp {
    pub fn new(op: &Op) -> Self {
        Self::on_device(&CPU, op)
    }

    pub fn on_device(device: &DispatchDevice, op: &Op) -> Self {
        let upload = |shape: &[usize], values| upload_to(device, shape, values);
        match op {
            Op::Constant(array) => {
                Self::Constant(upload(&array.shape, array.values.clone()).into())
            }
            Op::Conv(conv) => {
                let w = conv.window;
                Self::Conv {
                    weights: upload(&conv.weight_shape(), conv.weights.clone()).into(),
                    bias: upload(&[conv.outputs], conv.bias.clone()).into(),
                    options: ConvOptions::new_with_padding(
                        w.stride,
                        w.padding,
                        w.dilation,
                        conv.groups,
                    ),
                    activation: conv.activation.clone(),
                }
            }
            other => Self::Other(other.clone()),
        }
    }

    /// The inputs must have shapes that [`Op::output_shape`] accepts.
    pub fn run(&self, inputs: Vec<Tensor>) -> Result<Tensor, Fault> {
        self.run_batch(inputs, 1)
    }

    /// The first axis is `pictures` times as long as the graph says, and the op must leave it alone.
    pub fn run_batch(&self, inputs: Vec<Tensor>, pictures: usize) -> Result<Tensor, Fault> {
        let mut inputs = inputs.into_iter();
        let mut next = || inputs.next().ok_or("an input is missing");
        let op = match self {
            Self::Constant(tensor) => return Ok(Tensor::clone(tensor)),
            Self::Conv {
                weights,
                bias,
                options,
                activation,
            } => {
                let y = B::conv2d(
                    next()?,
                    Tensor::clone(weights),
                    Some(Tensor::clone(bias)),
                    options.clone(),
                );
                return Ok(activate(add_residual(y, next().ok()), activation));
            }
            Self::Other(op) => op,
        };
        let x = next()?;
        let shape = x.shape().to_vec();
        Ok(match op {
            Op::Input | Op::Constant(_) | Op::Conv(_) => return Err("not a plain op".into()),
            Op::MaxPool(window) => {
                let x = pad_map(x, window, f32::NEG_INFINITY);
                B::max_pool2d(x, window.size, window.stride, [0; 2], [1; 2], false)
            }
            Op::AveragePool {
                window,
                count_padding,
            } => {
                let mean = |x| {
                    let x = pad_map(x, window, 0.0);
                    B::avg_pool2d(x, window.size, window.stride, [0; 2], true, false)
                };
                if *count_padding || !window.is_padded() {
                    mean(x)
                } else {
                    let ones = vec![1.0; shape[2] * shape[3]];
                    let share_inside =
                        mean(upload_to(&x.device(), &[1, 1, shape[2], shape[3]], ones));
                    B::float_div(mean(x), share_inside)
                }
            }
            Op::GlobalMean => B::adaptive_avg_pool2d(x, [1, 1]),
            Op::Gate => add_residual(B::float_mul(x, next()?), next().ok()),
            Op::Upsample([rows, columns]) => {
                let (channels, h, w) = (pictures * shape[1], shape[2], shape[3]);
                let x = B::float_reshape(x, Shape::new([channels, h, 1, w, 1]));
                let x = B::float_expand(x, Shape::new([channels, h, *rows, w, *columns]));
                let y =
                    B::float_reshape(x, Shape::new([pictures, shape[1], h * rows, w * columns]));
                add_residual(y, next().ok())
            }
            Op::Bilinear {
                size,
                align_corners,
            } => {
                let options = InterpolateOptions::new(InterpolateMode::Bilinear);
                B::interpolate(x, *size, options.with_align_corners(*align_corners))
            }
            Op::Activate(activation) => activate(x, activation),
            Op::Unary(op) => unary(*op, x),
            Op::Binary(op) => binary(*op, same_rank(x, next()?)),
            Op::MatMul => {
                let (a, b) = same_rank(x, next()?);
                B::float_matmul(a, b)
            }
            Op::Softmax { axis } => B::softmax(x, *axis),
            Op::Sum { axis } => B::float_sum_dim(x, *axis),
            Op::Concat { axis } => B::float_cat([x].into_iter().chain(inputs).collect(), *axis),
            Op::Slice { axis, start, end } => {
                let mut slices = vec![Slice::from(..); shape.len()];
                slices[*axis] = Slice::from(*start..*end);
                B::float_slice(x, &slices)
            }
            Op::Pad(padding) => B::float_pad(x, padding, PadMode::Constant(0.0)),
            Op::Reshape(dims) => {
                let mut to = reshaped(&[shape.iter().product::<usize>() / pictures], dims)?;
                to.iter_mut().take(1).for_each(|first| *first *= pictures);
                B::float_reshape(x, super::shape_of(&to))
            }
            Op::Transpose(order) => B::float_permute(x, order),
        })
    }
}

/// Computes an op of constants while a model loads.
pub(crate) fn evaluate(op: &Op, inputs: &[&Array]) -> Result<Array, Fault> {
    let shapes: Vec<_> = inputs.iter().map(|array| &array.shape[..]).collect();
    let shape = op.output_shape(&shapes)?;
    crate::graph::element_count(&shape)?;
    let tensors = inputs.iter().map(|a| upload(&a.shape, a.values.clone()));
    let result = download(BurnOp::new(op).run(tensors.collect())?)?;
    Array::new(shape, result.values)
}

fn add_residual(x: Tensor, residual: Option<Tensor>) -> Tensor {
    match residual {
        Some(residual) => B::float_add(x, residual),
        None => x,
    }
}

fn pad_map(x: Tensor, window: &Window, value: f32) -> Tensor {
    if !window.is_padded() {
        return x;
    }
    let [rows, columns] = window.padding;
    B::float_pad(
        x,
        &[(0, 0), (0, 0), rows, columns],
        PadMode::Constant(value),
    )
}

/// Burn broadcasts only between tensors with the same number of axes.
fn same_rank(a: Tensor, b: Tensor) -> (Tensor, Tensor) {
    let rank = a.rank().max(b.rank());
    let widen = |x: Tensor| match rank - x.rank() {
        0 => x,
        missing => {
            let shape = [vec![1; missing], x.shape().to_vec()].concat();
            B::float_reshape(x, shape.into())
        }
    };
    (widen(a), widen(b))
}

fn activate(x: Tensor, activation: &Activation) -> Tensor {
    match activation {
        Activation::None => x,
        Activation::Relu => B::relu(x),
        Activation::Clip(min, max) => B::float_clamp(x, (*min).into(), (*max).into()),
        Activation::Leaky(slopes) => {
            let mut shape = vec![1; x.rank()];
            shape[1] = slopes.len();
            let slopes = upload_to(&x.device(), &shape, slopes.clone());
            B::prelu(x, slopes)
        }
    }
}

fn unary(op: Unary, x: Tensor) -> Tensor {
    match op {
        Unary::Sigmoid => B::sigmoid(x),
        Unary::HardSigmoid { slope, offset } => B::hard_sigmoid(x, slope.into(), offset.into()),
        Unary::Tanh => B::float_tanh(x),
        Unary::Erf => B::float_erf(x),
        Unary::Exp => B::float_exp(x),
        Unary::Sqrt => B::float_sqrt(x),
        Unary::Abs => B::float_abs(x),
        Unary::Neg => B::float_neg(x),
        Unary::Floor => B::float_floor(x),
        Unary::Trunc => B::float_trunc(x),
    }
}

fn binary(op: Binary, (a, b): (Tensor, Tensor)) -> Tensor {
    match op {
        Binary::Add => B::float_add(a, b),
        Binary::Sub => B::float_sub(a, b),
        Binary::Mul => B::float_mul(a, b),
        Binary::Div => B::float_div(a, b),
        Binary::Pow => B::float_powf(a, b),
    }
}

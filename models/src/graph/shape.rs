//! The shape of each op's result. Burn panics on shapes that do not fit, so they are refused here.

use super::{Activation, Op};
use crate::error::{Fault, ensure};

const MAX_RANK: usize = 6;
/// The numbers in one tensor, 256 MiB.
const MAX_ELEMENTS: usize = 1 << 26;

/// The numbers in a tensor of this shape, which must be within the limits and not empty.
pub(crate) fn element_count(shape: &[usize]) -> Result<usize, Fault> {
    ensure!(
        shape.len() <= MAX_RANK,
        "a tensor has more than {MAX_RANK} axes"
    );
    let count = shape.iter().fold(1usize, |n, &dim| n.saturating_mul(dim));
    ensure!(
        (1..=MAX_ELEMENTS).contains(&count),
        "a tensor of shape {shape:?} must hold 1 to {MAX_ELEMENTS} numbers"
    );
    Ok(count)
}

pub(crate) fn reshaped(from: &[usize], to: &[Option<usize>]) -> Result<Vec<usize>, Fault> {
    let count = element_count(from)?;
    let given: Vec<_> = to.iter().map(|dim| dim.unwrap_or(1)).collect();
    let rest = count / element_count(&given)?;
    let shape: Vec<_> = to.iter().map(|dim| dim.unwrap_or(rest)).collect();
    ensure!(
        element_count(&shape).is_ok_and(|found| found == count),
        "{from:?} cannot be reshaped to {shape:?}"
    );
    Ok(shape)
}

fn broadcast(a: &[usize], b: &[usize]) -> Result<Vec<usize>, Fault> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (dim, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        ensure!(
            *dim == other || *dim == 1 || other == 1,
            "{a:?} and {b:?} cannot be combined"
        );
        *dim = other.max(*dim);
    }
    Ok(shape)
}

fn with_residual(shape: Vec<usize>, residual: &[&[usize]]) -> Result<Vec<usize>, Fault> {
    ensure!(
        residual.len() <= 1 && residual.iter().all(|other| *other == shape),
        "{residual:?} cannot be added to {shape:?}"
    );
    Ok(shape)
}

fn with_length(shape: &[usize], axis: usize, length: usize) -> Vec<usize> {
    let mut shape = shape.to_vec();
    shape[axis] = length;
    shape
}

impl Op {
    pub(crate) fn output_shape(&self, inputs: &[&[usize]]) -> Result<Vec<usize>, Fault> {
        Ok(match (self, inputs) {
            (Op::Constant(array), []) => array.shape.clone(),
            (Op::Conv(conv), &[&[1, channels, h, w], ref residual @ ..])
                if channels == conv.inputs =>
            {
                let [h, w] = conv.window.output_size([h, w])?;
                with_residual(vec![1, conv.outputs, h, w], residual)?
            }
            (Op::MaxPool(window) | Op::AveragePool { window, .. }, &[&[1, channels, h, w]]) => {
                let [h, w] = window.output_size([h, w])?;
                let mut padding = window.padding.iter().zip(window.size);
                ensure!(
                    window.dilation == [1; 2] && padding.all(|(&(a, b), size)| a.max(b) < size),
                    "a pool must not be dilated, nor padded by its whole window"
                );
                vec![1, channels, h, w]
            }
            (Op::GlobalMean, &[&[1, channels, _, _]]) => vec![1, channels, 1, 1],
            (Op::Gate, &[&[1, channels, h, w], &[1, factors, 1, 1], ref residual @ ..])
                if channels == factors =>
            {
                with_residual(vec![1, channels, h, w], residual)?
            }
            (Op::Upsample([rows, columns]), &[&[1, channels, h, w], ref residual @ ..]) => {
                let (h, w) = (h.saturating_mul(*rows), w.saturating_mul(*columns));
                with_residual(vec![1, channels, h, w], residual)?
            }
            (Op::Bilinear { size: [h, w], .. }, &[&[1, channels, _, _]]) => {
                vec![1, channels, *h, *w]
            }
            (Op::Activate(Activation::Leaky(slopes)), [x]) => {
                ensure!(
                    x.get(1) == Some(&slopes.len()),
                    "{} slopes do not fit {x:?}",
                    slopes.len()
                );
                x.to_vec()
            }
            (Op::Activate(Activation::Clip(min, max)), [x]) => {
                ensure!(min <= max, "cannot clip from {min} to {max}");
                x.to_vec()
            }
            (Op::Activate(_) | Op::Unary(_), [x]) => x.to_vec(),
            (Op::Binary(_), [a, b]) => broadcast(a, b)?,
            (Op::MatMul, [[a @ .., rows, inner], [b @ .., depth, columns]]) if inner == depth => {
                [&broadcast(a, b)?[..], &[*rows, *columns]].concat()
            }
            (Op::Softmax { axis }, [x]) if *axis < x.len() => x.to_vec(),
            (Op::Sum { axis }, [x]) if *axis < x.len() => with_length(x, *axis, 1),
            (&Op::Concat { axis }, [first, ..]) if axis < first.len() => {
                let fits =
                    |x: &&[usize]| axis < x.len() && with_length(x, axis, first[axis]) == *first;
                ensure!(inputs.iter().all(fits), "{inputs:?} cannot be joined");
                with_length(first, axis, inputs.iter().map(|x| x[axis]).sum())
            }
            (&Op::Slice { axis, start, end }, [x])
                if start < end && x.get(axis).is_some_and(|&dim| end <= dim) =>
            {
                with_length(x, axis, end - start)
            }
            (Op::Pad(padding), [x]) if padding.len() == x.len() && !x.is_empty() => (x.iter())
                .zip(padding)
                .map(|(dim, &(a, b))| dim.saturating_add(a).saturating_add(b))
                .collect(),
            (Op::Reshape(dims), [x]) => reshaped(x, dims)?,
            (Op::Transpose(order), [x])
                if !x.is_empty()
                    && order.len() == x.len()
                    && (0..x.len()).all(|axis| order.contains(&axis)) =>
            {
                order.iter().map(|&axis| x[axis]).collect()
            }
            _ => return Err(format!("it does not take inputs of shape {inputs:?}").into()),
        })
    }
}

//! ONNX's shape and data-movement ops.

use super::Converter;
use super::node_context::{NodeContext, lengths, resolve_index};
use crate::error::{Fault, ensure};
use crate::graph::{Array, Binary, Op, Value, element_count};

/// `Gather` is here to pick lengths out of a shape; each index becomes a node.
const MAX_GATHERED: usize = 64;

pub(super) fn converter(op: &str) -> Option<Converter> {
    Some(match op {
        "Identity" | "Dropout" => |call| call.input(0),
        "Shape" => shape,
        "Reshape" => reshape,
        "Flatten" => flatten,
        "Squeeze" => squeeze,
        "Unsqueeze" => unsqueeze,
        "Transpose" => transpose,
        "Concat" => |call| {
            let inputs = call.all_inputs();
            let rank = call.shape(*inputs.first().ok_or("it has no input")?).len();
            let axis = resolve_index(call.int("axis").unwrap_or(1), rank)?;
            call.push(Op::Concat { axis }, &inputs)
        },
        "Slice" => slice,
        "Gather" => gather,
        "Pad" => pad,
        "Expand" => |call| {
            let shape = lengths(&call.ints_from("shape", 1)?.ok_or("it has no shape")?)?;
            let ones = vec![1.0; element_count(&shape)?];
            let ones = call.constant(Array::new(shape, ones)?, true)?;
            call.push(Op::Binary(Binary::Mul), &[call.input(0)?, ones])
        },
        _ => return None,
    })
}

/// A slice's bound: counted from the end if negative, and never out of range.
fn bound(index: i64, length: usize) -> usize {
    let length = length as i64;
    (if index < 0 { index + length } else { index }).clamp(0, length) as usize
}

fn shape(call: &mut NodeContext) -> Result<Value, Fault> {
    let shape = call.shape(call.input(0)?);
    let start = bound(call.int("start").unwrap_or(0), shape.len());
    let end = bound(call.int("end").unwrap_or(i64::MAX), shape.len());
    let dims: Vec<_> = (start..end).map(|axis| shape[axis] as f32).collect();
    call.constant(Array::new(vec![dims.len()], dims)?, true)
}

fn reshape(call: &mut NodeContext) -> Result<Value, Fault> {
    let from = call.shape(call.input(0)?);
    let to = call.ints_from("shape", 1)?.ok_or("it has no shape")?;
    let dim = |(axis, &length): (usize, &i64)| match length {
        -1 => Ok(None),
        0 if axis < from.len() => Ok(Some(from[axis])),
        _ => Ok(Some(lengths(&[length])?[0])),
    };
    let dims: Result<_, Fault> = to.iter().enumerate().map(dim).collect();
    call.apply(Op::Reshape(dims?))
}

fn flatten(call: &mut NodeContext) -> Result<Value, Fault> {
    let shape = call.shape(call.input(0)?);
    let axis = bound(call.int("axis").unwrap_or(1), shape.len());
    let rows = shape[..axis].iter().product();
    call.apply(Op::Reshape(vec![Some(rows), None]))
}

fn resolve_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>, Fault> {
    axes.iter().map(|&axis| resolve_index(axis, rank)).collect()
}

fn squeeze(call: &mut NodeContext) -> Result<Value, Fault> {
    let x = call.input(0)?;
    let shape = call.shape(x);
    let dropped = match call.ints_from("axes", 1)? {
        Some(axes) => resolve_axes(&axes, shape.len())?,
        None => (0..shape.len()).filter(|&axis| shape[axis] == 1).collect(),
    };
    let kept = (0..shape.len()).filter(|axis| !dropped.contains(axis));
    call.reshape(x, &kept.map(|axis| shape[axis]).collect::<Vec<_>>())
}

fn unsqueeze(call: &mut NodeContext) -> Result<Value, Fault> {
    let x = call.input(0)?;
    let mut shape = call.shape(x);
    let axes = call.ints_from("axes", 1)?.ok_or("it has no axes")?;
    let mut added = resolve_axes(&axes, shape.len() + axes.len())?;
    added.sort_unstable();
    for axis in added {
        ensure!(axis <= shape.len(), "it repeats an axis");
        shape.insert(axis, 1);
    }
    call.reshape(x, &shape)
}

fn transpose(call: &mut NodeContext) -> Result<Value, Fault> {
    let order = match call.ints("perm") {
        Some(order) => lengths(order)?,
        None => (0..call.shape(call.input(0)?).len()).rev().collect(),
    };
    call.apply(Op::Transpose(order))
}

fn slice(call: &mut NodeContext) -> Result<Value, Fault> {
    let mut x = call.input(0)?;
    let shape = call.shape(x);
    let starts = call.ints_from("starts", 1)?.ok_or("it has no starts")?;
    let ends = call.ints_from("ends", 2)?.ok_or("it has no ends")?;
    let axes = match call.ints_from("axes", 3)? {
        Some(axes) => axes,
        None => (0..starts.len() as i64).collect(),
    };
    let steps = call.ints_from("steps", 4)?.unwrap_or_default();
    ensure!(steps.iter().all(|&step| step == 1), "its steps must be 1");
    ensure!(
        starts.len() == axes.len() && ends.len() == axes.len(),
        "its starts, ends and axes differ in length"
    );
    for (i, axis) in resolve_axes(&axes, shape.len())?.into_iter().enumerate() {
        let (start, end) = (bound(starts[i], shape[axis]), bound(ends[i], shape[axis]));
        x = call.push(Op::Slice { axis, start, end }, &[x])?;
    }
    Ok(x)
}

pub(super) fn split(call: &mut NodeContext) -> Result<Vec<Value>, Fault> {
    let shape = call.shape(call.input(0)?);
    let axis = resolve_index(call.int("axis").unwrap_or(0), shape.len())?;
    let count = call.output_count().max(1);
    let parts = match call.ints_from("split", 1)? {
        Some(parts) => lengths(&parts)?,
        None => vec![shape[axis].div_ceil(count); count],
    };
    let mut end = 0usize;
    let next = |length: usize| {
        let start = end;
        end = start.saturating_add(length).min(shape[axis]);
        call.apply(Op::Slice { axis, start, end })
    };
    parts.into_iter().map(next).collect()
}

fn gather(call: &mut NodeContext) -> Result<Value, Fault> {
    let shape = call.shape(call.input(0)?);
    let axis = resolve_index(call.int("axis").unwrap_or(0), shape.len())?;
    let indices = call.constant_input(1)?.clone();
    ensure!(
        indices.values.len() <= MAX_GATHERED,
        "it has more than {MAX_GATHERED} indices"
    );
    let mut picked = Vec::new();
    for index in indices.values {
        let start = resolve_index(index as i64, shape[axis])?;
        let end = start + 1;
        picked.push(call.apply(Op::Slice { axis, start, end })?);
    }
    let joined = call.push(Op::Concat { axis }, &picked)?;
    let shape = [&shape[..axis], &indices.shape, &shape[axis + 1..]].concat();
    call.reshape(joined, &shape)
}

fn pad(call: &mut NodeContext) -> Result<Value, Fault> {
    let pads = lengths(&call.ints_from("pads", 1)?.ok_or("it has no pads")?)?;
    let value = call.floats_from("value", 2)?.unwrap_or_default();
    ensure!(
        matches!(call.text("mode"), None | Some("constant"))
            && value.iter().all(|&value| value == 0.0)
            && call.optional_input(3).is_none(),
        "only zeros, with a length for every axis, are supported"
    );
    let (before, after) = pads.split_at(pads.len() / 2);
    let padding = before.iter().copied().zip(after.iter().copied());
    call.apply(Op::Pad(padding.collect()))
}

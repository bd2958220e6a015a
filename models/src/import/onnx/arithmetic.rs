//! ONNX's activations, element-wise arithmetic and reductions.

use super::Converter;
use super::node_context::{NodeContext, resolve_index};
use super::proto::data_type;
use crate::error::{Fault, ensure};
use crate::graph::{Activation, Binary, Op, Unary, Value};

pub(super) fn converter(op: &str) -> Option<Converter> {
    Some(match op {
        "Relu" => |call| call.apply(Op::Activate(Activation::Relu)),
        "LeakyRelu" => leaky_relu,
        "PRelu" => prelu,
        "Clip" => clip,
        "HardSigmoid" => |call| {
            let slope = call.float("alpha").unwrap_or(0.2);
            let offset = call.float("beta").unwrap_or(0.5);
            call.apply(Op::Unary(Unary::HardSigmoid { slope, offset }))
        },
        "HardSwish" => |call| {
            let (slope, offset) = (1.0 / 6.0, 0.5);
            let gate = call.apply(Op::Unary(Unary::HardSigmoid { slope, offset }))?;
            call.push(Op::Binary(Binary::Mul), &[call.input(0)?, gate])
        },
        "Sigmoid" => |call| call.apply(Op::Unary(Unary::Sigmoid)),
        "Tanh" => |call| call.apply(Op::Unary(Unary::Tanh)),
        "Erf" => |call| call.apply(Op::Unary(Unary::Erf)),
        "Exp" => |call| call.apply(Op::Unary(Unary::Exp)),
        "Sqrt" => |call| call.apply(Op::Unary(Unary::Sqrt)),
        "Abs" => |call| call.apply(Op::Unary(Unary::Abs)),
        "Neg" => |call| call.apply(Op::Unary(Unary::Neg)),
        "Floor" => |call| call.apply(Op::Unary(Unary::Floor)),
        "Add" | "Sum" => |call| binary(call, Binary::Add),
        "Sub" => |call| binary(call, Binary::Sub),
        "Mul" => |call| binary(call, Binary::Mul),
        "Pow" => |call| binary(call, Binary::Pow),
        "Div" => |call| {
            let quotient = binary(call, Binary::Div)?;
            match call.is_integer(quotient) {
                true => call.push(Op::Unary(Unary::Trunc), &[quotient]),
                false => Ok(quotient),
            }
        },
        "Cast" => cast,
        "Softmax" => softmax,
        "ReduceSum" => |call| reduce(call, call.input(0)?, false),
        "ReduceMean" => |call| reduce(call, call.input(0)?, true),
        "ReduceL2" => |call| {
            let squares = squared(call)?;
            let sum = reduce(call, squares, false)?;
            call.push(Op::Unary(Unary::Sqrt), &[sum])
        },
        "LpNormalization" => normalise,
        _ => return None,
    })
}

fn leaky_relu(call: &mut NodeContext) -> Result<Value, Fault> {
    let shape = call.shape(call.input(0)?);
    let &channels = shape.get(1).ok_or("its input has no channels")?;
    let slopes = vec![call.float("alpha").unwrap_or(0.01); channels];
    call.apply(Op::Activate(Activation::Leaky(slopes)))
}

fn prelu(call: &mut NodeContext) -> Result<Value, Fault> {
    let slopes = call
        .constant_input(1)?
        .per_channel(&call.shape(call.input(0)?));
    let slopes = slopes.ok_or("it needs one slope, or one for each channel")?;
    call.apply(Op::Activate(Activation::Leaky(slopes)))
}

fn clip(call: &mut NodeContext) -> Result<Value, Fault> {
    let bound = |name, index, default| {
        let values = call.floats_from(name, index)?;
        Ok::<_, Fault>(values.map_or(default, |values| values[0]))
    };
    let (min, max) = (bound("min", 1, f32::MIN)?, bound("max", 2, f32::MAX)?);
    call.apply(Op::Activate(Activation::Clip(min, max)))
}

fn binary(call: &mut NodeContext, op: Binary) -> Result<Value, Fault> {
    let inputs = call.all_inputs();
    ensure!(inputs.len() >= 2, "it needs two inputs");
    (inputs[1..].iter()).try_fold(inputs[0], |a, &b| call.push(Op::Binary(op), &[a, b]))
}

/// Everything is computed in f32, so only the loss of fractions has an effect.
fn cast(call: &mut NodeContext) -> Result<Value, Fault> {
    let whole = match call.int("to").and_then(|to| to.try_into().ok()) {
        Some(data_type::FLOAT | data_type::FLOAT16 | data_type::DOUBLE) => false,
        Some(data_type::INT32 | data_type::INT64) => true,
        _ => return Err("its target type is not supported".into()),
    };
    let x = call.input(0)?;
    let Some(mut array) = call.graph().constant(x).cloned() else {
        ensure!(!whole, "only constants can become integers");
        return Ok(x);
    };
    if whole {
        array.values.iter_mut().for_each(|n| *n = n.trunc());
    }
    call.constant(array, whole)
}

fn softmax(call: &mut NodeContext) -> Result<Value, Fault> {
    let shape = call.shape(call.input(0)?);
    let modern = call.opset() >= 13;
    let axis = call.int("axis").unwrap_or(if modern { -1 } else { 1 });
    let axis = resolve_index(axis, shape.len())?;
    if modern || axis + 1 == shape.len() {
        return call.apply(Op::Softmax { axis });
    }
    // Older opsets take all the axes from this one on as one.
    let rows = call.apply(Op::Reshape(vec![
        Some(shape[..axis].iter().product()),
        None,
    ]))?;
    let y = call.push(Op::Softmax { axis: 1 }, &[rows])?;
    call.reshape(y, &shape)
}

fn squared(call: &mut NodeContext) -> Result<Value, Fault> {
    call.push(Op::Binary(Binary::Mul), &[call.input(0)?; 2])
}

fn reduce(call: &mut NodeContext, x: Value, mean: bool) -> Result<Value, Fault> {
    let shape = call.shape(x);
    let mut reduced = vec![false; shape.len()];
    match call.ints_from("axes", 1)?.filter(|axes| !axes.is_empty()) {
        Some(axes) => {
            for axis in axes {
                reduced[resolve_index(axis, shape.len())?] = true;
            }
        }
        None => reduced.fill(!call.flag("noop_with_empty_axes")),
    }
    let mut y = x;
    if mean && reduced == [false, false, true, true] && shape[0] == 1 {
        y = call.push(Op::GlobalMean, &[x])?;
    } else {
        for axis in (0..shape.len()).filter(|&axis| reduced[axis]) {
            y = call.push(Op::Sum { axis }, &[y])?;
            if mean {
                y = call.with_scalar(y, Binary::Div, shape[axis] as f32)?;
            }
        }
    }
    if call.int("keepdims") != Some(0) {
        return Ok(y);
    }
    let kept = shape.iter().zip(reduced).filter(|(_, reduced)| !reduced);
    call.reshape(y, &kept.map(|(&dim, _)| dim).collect::<Vec<_>>())
}

fn normalise(call: &mut NodeContext) -> Result<Value, Fault> {
    ensure!(matches!(call.int("p"), None | Some(2)), "p must be 2");
    let x = call.input(0)?;
    let axis = resolve_index(call.int("axis").unwrap_or(-1), call.shape(x).len())?;
    let squares = squared(call)?;
    let sum = call.push(Op::Sum { axis }, &[squares])?;
    let length = call.push(Op::Unary(Unary::Sqrt), &[sum])?;
    call.push(Op::Binary(Binary::Div), &[x, length])
}

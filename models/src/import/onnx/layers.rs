//! ONNX's layers: convolution, linear, normalisation, pooling and resizing.

use super::Converter;
use super::node_context::{NodeContext, lengths};
use crate::error::{Fault, ensure};
use crate::graph::{Binary, Conv, Op, Value, Window};

pub(super) fn converter(op: &str) -> Option<Converter> {
    Some(match op {
        "Conv" => conv,
        "Gemm" => gemm,
        "MatMul" => |call| matmul(call, call.input(0)?, call.input(1)?, false),
        "BatchNormalization" => batch_norm,
        "GlobalAveragePool" => |call| call.apply(Op::GlobalMean),
        "GlobalMaxPool" => |call| {
            let size = map_size(call)?;
            call.apply(Op::MaxPool(Window {
                size,
                ..Window::PIXEL
            }))
        },
        "MaxPool" => |call| call.apply(Op::MaxPool(pool_window(call)?)),
        "AveragePool" => average_pool,
        "Resize" | "Upsample" => resize,
        _ => return None,
    })
}

fn map_size(call: &NodeContext) -> Result<[usize; 2], Fault> {
    match call.shape(call.input(0)?)[..] {
        [_, _, height, width] => Ok([height, width]),
        _ => Err("it is not two-dimensional".into()),
    }
}

fn int_array_attribute<const N: usize>(
    call: &NodeContext,
    name: &str,
    default: usize,
) -> Result<[usize; N], Fault> {
    let Some(ints) = call.ints(name) else {
        return Ok([default; N]);
    };
    let int_array_attribute = lengths(ints)?.try_into();
    int_array_attribute.map_err(|_| format!("{name} does not have {N} numbers").into())
}

fn window(call: &NodeContext, size: [usize; 2]) -> Result<Window, Fault> {
    let [top, left, bottom, right] = int_array_attribute(call, "pads", 0)?;
    let mut window = Window {
        size,
        stride: int_array_attribute(call, "strides", 1)?,
        dilation: int_array_attribute(call, "dilations", 1)?,
        padding: [(top, bottom), (left, right)],
    };
    window.validate()?;
    let auto = call.text("auto_pad").unwrap_or("NOTSET");
    for (axis, length) in map_size(call)?.into_iter().enumerate() {
        let stride = window.stride[axis];
        let covered = (length - 1) / stride * stride + window.extent(axis);
        let total = covered.saturating_sub(length);
        window.padding[axis] = match auto {
            "NOTSET" | "" => window.padding[axis],
            "VALID" => (0, 0),
            "SAME_UPPER" => (total / 2, total.div_ceil(2)),
            "SAME_LOWER" => (total.div_ceil(2), total / 2),
            _ => return Err(format!("auto_pad {auto} is not supported").into()),
        };
    }
    Ok(window)
}

fn conv(call: &mut NodeContext) -> Result<Value, Fault> {
    let weights = call.constant_input(1)?;
    let [outputs, inputs, height, width] = weights.shape[..] else {
        return Err("it is not two-dimensional".into());
    };
    let groups = lengths(&[call.int("group").unwrap_or(1)])?[0];
    let window = window(call, [height, width])?;
    let mut conv = Conv::new(window, groups, [outputs, inputs], weights.values.clone());
    if call.optional_input(2).is_some() {
        conv.bias.clone_from(&call.constant_input(2)?.values);
    }
    conv.validate()?;
    call.apply(Op::Conv(conv))
}

/// `a` times `b`, or times its transpose. One vector times constants is a convolution.
fn matmul(call: &mut NodeContext, a: Value, b: Value, transposed: bool) -> Result<Value, Fault> {
    let is_linear = matches!(call.shape(a)[..], [1, _])
        && call.shape(b).len() == 2
        && call.graph().constant(b).is_some();
    // A convolution wants one row for each output, and a matrix product one column.
    let b = match is_linear == transposed {
        true => b,
        false => call.push(Op::Transpose(vec![1, 0]), &[b])?,
    };
    match call.graph().constant(b) {
        Some(weights) if is_linear => {
            let shape = [weights.shape[0], weights.shape[1]];
            let conv = Conv::new(Window::PIXEL, 1, shape, weights.values.clone());
            call.graph().linear(a, conv)
        }
        _ => call.push(Op::MatMul, &[a, b]),
    }
}

fn gemm(call: &mut NodeContext) -> Result<Value, Fault> {
    let a = match call.flag("transA") {
        true => call.apply(Op::Transpose(vec![1, 0]))?,
        false => call.input(0)?,
    };
    let scaled = |call: &mut NodeContext, x, name| match call.float(name) {
        None | Some(1.0) => Ok(x),
        Some(factor) => call.with_scalar(x, Binary::Mul, factor),
    };
    let y = matmul(call, a, call.input(1)?, call.flag("transB"))?;
    let y = scaled(call, y, "alpha")?;
    let Some(bias) = call.optional_input(2) else {
        return Ok(y);
    };
    let bias = scaled(call, bias, "beta")?;
    call.push(Op::Binary(Binary::Add), &[y, bias])
}

fn batch_norm(call: &mut NodeContext) -> Result<Value, Fault> {
    ensure!(!call.flag("training_mode"), "it is in training mode");
    let part = |index| call.constant_input(index).map(|array| &array.values[..]);
    let parts = [part(1)?, part(2)?, part(3)?, part(4)?];
    ensure!(
        parts.iter().all(|part| part.len() == parts[0].len()),
        "its inputs differ in length"
    );
    let conv = Conv::batch_norm(parts, call.float("epsilon").unwrap_or(1e-5));
    let x = call.input(0)?;
    match call.shape(x).len() {
        2 => call.graph().linear(x, conv),
        _ => call.apply(Op::Conv(conv)),
    }
}

/// Rounding the result's size up is the same as padding the end some more.
fn pool_window(call: &NodeContext) -> Result<Window, Fault> {
    let mut window = window(call, int_array_attribute(call, "kernel_shape", 0)?)?;
    let input = map_size(call)?;
    if call.flag("ceil_mode") {
        for (axis, count) in window.output_size(input)?.into_iter().enumerate() {
            let (reach, stride) = (window.extent(axis), window.stride[axis]);
            let (before, after) = &mut window.padding[axis];
            let (next, end) = (count * stride, *before + input[axis]);
            if next < end && next - stride + reach < end + *after {
                *after = next + reach - end;
            }
        }
    }
    Ok(window)
}

fn average_pool(call: &mut NodeContext) -> Result<Value, Fault> {
    let pooled = pool_window(call)?;
    if pooled.size == map_size(call)? && !pooled.is_padded() {
        return call.apply(Op::GlobalMean);
    }
    let declared = window(call, pooled.size)?;
    let count_padding = call.flag("count_include_pad") && declared.is_padded();
    ensure!(
        !count_padding || pooled == declared,
        "ceil_mode with count_include_pad is not supported"
    );
    call.apply(Op::AveragePool {
        window: pooled,
        count_padding,
    })
}

fn resize(call: &mut NodeContext) -> Result<Value, Fault> {
    let input = map_size(call)?;
    let modern = call.opset() >= 11;
    ensure!(
        call.ints("axes").is_none()
            && !call.flag("antialias")
            && matches!(
                call.text("keep_aspect_ratio_policy"),
                None | Some("stretch")
            ),
        "axes, antialias and keep_aspect_ratio_policy are not supported"
    );
    let channels = call.shape(call.input(0)?)[1] as f32;
    let scales = call.floats_from("scales", if modern { 2 } else { 1 })?;
    let size = match (scales.as_deref(), call.floats_from("sizes", 3)?.as_deref()) {
        (Some(&[1.0, 1.0, h, w]), _) => [h * input[0] as f32, w * input[1] as f32],
        (None, Some(&[1.0, c, h, w])) if c == channels => [h, w],
        _ => return Err("it must change only the height and the width".into()),
    };
    ensure!(
        size.iter().all(|n| n.fract() == 0.0),
        "its result is not a whole number of pixels"
    );
    let size = size.map(|n| n as usize);
    let default = if modern { "half_pixel" } else { "asymmetric" };
    let mapping = call
        .text("coordinate_transformation_mode")
        .unwrap_or(default);
    let centred = matches!(mapping, "half_pixel" | "pytorch_half_pixel") && !size.contains(&1);
    let default = if modern {
        "round_prefer_floor"
    } else {
        "floor"
    };
    let rounding = call.text("nearest_mode").unwrap_or(default);
    let repeats = (mapping == "asymmetric" && rounding == "floor")
        || (centred && rounding.starts_with("round"));
    let whole_factors = size[0].is_multiple_of(input[0]) && size[1].is_multiple_of(input[1]);
    let align_corners = mapping == "align_corners";
    call.apply(match call.text("mode").unwrap_or("nearest") {
        "nearest" if repeats && whole_factors => {
            Op::Upsample([size[0] / input[0], size[1] / input[1]])
        }
        "linear" if centred || align_corners => Op::Bilinear {
            size,
            align_corners,
        },
        mode => {
            let reason = format!("{mode} with {mapping} to {size:?} is not supported");
            return Err(reason.into());
        }
    })
}

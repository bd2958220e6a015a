//! Weights that a file stores as 8-bit codes. They become floats at load.

use super::Converter;
use super::node_context::{NodeContext, lengths, resolve_index};
use crate::error::{Fault, ensure};
use crate::graph::{Array, Value};

pub(super) fn converter(op: &str) -> Option<Converter> {
    (op == "DequantizeLinear").then_some(dequantise)
}

/// `(code - zero) * scale`, with one scale and zero for the whole tensor, for each index along an
/// axis, or for each block of indices along it.
fn dequantise(call: &mut NodeContext) -> Result<Value, Fault> {
    let (codes, scales) = (call.constant_input(0)?, call.constant_input(1)?);
    let zeros = call
        .optional_input(2)
        .map(|_| call.constant_input(2))
        .transpose()?;
    ensure!(
        zeros.is_none_or(|zeros| zeros.values.len() == scales.values.len()),
        "it has not one zero point for each scale"
    );
    let block = lengths(&[call.int("block_size").unwrap_or(0)])?[0];
    let (length, inner) = match scales.values.len() {
        1 => (codes.values.len(), 1),
        _ => {
            let axis = resolve_index(call.int("axis").unwrap_or(1), codes.shape.len())?;
            let mut wanted = vec![codes.shape[axis]];
            if block > 0 {
                wanted.clone_from(&codes.shape);
                wanted[axis] = wanted[axis].div_ceil(block);
            }
            ensure!(scales.shape == wanted, "its scales do not fit its codes");
            (codes.shape[axis], codes.shape[axis + 1..].iter().product())
        }
    };
    let mut values = Vec::with_capacity(codes.values.len());
    for (outer, slab) in codes.values.chunks(length * inner).enumerate() {
        for (along, run) in slab.chunks(inner).enumerate() {
            let (first, step) = match block {
                _ if scales.values.len() == 1 => (0, 0),
                0 => (along, 0),
                _ => ((outer * length.div_ceil(block) + along / block) * inner, 1),
            };
            values.extend(run.iter().enumerate().map(|(index, code)| {
                let at = first + index * step;
                (code - zeros.map_or(0.0, |zeros| zeros.values[at])) * scales.values[at]
            }));
        }
    }
    let array = Array::new(codes.shape.clone(), values)?;
    call.constant(array, false)
}

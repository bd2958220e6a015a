//! The gate (per-channel multiply) and upsample kernels, each fused with its residual add.

use burn::backend::flex::FlexTensor;

use super::isa::{Isa, Kernel};
use super::lanes::Lanes;
use super::map::{self, Dims, FeatureMap, RowView};

pub(super) fn gate(
    x: FlexTensor,
    gate: FlexTensor,
    residual: Option<FlexTensor>,
    isa: Isa,
) -> FlexTensor {
    let mut x = FeatureMap::for_vector_loads(x, isa);
    let gate = FeatureMap::for_vector_loads(gate, isa);
    assert_eq!(gate.dims.channels, x.dims.channels);
    let residual = residual_map(residual, x.dims, isa);
    let blend = |input, output| Blend {
        input,
        zoom: [1; 2],
        gate: Some(gate.rows().start),
        residual: residual.as_ref().map(FeatureMap::rows),
        output,
    };
    // SAFETY: all the maps are whole, of one size, and have whole vectors, and `Blend` writes every
    // one. In place, it reads each vector before it writes it.
    unsafe {
        match x.rows_mut() {
            Some(rows) => isa.run(&blend(rows, rows)),
            None => return map::build(x.dims, isa, |output| isa.run(&blend(x.rows(), output))),
        }
    }
    x.into_tensor()
}

pub(super) fn upsample(
    x: FlexTensor,
    zoom: [usize; 2],
    residual: Option<FlexTensor>,
    isa: Isa,
) -> FlexTensor {
    let x = FeatureMap::for_vector_loads(x, isa);
    let dims = Dims {
        height: x.dims.height * zoom[0],
        width: x.dims.width * zoom[1],
        ..x.dims
    };
    let residual = residual_map(residual, dims, isa);
    let blend = |output| Blend {
        input: x.rows(),
        zoom,
        gate: None,
        residual: residual.as_ref().map(FeatureMap::rows),
        output,
    };
    // SAFETY: all the maps are whole, of the sizes that `Blend` asks for, and have whole vectors,
    // and it writes every one.
    map::build(dims, isa, |output| unsafe { isa.run(&blend(output)) })
}

/// A residual for a result of this size.
pub(super) fn residual_map(
    residual: Option<FlexTensor>,
    dims: Dims,
    isa: Isa,
) -> Option<FeatureMap> {
    let residual = FeatureMap::for_vector_loads(residual?, isa);
    assert_eq!(residual.dims, dims);
    Some(residual)
}

/// The output and the residual are `zoom` times the input's size, and the gate is one pixel.
struct Blend {
    input: RowView,
    zoom: [usize; 2],
    gate: Option<*mut f32>,
    residual: Option<RowView>,
    output: RowView,
}

impl Kernel for Blend {
    #[inline(always)]
    unsafe fn run<V: Lanes>(&self) {
        let &Self {
            input,
            zoom,
            gate,
            residual,
            output,
        } = self;
        let vectors = output.dims.channels.div_ceil(V::COUNT);
        // SAFETY: each pointer walks one row of its map, whose pixels have whole vectors.
        unsafe {
            for y in 0..output.dims.height {
                let (mut from, mut to) = (input.row(y / zoom[0]), output.row(y));
                let mut plus = residual.map(|rows| (rows.row(y), rows.pitch));
                let mut repeats = 0;
                for _ in 0..output.dims.width {
                    for v in 0..vectors {
                        let at = v * V::COUNT;
                        let mut value = V::load(from.add(at));
                        if let Some(gate) = gate {
                            value = value.mul(V::load(gate.add(at)));
                        }
                        if let Some((plus, _)) = plus {
                            value = value.add(V::load(plus.add(at)));
                        }
                        value.store(to.add(at));
                    }
                    to = to.wrapping_add(output.pitch);
                    plus = plus.map(|(plus, pitch)| (plus.wrapping_add(pitch), pitch));
                    repeats += 1;
                    if repeats == zoom[1] {
                        (from, repeats) = (from.wrapping_add(input.pitch), 0);
                    }
                }
            }
        }
    }
}

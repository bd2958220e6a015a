//! Rewrites general ops as the few that have kernels: per-channel arithmetic, activations and
//! average pools become depthwise convolutions, a product with a pooled map becomes a gate, and a
//! linear layer on a flattened map becomes a convolution of the whole map.

use super::{Binary, Conv, Graph, Op, Value, Window, element_count};
use crate::error::Fault;

/// The side of the largest map that one window may cover. An embedder's last map has 7.
const MAX_WHOLE_MAP: usize = 16;

impl Graph {
    pub(super) fn lowered(self) -> Result<Self, Fault> {
        let mut graph = Self::new(self.input_size())?;
        let mut remapped = vec![Self::INPUT];
        for node in self.nodes.into_iter().skip(1) {
            let inputs: Vec<_> = node.inputs.iter().map(|&input| remapped[input]).collect();
            remapped.push(graph.push_lowered(node.op, &inputs)?);
        }
        let outputs = self.outputs.into_iter();
        graph.outputs = outputs
            .map(|(name, value)| (name, remapped[value]))
            .collect();
        Ok(graph)
    }

    fn push_lowered(&mut self, op: Op, inputs: &[Value]) -> Result<Value, Fault> {
        if let Some((x, conv)) = self.as_conv(&op, inputs) {
            return match self.shape(x).len() {
                2 => self.linear(x, conv),
                _ => self.push(Op::Conv(conv), &[x]),
            };
        }
        match (op, inputs) {
            (Op::Reshape(dims), &[x]) => self.reshape(x, dims),
            (Op::Conv(mut conv), &[x]) if conv.is_pointwise() => {
                let Some((map, [channels, height, width])) = self.flattened_map(x) else {
                    return self.push(Op::Conv(conv), &[x]);
                };
                // The weights are in this order already.
                conv.inputs = channels;
                conv.window = Window {
                    size: [height, width],
                    ..Window::PIXEL
                };
                self.push(Op::Conv(conv), &[map])
            }
            (Op::Binary(Binary::Mul), &[a, b]) if self.is_gate_for(b, a) => {
                self.push(Op::Gate, &[a, b])
            }
            (Op::Binary(Binary::Mul), &[a, b]) if self.is_gate_for(a, b) => {
                self.push(Op::Gate, &[b, a])
            }
            (op, _) => self.push(op, inputs),
        }
    }

    /// The small map whose numbers are the channels of the one pixel `x`, and its shape.
    fn flattened_map(&self, x: Value) -> Option<(Value, [usize; 3])> {
        let node = &self.nodes[x];
        let (Op::Reshape(_), &[map], [1, _, 1, 1]) = (&node.op, &node.inputs[..], &node.shape[..])
        else {
            return None;
        };
        match *self.shape(map) {
            [1, channels, height, width] if height.max(width) <= MAX_WHOLE_MAP => {
                Some((map, [channels, height, width]))
            }
            _ => None,
        }
    }

    fn is_gate_for(&self, gate: Value, map: Value) -> bool {
        matches!((self.shape(gate), self.shape(map)), ([1, a, 1, 1], [1, b, _, _]) if a == b)
    }

    fn as_conv(&self, op: &Op, inputs: &[Value]) -> Option<(Value, Conv)> {
        let &x = inputs.iter().find(|&&x| self.constant(x).is_none())?;
        let (&[1, channels] | &[1, channels, _, _]) = self.shape(x) else {
            return None;
        };
        let all = |value: f32| vec![value; channels];
        let conv = match (op, inputs) {
            (Op::Activate(activation), _) => Conv {
                activation: activation.clone(),
                ..Conv::affine(all(1.0), all(0.0))
            },
            (
                &Op::AveragePool {
                    window,
                    count_padding,
                },
                _,
            ) if count_padding || !window.is_padded() => {
                let taps = window.size[0] * window.size[1];
                let count = element_count(&[channels, taps]).ok()?;
                Conv::new(
                    window,
                    channels,
                    [channels, 1],
                    vec![1.0 / taps as f32; count],
                )
            }
            (Op::Binary(binary), &[left, right]) => {
                let other = if x == left { right } else { left };
                let k = self.constant(other)?.per_channel(self.shape(x))?;
                let each = |f: fn(f32) -> f32| k.iter().copied().map(f).collect();
                match binary {
                    Binary::Add => Conv::affine(all(1.0), k),
                    Binary::Mul => Conv::affine(k, all(0.0)),
                    Binary::Sub if x == left => Conv::affine(all(1.0), each(|k| -k)),
                    Binary::Sub => Conv::affine(all(-1.0), k),
                    Binary::Div if x == left => Conv::affine(each(f32::recip), all(0.0)),
                    Binary::Div | Binary::Pow => return None,
                }
            }
            _ => return None,
        };
        Some((x, conv))
    }
}

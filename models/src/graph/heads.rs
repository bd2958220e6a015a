//! Merges a detector's heads into one. Each is a 1×1 convolution to a few channels and then a
//! depthwise one, and alone it would leave most SIMD lanes empty.

use std::collections::HashMap;

use super::{Activation, Conv, Graph, Op, Value};
use crate::error::Fault;

/// A head with more channels fills the widest vector.
const MAX_CHANNELS: usize = 15;

struct Head<'a> {
    input: Value,
    layers: [&'a Conv; 2],
    output: Value,
}

impl Graph {
    /// The old heads' first layers are left unused, for [`Graph::pruned`] to remove.
    pub(super) fn merge_heads(self) -> Result<Self, Fault> {
        let readers = self.use_counts();
        let heads = (0..self.nodes.len()).filter_map(|value| self.head(value, &readers));
        let mut groups: Vec<Vec<Head>> = Vec::new();
        for head in heads {
            let kind = |head: &Head| (head.input, head.layers[1].window);
            match groups.iter_mut().find(|all| kind(&all[0]) == kind(&head)) {
                Some(group) => group.push(head),
                None => groups.push(vec![head]),
            }
        }
        groups.retain(|group| group.len() > 1);
        if groups.is_empty() {
            return Ok(self);
        }

        let mut graph = Self::new(self.input_size())?;
        let mut remapped = HashMap::from([(Self::INPUT, Self::INPUT)]);
        for (value, node) in self.nodes.iter().enumerate().skip(1) {
            if let Some(group) = groups.iter().find(|group| group[0].output == value) {
                let mut x = remapped[&group[0].input];
                for layer in 0..2 {
                    let layers: Vec<_> = group.iter().map(|head| head.layers[layer]).collect();
                    x = graph.push(Op::Conv(concat_outputs(&layers, layer == 1)), &[x])?;
                }
                let mut start = 0;
                for head in group {
                    let (axis, end) = (1, start + head.layers[1].outputs);
                    let part = graph.push(Op::Slice { axis, start, end }, &[x])?;
                    remapped.insert(head.output, part);
                    start = end;
                }
            } else if !remapped.contains_key(&value) {
                let inputs: Vec<_> = node.inputs.iter().map(|input| remapped[input]).collect();
                remapped.insert(value, graph.push(node.op.clone(), &inputs)?);
            }
        }
        let outputs = self.outputs.iter();
        graph.outputs = (outputs.map(|(name, value)| (name.clone(), remapped[value]))).collect();
        Ok(graph)
    }

    /// The head that ends at this value, if one does.
    fn head(&self, output: Value, readers: &[usize]) -> Option<Head<'_>> {
        let linear = |value: Value| match (&self.nodes[value].op, &self.nodes[value].inputs[..]) {
            (Op::Conv(conv), &[input]) if conv.activation == Activation::None => {
                Some((conv, input))
            }
            _ => None,
        };
        let (second, middle) = linear(output)?;
        let (first, input) = linear(middle)?;
        let is_head = first.is_pointwise() && second.is_depthwise() && readers[middle] == 1;
        (is_head && first.outputs <= MAX_CHANNELS).then_some(Head {
            input,
            layers: [first, second],
            output,
        })
    }
}

/// One convolution with the outputs of all these, in order.
fn concat_outputs(layers: &[&Conv], is_depthwise: bool) -> Conv {
    let bias: Vec<_> = layers.iter().flat_map(|conv| conv.bias.clone()).collect();
    let weights = layers.iter().flat_map(|conv| conv.weights.clone());
    let (groups, inputs) = match is_depthwise {
        true => (bias.len(), 1),
        false => (1, layers[0].inputs),
    };
    let shape = [bias.len(), inputs];
    Conv {
        bias,
        ..Conv::new(layers[0].window, groups, shape, weights.collect())
    }
}

//! Turns a graph into steps, each a fused kernel or a stock op, and runs them in order.

use burn::backend::ops::FloatTensorOps;
use burn::backend::{Dispatch, DispatchDevice, TensorMetadata};

use super::{BurnOp, Tensor};
use crate::error::Fault;
use crate::graph::{Graph, Node, Op, Value};
use crate::kernels::{Fused, Kernels};

pub(crate) struct Plan {
    steps: Vec<Step>,
    /// How many steps and outputs read each value. The last to read one frees it.
    use_counts: Vec<usize>,
    outputs: Vec<Value>,
}

struct Step {
    action: Action,
    inputs: Vec<Value>,
    output: Value,
}

enum Action {
    Fused(Fused),
    Burn(BurnOp),
    /// A Burn op that is given channels-last views. It then works in the kernels' memory order,
    /// which saves a transpose each way.
    ChannelsLast(BurnOp),
}

impl Plan {
    pub fn new(graph: &Graph, kernels: Kernels) -> Self {
        let readers = graph.use_counts();
        let mut steps: Vec<Step> = Vec::new();
        for (output, node) in graph.nodes().iter().enumerate().skip(1) {
            if let Some(last) = steps.last_mut()
                && let Action::Fused(fused) = &mut last.action
                && node.inputs.first() == Some(&last.output)
                && readers[last.output] == 1
                && last.inputs.len() == 1
                && fused.extend(&node.op)
            {
                last.inputs.extend(&node.inputs[1..]);
                last.output = output;
                continue;
            }
            steps.push(Step {
                action: Action::new(node, graph, kernels),
                inputs: node.inputs.clone(),
                output,
            });
        }
        Self {
            steps,
            use_counts: readers,
            outputs: graph.outputs.iter().map(|&(_, value)| value).collect(),
        }
    }

    /// Nothing but stock ops, which any device has and which take batches.
    pub fn burn_only(graph: &Graph, device: &DispatchDevice) -> Self {
        let step = |(output, node): (Value, &Node)| Step {
            action: Action::Burn(BurnOp::on_device(device, &node.op)),
            inputs: node.inputs.clone(),
            output,
        };
        Self {
            steps: graph.nodes().iter().enumerate().skip(1).map(step).collect(),
            use_counts: graph.use_counts(),
            outputs: graph.outputs.iter().map(|&(_, value)| value).collect(),
        }
    }

    /// The input must have a size that the graph accepts.
    pub fn run(&self, input: Tensor) -> Result<Vec<Tensor>, Fault> {
        let pictures = input.shape()[0];
        let mut values = Values(self.use_counts.iter().map(|&n| (None, n)).collect());
        values.0[Graph::INPUT].0 = Some(input);
        for step in &self.steps {
            let inputs = values.read(&step.inputs)?;
            values.0[step.output].0 = Some(match &step.action {
                Action::Fused(fused) => fused.run(inputs)?,
                Action::Burn(stock) => stock.run_batch(inputs, pictures)?,
                Action::ChannelsLast(stock) => {
                    let turned = inputs
                        .into_iter()
                        .map(|x| Dispatch::float_permute(x, &[0, 2, 3, 1]));
                    Dispatch::float_permute(stock.run(turned.collect())?, &[0, 3, 1, 2])
                }
            });
        }
        values.read(&self.outputs)
    }
}

impl Action {
    fn new(node: &Node, graph: &Graph, kernels: Kernels) -> Self {
        if let Some(fused) = Fused::new(&node.op, kernels) {
            return Self::Fused(fused);
        }
        let is_map = |&input: &Value| matches!(*graph.shape(input), [1, _, h, w] if h * w > 1);
        match node.op {
            _ if kernels == Kernels::STOCK || !node.inputs.iter().all(is_map) => {
                Self::Burn(BurnOp::new(&node.op))
            }
            Op::Unary(_) | Op::Binary(_) => Self::ChannelsLast(BurnOp::new(&node.op)),
            Op::Concat { axis: 1 } => Self::ChannelsLast(BurnOp::new(&Op::Concat { axis: 3 })),
            _ => Self::Burn(BurnOp::new(&node.op)),
        }
    }
}

/// Each value, and its remaining uses.
struct Values(Vec<(Option<Tensor>, usize)>);

impl Values {
    /// The last reader gets the only handle on a tensor, and may then overwrite it.
    fn read(&mut self, values: &[Value]) -> Result<Vec<Tensor>, Fault> {
        let mut read = |value: Value| {
            let (tensor, remaining_uses) = &mut self.0[value];
            *remaining_uses -= 1;
            match remaining_uses {
                0 => tensor.take(),
                _ => tensor.clone(),
            }
        };
        let tensors: Option<_> = values.iter().map(|&value| read(value)).collect();
        tensors.ok_or_else(|| "a value is read before it is made".into())
    }
}

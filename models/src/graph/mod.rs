//! The small graph that every model file is read into. A node's shape is checked as it is added,
//! so a graph that exists can be run.

mod conv;
mod entry;
mod fuse;
mod heads;
mod lower;
mod op;
mod shape;

pub(crate) use conv::{Activation, ChannelRange, Conv, Window};
pub use op::Array;
pub(crate) use op::{Binary, Op, Unary};
pub(crate) use shape::{element_count, reshaped};

use crate::error::{Fault, ensure};

/// ResNet-100, the largest usual embedder, has about 700 nodes with its constants.
const MAX_NODES: usize = 20_000;
/// The numbers in all weights and results together, 2 GiB. ResNet-100 has a third of this.
const MAX_TOTAL_ELEMENTS: usize = 1 << 29;

/// The result of a node: its position in the graph.
pub(crate) type Value = usize;

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub op: Op,
    pub inputs: Vec<Value>,
    pub shape: Vec<usize>,
}

/// Nodes in running order. The first is the input: one picture, shaped `[1, 3, height, width]`.
#[derive(Clone, Debug)]
pub(crate) struct Graph {
    nodes: Vec<Node>,
    pub outputs: Vec<(String, Value)>,
    elements: usize,
}

impl Graph {
    pub const INPUT: Value = 0;

    pub fn new([height, width]: [usize; 2]) -> Result<Self, Fault> {
        let shape = vec![1, 3, height, width];
        Ok(Self {
            elements: element_count(&shape)?,
            nodes: vec![Node {
                op: Op::Input,
                inputs: Vec::new(),
                shape,
            }],
            outputs: Vec::new(),
        })
    }

    pub fn push(&mut self, op: Op, inputs: &[Value]) -> Result<Value, Fault> {
        let shapes: Vec<_> = inputs.iter().map(|&input| self.shape(input)).collect();
        let shape = op.output_shape(&shapes)?;
        self.elements += element_count(&shape)?;
        if let Op::Conv(conv) = &op {
            conv.validate()?;
            self.elements += conv.weights.len();
        }
        ensure!(
            self.nodes.len() < MAX_NODES,
            "it has more than {MAX_NODES} nodes"
        );
        ensure!(
            self.elements <= MAX_TOTAL_ELEMENTS,
            "its weights and results hold more than {MAX_TOTAL_ELEMENTS} numbers"
        );
        self.nodes.push(Node {
            op,
            inputs: inputs.to_vec(),
            shape,
        });
        Ok(self.nodes.len() - 1)
    }

    /// Reshapes without stacking one reshape on another, which would hide a neighbour from fusion.
    pub fn reshape(&mut self, x: Value, dims: Vec<Option<usize>>) -> Result<Value, Fault> {
        let source = match self.nodes[x].op {
            Op::Reshape(_) => self.nodes[x].inputs[0],
            _ => x,
        };
        if reshaped(self.shape(source), &dims)? == self.shape(source) {
            return Ok(source);
        }
        self.push(Op::Reshape(dims), &[source])
    }

    /// Applies a convolution to a vector `[1, channels]`, as if that were a map of one pixel.
    pub fn linear(&mut self, x: Value, conv: Conv) -> Result<Value, Fault> {
        let shape = self.shape(x);
        ensure!(
            matches!(shape, [1, _]),
            "a linear layer takes one vector, not {shape:?}"
        );
        let pixel = self.reshape(x, vec![Some(1), None, Some(1), Some(1)])?;
        let y = self.push(Op::Conv(conv), &[pixel])?;
        self.reshape(y, vec![Some(1), None])
    }

    pub fn shape(&self, value: Value) -> &[usize] {
        &self.nodes[value].shape
    }

    pub fn constant(&self, value: Value) -> Option<&Array> {
        match &self.nodes[value].op {
            Op::Constant(array) => Some(array),
            _ => None,
        }
    }

    /// Leaves a placeholder, which [`Self::pruned`] removes.
    pub fn free_if_unused(&mut self, value: Value) {
        if self.use_counts()[value] == 0 {
            self.nodes[value].op = Op::Input;
        }
    }

    pub fn input_size(&self) -> [usize; 2] {
        let shape = self.shape(Self::INPUT);
        [shape[2], shape[3]]
    }

    /// Checks that all shapes are still valid for an input of another size.
    pub fn accepts(&self, [height, width]: [usize; 2]) -> Result<(), Fault> {
        let mut shapes = vec![vec![1, 3, height, width]];
        element_count(&shapes[0])?;
        for node in &self.nodes[1..] {
            let inputs: Vec<_> = node.inputs.iter().map(|&i| &shapes[i][..]).collect();
            let shape = node.op.output_shape(&inputs)?;
            element_count(&shape)?;
            shapes.push(shape);
        }
        Ok(())
    }

    /// The same function in fewer and larger nodes.
    pub fn optimised(self) -> Result<Self, Fault> {
        let fused = self.pruned().lowered()?.pruned().fused().pruned();
        Ok(fused.merge_heads()?.pruned())
    }

    /// How many nodes and outputs read each value.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut readers = vec![0; self.nodes.len()];
        let inputs = self.nodes.iter().flat_map(|node| &node.inputs);
        for &value in inputs.chain(self.outputs.iter().map(|(_, value)| value)) {
            readers[value] += 1;
        }
        readers
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn conv_mut(&mut self, value: Value) -> Option<&mut Conv> {
        match &mut self.nodes[value].op {
            Op::Conv(conv) => Some(conv),
            _ => None,
        }
    }

    /// Drops the nodes that no output depends on.
    pub fn pruned(mut self) -> Self {
        let mut needed = vec![false; self.nodes.len()];
        needed[Self::INPUT] = true;
        for &(_, value) in &self.outputs {
            needed[value] = true;
        }
        for (value, node) in self.nodes.iter().enumerate().rev() {
            if needed[value] {
                node.inputs.iter().for_each(|&input| needed[input] = true);
            }
        }
        let mut remapped = vec![Self::INPUT; self.nodes.len()];
        for (value, mut node) in std::mem::take(&mut self.nodes).into_iter().enumerate() {
            if needed[value] {
                node.inputs.iter_mut().for_each(|i| *i = remapped[*i]);
                remapped[value] = self.nodes.len();
                self.nodes.push(node);
            }
        }
        self.outputs.iter_mut().for_each(|(_, v)| *v = remapped[*v]);
        self
    }
}

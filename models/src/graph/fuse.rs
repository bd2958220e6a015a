//! Merges a node into its only reader: convolution into convolution, padding into convolution,
//! and a sum or an activation into the op that made its operand.

use std::mem;

use super::{Activation, Binary, Conv, Graph, Node, Op, Value};

impl Graph {
    /// A merged node replaces its reader, where all its inputs are ready. The unused placeholder
    /// left behind is removed by [`Graph::pruned`].
    pub(super) fn fused(mut self) -> Self {
        let readers = self.use_counts();
        for value in 1..self.nodes.len() {
            let (earlier, rest) = self.nodes.split_at_mut(value);
            let node = &mut rest[0];
            let same_shapes = node.inputs.iter().all(|&i| earlier[i].shape == node.shape);
            // Of a sum's two operands the later one is tried first, to keep its chain unbroken.
            let mut operands = node.inputs.clone();
            operands.sort_unstable_by(|a, b| b.cmp(a));
            for source in operands.into_iter().filter(|&i| readers[i] == 1) {
                let merged = match node.op {
                    Op::Binary(Binary::Add) if same_shapes => {
                        merge_sum(&mut earlier[source], source, node)
                    }
                    Op::Conv(_) if node.inputs == [source] => {
                        merge_conv(&mut earlier[source], node)
                    }
                    _ => false,
                };
                if merged {
                    break;
                }
            }
        }
        self
    }
}

fn merge_sum(source: &mut Node, value: Value, sum: &mut Node) -> bool {
    let takes_residual = match (&source.op, source.inputs.len()) {
        (Op::Conv(conv), 1) => conv.activation == Activation::None,
        (Op::Upsample(_), 1) | (Op::Gate, 2) => true,
        _ => false,
    };
    if takes_residual {
        sum.inputs.retain(|&input| input != value);
        sum.inputs.splice(0..0, source.inputs.iter().copied());
        sum.op = mem::replace(&mut source.op, Op::Input);
    }
    takes_residual
}

fn merge_conv(source: &mut Node, node: &mut Node) -> bool {
    let has_residual = source.inputs.len() > 1;
    let merged = match (
        mem::replace(&mut source.op, Op::Input),
        mem::replace(&mut node.op, Op::Input),
    ) {
        // A residual would miss any scaling, so only a bare activation may follow one.
        (Op::Conv(first), Op::Conv(next))
            if first.folds_into(&next) && (!has_residual || keeps_scale(&next)) =>
        {
            first.fold(next)
        }
        (Op::Pad(padding), Op::Conv(mut conv))
            if padding[..2] == [(0, 0); 2]
                && !conv.window.is_padded()
                && fits_conv_padding(&padding) =>
        {
            conv.window.padding = [padding[2], padding[3]];
            conv
        }
        unmerged => {
            (source.op, node.op) = unmerged;
            return false;
        }
    };
    node.op = Op::Conv(merged);
    node.inputs.clone_from(&source.inputs);
    true
}

fn keeps_scale(conv: &Conv) -> bool {
    conv.is_affine() && conv.weights.iter().all(|&scale| scale == 1.0)
}

/// Whether the padding is of the kind that a convolution has, and so within a window's limits.
fn fits_conv_padding(padding: &[(usize, usize)]) -> bool {
    padding.iter().all(|&(a, b)| a.max(b) <= 16)
}

//! Finds the first layers of a graph, so that preprocessing can absorb some of their work.

use super::{Activation, Conv, Graph, Op, Value};

impl Graph {
    /// Removes a per-channel scale and bias that the whole input goes through, and returns it.
    pub fn take_input_affine(&mut self) -> Option<Conv> {
        let (value, conv) = self.first_conv()?;
        if !conv.is_affine() || conv.activation != Activation::None {
            return None;
        }
        let affine = conv.clone();
        self.nodes.remove(value);
        let inputs = self.nodes.iter_mut().flat_map(|node| &mut node.inputs);
        for read in inputs.chain(self.outputs.iter_mut().map(|(_, value)| value)) {
            if *read >= value {
                *read = if *read == value {
                    Self::INPUT
                } else {
                    *read - 1
                };
            }
        }
        Some(affine)
    }

    /// The dense convolution that alone reads the input. Whoever changes it must change the input
    /// to match.
    pub fn stem(&mut self) -> Option<&mut Conv> {
        let (_, conv) = self.first_conv()?;
        (conv.groups == 1).then_some(conv)
    }

    fn first_conv(&mut self) -> Option<(Value, &mut Conv)> {
        let readers = self.use_counts()[Self::INPUT];
        let value = self.nodes.iter().position(|n| n.inputs == [Self::INPUT])?;
        match &mut self.nodes[value].op {
            Op::Conv(conv) if readers == 1 => Some((value, conv)),
            _ => None,
        }
    }
}

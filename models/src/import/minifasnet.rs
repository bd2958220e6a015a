//! Builds a MiniFASNet liveness net from its PyTorch state dict. The file holds only weights; the
//! graph follows from their names and shapes.

use std::path::Path;

use pytorch_reader::{DType, PytorchReader};

use super::decode_floats;
use crate::error::{Fault, ensure};
use crate::graph::{Activation, Array, Binary, Conv, Graph, Op, Unary, Value, Window};

const INPUT_SIZE: [usize; 2] = [80, 80];
/// PyTorch's default, which a state dict does not record.
const BATCH_NORM_EPSILON: f32 = 1e-5;

pub(super) fn read(path: &Path) -> Result<Graph, Fault> {
    let mut net = Builder {
        weights: PytorchReader::new(path).map_err(|error| error.to_string())?,
        graph: Graph::new(INPUT_SIZE)?,
    };
    let mut x = net.conv_block(Graph::INPUT, "conv1", 2)?;
    x = net.conv_block(x, "conv2_dw", 1)?;
    for stage in 3..=5 {
        x = net.bottleneck(x, &format!("conv_{}{stage}", stage - 1), 2)?;
        for block in (0..).map(|index| format!("conv_{stage}.model.{index}")) {
            if !net.has(&format!("{block}.conv.conv.weight")) {
                break;
            }
            let y = net.bottleneck(x, &block, 1)?;
            x = net.graph.push(Op::Binary(Binary::Add), &[y, x])?;
        }
    }
    x = net.conv_block(x, "conv_6_sep", 1)?;
    x = net.conv_block(x, "conv_6_dw", 1)?;
    x = net.conv(x, "linear", 1)?;
    x = net.batch_norm(x, "bn")?;
    x = net.conv(x, "prob", 1)?;
    net.graph.outputs.push(("logits".into(), x));
    Ok(net.graph)
}

struct Builder {
    weights: PytorchReader,
    graph: Graph,
}

impl Builder {
    /// Widen, filter, narrow, and in some blocks squeeze-and-excite.
    fn bottleneck(&mut self, x: Value, name: &str, stride: usize) -> Result<Value, Fault> {
        let x = self.conv_block(x, &format!("{name}.conv"), 1)?;
        let x = self.conv_block(x, &format!("{name}.conv_dw"), stride)?;
        let x = self.conv_block(x, &format!("{name}.project"), 1)?;
        let part = |part| format!("{name}.se_module.{part}");
        if !self.has(&part("fc1.weight")) {
            return Ok(x);
        }
        let mut gate = self.graph.push(Op::GlobalMean, &[x])?;
        for (fc, bn, activation) in [
            ("fc1", "bn1", Op::Activate(Activation::Relu)),
            ("fc2", "bn2", Op::Unary(Unary::Sigmoid)),
        ] {
            gate = self.conv(gate, &part(fc), 1)?;
            gate = self.batch_norm(gate, &part(bn))?;
            gate = self.graph.push(activation, &[gate])?;
        }
        self.graph.push(Op::Binary(Binary::Mul), &[x, gate])
    }

    /// Convolution, batch normalisation and, where it has slopes, PReLU.
    fn conv_block(&mut self, x: Value, name: &str, stride: usize) -> Result<Value, Fault> {
        let x = self.conv(x, &format!("{name}.conv"), stride)?;
        let x = self.batch_norm(x, &format!("{name}.bn"))?;
        let slopes = format!("{name}.prelu.weight");
        if !self.has(&slopes) {
            return Ok(x);
        }
        let prelu = Activation::Leaky(self.tensor(&slopes)?.values);
        self.graph.push(Op::Activate(prelu), &[x])
    }

    fn conv(&mut self, x: Value, name: &str, stride: usize) -> Result<Value, Fault> {
        let weights = self.tensor(&format!("{name}.weight"))?;
        let (outputs, inputs, size) = match weights.shape[..] {
            [outputs, inputs] => (outputs, inputs, 1),
            [outputs, inputs, size, _] => (outputs, inputs, size),
            _ => return Err(format!("{name} is not a convolution").into()),
        };
        let window = Window::square(size, stride, usize::from(size == 3));
        let groups = if inputs == 1 { outputs } else { 1 };
        let conv = Conv::new(window, groups, [outputs, inputs], weights.values);
        self.graph.push(Op::Conv(conv), &[x])
    }

    fn batch_norm(&mut self, x: Value, name: &str) -> Result<Value, Fault> {
        let part = |part| self.tensor(&format!("{name}.{part}")).map(|a| a.values);
        let (scale, shift) = (part("weight")?, part("bias")?);
        let (mean, variance) = (part("running_mean")?, part("running_var")?);
        let conv = Conv::batch_norm([&scale, &shift, &mean, &variance], BATCH_NORM_EPSILON);
        self.graph.push(Op::Conv(conv), &[x])
    }

    fn has(&self, name: &str) -> bool {
        self.weights.get(&format!("module.{name}")).is_some()
    }

    fn tensor(&self, name: &str) -> Result<Array, Fault> {
        let tensor = self.weights.get(&format!("module.{name}"));
        let tensor = tensor.ok_or_else(|| format!("it has no tensor {name}"))?;
        ensure!(tensor.dtype() == DType::F32, "{name} is not of type f32");
        let bytes = tensor.read().map_err(|error| format!("{name}: {error}"))?;
        Array::new(
            tensor.shape().into(),
            decode_floats(&bytes, f32::from_le_bytes),
        )
    }
}

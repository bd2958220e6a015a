//! Runs a graph on a batch of images, stacked along the first axis, for a GPU.

use burn::backend::{DType, DispatchDevice, TensorData};

use super::device_batcher::DeviceBatcher;
use super::plan::Plan;
use super::{download, input};
use crate::error::Fault;
use crate::graph::{Array, Graph, Node, Op};

/// The numbers in a batch's largest tensor: 128 MiB, which every GPU can bind as one buffer.
const MAX_BATCH_ELEMENTS: usize = 1 << 25;

pub(super) struct BatchRunner {
    plan: Plan,
    device: DispatchDevice,
    /// The ratio of the largest tensor's size to the input's. `None` if the graph cannot be
    /// batched.
    growth: Option<usize>,
    /// Only pictures of one height and width can be stacked.
    batcher: DeviceBatcher<[usize; 2], TensorData, Vec<Array>>,
}

impl BatchRunner {
    pub fn new(graph: &Graph, device: DispatchDevice) -> Self {
        let mut results = graph.nodes().iter().filter(|node| !node.inputs.is_empty());
        let elements = |shape: &[usize]| shape.iter().product::<usize>();
        let largest = results.clone().map(|node| elements(&node.shape)).max();
        let can_batch = results.all(|node| preserves_batch_axis(node, graph))
            && (graph.outputs.iter()).all(|&(_, value)| graph.constant(value).is_none());
        let input = elements(graph.shape(Graph::INPUT));
        Self {
            plan: Plan::burn_only(graph, &device),
            device,
            growth: can_batch.then(|| largest.unwrap_or(1).div_ceil(input)),
            batcher: DeviceBatcher::new(),
        }
    }

    /// Batches this image with those that other threads have queued. `pixels` is `[1, height,
    /// width, 3]`.
    pub fn run(&self, pixels: TensorData) -> Result<Vec<Array>, Fault> {
        let size = [pixels.shape()[1], pixels.shape()[2]];
        let fitting = |growth| MAX_BATCH_ELEMENTS / (growth * pixels.num_elements());
        let most = self.growth.map_or(1, fitting).max(1);
        let work = |pictures| self.run_batch(pictures).map_err(Fault::into_reason);
        Ok(self.batcher.submit(size, pixels, most, work)?)
    }

    #[cfg(test)]
    pub fn can_batch(&self) -> bool {
        self.growth.is_some()
    }

    /// The outputs for each picture, after one upload and one pass.
    pub fn run_batch(&self, pictures: Vec<TensorData>) -> Result<Vec<Vec<Array>>, Fault> {
        let count = pictures.len();
        let mut shape = pictures.first().ok_or("a batch is empty")?.shape().to_vec();
        shape[0] = count;
        let bytes: Vec<_> = pictures.iter().map(TensorData::as_bytes).collect();
        let stack = TensorData::from_bytes_vec(bytes.concat(), shape, DType::F32);
        let input = input::to_nchw(stack, &self.device);

        let mut outputs = vec![Vec::new(); count];
        for output in self.plan.run(input)? {
            let Array { mut shape, values } = download(output)?;
            shape[0] /= count;
            for (image_outputs, part) in outputs.iter_mut().zip(values.chunks(values.len() / count))
            {
                image_outputs.push(Array::new(shape.clone(), part.to_vec())?);
            }
        }
        Ok(outputs)
    }
}

/// Data that leaked from one image's results into another's could admit the wrong person.
fn preserves_batch_axis(node: &Node, graph: &Graph) -> bool {
    let is_stacked = |shape: &[usize]| matches!(shape, [1, _, ..]);
    let (constants, results): (Vec<_>, Vec<_>) =
        (node.inputs.iter().copied()).partition(|&input| graph.constant(input).is_some());
    let same_rank = |&input: &usize| graph.shape(input).len() == node.shape.len();
    let leaves_first_axis = match &node.op {
        Op::Softmax { axis } | Op::Sum { axis } | Op::Slice { axis, .. } => *axis > 0,
        Op::Concat { axis } => *axis > 0 && constants.is_empty(),
        Op::Transpose(order) => order[0] == 0,
        Op::Pad(padding) => padding[0] == (0, 0),
        Op::MatMul => results == node.inputs[..1] && results.iter().all(same_rank),
        Op::Binary(_) => results.iter().all(same_rank),
        Op::Conv(_) | Op::Gate | Op::Upsample(_) => constants.is_empty(),
        Op::MaxPool(_) | Op::AveragePool { .. } | Op::GlobalMean | Op::Bilinear { .. } => true,
        Op::Activate(_) | Op::Unary(_) | Op::Reshape(_) | Op::Input | Op::Constant(_) => true,
    };
    leaves_first_axis && is_stacked(&node.shape) && !results.is_empty()
}

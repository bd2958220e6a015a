//! A loaded model: a picture goes in, and its named outputs come out.

use std::path::{Path, PathBuf};

use burn::backend::Dispatch;
use burn::backend::ops::FloatTensorOps;

use super::plan::Plan;
use super::{Tensor, download, upload};
use crate::error::{Fault, contain_panic};
use crate::graph::{Array, Graph};
use crate::kernels::Kernels;
use crate::{Channels, Image, ModelError};

/// How a network wants its pixels: in this order, as `(byte - mean) / std`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PixelFormat {
    pub channels: Channels,
    pub mean: f32,
    pub std: f32,
}

impl PixelFormat {
    pub const RAW_BGR: Self = Self {
        channels: Channels::Bgr,
        mean: 0.0,
        std: 1.0,
    };
}

pub struct Network {
    path: PathBuf,
    plan: Plan,
    size: [usize; 2],
    /// Kept where the input's size may vary, to check each size before it runs.
    resizable: Option<Graph>,
    outputs: Vec<String>,
    channels: Channels,
    scale: [f32; 3],
    bias: [f32; 3],
}

impl Network {
    /// Loads an ONNX file on its own, for benchmarks and tests. It is fed BGR from 0 to 255, and
    /// `size` is its input's height and width.
    pub fn open(path: &Path, size: [usize; 2], kernels: Kernels) -> Result<Self, ModelError> {
        let bytes = crate::read::file(path)?;
        let graph = crate::read::onnx(path, &bytes, |_| size)?;
        Self::new(path, graph, PixelFormat::RAW_BGR, kernels)
    }

    pub(crate) fn new(
        path: &Path,
        graph: Graph,
        format: PixelFormat,
        kernels: Kernels,
    ) -> Result<Self, ModelError> {
        let graph = graph.optimised().map_err(|fault| fault.in_file(path))?;
        Ok(Self::verbatim(path, graph, format, kernels, false))
    }

    /// Loads a fully convolutional network, which runs on pictures of any size that fits it.
    pub(crate) fn resizable(
        path: &Path,
        graph: Graph,
        format: PixelFormat,
        kernels: Kernels,
    ) -> Result<Self, ModelError> {
        let graph = graph.optimised().map_err(|fault| fault.in_file(path))?;
        Ok(Self::verbatim(path, graph, format, kernels, true))
    }

    fn verbatim(
        path: &Path,
        mut graph: Graph,
        format: PixelFormat,
        kernels: Kernels,
        resizable: bool,
    ) -> Self {
        let mut scale = [1.0 / format.std; 3];
        let mut bias = [-format.mean / format.std; 3];
        if let Some(affine) = graph.take_input_affine() {
            for c in 0..3 {
                scale[c] *= affine.weights[c];
                bias[c] = bias[c] * affine.weights[c] + affine.bias[c];
            }
        }
        Self {
            path: path.into(),
            plan: Plan::new(&graph, kernels),
            size: graph.input_size(),
            outputs: graph.outputs.iter().map(|(name, _)| name.clone()).collect(),
            resizable: resizable.then_some(graph),
            channels: format.channels,
            scale,
            bias,
        }
    }

    /// The input's height and width.
    pub fn size(&self) -> [usize; 2] {
        self.size
    }

    /// The outputs' names, in the order that [`Self::run`] returns them.
    pub fn outputs(&self) -> &[String] {
        &self.outputs
    }

    /// Runs on `image`, placed at the top left of a black canvas of this height and width.
    pub fn run(&self, image: &Image, canvas: [usize; 2]) -> Result<Vec<Array>, ModelError> {
        let run = || {
            match &self.resizable {
                _ if canvas == self.size => {}
                Some(graph) => graph.accepts(canvas)?,
                None => return Err(format!("its input is {:?}", self.size).into()),
            }
            let outputs = self.plan.run(self.input(image, canvas))?;
            outputs.into_iter().map(download).collect()
        };
        match contain_panic(run) {
            Ok(Ok(outputs)) => Ok(outputs),
            Ok(Err(Fault::Invalid(reason) | Fault::UnsupportedOp(reason))) | Err(reason) => {
                Err(self.no_answer(reason))
            }
        }
    }

    pub(crate) fn no_answer(&self, reason: impl Into<String>) -> ModelError {
        ModelError::NoAnswer {
            path: self.path.clone(),
            reason: reason.into(),
        }
    }

    /// The pixels stay interleaved, which is how the kernels read them; only the axes are swapped.
    fn input(&self, image: &Image, [height, width]: [usize; 2]) -> Tensor {
        let (scale, bias) = (self.scale, self.bias);
        let mut pixels: Vec<[f32; 3]> = Vec::with_capacity(height * width);
        let convert = |p: [u8; 3]| [0, 1, 2].map(|c| f32::from(p[c]) * scale[c] + bias[c]);
        for (y, row) in image.rows().take(height).enumerate() {
            let row = row.as_chunks().0.iter().take(width);
            match self.channels {
                Channels::Rgb => pixels.extend(row.map(|&rgb| convert(rgb))),
                Channels::Bgr => pixels.extend(row.map(|&[r, g, b]| convert([b, g, r]))),
            }
            pixels.resize((y + 1) * width, bias);
        }
        pixels.resize(height * width, bias);
        let interleaved = upload(&[1, height, width, 3], pixels.into_flattened());
        Dispatch::float_permute(interleaved, &[0, 3, 1, 2])
    }
}

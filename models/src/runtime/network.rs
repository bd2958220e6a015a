//! A loaded model: a picture goes in, and its named outputs come out.

use std::path::{Path, PathBuf};

use super::input::Input;
use super::plan::Plan;
use super::{PixelFormat, download};
use crate::error::{Fault, contain_panic};
use crate::graph::{Array, Graph};
use crate::kernels::Kernels;
use crate::{Image, ModelError};

pub struct Network {
    path: PathBuf,
    plan: Plan,
    size: [usize; 2],
    /// Kept where the input's size may vary, to check each size before it runs.
    resizable: Option<Graph>,
    outputs: Vec<String>,
    input: Input,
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
        let mut graph = graph.optimised().map_err(|fault| fault.in_file(path))?;
        let input = Input::for_graph(&mut graph, format);
        Ok(Self {
            path: path.into(),
            plan: Plan::new(&graph, kernels),
            size: graph.input_size(),
            resizable: None,
            outputs: graph.outputs.into_iter().map(|(name, _)| name).collect(),
            input,
        })
    }

    /// Loads a fully convolutional network, which runs on pictures of any size that fits it.
    pub(crate) fn resizable(
        path: &Path,
        graph: Graph,
        format: PixelFormat,
        kernels: Kernels,
    ) -> Result<Self, ModelError> {
        Ok(Self {
            resizable: Some(graph.clone()),
            ..Self::new(path, graph, format, kernels)?
        })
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
            let outputs = self.plan.run(self.input.tensor(image, canvas))?;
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
}

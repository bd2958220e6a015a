//! A loaded model: a picture goes in, and its named outputs come out.

use std::path::{Path, PathBuf};

use super::batch::BatchRunner;
use super::input::{Preprocessor, to_nchw};
use super::plan::Plan;
use super::{CPU, PixelFormat, download, gpu};
use crate::calibration::CalibrationTable;
use crate::error::{Fault, catch_panic};
use crate::graph::{Array, Graph};
use crate::kernels::Kernels;
use crate::{Image, ModelError, Precision};

pub struct Network {
    path: PathBuf,
    runner: Runner,
    size: [usize; 2],
    /// Set if the input size may vary, to validate each size before it runs.
    resizable: Option<Graph>,
    outputs: Vec<String>,
    input: Preprocessor,
}

enum Runner {
    Cpu(Plan),
    Gpu(Box<BatchRunner>),
}

impl Network {
    /// Loads an ONNX file on its own, for benchmarks and tests. It is fed BGR from 0 to 255, and
    /// `size` is its input's height and width.
    pub fn open(path: &Path, size: [usize; 2], kernels: Kernels) -> Result<Self, ModelError> {
        let bytes = crate::import::file(path)?;
        let graph = crate::import::onnx(path, &bytes, |_| size)?;
        Self::new(path, graph, PixelFormat::RAW_BGR, kernels)
    }

    pub(crate) fn new(
        path: &Path,
        graph: Graph,
        format: PixelFormat,
        kernels: Kernels,
    ) -> Result<Self, ModelError> {
        Self::calibrated(path, graph, format, kernels, CalibrationTable::NONE)
    }

    /// Runs the layers in the table in int8, if the kernels can.
    pub(crate) fn calibrated(
        path: &Path,
        graph: Graph,
        format: PixelFormat,
        kernels: Kernels,
        table: CalibrationTable,
    ) -> Result<Self, ModelError> {
        let table = match kernels.precision() {
            Precision::Int8 => table,
            Precision::F32 => CalibrationTable::NONE,
        };
        let graph = graph.optimised().and_then(|graph| table.apply(graph));
        let graph = graph.map_err(|fault| fault.in_file(path))?;
        Self::from_optimised(path, graph, format, kernels)
    }

    pub(crate) fn from_optimised(
        path: &Path,
        mut graph: Graph,
        format: PixelFormat,
        kernels: Kernels,
    ) -> Result<Self, ModelError> {
        let input = Preprocessor::for_graph(&mut graph, format);
        let runner = match kernels {
            // Burn panics where it finds no adapter.
            Kernels::GPU => catch_panic(|| Ok(Box::new(BatchRunner::new(&graph, gpu()?))))
                .and_then(|batches| batches.map_err(Fault::into_reason))
                .map(Runner::Gpu)
                .map_err(|reason| ModelError::NoGpu { reason })?,
            _ => Runner::Cpu(Plan::new(&graph, kernels)),
        };
        Ok(Self {
            path: path.into(),
            runner,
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
        table: CalibrationTable,
    ) -> Result<Self, ModelError> {
        Ok(Self {
            resizable: Some(graph.clone()),
            ..Self::calibrated(path, graph, format, kernels, table)?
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
            let pixels = self.input.pixels(image, canvas);
            match &self.runner {
                Runner::Cpu(plan) => {
                    let outputs = plan.run(to_nchw(pixels, &CPU))?;
                    outputs.into_iter().map(download).collect()
                }
                Runner::Gpu(batches) => batches.run(pixels),
            }
        };
        catch_panic(run)
            .and_then(|outputs| outputs.map_err(Fault::into_reason))
            .map_err(|reason| self.inference_error(reason))
    }

    pub(crate) fn inference_error(&self, reason: impl Into<String>) -> ModelError {
        ModelError::InferenceFailed {
            path: self.path.clone(),
            reason: reason.into(),
        }
    }
}

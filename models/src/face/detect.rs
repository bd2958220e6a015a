//! One pass of YuNet: shrinks the image, runs the network, and decodes its three output grids.

use std::borrow::Cow;
use std::path::Path;

use super::Face;
use crate::calibration::CalibrationTable;
use crate::error::Fault;
use crate::graph::Graph;
use crate::kernels::Kernels;
use crate::manifest::DETECTOR;
use crate::runtime::{Network, PixelFormat};
use crate::{Image, ModelError, Precision, Rect, import};

/// The side of a cell in each grid. The network's input is a multiple of the largest.
const STRIDES: [usize; 3] = [8, 16, 32];
/// Each grid's outputs, and how many numbers they hold for a cell.
const HEADS: [(&str, usize); 4] = [("cls", 1), ("obj", 1), ("bbox", 4), ("kps", 10)];
/// The input size at which the graph is validated on load. It runs at any size.
const GRAPH_SIZE: [usize; 2] = [320; 2];
const MIN_SIDE: u32 = 32;
const MAX_SIDE: u32 = 2048;
const MIN_SCORE: f32 = 0.6;
/// Non-maximum suppression treats boxes that overlap by more as one face.
pub(super) const MAX_IOU: f32 = 0.3;
/// Bounds the work that an image tiled with faces can cause. The highest scores are returned.
const MAX_FACES: usize = 256;

/// How the input is padded with black, to the right and below. The choice moves a detected face by
/// about a pixel.
#[derive(Clone, Copy)]
pub(crate) enum Canvas {
    /// As YuNet's authors run it.
    Square,
    /// Minimal padding, which saves 20% of the work on a 4:3 frame and 40% on 16:9.
    Fitted,
}

/// Finds faces. A gate that only chooses frames needs no other model.
pub struct Detector {
    network: Network,
    /// The position of each head of each grid among the network's outputs.
    outputs: [[usize; 4]; 3],
}

impl Detector {
    /// The default detector in `dir`, or else the ONNX file `custom`, which has YuNet's outputs.
    pub fn load(
        dir: &Path,
        custom: Option<&Path>,
        precision: Precision,
    ) -> Result<Self, ModelError> {
        Self::load_with(dir, custom, Kernels::fastest().with_precision(precision))
    }

    pub(crate) fn load_with(
        dir: &Path,
        custom: Option<&Path>,
        kernels: Kernels,
    ) -> Result<Self, ModelError> {
        custom.map_or_else(
            || Self::load_default(dir, kernels),
            |path| Self::load_custom(path, kernels),
        )
    }

    pub(crate) fn default_graph(dir: &Path) -> Result<Graph, ModelError> {
        let path = dir.join(DETECTOR.name);
        import::onnx(&path, &DETECTOR.read(&path)?, |_| GRAPH_SIZE)
    }

    fn load_default(dir: &Path, kernels: Kernels) -> Result<Self, ModelError> {
        let graph = Self::default_graph(dir)?;
        Self::new(
            &dir.join(DETECTOR.name),
            graph,
            kernels,
            CalibrationTable::DETECTOR,
        )
    }

    pub(crate) fn load_custom(path: &Path, kernels: Kernels) -> Result<Self, ModelError> {
        let graph = import::onnx(path, &import::file(path)?, |_| GRAPH_SIZE)?;
        Self::new(path, graph, kernels, CalibrationTable::NONE)
    }

    fn new(
        path: &Path,
        graph: Graph,
        kernels: Kernels,
        table: CalibrationTable,
    ) -> Result<Self, ModelError> {
        let network = Network::resizable(path, graph, PixelFormat::RAW_BGR, kernels, table)?;
        let mut outputs = [[0; 4]; 3];
        for (grid, stride) in outputs.iter_mut().zip(STRIDES) {
            for (output, (head, _)) in grid.iter_mut().zip(HEADS) {
                let name = format!("{head}_{stride}");
                let missing = || format!("it is not a YuNet detector: it has no output {name}");
                *output = (network.outputs().iter().position(|found| *found == name))
                    .ok_or_else(|| Fault::from(missing()).in_file(path))?;
            }
        }
        let detector = Self { network, outputs };
        // A model tied to one size should fail now, not at the gate.
        detector.read_faces(&Image::from_fn([1, 1], |_, _| [0; 3]), [64, 96])?;
        Ok(detector)
    }

    /// Best score first.
    pub(crate) fn detect(
        &self,
        image: &Image,
        side: u32,
        canvas: Canvas,
    ) -> Result<Vec<Face>, ModelError> {
        let side = side.clamp(MIN_SIDE, MAX_SIDE);
        let shrunk = match image.longer_side() > side {
            true => Cow::Owned(image.shrink_to(side)),
            false => Cow::Borrowed(image),
        };
        let canvas = match canvas {
            Canvas::Square => [side; 2],
            Canvas::Fitted => [shrunk.height(), shrunk.width()],
        };
        let canvas = canvas.map(|length| (length as usize).next_multiple_of(STRIDES[2]));
        let mut found = self.read_faces(&shrunk, canvas)?;
        found.sort_by(|a, b| b.score.total_cmp(&a.score));

        let scale = image.longer_side() as f32 / shrunk.longer_side() as f32;
        let mut kept: Vec<Face> = Vec::new();
        for face in found.iter().map(|face| face.transformed(scale, [0.0; 2])) {
            let is_new = |other: &Face| face.bounds.iou(&other.bounds) <= MAX_IOU;
            if kept.len() < MAX_FACES && face.check(image).is_ok() && kept.iter().all(is_new) {
                kept.push(face);
            }
        }
        Ok(kept)
    }

    /// Every cell that reaches `MIN_SCORE`. Neighbouring cells report the same face.
    fn read_faces(&self, image: &Image, canvas: [usize; 2]) -> Result<Vec<Face>, ModelError> {
        let outputs = self.network.run(image, canvas)?;
        let mut faces = Vec::new();
        for (stride, positions) in STRIDES.into_iter().zip(self.outputs) {
            let [rows, columns] = canvas.map(|length| length / stride);
            let heads = positions.map(|position| &outputs[position].values[..]);
            if (heads.iter().zip(HEADS)).any(|(head, (_, n))| head.len() != rows * columns * n) {
                return Err(self
                    .network
                    .inference_error("its outputs do not fit YuNet's grids"));
            }
            let [class, object, boxes, points] = heads;
            for (index, (class, object)) in class.iter().zip(object).enumerate() {
                let score = (class.clamp(0.0, 1.0) * object.clamp(0.0, 1.0)).sqrt();
                if score >= MIN_SCORE {
                    let cell = [index % columns, index / columns].map(|n| (n * stride) as f32);
                    let face = decode_cell(score, &boxes[index * 4..], &points[index * 10..]);
                    faces.push(face.transformed(stride as f32, cell));
                }
            }
        }
        Ok(faces)
    }
}

/// Coordinates are in cells, relative to the corner of the cell that detected the face.
fn decode_cell(score: f32, bounds: &[f32], points: &[f32]) -> Face {
    let (width, height) = (bounds[2].exp(), bounds[3].exp());
    Face {
        score,
        bounds: Rect {
            x: bounds[0] - width / 2.0,
            y: bounds[1] - height / 2.0,
            width,
            height,
        },
        landmarks: [0, 2, 4, 6, 8].map(|i| [points[i], points[i + 1]]),
    }
}

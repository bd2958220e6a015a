//! Turns a face into a unit vector, whose dot product with another says how alike the two are.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::{Alignment, Face};
use crate::calibration::CalibrationTable;
use crate::error::{Fault, ensure};
use crate::graph::Graph;
use crate::kernels::Kernels;
use crate::manifest::{INTEL_LAYERS, INTEL_WEIGHTS, SFACE};
use crate::runtime::{Network, PixelFormat};
use crate::{Image, ModelError, import};

/// A shorter output is a classifier's, and everyone would match someone.
const EMBEDDING_LENS: RangeInclusive<usize> = 32..=4096;
const INPUT_SIDES: RangeInclusive<usize> = 16..=1024;
/// Loose, because an embedder that works still puts all pictures without a face close together.
const MAX_UNRELATED_COSINE: f32 = 0.999;

/// The order of colours that a network expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channels {
    Rgb,
    Bgr,
}

/// An ONNX embedder, and how to feed it: each byte becomes `(byte - mean) / std`.
#[derive(Clone, Debug, PartialEq)]
pub struct EmbedderSpec {
    pub file: PathBuf,
    pub alignment: Alignment,
    pub channels: Channels,
    pub mean: f32,
    pub std: f32,
}

impl EmbedderSpec {
    pub(crate) fn format(&self) -> PixelFormat {
        PixelFormat {
            channels: self.channels,
            mean: self.mean,
            std: self.std,
        }
    }
}

/// Which embedder to load: one of the [manifest](crate::manifest), or the caller's own.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum EmbedderModel {
    #[default]
    SFace,
    Intel,
    Custom(EmbedderSpec),
}

/// An embedder as read from its files, before its graph is optimised.
pub(crate) struct ImportedEmbedder {
    pub spec: EmbedderSpec,
    pub graph: Graph,
    fingerprint: String,
    table: CalibrationTable,
}

impl EmbedderModel {
    pub(crate) fn read(&self, dir: &Path) -> Result<ImportedEmbedder, ModelError> {
        let raw = |name, alignment, channels| EmbedderSpec {
            file: dir.join(name),
            alignment,
            channels,
            mean: 0.0,
            std: 1.0,
        };
        let from_onnx = |spec: EmbedderSpec, bytes: Vec<u8>, table| {
            let size = |declared: Option<_>| declared.unwrap_or(spec.alignment.default_size());
            Ok(ImportedEmbedder {
                graph: import::onnx(&spec.file, &bytes, size)?,
                fingerprint: fingerprint(&spec, &[&bytes]),
                spec,
                table,
            })
        };
        match self {
            Self::Custom(spec) => from_onnx(
                spec.clone(),
                import::file(&spec.file)?,
                CalibrationTable::NONE,
            ),
            Self::SFace => {
                let spec = raw(SFACE.name, Alignment::ArcFace, Channels::Rgb);
                let bytes = SFACE.read(&spec.file)?;
                from_onnx(spec, bytes, CalibrationTable::SFACE)
            }
            Self::Intel => {
                let spec = raw(INTEL_LAYERS.name, Alignment::Intel, Channels::Bgr);
                let layers = INTEL_LAYERS.read(&spec.file)?;
                let weights = INTEL_WEIGHTS.read(&dir.join(INTEL_WEIGHTS.name))?;
                Ok(ImportedEmbedder {
                    graph: import::intel(&spec.file, &layers, &weights)?,
                    fingerprint: fingerprint(&spec, &[&layers, &weights]),
                    table: CalibrationTable::INTEL,
                    spec,
                })
            }
        }
    }
}

pub struct Embedder {
    network: Network,
    alignment: Alignment,
    width: usize,
    fingerprint: String,
}

impl Embedder {
    pub(crate) fn load(
        model: &EmbedderModel,
        dir: &Path,
        kernels: Kernels,
    ) -> Result<Self, ModelError> {
        let ImportedEmbedder {
            spec,
            graph,
            fingerprint,
            table,
        } = model.read(dir)?;
        let embedder = Self {
            width: embedding_len(&spec, &graph).map_err(|fault| fault.in_file(&spec.file))?,
            network: Network::calibrated(&spec.file, graph, spec.format(), kernels, table)?,
            alignment: spec.alignment,
            fingerprint,
        };
        embedder.check_distinguishes_inputs(&spec.file)?;
        Ok(embedder)
    }

    /// Fails at load, not at the gate, if the model cannot run or gives every image the same
    /// embedding. A wrong `mean` or `std` can cause that, and it would admit anyone.
    fn check_distinguishes_inputs(&self, path: &Path) -> Result<(), ModelError> {
        let size = self.network.size();
        let stripes = Image::from_fn(size, |x, _| [(x * 16) as u8, 64, 192]);
        let rings = Image::from_fn(size, |x, y| [224, ((x * x + y * y) / 8) as u8, 32]);
        let (a, b) = (self.embed_crop(&stripes)?, self.embed_crop(&rings)?);
        if a.iter().zip(&b).map(|(a, b)| a * b).sum::<f32>() > MAX_UNRELATED_COSINE {
            return Err(
                Fault::from("it gives different pictures the same embedding").in_file(path),
            );
        }
        Ok(())
    }

    pub(crate) fn align(&self, image: &Image, face: &Face) -> Result<Image, ModelError> {
        self.alignment.crop(image, face, self.network.size())
    }

    /// 32 hex digits that stand for its files and pre-processing, on any processor and in any
    /// release. Embeddings can be compared only if their fingerprints are equal.
    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// The embedding of the mirrored face, whose errors are partly independent of the original's.
    pub fn embed_mirrored(&self, image: &Image, face: &Face) -> Result<Vec<f32>, ModelError> {
        let crop = self.align(image, face)?;
        let last = (crop.width() - 1) as f32;
        self.embed_crop(&crop.sample(self.network.size(), |[x, y]| [last - x, y]))
    }

    /// A vector of unit length, with [`Self::width`] finite numbers.
    pub fn embed(&self, image: &Image, face: &Face) -> Result<Vec<f32>, ModelError> {
        self.embed_crop(&self.align(image, face)?)
    }

    fn embed_crop(&self, crop: &Image) -> Result<Vec<f32>, ModelError> {
        let outputs = self.network.run(crop, self.network.size())?;
        let raw = &outputs[0].values;
        let length = raw
            .iter()
            .map(|&n| f64::from(n).powi(2))
            .sum::<f64>()
            .sqrt();
        if !length.is_normal() {
            return Err(self
                .network
                .inference_error("its output is zero or not finite"));
        }
        Ok(raw
            .iter()
            .map(|&n| (f64::from(n) / length) as f32)
            .collect())
    }
}

/// Checks that the graph and its settings can be an embedder's.
fn embedding_len(spec: &EmbedderSpec, graph: &Graph) -> Result<usize, Fault> {
    ensure!(
        spec.mean.is_finite() && spec.std.is_normal() && spec.std > 0.0,
        "its mean must be finite, and its std above zero"
    );
    let size = graph.input_size();
    ensure!(
        size.iter().all(|side| INPUT_SIDES.contains(side)),
        "its input is {size:?}, and a side must be {INPUT_SIDES:?}"
    );
    let &[(_, output)] = &graph.outputs[..] else {
        return Err("an embedder must have exactly one output".into());
    };
    match *graph.shape(output) {
        [len] | [1, len] | [1, len, 1, 1] if EMBEDDING_LENS.contains(&len) => Ok(len),
        ref shape => Err(format!(
            "its output {shape:?} is not a vector of {EMBEDDING_LENS:?} numbers"
        )
        .into()),
    }
}

/// Stored with every template: a change here makes all of them unusable.
fn fingerprint(spec: &EmbedderSpec, files: &[&[u8]]) -> String {
    let mut hash = Sha256::new_with_prefix("menshen embedder 1");
    for file in files {
        hash.update(Sha256::digest(file));
    }
    hash.update(match spec.alignment {
        Alignment::ArcFace => "arcface",
        Alignment::Intel => "intel",
    });
    hash.update(match spec.channels {
        Channels::Rgb => "rgb",
        Channels::Bgr => "bgr",
    });
    // Adding zero turns -0 into 0.
    hash.update((spec.mean + 0.0).to_le_bytes());
    hash.update(spec.std.to_le_bytes());
    format!("{:.32x}", hash.finalize())
}

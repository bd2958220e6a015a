//! The parts of the engine one by one, for benchmarks, tests and fuzz targets. Not a stable API.

use std::path::Path;

pub use crate::calibration::Calibrator;
use crate::face::{Detector, Embedder};
pub use crate::graph::Array;
pub use crate::kernels::Kernels;
pub use crate::runtime::Network;
use crate::{EmbedderModel, EmbedderSpec, Engine, Face, Image, ModelError, ModelSet};

pub fn load(models: &ModelSet, kernels: Kernels) -> Result<Engine, ModelError> {
    Engine::load_with(models, kernels)
}

/// The face as the embedder sees it.
pub fn align(embedder: &Embedder, image: &Image, face: &Face) -> Result<Image, ModelError> {
    embedder.align(image, face)
}

/// Loads and uses a detector, with none of the other models.
pub fn find_faces(detector: &Path, image: &Image) -> Result<Vec<Face>, ModelError> {
    Detector::load_custom(detector, Kernels::fastest())?.find_faces(image, Detector::DEFAULT_SIDE)
}

/// Loading also runs the embedder on two test images.
pub fn load_embedder(spec: &EmbedderSpec) -> Result<Embedder, ModelError> {
    let model = EmbedderModel::Custom(spec.clone());
    Embedder::load(&model, Path::new(""), Kernels::fastest())
}

/// Loads and uses an embedder, with none of the other models. Also returns its fingerprint.
pub fn embed(
    spec: &EmbedderSpec,
    image: &Image,
    face: &Face,
) -> Result<(Vec<f32>, String), ModelError> {
    let embedder = load_embedder(spec)?;
    Ok((
        embedder.embed(image, face)?,
        embedder.fingerprint().to_owned(),
    ))
}

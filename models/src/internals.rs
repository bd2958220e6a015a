//! The parts of the engine one by one, for benchmarks, tests and fuzz targets. Not a stable API.

pub use crate::graph::Array;
pub use crate::kernels::Kernels;
pub use crate::runtime::Network;
use crate::{Engine, Face, Image, ModelError, ModelSet};

pub fn load(models: &ModelSet, kernels: Kernels) -> Result<Engine, ModelError> {
    Engine::load_with(models, kernels)
}

/// The face as the embedder sees it.
pub fn align(engine: &Engine, image: &Image, face: &Face) -> Result<Image, ModelError> {
    engine.embedder.align(image, face)
}

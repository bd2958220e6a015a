//! Pixels in, faces and embeddings out. Synchronous, and on the processor it starts no threads.
//!
//! ```no_run
//! use models::{Engine, Image, ImageLimits, ModelSet};
//!
//! let engine = Engine::load(&ModelSet::in_dir("models"))?;
//! let limits = ImageLimits { max_bytes: 8 << 20, max_pixels: 25_000_000 };
//! let image = Image::decode(&std::fs::read("photo.jpg")?, limits)?;
//! for face in engine.find_faces(&image)? {
//!     println!("{:?}: {:?}", face.bounds, engine.embed(&image, &face)?);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod buffer;
mod calibration;
mod embedding_index;
mod engine;
mod error;
mod face;
mod graph;
mod import;
#[doc(hidden)]
pub mod internals;
mod kernels;
pub mod manifest;
mod picture;
mod runtime;

pub use embedding_index::{EmbeddingBlock, QuantisedEmbedding};
pub use engine::{Device, Engine, ModelSet, Precision};
pub use error::ModelError;
pub use face::{
    Alignment, Appearance, Channels, Detector, Embedder, EmbedderModel, EmbedderSpec, Face,
    Liveness, LivenessNet,
};
pub use picture::{Image, ImageError, ImageLimits, Rect};

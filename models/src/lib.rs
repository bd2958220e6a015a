//! Pixels in, faces and embeddings out. Synchronous, and starts no threads.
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

mod engine;
mod error;
mod face;
mod graph;
#[doc(hidden)]
pub mod internals;
mod kernels;
pub mod manifest;
mod picture;
mod read;
mod runtime;

pub use engine::{Engine, ModelSet};
pub use error::ModelError;
pub use face::{Alignment, Channels, EmbedderSpec, Face, Liveness, LivenessNet};
pub use picture::{Image, ImageError, ImageLimits, Rect};

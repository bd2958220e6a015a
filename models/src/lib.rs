//! Pixels in, faces and embeddings out. Synchronous, and starts no threads.

mod error;
pub mod manifest;

pub use error::ModelError;

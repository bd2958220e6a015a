//! What a gate and a node say to each other, apart from the JSON of a decision.

pub mod grpc;
mod hint;
pub mod utc_offsets;
pub mod wire;

pub use hint::hint;

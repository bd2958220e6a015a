//! The types that gates and nodes exchange, apart from the JSON of a decision.

pub mod grpc;
mod hint;
pub mod utc_offsets;
pub mod wire;

pub use hint::hint;

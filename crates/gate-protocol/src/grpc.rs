//! The messages of `menshen/gate/v1/gate.proto`, as Rust types.
#![allow(clippy::all, reason = "generated")]

include!(concat!(env!("OUT_DIR"), "/menshen.gate.v1.rs"));

/// An encoded `FileDescriptorSet` of that file and those that it imports.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

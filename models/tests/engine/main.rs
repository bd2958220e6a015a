//! The engine from outside: against the reference's outputs, awkward photos and broken files.

mod broken_models;
mod generated;
mod golden;
mod heic;
mod onnx_file;
mod onnx_ops;
mod photos;
mod precision;
mod support;

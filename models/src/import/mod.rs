//! Reads model files into a [`Graph`]: ONNX, Intel's IR, and the liveness nets' PyTorch weights.

mod intel;
mod minifasnet;
mod onnx;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use burn::backend::f16;

use crate::ModelError;
use crate::error::{Fault, catch_panic};
use crate::graph::Graph;

/// Twice the size of ResNet-100, the largest usual embedder.
const MAX_FILE_BYTES: u64 = 512 << 20;

/// The contents of a model file that the manifest does not pin.
pub(crate) fn file(path: &Path) -> Result<Vec<u8>, ModelError> {
    let failed = |cause| ModelError::from_io(path, cause);
    let file = File::open(path).map_err(failed)?;
    if file.metadata().map_err(failed)?.len() > MAX_FILE_BYTES {
        let reason = format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20);
        return Err(Fault::from(reason).in_file(path));
    }
    let mut bytes = Vec::new();
    let mut file = file.take(MAX_FILE_BYTES);
    file.read_to_end(&mut bytes).map_err(failed)?;
    Ok(bytes)
}

/// `size` chooses the input's height and width, given those that the file declares, if it does.
pub(crate) fn onnx(
    path: &Path,
    bytes: &[u8],
    size: impl FnOnce(Option<[usize; 2]>) -> [usize; 2],
) -> Result<Graph, ModelError> {
    with_path_context(path, || onnx::read(bytes, size))
}

pub(crate) fn intel(path: &Path, layers: &[u8], weights: &[u8]) -> Result<Graph, ModelError> {
    with_path_context(path, || intel::read(layers, weights))
}

pub(crate) fn minifasnet(path: &Path) -> Result<Graph, ModelError> {
    with_path_context(path, || minifasnet::read(path))
}

fn with_path_context(
    path: &Path,
    read: impl FnOnce() -> Result<Graph, Fault>,
) -> Result<Graph, ModelError> {
    let graph = catch_panic(read).unwrap_or_else(|reason| Err(reason.into()));
    graph.map_err(|fault| fault.in_file(path))
}

/// Little-endian numbers of `N` bytes each.
fn decode_floats<const N: usize>(bytes: &[u8], decode: impl Fn([u8; N]) -> f32) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(decode).collect()
}

fn from_half(bytes: [u8; 2]) -> f32 {
    f16::from_le_bytes(bytes).to_f32()
}

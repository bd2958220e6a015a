//! Turns a picture's bytes into a network's input tensor.

use std::mem;

use burn::backend::ops::FloatTensorOps;
use burn::backend::{DType, Dispatch, DispatchDevice, TensorData};

use super::Tensor;
use crate::graph::{Conv, Graph};
use crate::kernels::{storage, vectorised};
use crate::{Channels, Image};

/// How a network wants its pixels: in this order, as `(byte - mean) / std`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PixelFormat {
    pub channels: Channels,
    pub mean: f32,
    pub std: f32,
}

impl PixelFormat {
    pub const RAW_BGR: Self = Self {
        channels: Channels::Bgr,
        mean: 0.0,
        std: 1.0,
    };
}

pub(super) struct Preprocessor {
    /// Whether red and blue must be swapped here, because the first layer could not absorb that.
    swapped: bool,
    scale: [f32; 3],
    bias: [f32; 3],
    /// The first convolution's padding, which is cheaper to write here than to add later.
    border: [(usize, usize); 2],
}

impl Preprocessor {
    /// Moves work between the graph and the conversion, to wherever it costs least.
    pub fn for_graph(graph: &mut Graph, format: PixelFormat) -> Self {
        let identity = || Conv::affine(vec![1.0; 3], vec![0.0; 3]);
        let mut affine = graph.take_input_affine().unwrap_or_else(identity);
        let mut swapped = format.channels == Channels::Bgr;
        let mut border = [(0, 0); 2];
        if let Some(stem) = graph.stem() {
            border = mem::take(&mut stem.window.padding);
            if mem::take(&mut swapped) {
                stem.reverse_inputs();
                affine.weights.reverse();
                affine.bias.reverse();
            }
        }
        let scale = std::array::from_fn(|i| affine.weights[i] / format.std);
        Self {
            swapped,
            scale,
            bias: std::array::from_fn(|i| affine.bias[i] - format.mean * scale[i]),
            border,
        }
    }

    /// The picture at the top left of a black canvas. Its shape is `[1, height, width, 3]`.
    pub fn pixels(&self, image: &Image, [height, width]: [usize; 2]) -> TensorData {
        let [(top, bottom), (left, right)] = self.border;
        let shape = [1, top + height + bottom, left + width + right, 3];
        // Repeated for a whole row, they vectorise with no regard to where a pixel starts.
        let (scale, bias) = (self.scale.repeat(width), self.bias.repeat(width));
        let mut bytes = storage(shape.iter().product());
        let numbers: &mut [f32] = bytemuck::cast_slice_mut(&mut bytes);
        let mut pictured = image.rows();
        for (y, row) in numbers.chunks_exact_mut(shape[2] * 3).enumerate() {
            if !(top..top + height).contains(&y) {
                row.fill(0.0);
                continue;
            }
            let (before, row) = row.split_at_mut(left * 3);
            let (row, after) = row.split_at_mut(width * 3);
            before.fill(0.0);
            after.fill(0.0);
            let mut pixels = pictured.next().unwrap_or_default();
            let reordered: Vec<u8>;
            if self.swapped {
                let colours = pixels.chunks(3).flat_map(|rgb| rgb.iter().rev());
                reordered = colours.copied().collect();
                pixels = &reordered;
            }
            let (picture, black) = row.split_at_mut(pixels.len().min(width * 3));
            black.copy_from_slice(&bias[picture.len()..]);
            vectorised(
                #[inline(always)]
                || {
                    let terms = pixels.iter().zip(&scale).zip(&bias);
                    for (number, ((&byte, scale), bias)) in picture.iter_mut().zip(terms) {
                        *number = f32::from(byte) * scale + bias;
                    }
                },
            );
        }
        TensorData::from_bytes(bytes, shape, DType::F32)
    }
}

/// The pixels stay interleaved, which is how the kernels read them; only the axes are swapped.
pub(super) fn to_nchw(pixels: TensorData, device: &DispatchDevice) -> Tensor {
    Dispatch::float_permute(Dispatch::float_from_data(pixels, device), &[0, 3, 1, 2])
}

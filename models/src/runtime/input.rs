//! Turns a picture's bytes into a network's input tensor.

use std::mem;

use burn::backend::Dispatch;
use burn::backend::ops::FloatTensorOps;

use super::{Tensor, upload};
use crate::graph::{Conv, Graph};
use crate::kernels::vectorised;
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

pub(super) struct Input {
    /// Whether red and blue must change places, because the graph could not take that on.
    swapped: bool,
    scale: [f32; 3],
    bias: [f32; 3],
    /// The first convolution's padding, which is cheaper to write here than to add later.
    border: [(usize, usize); 2],
}

impl Input {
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

    /// The picture at the top left of a black canvas. Its pixels stay interleaved, which is how the
    /// kernels read them; only the tensor's axes are swapped.
    pub fn tensor(&self, image: &Image, [height, width]: [usize; 2]) -> Tensor {
        let [(top, bottom), (left, right)] = self.border;
        let shape = [1, top + height + bottom, left + width + right, 3];
        // Repeated for a whole row, they vectorise with no regard to where a pixel starts.
        let (scale, bias) = (self.scale.repeat(width), self.bias.repeat(width));
        let mut numbers = Vec::with_capacity(shape.iter().product());
        let mut rows = image.rows();
        for y in top..top + height {
            let mut row = rows.next().unwrap_or_default();
            let reordered: Vec<u8>;
            if self.swapped {
                let pixels = row.chunks(3);
                reordered = pixels.flat_map(|rgb| rgb.iter().rev().copied()).collect();
                row = &reordered;
            }
            let channels = row.iter().zip(&scale).zip(&bias);
            let picture = channels.map(|((&byte, scale), bias)| f32::from(byte) * scale + bias);
            numbers.resize((y * shape[2] + left) * 3, 0.0);
            vectorised(
                #[inline(always)]
                || numbers.extend(picture),
            );
            numbers.extend_from_slice(&bias[row.len().min(bias.len())..]);
        }
        numbers.resize(shape.iter().product(), 0.0);
        Dispatch::float_permute(upload(&shape, numbers), &[0, 3, 1, 2])
    }
}

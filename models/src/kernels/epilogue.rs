//! What a convolution does with a tile while it is still in registers: start from the bias, add
//! the residual, activate and store.

use super::lanes::Lanes;
use super::map::{Packed, Rows};
use crate::graph::{Activation, Conv};

pub(super) struct Epilogue {
    bias: Packed,
    finish: Finish,
}

enum Finish {
    Linear,
    Relu,
    Leaky(Packed),
    Clip(f32, f32),
}

/// Where a run of pixels goes, and the residual to add to it, which is null if there is none.
#[derive(Clone, Copy)]
pub(super) struct Target {
    output: *mut f32,
    output_pitch: usize,
    residual: *const f32,
    residual_pitch: usize,
}

impl Target {
    #[inline(always)]
    pub fn row(output: &Rows, residual: Option<&Rows>, y: usize) -> Self {
        Self {
            output: output.row(y),
            output_pitch: output.pitch,
            residual: residual.map_or(std::ptr::null(), |rows| rows.row(y)),
            residual_pitch: residual.map_or(0, |rows| rows.pitch),
        }
    }

    #[inline(always)]
    pub fn skip(self, pixels: usize) -> Self {
        Self {
            output: (self.output).wrapping_add(pixels.wrapping_mul(self.output_pitch)),
            residual: (self.residual).wrapping_add(pixels.wrapping_mul(self.residual_pitch)),
            ..self
        }
    }
}

/// Applies an expression to each vector of a tile. A closure would be compiled without the
/// instruction set.
macro_rules! each {
    ($tile:ident, |$pixel:ident, $vector:ident, $sum:ident| $body:expr) => {
        for $pixel in 0..PIXELS {
            for $vector in 0..VECTORS {
                let $sum = $tile[$pixel][$vector];
                $tile[$pixel][$vector] = $body;
            }
        }
    };
}

impl Epilogue {
    pub fn new(conv: &Conv) -> Self {
        Self {
            bias: Packed::new(&conv.bias),
            finish: match &conv.activation {
                Activation::None => Finish::Linear,
                Activation::Relu => Finish::Relu,
                Activation::Leaky(slopes) => {
                    assert_eq!(slopes.len(), conv.bias.len());
                    Finish::Leaky(Packed::new(slopes))
                }
                Activation::Clip(min, max) => Finish::Clip(*min, *max),
            },
        }
    }

    /// # Safety
    /// The processor must have `V`, and the vectors from `channel` on must be the layer's.
    #[inline(always)]
    pub unsafe fn start<V: Lanes, const PIXELS: usize, const VECTORS: usize>(
        &self,
        channel: usize,
    ) -> [[V; VECTORS]; PIXELS] {
        // SAFETY: the bias is padded to whole vectors, and the caller vouches for the rest.
        unsafe {
            let mut bias = [V::splat(0.0); VECTORS];
            for v in 0..VECTORS {
                bias[v] = V::load(self.bias.at(channel).add(v * V::COUNT));
            }
            [bias; PIXELS]
        }
    }

    /// # Safety
    /// The vectors from `channel` on must be the layer's, and `target` must have them for `PIXELS`
    /// pixels.
    #[inline(always)]
    pub unsafe fn finish<V: Lanes, const PIXELS: usize, const VECTORS: usize>(
        &self,
        mut tile: [[V; VECTORS]; PIXELS],
        channel: usize,
        target: Target,
    ) {
        // SAFETY: the tile proves the instruction set, the slopes are padded to whole vectors, and
        // the caller vouches for the rest.
        unsafe {
            if !target.residual.is_null() {
                each!(tile, |p, v, sum| {
                    sum.add(V::load(
                        target.skip(p).residual.add(channel).add(v * V::COUNT),
                    ))
                });
            }
            match &self.finish {
                Finish::Linear => {}
                Finish::Relu => each!(tile, |p, v, sum| V::splat(0.0).max(sum)),
                Finish::Leaky(slopes) => each!(tile, |p, v, sum| {
                    sum.leaky(V::load(slopes.at(channel).add(v * V::COUNT)))
                }),
                Finish::Clip(min, max) => each!(tile, |p, v, sum| {
                    V::splat(*max).min(V::splat(*min).max(sum))
                }),
            }
            for p in 0..PIXELS {
                for v in 0..VECTORS {
                    tile[p][v].store(target.skip(p).output.add(channel).add(v * V::COUNT));
                }
            }
        }
    }
}

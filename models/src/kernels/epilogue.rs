//! What a convolution does with a tile while it is still in registers: start from the bias, add
//! the residual, activate and store.

use super::Pitch;
use super::lanes::Lanes;
use super::map::{AlignedFloats, RowView};
use super::multiply::Multiply;
use crate::graph::{Activation, Conv};

/// The activation is split into optional steps, since testing each is cheaper than a `match`'s
/// jump.
pub(super) struct Epilogue {
    bias: AlignedFloats,
    /// What one unit of an integer sum is worth. Empty in a layer of floats.
    scales: AlignedFloats,
    slopes: Option<AlignedFloats>,
    min: Option<f32>,
    max: Option<f32>,
}

/// Where a run of pixels goes, and the residual to add to it, which is null if there is none.
#[derive(Clone, Copy)]
pub(super) struct Target {
    output: *mut f32,
    output_pitch: Pitch,
    residual: *const f32,
    residual_pitch: Pitch,
}

impl Target {
    #[inline(always)]
    pub fn row(output: &RowView, residual: Option<&RowView>, y: usize) -> Self {
        Self {
            output: output.row(y),
            output_pitch: Pitch::from_floats(output.pitch),
            residual: residual.map_or(std::ptr::null(), |rows| rows.row(y)),
            residual_pitch: Pitch::from_floats(residual.map_or(0, |rows| rows.pitch)),
        }
    }

    #[inline(always)]
    pub fn skip(self, pixels: usize) -> Self {
        Self {
            output: self.output_pitch.skip(self.output, pixels).cast_mut(),
            residual: self.residual_pitch.skip(self.residual, pixels),
            ..self
        }
    }
}

/// Applies an expression to each vector of a tile. A closure would be compiled without the
/// instruction set.
macro_rules! each {
    ($tile:ident, |$vector:ident, $sum:ident| $body:expr) => {
        for p in 0..PIXELS {
            for $vector in 0..VECTORS {
                let $sum = $tile[p][$vector];
                $tile[p][$vector] = $body;
            }
        }
    };
}

impl Epilogue {
    pub fn new(conv: &Conv) -> Self {
        let (slopes, min, max) = match &conv.activation {
            Activation::None => (None, None, None),
            Activation::Relu => (None, Some(0.0), None),
            Activation::Clip(min, max) => (None, Some(*min), Some(*max)),
            Activation::Leaky(slopes) => {
                assert_eq!(slopes.len(), conv.bias.len());
                (Some(AlignedFloats::new(slopes)), None, None)
            }
        };
        Self {
            bias: AlignedFloats::new(&conv.bias),
            scales: AlignedFloats::new(&[]),
            slopes,
            min,
            max,
        }
    }

    pub fn for_integers(self, scales: &[f32], bias: &[f32]) -> Self {
        Self {
            scales: AlignedFloats::new(scales),
            bias: AlignedFloats::new(bias),
            ..self
        }
    }

    /// Turns integer sums, which start from zero, into floats with their bias.
    ///
    /// # Safety
    /// This must be [`Self::for_integers`], and the vectors from `channel` on must be the layer's.
    #[inline(always)]
    pub unsafe fn rescale<M: Multiply, const PIXELS: usize, const VECTORS: usize>(
        &self,
        mut tile: [[M::V; VECTORS]; PIXELS],
        channel: usize,
    ) -> [[M::V; VECTORS]; PIXELS] {
        for v in 0..VECTORS {
            let at = channel + v * M::V::COUNT;
            // SAFETY: the tile proves the instruction set, and both are padded to whole vectors.
            let (scale, bias) =
                unsafe { (M::V::load(self.scales.at(at)), M::V::load(self.bias.at(at))) };
            for p in 0..PIXELS {
                tile[p][v] = M::total(tile[p][v]).mul_add(scale, bias);
            }
        }
        tile
    }

    /// # Safety
    /// The processor must have `V`, and the vectors from `channel` on must be the layer's.
    #[inline(always)]
    pub unsafe fn start<V: Lanes, const PIXELS: usize, const VECTORS: usize>(
        &self,
        channel: usize,
    ) -> [[V; VECTORS]; PIXELS] {
        // SAFETY: the bias is padded to whole vectors, and the caller guarantees the rest.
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
        tile: [[V; VECTORS]; PIXELS],
        channel: usize,
        target: Target,
    ) {
        // SAFETY: the safety requirements are the same.
        unsafe { self.finish_as(&AsFloats, tile, channel, target) }
    }

    /// # Safety
    /// As for [`Self::finish`], where `target` holds what `form` stores.
    #[inline(always)]
    pub unsafe fn finish_as<V: Lanes, const PIXELS: usize, const VECTORS: usize>(
        &self,
        form: &impl OutputFormat<V>,
        mut tile: [[V; VECTORS]; PIXELS],
        channel: usize,
        target: Target,
    ) {
        // SAFETY: the tile proves the instruction set, the slopes are padded to whole vectors, and
        // the caller guarantees the rest.
        unsafe {
            if !target.residual.is_null() {
                let mut from = target.residual.add(channel);
                for p in 0..PIXELS {
                    for v in 0..VECTORS {
                        tile[p][v] = tile[p][v].add(V::load(from.add(v * V::COUNT)));
                    }
                    from = target.residual_pitch.next(from);
                }
            }
            if let Some(slopes) = &self.slopes {
                let slopes = slopes.at(channel);
                each!(tile, |v, sum| sum.leaky(V::load(slopes.add(v * V::COUNT))));
            } else if let Some(min) = self.min {
                each!(tile, |v, sum| V::splat(min).max(sum));
                if let Some(max) = self.max {
                    each!(tile, |v, sum| V::splat(max).min(sum));
                }
            }
            form.store(tile, channel, target.output, target.output_pitch);
        }
    }
}

/// How a finished tile is stored.
pub(super) trait OutputFormat<V: Lanes> {
    /// # Safety
    /// `first` and the pixels after it must have room for the vectors from `channel` on.
    unsafe fn store<const PIXELS: usize, const VECTORS: usize>(
        &self,
        tile: [[V; VECTORS]; PIXELS],
        channel: usize,
        first: *mut f32,
        pitch: Pitch,
    );
}

pub(super) struct AsFloats;

impl<V: Lanes> OutputFormat<V> for AsFloats {
    #[inline(always)]
    unsafe fn store<const PIXELS: usize, const VECTORS: usize>(
        &self,
        tile: [[V; VECTORS]; PIXELS],
        channel: usize,
        first: *mut f32,
        pitch: Pitch,
    ) {
        // SAFETY: the caller guarantees the room.
        unsafe {
            let mut to = first.add(channel);
            for p in 0..PIXELS {
                for v in 0..VECTORS {
                    tile[p][v].store(to.add(v * V::COUNT));
                }
                to = pitch.next(to).cast_mut();
            }
        }
    }
}

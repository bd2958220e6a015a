//! Runs consecutive convolutions and pools together, a band of rows at a time. Only the last
//! feature map is stored in full; the others use ring buffers of a few rows, which stay in cache.

use std::cell::RefCell;
use std::ops::Range;

use burn::backend::flex::FlexTensor;

use super::blend::residual_map;
use super::dense::Dense;
use super::depthwise::Depthwise;
use super::int8::Int8;
use super::isa::Isa;
use super::map::{self, Dims, FeatureMap, LINE, RowView, offset_to_cache_line};
use super::pool::MaxPool;
use crate::graph::{Op, Window};

/// Enough to pay for fetching a panel of weights, and few enough to stay in the cache meanwhile.
const BAND_PIXELS: usize = 96;
/// On a wide map, enough that changing from one layer's code to the next costs little.
const MIN_BAND_ROWS: usize = 4;
/// Bounds the recursion, and the scratch space that one chain needs.
const MAX_LAYERS: usize = 32;

thread_local! {
    /// The ring buffers of the running chain. It grows to the largest size needed so far.
    static SCRATCH: RefCell<Vec<f32>> = const { RefCell::new(Vec::new()) };
}

pub(crate) struct Chain {
    isa: Isa,
    layers: Vec<Layer>,
}

struct Layer {
    window: Window,
    /// Inputs and outputs. A pool takes any number.
    channels: Option<[usize; 2]>,
    kind: Kind,
}

enum Kind {
    Dense(Dense),
    Int8(Int8),
    Depthwise(Depthwise),
    MaxPool,
}

/// A layer's state during one run.
struct Stage<'a> {
    layer: &'a Layer,
    output: RowView,
    /// The next layer, if the output is stored quantised for it, in a quarter of the space.
    codes_of: Option<&'a Int8>,
    /// The rows made at a time. It depends only on the map's size, and a ring holds whole bands, so
    /// a band never wraps, and a 1×1 convolution finds its input in one piece.
    band: usize,
    done: usize,
}

impl Chain {
    pub fn new(op: &Op, isa: Isa) -> Option<Self> {
        let layers = vec![Layer::new(op, isa)?];
        Some(Self { isa, layers })
    }

    /// Appends the op, if it can be part of a chain.
    pub fn extend(&mut self, op: &Op) -> bool {
        let count = self.layers.len();
        if count < MAX_LAYERS {
            self.layers.extend(Layer::new(op, self.isa));
        }
        self.layers.len() > count
    }

    /// The residual goes to the last layer, which must be a convolution.
    pub(super) fn run(&self, x: FlexTensor, residual: Option<FlexTensor>) -> FlexTensor {
        let x = match self.layers[0].kind {
            Kind::Dense(_) => FeatureMap::for_scalar_loads(x, self.isa),
            _ => FeatureMap::for_vector_loads(x, self.isa),
        };
        let (mut stages, staging_len) = self.stages(x.dims);
        let last = stages.len() - 1;
        let dims = stages[last].output.dims;
        let residual = residual_map(residual, dims, self.isa);
        let ring_len = |stage: &Stage| {
            let ring = &stage.output;
            (ring.capacity * ring.dims.width * ring.pitch).next_multiple_of(LINE)
        };
        let len = LINE + stages[..last].iter().map(ring_len).sum::<usize>() + staging_len;

        SCRATCH.with_borrow_mut(|scratch| {
            if scratch.len() < len {
                *scratch = vec![0.0; len];
            }
            let mut free = scratch.as_mut_ptr();
            free = free.wrapping_add(offset_to_cache_line(free));
            for stage in &mut stages[..last] {
                stage.output.start = free;
                free = free.wrapping_add(ring_len(stage));
            }
            let pass = Pass {
                isa: self.isa,
                input: x.rows(),
                staging: free,
            };
            let residual = residual.as_ref().map(FeatureMap::rows);
            // SAFETY: the rings and the staging space lie apart within the scratch space, at the
            // sizes that `stages` gave them. Asking the last stage for all its rows writes them all.
            unsafe {
                map::build(dims, self.isa, |output| {
                    stages[last].output = output;
                    pass.advance(&mut stages, dims.height, residual.as_ref());
                })
            }
        })
    }

    /// Sizes each layer's band and ring buffer for this input, and the dense layers' staging space.
    fn stages(&self, mut dims: Dims) -> (Vec<Stage<'_>>, usize) {
        let mut stages: Vec<Stage> = Vec::with_capacity(self.layers.len());
        let mut staging_len = 0;
        for layer in &self.layers {
            let [inputs, channels] = layer.channels.unwrap_or([dims.channels; 2]);
            assert_eq!(inputs, dims.channels);
            let size = layer.window.output_size([dims.height, dims.width]);
            let [height, width] = size.expect("the graph has checked each size");
            let band =
                height.div_ceil(height.div_ceil(BAND_PIXELS.div_ceil(width).max(MIN_BAND_ROWS)));
            staging_len = staging_len.max(match &layer.kind {
                Kind::Dense(dense) => dense.staging_len(band, dims.width),
                Kind::Int8(int8) => int8.staging_len(band, dims.width),
                _ => 0,
            });
            if let Some(source) = stages.last_mut() {
                // The source may have run almost a band past the last row that is needed.
                let overrun = if layer.window == Window::PIXEL {
                    0
                } else {
                    source.band - 1
                };
                let held = (layer.window.input_rows(band) + overrun).next_multiple_of(source.band);
                source.output.capacity = held.min(dims.height);
                if let (Kind::Depthwise(depthwise), Kind::Int8(int8)) =
                    (&source.layer.kind, &layer.kind)
                    && depthwise.has_fast_path()
                    && layer.window == Window::PIXEL
                {
                    (source.codes_of, source.output.pitch) = (Some(int8), int8.pitch);
                }
            }
            dims = Dims {
                channels,
                height,
                width,
            };
            let output = RowView {
                start: std::ptr::null_mut(),
                dims,
                pitch: ring_pitch(self.isa.padded(channels)),
                capacity: height,
            };
            stages.push(Stage {
                layer,
                output,
                codes_of: None,
                band,
                done: 0,
            });
        }
        (stages, staging_len)
    }
}

/// Pixels a large power of two apart would all compete for the same few sets of the cache.
fn ring_pitch(padded: usize) -> usize {
    match padded.is_multiple_of(8 * LINE) {
        true => padded + LINE,
        false => padded,
    }
}

struct Pass {
    isa: Isa,
    input: RowView,
    staging: *mut f32,
}

impl Pass {
    /// Makes the last stage's rows up to `end`, drawing on the stages before it as needed.
    ///
    /// # Safety
    /// The stages must be a prefix of those from [`Chain::stages`], with their memory in place.
    unsafe fn advance(&self, stages: &mut [Stage], end: usize, residual: Option<&RowView>) {
        let Some((stage, sources)) = stages.split_last_mut() else {
            return;
        };
        let input = sources.last().map_or(self.input, |source| source.output);
        let has_codes = sources.last().is_some_and(|it| it.codes_of.is_some());
        let window = &stage.layer.window;
        while stage.done < end {
            let rows = stage.done..(stage.done + stage.band).min(stage.output.dims.height);
            let needed = window
                .input_rows(rows.end)
                .saturating_sub(window.padding[0].0);
            stage.done = rows.end;
            // SAFETY: the source's ring holds a band's span and its own overrun, so once it has
            // made the last row needed, it still has the first.
            unsafe {
                self.advance(sources, needed.min(input.dims.height), None);
                stage.run(self, (&input, has_codes), residual, rows);
            }
        }
    }
}

impl Layer {
    fn new(op: &Op, isa: Isa) -> Option<Self> {
        let (window, channels, kind) = match op {
            Op::MaxPool(window) => (*window, None, Kind::MaxPool),
            Op::Conv(conv) if conv.window.dilation == [1; 2] => {
                let kind = match conv.groups {
                    _ if conv.is_depthwise() => Kind::Depthwise(Depthwise::new(conv, isa)),
                    1 => Int8::new(conv, isa)
                        .map_or_else(|| Kind::Dense(Dense::new(conv, isa)), Kind::Int8),
                    _ => return None,
                };
                (conv.window, Some([conv.inputs, conv.outputs]), kind)
            }
            _ => return None,
        };
        Some(Self {
            window,
            channels,
            kind,
        })
    }
}

impl Stage<'_> {
    /// Writes every vector of these rows of the output.
    ///
    /// # Safety
    /// The input and the output must have this layer's channels, and sizes that follow from its
    /// window. The input holds every row under `rows`, as floats unless it `has_codes`; the residual
    /// is whole, and sized as the output. All have whole vectors, except perhaps a dense layer's input.
    unsafe fn run(
        &self,
        pass: &Pass,
        (input, has_codes): (&RowView, bool),
        residual: Option<&RowView>,
        rows: Range<usize>,
    ) {
        let (maps, staging) = ([input, &self.output], (!has_codes).then_some(pass.staging));
        // SAFETY: the kernels ask for what the caller guarantees.
        unsafe {
            match &self.layer.kind {
                Kind::Dense(dense) => dense.run(pass.isa, maps, residual, rows, pass.staging),
                Kind::Int8(int8) => int8.run(pass.isa, maps, residual, rows, staging),
                Kind::Depthwise(depthwise) => {
                    depthwise.run(pass.isa, maps, residual, rows, self.codes_of)
                }
                Kind::MaxPool => pass.isa.run(&MaxPool {
                    window: &self.layer.window,
                    input: maps[0],
                    output: maps[1],
                    rows,
                }),
            }
        }
    }
}

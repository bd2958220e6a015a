//! The memory layout of feature maps: channels-last (NHWC).

use burn::backend::flex::{FlexTensor, Layout};
use burn::backend::{Bytes, DType, Shape};

use super::isa::Isa;
use super::storage;

/// The numbers in a cache line. Buffers start on one, so that no vector straddles two.
pub(super) const LINE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Dims {
    pub channels: usize,
    pub height: usize,
    pub width: usize,
}

/// A non-owning view of a feature map's rows.
#[derive(Clone, Copy)]
pub(super) struct RowView {
    pub start: *mut f32,
    pub dims: Dims,
    /// The distance from one pixel to the next.
    pub pitch: usize,
    /// The rows that fit. If that is less than the height, they form a ring buffer.
    pub capacity: usize,
}

impl RowView {
    #[inline(always)]
    pub fn row(&self, y: usize) -> *mut f32 {
        let slot = if y < self.capacity {
            y
        } else {
            y % self.capacity
        };
        self.start.wrapping_add(slot * self.dims.width * self.pitch)
    }

    /// Whether these rows follow each other without wrapping around the ring.
    pub fn is_contiguous(&self, rows: &std::ops::Range<usize>) -> bool {
        rows.start % self.capacity + rows.len() <= self.capacity
    }
}

/// A tensor that is known to have the layout that kernels need.
pub(super) struct FeatureMap {
    tensor: FlexTensor,
    pub dims: Dims,
    pitch: usize,
}

impl FeatureMap {
    /// For a kernel that loads whole vectors. Copies the tensor only if its layout differs.
    pub fn for_vector_loads(tensor: FlexTensor, isa: Isa) -> Self {
        let readable = isa.padded(tensor.layout().shape()[1]);
        Self::with_readable(tensor, readable, isa)
    }

    /// For a kernel that loads one number at a time, and so needs no padding.
    pub fn for_scalar_loads(tensor: FlexTensor, isa: Isa) -> Self {
        let readable = tensor.layout().shape()[1];
        Self::with_readable(tensor, readable, isa)
    }

    fn with_readable(tensor: FlexTensor, readable: usize, isa: Isa) -> Self {
        let layout = tensor.layout();
        let (&[1, channels, height, width], &[_, across_channels, down, across]) =
            (layout.shape().as_slice(), layout.strides())
        else {
            unreachable!("the graph gives kernels nothing but maps");
        };
        let dims = Dims {
            channels,
            height,
            width,
        };
        // The stride of an axis of length one means nothing.
        let pitch = match (height, width) {
            (1, 1) => readable as isize,
            (_, 1) => down,
            _ => across,
        };
        let numbers = tensor.storage::<f32>();
        if (channels == 1 || across_channels == 1)
            && (height == 1 || down == width as isize * pitch)
            && let Ok(pitch) = usize::try_from(pitch)
            && pitch >= readable
            && layout.start_offset() + (height * width - 1) * pitch + readable <= numbers.len()
        {
            return Self {
                tensor,
                dims,
                pitch,
            };
        }

        let pitch = isa.padded(channels);
        let mut bytes = storage(height * width * pitch);
        let copy: &mut [f32] = bytemuck::cast_slice_mut(&mut bytes);
        copy.fill(0.0);
        for (index, pixel) in copy.chunks_exact_mut(pitch).enumerate() {
            let (y, x) = ((index / width) as isize, (index % width) as isize);
            let first = layout.start_offset() as isize + y * down + x * across;
            for (c, number) in (0..).zip(&mut pixel[..channels]) {
                *number = numbers[(first + c * across_channels) as usize];
            }
        }
        Self {
            tensor: make_tensor(bytes, dims, pitch),
            dims,
            pitch,
        }
    }

    /// For reading only.
    pub fn rows(&self) -> RowView {
        self.rows_at(self.tensor.storage::<f32>().as_ptr().cast_mut())
    }

    /// For writing too, unless another tensor shares the memory.
    pub fn rows_mut(&mut self) -> Option<RowView> {
        let storage = self.tensor.try_storage_mut::<f32>()?.as_mut_ptr();
        Some(self.rows_at(storage))
    }

    fn rows_at(&self, storage: *mut f32) -> RowView {
        RowView {
            start: storage.wrapping_add(self.tensor.layout().start_offset()),
            dims: self.dims,
            pitch: self.pitch,
            capacity: self.dims.height,
        }
    }

    pub fn into_tensor(self) -> FlexTensor {
        self.tensor
    }
}

/// A new map, in memory that was never cleared. `write` must write every vector of every pixel.
pub(super) fn build(dims: Dims, isa: Isa, write: impl FnOnce(RowView)) -> FlexTensor {
    let pitch = isa.padded(dims.channels);
    let mut bytes = storage(dims.height * dims.width * pitch);
    write(RowView {
        start: bytes.as_mut_ptr().cast(),
        dims,
        pitch,
        capacity: dims.height,
    });
    make_tensor(bytes, dims, pitch)
}

fn make_tensor(bytes: Bytes, dims: Dims, pitch: usize) -> FlexTensor {
    let shape = Shape::new([1, dims.channels, dims.height, dims.width]);
    let row = dims.width * pitch;
    let strides = [dims.height * row, 1, row, pitch].map(|stride| stride as isize);
    let layout = Layout::new(shape, strides.into(), 0);
    FlexTensor::new(bytes, layout, DType::F32)
}

/// In floats.
pub(super) fn offset_to_cache_line(from: *const f32) -> usize {
    (from.addr() / size_of::<f32>()).wrapping_neg() % LINE
}

/// Weights that start on a cache line, and are followed by zeros to the end of one.
pub(super) struct AlignedFloats(Vec<Line>);

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([f32; LINE]);

impl AlignedFloats {
    pub fn new(numbers: &[f32]) -> Self {
        let line = |numbers: &[f32]| {
            let mut line = [0.0; LINE];
            line[..numbers.len()].copy_from_slice(numbers);
            Line(line)
        };
        Self(numbers.chunks(LINE).map(line).collect())
    }

    #[inline(always)]
    pub fn at(&self, index: usize) -> *const f32 {
        self.0.as_ptr().cast::<f32>().wrapping_add(index)
    }
}

//! Backs a Burn tensor with a [`Buffer`], which returns to the thread's pool when it is dropped.

use std::mem::MaybeUninit;
use std::slice;

use burn::backend::Bytes;
use burn_std::{AccessError, AccessPolicy, AllocationController, AllocationProperty};

use super::map::LINE;
use crate::buffer::Buffer;

const LINE_BYTES: usize = LINE * size_of::<f32>();

/// Storage for `len` floats with arbitrary contents, aligned to a cache line.
pub(crate) fn storage(len: usize) -> Bytes {
    let len = len * size_of::<f32>();
    let buffer = Buffer::dirty(len + LINE_BYTES);
    let start = buffer.as_ptr().addr().wrapping_neg() % LINE_BYTES;
    // SAFETY: `start` is less than a line, so `len` bytes follow it, and a buffer is initialised.
    unsafe { Bytes::from_controller(Box::new(PooledAllocation { buffer, start }), len) }
}

struct PooledAllocation {
    buffer: Buffer,
    start: usize,
}

impl AllocationController for PooledAllocation {
    fn alloc_align(&self) -> usize {
        align_of::<f32>()
    }

    fn property(&self) -> AllocationProperty {
        AllocationProperty::Other
    }

    fn memory(&self, _: AccessPolicy) -> Result<&[MaybeUninit<u8>], AccessError> {
        let bytes = &self.buffer[self.start..];
        // SAFETY: the same bytes, as a type that promises less.
        Ok(unsafe { slice::from_raw_parts(bytes.as_ptr().cast(), bytes.len()) })
    }

    unsafe fn memory_mut(
        &mut self,
        _: AccessPolicy,
    ) -> Result<&mut [MaybeUninit<u8>], AccessError> {
        let bytes = &mut self.buffer[self.start..];
        // SAFETY: as above, and the caller guarantees that they stay initialised.
        Ok(unsafe { slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), bytes.len()) })
    }
}

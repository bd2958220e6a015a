//! Lends a [`Buffer`] to a Burn tensor. It returns to the thread's spares when the tensor is dropped.

use std::mem::MaybeUninit;
use std::slice;

use burn::backend::Bytes;
use burn_std::{AccessError, AccessPolicy, AllocationController, AllocationProperty};

use super::map::LINE;
use crate::buffer::Buffer;

const LINE_BYTES: usize = LINE * size_of::<f32>();

/// Room for `len` numbers of any value, from the start of a cache line.
pub(crate) fn storage(len: usize) -> Bytes {
    let len = len * size_of::<f32>();
    let buffer = Buffer::dirty(len + LINE_BYTES);
    let start = buffer.as_ptr().addr().wrapping_neg() % LINE_BYTES;
    // SAFETY: `start` is less than a line, so `len` bytes follow it, and a buffer is initialised.
    unsafe { Bytes::from_controller(Box::new(Lent { buffer, start }), len) }
}

struct Lent {
    buffer: Buffer,
    start: usize,
}

impl AllocationController for Lent {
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
        // SAFETY: as above, and the caller vouches that they stay initialised.
        Ok(unsafe { slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), bytes.len()) })
    }
}

//! A per-thread pool of large buffers, reused between frames. The allocator would return them to
//! the system, and every page would have to be faulted in again.

use std::cell::RefCell;
use std::mem;
use std::ops::{Deref, DerefMut, RangeInclusive};

/// The allocator handles smaller blocks well. The largest holds a 1920×1080 frame.
const POOLED_SIZES: RangeInclusive<usize> = 4 << 10..=8 << 20;
/// For each thread.
const MAX_POOLED_BYTES: usize = 32 << 20;

thread_local! {
    /// Lengths are powers of two. The most recently used block, likeliest to be cached, is last.
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

pub(crate) struct Buffer {
    block: Vec<u8>,
    len: usize,
}

impl Buffer {
    pub fn zeroed(len: usize) -> Self {
        let Some(mut buffer) = Self::from_pool(len) else {
            return Self::allocate(len);
        };
        buffer.fill(0);
        buffer
    }

    /// May hold anything, such as part of an earlier frame. The caller must overwrite what it reads.
    pub fn dirty(len: usize) -> Self {
        Self::from_pool(len).unwrap_or_else(|| Self::allocate(len))
    }

    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    fn from_pool(len: usize) -> Option<Self> {
        let size = POOLED_SIZES
            .contains(&len)
            .then(|| len.next_power_of_two())?;
        SPARE.with_borrow_mut(|spare| {
            let block = spare.remove(spare.iter().rposition(|block| block.len() == size)?);
            Some(Self { block, len })
        })
    }

    fn allocate(len: usize) -> Self {
        let block = match POOLED_SIZES.contains(&len) {
            true => vec![0; len.next_power_of_two()],
            false => vec![0; len],
        };
        Self { block, len }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if !(POOLED_SIZES.contains(&self.block.len()) && self.block.len().is_power_of_two()) {
            return;
        }
        // This fails only while the thread is exiting, and then the block is freed.
        let _ = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            spare.push(mem::take(&mut self.block));
            while spare.iter().map(Vec::len).sum::<usize>() > MAX_POOLED_BYTES {
                spare.remove(0);
            }
        });
    }
}

impl From<Vec<u8>> for Buffer {
    fn from(block: Vec<u8>) -> Self {
        let len = block.len();
        Self { block, len }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.block[..self.len]
    }
}

impl DerefMut for Buffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.block[..self.len]
    }
}

impl Clone for Buffer {
    fn clone(&self) -> Self {
        let mut copy = Self::dirty(self.len);
        copy.copy_from_slice(self);
        copy
    }
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Buffer {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_used_again_and_a_zeroed_one_shows_nothing_of_its_past() {
        let mut first = Buffer::zeroed(100_000);
        first.fill(7);
        let place = first.as_ptr();
        drop(first);

        let second = Buffer::zeroed(90_000);

        assert_eq!(second.as_ptr(), place);
        assert!(*second == [0; 90_000]);
    }

    #[test]
    fn a_thread_keeps_no_more_than_its_limit() {
        let many: Vec<_> = (0..40).map(|n| Buffer::dirty(n << 19)).collect();
        drop(many);

        let kept: usize = SPARE.with_borrow(|spare| spare.iter().map(Vec::len).sum());
        assert!((1..=MAX_POOLED_BYTES).contains(&kept));
    }
}

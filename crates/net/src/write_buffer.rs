//! Bytes that are being put together for a peer. Most are written at once, so a thread's
//! connections pass one allocation among them, and an idle connection holds none.

use std::cell::Cell;
use std::ops::Deref;

const INITIAL_CAPACITY: usize = 16 << 10;
const MAX_SPARE_CAPACITY: usize = 64 << 10;

thread_local!(static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });

#[derive(Default)]
pub struct WriteBuffer(Vec<u8>);

impl WriteBuffer {
    /// For appending.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut Vec<u8> {
        if self.0.capacity() == 0 {
            self.0 = SPARE.take();
            self.0.reserve(INITIAL_CAPACITY);
        }
        &mut self.0
    }

    /// Drops this many bytes from the front.
    #[inline]
    pub fn advance(&mut self, count: usize) {
        match count < self.0.len() {
            true => drop(self.0.drain(..count)),
            false => recycle(std::mem::take(&mut self.0)),
        }
    }

    /// Call it before a wait, so that a few bytes do not keep the shared allocation.
    pub fn shrink(&mut self) {
        if self.0.capacity() >= INITIAL_CAPACITY.max(4 * self.0.len()) {
            let exact = self.0.clone();
            recycle(std::mem::replace(&mut self.0, exact));
        }
    }
}

fn recycle(mut bytes: Vec<u8>) {
    if (INITIAL_CAPACITY..=MAX_SPARE_CAPACITY).contains(&bytes.capacity()) {
        bytes.clear();
        SPARE.set(bytes);
    }
}

impl Deref for WriteBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

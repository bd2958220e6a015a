//! A fixed table of counts that all workers share. A slot is one word, a key's tag beside its
//! count, so reading takes no lock and changing either is one compare-and-swap.

use std::sync::atomic::AtomicU64;

const WAYS: usize = 8;

/// A client, a gate or a header's value, hashed under a secret.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct Key(pub u64);

impl Key {
    /// A second key, derived from this one.
    pub fn secondary(self) -> Self {
        Self(
            (self.0 ^ 1)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .rotate_left(29),
        )
    }

    /// An index below `choices`, taken from bits that the tag does not use.
    #[inline]
    pub fn index_in(self, choices: usize) -> usize {
        ((u64::from(self.0 as u32) * choices as u64) >> 32) as usize
    }
}

/// Packs a slot: `BITS` bits of count, under a tag made of the key's top bits.
pub struct Slot<const BITS: u32>;

impl<const BITS: u32> Slot<BITS> {
    const MAX_COUNT: u64 = (1 << BITS) - 1;

    pub fn pack(key: Key, count: u64) -> u64 {
        key.0 & !Self::MAX_COUNT | count.min(Self::MAX_COUNT)
    }

    pub fn has_key(key: Key, slot: u64) -> bool {
        (slot ^ key.0) >> BITS == 0
    }

    pub fn count(slot: u64) -> u64 {
        slot & Self::MAX_COUNT
    }
}

/// The slots where a key may be, in one cache line.
#[derive(Default)]
#[repr(align(64))]
pub struct Set(pub [AtomicU64; WAYS]);

pub struct Table(Box<[Set]>);

impl Table {
    pub fn new(keys: usize) -> Self {
        let sets = keys.div_ceil(WAYS).max(1);
        Self((0..sets).map(|_| Set::default()).collect())
    }

    #[inline]
    pub fn index(&self, key: Key) -> usize {
        key.index_in(self.0.len())
    }

    #[inline]
    pub fn set(&self, index: usize) -> &[AtomicU64; WAYS] {
        &self.0[index].0
    }

    #[cfg(test)]
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}

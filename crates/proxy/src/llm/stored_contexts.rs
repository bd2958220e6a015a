//! The sizes of recent stored responses and conversations. A request that continues one has all of
//! it as input, and a cancelled stream never reports that.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::upstream::hash;

/// How much of an answer is searched for its id.
pub const OPENING_BYTES: usize = 512;

/// Each holds half of an id's hash, and its tokens. A newer id takes an older one's place.
static SIZES: [AtomicU64; 1 << 18] = [const { AtomicU64::new(0) }; _];

fn slot(id: &[u8]) -> (&'static AtomicU64, u64) {
    let hash = hash(id);
    (&SIZES[hash as usize % SIZES.len()], hash >> 32)
}

pub fn remember(id: &[u8], tokens: u64) {
    let (slot, tag) = slot(id);
    slot.store(tag << 32 | tokens.min(u32::MAX.into()), Relaxed);
}

/// Zero for an id that is not known.
pub fn tokens_of(id: &[u8]) -> u64 {
    let (slot, tag) = slot(id);
    let entry = slot.load(Relaxed);
    if entry >> 32 == tag {
        u64::from(entry as u32)
    } else {
        0
    }
}

/// An answer's own id comes before any other.
pub fn response_id(opening: &[u8]) -> Option<&[u8]> {
    opening
        .split(|it| *it == b'"')
        .find(|it| it.starts_with(b"resp_"))
}

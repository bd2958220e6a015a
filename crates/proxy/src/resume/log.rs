//! The most recent bytes of an answer, addressed by their offset from its start.

use std::collections::VecDeque;

use tokio::time::Instant;

/// Blocks grow with the log, so a short answer wastes little and a long one has few.
const MIN_BLOCK: usize = 2 << 10;
const MAX_BLOCK: usize = 32 << 10;

#[derive(Default)]
pub struct Log {
    blocks: VecDeque<Block>,
    start: u64,
    end: u64,
    capacity: usize,
}

struct Block {
    bytes: Vec<u8>,
    begun: Instant,
}

impl Log {
    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    /// The memory that it holds.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn append(&mut self, mut bytes: &[u8]) {
        self.end += bytes.len() as u64;
        while !bytes.is_empty() {
            match self.blocks.back_mut().map(|it| &mut it.bytes) {
                Some(block) if block.len() < block.capacity() => {
                    let (now, later) =
                        bytes.split_at(bytes.len().min(block.capacity() - block.len()));
                    block.extend_from_slice(now);
                    bytes = later;
                }
                _ => {
                    let size = (self.capacity / 4).max(bytes.len()).next_power_of_two();
                    let bytes = Vec::with_capacity(size.clamp(MIN_BLOCK, MAX_BLOCK));
                    self.capacity += bytes.capacity();
                    self.blocks.push_back(Block {
                        bytes,
                        begun: Instant::now(),
                    });
                }
            }
        }
    }

    /// Up to `limit` bytes. `None` if that part has been dropped, or not yet written.
    pub fn read(&self, from: u64, limit: usize) -> Option<Vec<u8>> {
        if !(self.start..=self.end).contains(&from) {
            return None;
        }
        // Most reads are near the end.
        let (mut first, mut at) = (self.blocks.len(), self.end);
        while at > from {
            first -= 1;
            at -= self.blocks[first].bytes.len() as u64;
        }
        let length = limit.min((self.end - from) as usize);
        let (mut out, mut skip) = (Vec::with_capacity(length), (from - at) as usize);
        for block in self.blocks.range(first..) {
            let bytes = &block.bytes[std::mem::take(&mut skip)..];
            out.extend_from_slice(&bytes[..bytes.len().min(length - out.len())]);
            if out.len() == length {
                break;
            }
        }
        Some(out)
    }

    /// When the oldest block was filled. `None` while it is the only one.
    pub fn oldest_filled_at(&self) -> Option<Instant> {
        self.blocks.get(1).map(|next| next.begun)
    }

    /// Drops the oldest block, if all of it lies before `offset`.
    pub fn drop_oldest_before(&mut self, offset: u64) -> bool {
        let is_before = |block: &mut Block| self.start + block.bytes.len() as u64 <= offset;
        let Some(block) = self.blocks.pop_front_if(is_before) else {
            return false;
        };
        self.start += block.bytes.len() as u64;
        self.capacity -= block.bytes.capacity();
        true
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn a_read_gives_what_was_written_there_or_nothing(
            steps in prop::collection::vec((0..9000usize, any::<prop::sample::Index>(), 0..9000usize), 1..24),
        ) {
            let (mut log, mut all) = (Log::default(), Vec::new());
            for (size, at, limit) in steps {
                let bytes = Vec::from_iter((all.len()..all.len() + size).map(|it| (it % 251) as u8));
                log.append(&bytes);
                all.extend(bytes);
                let at = at.index(all.len() + 2);
                log.drop_oldest_before(at as u64 / 2);

                let expected = all.get(at..).filter(|_| at as u64 >= log.start());
                let expected = expected.map(|rest| rest[..rest.len().min(limit)].to_vec());
                prop_assert!(log.read(at as u64, limit) == expected);
                prop_assert!(log.capacity() as u64 >= log.end() - log.start());
            }
        }
    }
}

//! Counts in-flight requests, exactly and without a lock. A rejection only reads.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam_utils::CachePadded;

use super::table;
use super::table::{Key, Table};

type Slot = table::Slot<32>;

pub enum ConcurrencyLimit {
    /// One limit for all clients, split into shards. A worker tries its own shard first and then
    /// the others, so the whole limit is usable.
    Shared(Box<[Shard]>),
    ByKey {
        table: Table,
        max: u64,
    },
}

pub struct Shard {
    in_use: CachePadded<AtomicU64>,
    capacity: u64,
}

/// Where a request is counted.
#[derive(Clone, Copy)]
pub struct SlotIndex {
    row: usize,
    way: usize,
}

impl ConcurrencyLimit {
    pub fn shared(max: usize, workers: usize) -> Self {
        let shards = workers.min(max);
        let row = |index| Shard {
            in_use: CachePadded::default(),
            capacity: (max / shards + usize::from(index < max % shards)) as u64,
        };
        Self::Shared((0..shards).map(row).collect())
    }

    pub fn by_key(max: usize, keys: usize) -> Self {
        Self::ByKey {
            table: Table::new(keys),
            max: max as u64,
        }
    }

    pub fn has_capacity(&self, key: Key, worker: usize) -> bool {
        match self {
            Self::Shared(shards) => {
                shards_from_own(shards, worker).any(|(_, row)| row.has_capacity())
            }
            Self::ByKey { table, max } => {
                let found = KeyLookup::scan(table, key);
                found.in_use < *max && found.candidate.is_some()
            }
        }
    }

    pub fn acquire(&self, key: Key, worker: usize) -> Option<SlotIndex> {
        match self {
            Self::Shared(shards) => shards_from_own(shards, worker)
                .find(|(_, row)| row.acquire())
                .map(|(row, _)| SlotIndex { row, way: 0 }),
            Self::ByKey { table, max } => loop {
                let found = KeyLookup::scan(table, key);
                let (slot_index, seen) = found.candidate.filter(|_| found.in_use < *max)?;
                let (slot, next) = (
                    self.slot(slot_index),
                    Slot::pack(key, Slot::count(seen) + 1),
                );
                if slot.compare_exchange(seen, next, SeqCst, SeqCst).is_ok() {
                    // Another worker may have put this key in another slot meanwhile.
                    if KeyLookup::scan(table, key).in_use <= *max {
                        return Some(slot_index);
                    }
                    self.release(slot_index);
                }
            },
        }
    }

    pub fn release(&self, slot_index: SlotIndex) {
        self.slot(slot_index).fetch_sub(1, SeqCst);
    }

    fn slot(&self, SlotIndex { row, way }: SlotIndex) -> &AtomicU64 {
        match self {
            Self::Shared(shards) => &shards[row].in_use,
            Self::ByKey { table, .. } => &table.set(row)[way],
        }
    }
}

fn shards_from_own(shards: &[Shard], worker: usize) -> impl Iterator<Item = (usize, &Shard)> {
    let all = shards.iter().enumerate();
    let own = worker % shards.len();
    all.clone().skip(own).chain(all.take(own))
}

impl Shard {
    fn has_capacity(&self) -> bool {
        self.in_use.load(SeqCst) < self.capacity
    }

    fn acquire(&self) -> bool {
        let one_more = |in_use| (in_use < self.capacity).then_some(in_use + 1);
        self.in_use.try_update(SeqCst, SeqCst, one_more).is_ok()
    }
}

/// The result of scanning a key's two sets. Choosing the emptier one fills the table evenly.
struct KeyLookup {
    in_use: u64,
    /// The key's own slot or a free one, and its value. A slot in use is never taken over.
    candidate: Option<(SlotIndex, u64)>,
}

impl KeyLookup {
    fn scan(table: &Table, key: Key) -> Self {
        let (first, second) = (table.index(key), table.index(key.secondary()));
        let (mut in_use, mut own, mut free, mut most_room) = (0, None, None, 0);
        for row in [first]
            .into_iter()
            .chain((second != first).then_some(second))
        {
            let (mut room, mut vacant) = (0, None);
            for (way, slot) in table.set(row).iter().enumerate() {
                let seen = slot.load(SeqCst);
                let candidate = Some((SlotIndex { row, way }, seen));
                if Slot::count(seen) == 0 {
                    (room, vacant) = (room + 1, candidate);
                } else if Slot::has_key(key, seen) {
                    (in_use, own) = (in_use + Slot::count(seen), candidate);
                }
            }
            if room > most_room {
                (most_room, free) = (room, vacant);
            }
        }
        Self {
            in_use,
            candidate: own.or(free),
        }
    }
}

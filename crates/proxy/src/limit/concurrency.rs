//! Counts in-flight requests, exactly and without a lock. A rejection only reads.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam_utils::CachePadded;

use super::table;
use super::table::{Key, Table};

type Slot = table::Slot<32>;

pub enum Seats {
    /// One limit for all clients, split into shards. A worker tries its own shard first and then
    /// the others, so the whole limit is usable.
    Shared(Box<[Row]>),
    ByKey {
        table: Table,
        max: u64,
    },
}

pub struct Row {
    taken: CachePadded<AtomicU64>,
    seats: u64,
}

/// Where a request is counted.
#[derive(Clone, Copy)]
pub struct Seat {
    row: usize,
    way: usize,
}

impl Seats {
    pub fn shared(max: usize, workers: usize) -> Self {
        let rows = workers.min(max);
        let row = |index| Row {
            taken: CachePadded::default(),
            seats: (max / rows + usize::from(index < max % rows)) as u64,
        };
        Self::Shared((0..rows).map(row).collect())
    }

    pub fn by_key(max: usize, keys: usize) -> Self {
        Self::ByKey {
            table: Table::new(keys),
            max: max as u64,
        }
    }

    pub fn has_room(&self, key: Key, worker: usize) -> bool {
        match self {
            Self::Shared(rows) => from_own(rows, worker).any(|(_, row)| row.has_room()),
            Self::ByKey { table, max } => {
                let found = Survey::of(table, key);
                found.taken < *max && found.place.is_some()
            }
        }
    }

    pub fn take(&self, key: Key, worker: usize) -> Option<Seat> {
        match self {
            Self::Shared(rows) => from_own(rows, worker)
                .find(|(_, row)| row.take())
                .map(|(row, _)| Seat { row, way: 0 }),
            Self::ByKey { table, max } => loop {
                let found = Survey::of(table, key);
                let (seat, seen) = found.place.filter(|_| found.taken < *max)?;
                let (slot, next) = (self.slot(seat), Slot::of(key, Slot::count(seen) + 1));
                if slot.compare_exchange(seen, next, SeqCst, SeqCst).is_ok() {
                    // Another worker may have put this key in another slot meanwhile.
                    if Survey::of(table, key).taken <= *max {
                        return Some(seat);
                    }
                    self.leave(seat);
                }
            },
        }
    }

    pub fn leave(&self, seat: Seat) {
        self.slot(seat).fetch_sub(1, SeqCst);
    }

    fn slot(&self, Seat { row, way }: Seat) -> &AtomicU64 {
        match self {
            Self::Shared(rows) => &rows[row].taken,
            Self::ByKey { table, .. } => &table.set(row)[way],
        }
    }
}

fn from_own(rows: &[Row], worker: usize) -> impl Iterator<Item = (usize, &Row)> {
    let all = rows.iter().enumerate();
    let own = worker % rows.len();
    all.clone().skip(own).chain(all.take(own))
}

impl Row {
    fn has_room(&self) -> bool {
        self.taken.load(SeqCst) < self.seats
    }

    fn take(&self) -> bool {
        let one_more = |taken| (taken < self.seats).then_some(taken + 1);
        self.taken.try_update(SeqCst, SeqCst, one_more).is_ok()
    }
}

/// The result of scanning a key's two sets. Choosing the emptier one fills the table evenly.
struct Survey {
    taken: u64,
    /// The key's own slot or a free one, and its value. A slot in use is never taken over.
    place: Option<(Seat, u64)>,
}

impl Survey {
    fn of(table: &Table, key: Key) -> Self {
        let (first, second) = (table.index(key), table.index(key.twin()));
        let (mut taken, mut own, mut free, mut most_room) = (0, None, None, 0);
        for row in [first]
            .into_iter()
            .chain((second != first).then_some(second))
        {
            let (mut room, mut vacant) = (0, None);
            for (way, slot) in table.set(row).iter().enumerate() {
                let seen = slot.load(SeqCst);
                let place = Some((Seat { row, way }, seen));
                if Slot::count(seen) == 0 {
                    (room, vacant) = (room + 1, place);
                } else if Slot::is(key, seen) {
                    (taken, own) = (taken + Slot::count(seen), place);
                }
            }
            if room > most_room {
                (most_room, free) = (room, vacant);
            }
        }
        Self {
            taken,
            place: own.or(free),
        }
    }
}

//! Reads a response body into the cache, while any number of readers on any worker stream it.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Body as _;
use http_body_util::BodyExt;
use menshen_exchange::{Body, Failure};
use menshen_runtime::memory_budget::Reservation;
use tokio::sync::Notify;

use super::spill::{SpillDir, SpillFile};

/// For a body that will not be stored: the bytes held in memory for readers that lag behind.
const READER_WINDOW: u64 = 1 << 20;
/// Smaller chunks are copied, so that they do not keep a connection's whole buffer alive.
const COPY_THRESHOLD: usize = 16 << 10;
/// The memory that a chunk uses besides its bytes.
const CHUNK_OVERHEAD: usize = 128;

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    data_ready: Notify,
    /// Wakes a fill that is paced by its readers.
    reader_advanced: Notify,
}

#[derive(Default)]
struct State {
    /// Each with its offset. Earlier bytes are in the spill file, or no reader needs them.
    chunks: VecDeque<(u64, Bytes)>,
    end: u64,
    outcome: Option<Result<(), Failure>>,
    /// Each reader's offset.
    cursors: HashMap<u64, u64>,
    last_cursor_id: u64,
    /// A reader has consumed everything received so far.
    reader_waiting: bool,
    spill: Option<Arc<SpillFile>>,
    memory: Option<Reservation>,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.data_ready.notify_waiters();
    }
}

impl State {
    fn start(&self) -> u64 {
        self.chunks.front().map_or(self.end, |(offset, _)| *offset)
    }

    /// Drops the chunks that every reader has passed. Returns false if there is no reader.
    fn trim(&mut self) -> bool {
        let Some(slowest) = self.cursors.values().min().copied() else {
            return false;
        };
        self.drop_before(slowest);
        true
    }

    fn drop_before(&mut self, offset: u64) {
        while (self
            .chunks
            .pop_front_if(|(at, data)| *at + data.len() as u64 <= offset))
        .is_some()
        {}
        if self.end - self.start() <= READER_WINDOW {
            self.memory = None;
        }
    }
}

/// A reader's position. The body is retained from this offset on.
struct Cursor(Arc<Shared>, u64);

impl Cursor {
    fn new(shared: &Arc<Shared>, offset: u64) -> Self {
        let mut state = shared.state();
        state.last_cursor_id += 1;
        let id = state.last_cursor_id;
        state.cursors.insert(id, offset);
        Self(shared.clone(), id)
    }

    /// Some bytes from this offset, or `None` at the end.
    async fn read(&self, offset: u64) -> Result<Option<Bytes>, Failure> {
        let Self(shared, id) = self;
        loop {
            let arrived = shared.data_ready.notified();
            let spilled = {
                let mut state = shared.state();
                state.cursors.insert(*id, offset);
                shared.reader_advanced.notify_one();
                let after = state.chunks.partition_point(|(at, _)| *at <= offset);
                match (
                    after.checked_sub(1).map(|index| &state.chunks[index]),
                    &state.outcome,
                ) {
                    (Some((at, data)), _) if offset < state.end => {
                        return Ok(Some(data.slice((offset - at) as usize..)));
                    }
                    _ if offset < state.end => Some((state.spill.clone(), state.start())),
                    (_, Some(outcome)) => return outcome.clone().map(|()| None),
                    (_, None) => {
                        state.reader_waiting = true;
                        None
                    }
                }
            };
            match spilled {
                Some((spill, until)) => {
                    return spill
                        .ok_or(Failure::OriginAborted)?
                        .read(offset..until)
                        .await
                        .map(Some);
                }
                None => arrived.await,
            }
        }
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        self.0.state().cursors.remove(&self.1);
        self.0.reader_advanced.notify_one();
    }
}

/// A body that is still being received. Holding this retains it from its first byte.
#[derive(Clone)]
pub struct InFlight {
    pub length: Option<u64>,
    start: Arc<Cursor>,
}

impl InFlight {
    /// `range` must lie within the length, if that is known.
    pub fn read(&self, range: Option<Range<u64>>) -> Body {
        let length = range
            .as_ref()
            .map(|range| range.end - range.start)
            .or(self.length);
        let Range { start, end } = range.unwrap_or(0..u64::MAX);
        let first = (Cursor::new(&self.start.0, start), start);
        let chunks = stream::try_unfold(first, move |(cursor, offset): (Cursor, u64)| async move {
            if offset >= end {
                return Ok(None);
            }
            Ok(cursor.read(offset).await?.map(|mut data| {
                data.truncate(usize::try_from(end - offset).unwrap_or(usize::MAX));
                let next = offset + data.len() as u64;
                (data, (cursor, next))
            }))
        });
        Body::from_chunks(chunks.boxed_local(), length)
    }
}

pub struct Fill {
    body: Body,
    shared: Arc<Shared>,
}

impl Fill {
    pub fn new(body: Body) -> (Self, InFlight) {
        let shared = Arc::default();
        let in_flight = InFlight {
            length: body.size_hint().exact(),
            start: Cursor::new(&shared, 0).into(),
        };
        (Self { body, shared }, in_flight)
    }

    /// Reads the body on its own task, so that it continues when a reader leaves. `store` is called
    /// only with a complete body, and before any reader sees the end. It is dropped instead on a
    /// failure, or as soon as the body exceeds `max_body_size` or the memory budget.
    pub fn start(
        self,
        max_body_size: usize,
        memory: Reservation,
        spill_dir: SpillDir,
        store: impl FnOnce(Bytes) + 'static,
    ) {
        tokio::task::spawn_local(self.run(max_body_size, memory, spill_dir, store));
    }

    async fn run(
        mut self,
        max_body_size: usize,
        mut memory: Reservation,
        spill_dir: SpillDir,
        store: impl FnOnce(Bytes),
    ) {
        let (mut size, mut count) = (0, 0);
        let mut reserve = |total: usize| {
            total <= max_body_size && memory.grow(total.saturating_sub(memory.size()))
        };
        // Reserve a known size up front, so that many fills do not starve each other halfway.
        let mut fits =
            reserve(usize::try_from(self.body.size_hint().lower()).unwrap_or(usize::MAX));
        while fits {
            let chunk = self.next_chunk().await;
            let ended = matches!(chunk, Ok(None)) || chunk.is_ok() && self.body.is_end_stream();
            let last = chunk.clone().ok().flatten().unwrap_or_default();
            (size, count) = (size + last.len(), count + 1);
            // Chunk overhead only counts for tiny chunks, so that a body of exactly the maximum
            // size still fits.
            fits = reserve(if ended {
                size
            } else {
                size.max(count * CHUNK_OVERHEAD)
            });
            if ended && fits {
                let mut whole = Vec::with_capacity(size);
                let chunks = self.shared.state().chunks.clone();
                for chunk in chunks.into_iter().map(|(_, data)| data).chain([last]) {
                    whole.extend_from_slice(&chunk);
                }
                let whole = memory.attach_to(whole.into());
                store(whole.clone());
                return self.shared.update(|state| {
                    (state.chunks, state.end, state.outcome) =
                        ([(0, whole)].into(), size as u64, Some(Ok(())))
                });
            }
            if !self.push(chunk) {
                self.shared.state().memory = Some(memory);
                return;
            }
        }
        drop(store);
        self.shared.state().memory = Some(memory);
        self.stream_uncached(spill_dir).await
    }

    /// Streams at the pace of the fastest reader. Bytes that slower readers still need are spilled
    /// to a file. The fill waits for those readers only if spilling fails.
    async fn stream_uncached(mut self, spill_dir: SpillDir) {
        loop {
            let (reader_waiting, to_spill) = {
                let mut state = self.shared.state();
                if !state.trim() {
                    return;
                }
                let exceeds_window =
                    state.reader_waiting && state.end - state.start() > READER_WINDOW;
                (
                    state.reader_waiting,
                    exceeds_window.then(|| (state.spill.clone(), state.chunks.clone(), state.end)),
                )
            };
            if let Some((spill, chunks, end)) = to_spill {
                match spill_dir.write(spill, chunks).await {
                    Some(spill) => self.shared.update(|state| {
                        state.spill = Some(spill);
                        state.drop_before(end);
                    }),
                    None => self.shared.reader_advanced.notified().await,
                }
            } else if !reader_waiting {
                self.shared.reader_advanced.notified().await;
            } else {
                let chunk = self.next_chunk().await;
                if !self.push(chunk) {
                    return;
                }
            }
        }
    }

    /// Trailers are dropped.
    async fn next_chunk(&mut self) -> Result<Option<Bytes>, Failure> {
        let data = self
            .body
            .frame()
            .await
            .transpose()?
            .and_then(|frame| frame.into_data().ok());
        Ok(data.map(|data| match data.len() {
            ..COPY_THRESHOLD => Bytes::copy_from_slice(&data),
            _ => data,
        }))
    }

    /// Returns whether more chunks may follow.
    fn push(&self, chunk: Result<Option<Bytes>, Failure>) -> bool {
        let has_more = matches!(chunk, Ok(Some(_)));
        self.shared.update(|state| match chunk {
            Ok(Some(data)) if data.is_empty() => {}
            Ok(Some(data)) => {
                let offset = state.end;
                (state.end, state.reader_waiting) = (offset + data.len() as u64, false);
                state.chunks.push_back((offset, data));
            }
            end => state.outcome = Some(end.map(drop)),
        });
        has_more
    }
}

impl Drop for Fill {
    /// A fill that ends with its worker must not leave readers on other workers waiting.
    fn drop(&mut self) {
        (self.shared).update(|state| {
            state.outcome.get_or_insert(Err(Failure::OriginAborted));
        });
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::rc::Rc;

    use menshen_runtime::memory_budget::MemoryBudget;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn readers_get_their_bytes_and_only_a_whole_body_that_fits_is_kept(
            sizes in prop::collection::vec(0..900usize, 0..12),
            cut in any::<bool>(),
            max_body_size in 0..9000usize,
            (start, count) in (0..2000usize, 1..2000usize),
        ) {
            let all: Bytes = (0..sizes.iter().sum()).map(|index: usize| (index % 251) as u8).collect();
            let mut rest = all.clone();
            let chunks: Vec<_> = sizes.iter().map(|size| Ok(rest.split_to(*size))).chain(cut.then_some(Err(Failure::OriginAborted))).collect();
            let (stored, memory) = (Rc::new(RefCell::new(None)), MemoryBudget::new(1 << 20));
            let range = start.min(all.len())..(start + count).min(all.len());

            let runtime = tokio::runtime::LocalRuntime::new().unwrap();
            let (everything, part) = runtime.block_on(async {
                let (fill, in_flight) = Fill::new(Body::from_chunks(stream::iter(chunks).boxed_local(), None));
                let readers = (in_flight.read(None), in_flight.read(Some(range.start as u64..range.end as u64)));
                let store = stored.clone();
                fill.start(max_body_size, memory.reservation(), SpillDir::new(std::env::temp_dir(), 0), move |whole| *store.borrow_mut() = Some(whole));
                drop(in_flight);
                tokio::join!(readers.0.collect_up_to(usize::MAX), readers.1.collect_up_to(usize::MAX))
            });
            drop(runtime);

            prop_assert_eq!(everything.ok(), (!cut).then(|| all.clone()));
            prop_assert_eq!(part.unwrap(), all.slice(range));
            let surely_fits = all.len().max(sizes.len() * CHUNK_OVERHEAD) <= max_body_size;
            match stored.take() {
                Some(whole) => prop_assert!(whole == all && !cut && all.len() <= max_body_size),
                None => prop_assert!(cut || !surely_fits),
            }
            prop_assert_eq!(memory.available(), 1 << 20);
        }
    }
}

//! Reads a response body into the cache, while any number of readers on any worker stream it.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Body as _;
use http_body_util::BodyExt;
use menshen_exchange::{Body, Failure};
use menshen_runtime::memory_budget::Share;
use tokio::sync::Notify;

use super::spill::{Spill, SpillRoom};

/// For a body that will not be stored: the bytes held in memory for readers that lag behind.
const WINDOW: u64 = 1 << 20;
/// Smaller chunks are copied, so that they do not keep a connection's whole buffer alive.
const COPIED_UNDER: usize = 16 << 10;
/// The memory that a chunk uses besides its bytes.
const PIECE_COST: usize = 128;

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    arrived: Notify,
    /// Wakes a fill that is paced by its readers.
    advanced: Notify,
}

#[derive(Default)]
struct State {
    /// Each with its offset. Earlier bytes are in the spill file, or no reader needs them.
    pieces: VecDeque<(u64, Bytes)>,
    end: u64,
    outcome: Option<Result<(), Failure>>,
    /// Each reader's offset.
    places: HashMap<u64, u64>,
    places_made: u64,
    /// A reader has consumed everything received so far.
    is_wanted: bool,
    spill: Option<Arc<Spill>>,
    memory: Option<Share>,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.arrived.notify_waiters();
    }
}

impl State {
    fn start(&self) -> u64 {
        self.pieces.front().map_or(self.end, |(offset, _)| *offset)
    }

    /// Drops the chunks that every reader has passed. Returns false if there is no reader.
    fn trim(&mut self) -> bool {
        let Some(slowest) = self.places.values().min().copied() else {
            return false;
        };
        self.drop_before(slowest);
        true
    }

    fn drop_before(&mut self, offset: u64) {
        while (self
            .pieces
            .pop_front_if(|(at, data)| *at + data.len() as u64 <= offset))
        .is_some()
        {}
        if self.end - self.start() <= WINDOW {
            self.memory = None;
        }
    }
}

/// A reader's position. The body is retained from this offset on.
struct Place(Arc<Shared>, u64);

impl Place {
    fn new(shared: &Arc<Shared>, offset: u64) -> Self {
        let mut state = shared.state();
        state.places_made += 1;
        let number = state.places_made;
        state.places.insert(number, offset);
        Self(shared.clone(), number)
    }

    /// Some bytes from this offset, or `None` at the end.
    async fn read(&self, offset: u64) -> Result<Option<Bytes>, Failure> {
        let Self(shared, number) = self;
        loop {
            let arrived = shared.arrived.notified();
            let spilt = {
                let mut state = shared.state();
                state.places.insert(*number, offset);
                shared.advanced.notify_one();
                let after = state.pieces.partition_point(|(at, _)| *at <= offset);
                match (
                    after.checked_sub(1).map(|index| &state.pieces[index]),
                    &state.outcome,
                ) {
                    (Some((at, data)), _) if offset < state.end => {
                        return Ok(Some(data.slice((offset - at) as usize..)));
                    }
                    _ if offset < state.end => Some((state.spill.clone(), state.start())),
                    (_, Some(outcome)) => return outcome.clone().map(|()| None),
                    (_, None) => {
                        state.is_wanted = true;
                        None
                    }
                }
            };
            match spilt {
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

impl Drop for Place {
    fn drop(&mut self) {
        self.0.state().places.remove(&self.1);
        self.0.advanced.notify_one();
    }
}

/// A body that is still being received. Holding this retains it from its first byte.
#[derive(Clone)]
pub struct Arriving {
    pub length: Option<u64>,
    start: Arc<Place>,
}

impl Arriving {
    /// `range` must lie within the length, if that is known.
    pub fn read(&self, range: Option<Range<u64>>) -> Body {
        let length = range
            .as_ref()
            .map(|range| range.end - range.start)
            .or(self.length);
        let Range { start, end } = range.unwrap_or(0..u64::MAX);
        let first = (Place::new(&self.start.0, start), start);
        let pieces = stream::try_unfold(first, move |(place, offset): (Place, u64)| async move {
            if offset >= end {
                return Ok(None);
            }
            Ok(place.read(offset).await?.map(|mut data| {
                data.truncate(usize::try_from(end - offset).unwrap_or(usize::MAX));
                let next = offset + data.len() as u64;
                (data, (place, next))
            }))
        });
        Body::of_pieces(pieces.boxed_local(), length)
    }
}

pub struct Fill {
    body: Body,
    shared: Arc<Shared>,
}

impl Fill {
    pub fn new(body: Body) -> (Self, Arriving) {
        let shared = Arc::default();
        let arriving = Arriving {
            length: body.size_hint().exact(),
            start: Place::new(&shared, 0).into(),
        };
        (Self { body, shared }, arriving)
    }

    /// Reads the body on its own task, so that it continues when a reader leaves. `store` is called
    /// only with a complete body, and before any reader sees the end. It is dropped instead on a
    /// failure, or as soon as the body exceeds `max_body_size` or the memory budget.
    pub fn start(
        self,
        largest: usize,
        memory: Share,
        room: SpillRoom,
        keep: impl FnOnce(Bytes) + 'static,
    ) {
        tokio::task::spawn_local(self.run(largest, memory, room, keep));
    }

    async fn run(
        mut self,
        largest: usize,
        mut memory: Share,
        room: SpillRoom,
        keep: impl FnOnce(Bytes),
    ) {
        let (mut size, mut count) = (0, 0);
        let mut reserve =
            |total: usize| total <= largest && memory.grow(total.saturating_sub(memory.held()));
        // Reserve a known size up front, so that many fills do not starve each other halfway.
        let mut fits =
            reserve(usize::try_from(self.body.size_hint().lower()).unwrap_or(usize::MAX));
        while fits {
            let piece = self.next_piece().await;
            let ended = matches!(piece, Ok(None)) || piece.is_ok() && self.body.is_end_stream();
            let last = piece.clone().ok().flatten().unwrap_or_default();
            (size, count) = (size + last.len(), count + 1);
            // Chunk overhead only counts for tiny chunks, so that a body of exactly the maximum
            // size still fits.
            fits = reserve(if ended {
                size
            } else {
                size.max(count * PIECE_COST)
            });
            if ended && fits {
                let mut whole = Vec::with_capacity(size);
                let pieces = self.shared.state().pieces.clone();
                for piece in pieces.into_iter().map(|(_, data)| data).chain([last]) {
                    whole.extend_from_slice(&piece);
                }
                let whole = memory.counting(whole.into());
                keep(whole.clone());
                return self.shared.change(|state| {
                    (state.pieces, state.end, state.outcome) =
                        ([(0, whole)].into(), size as u64, Some(Ok(())))
                });
            }
            if !self.take(piece) {
                self.shared.state().memory = Some(memory);
                return;
            }
        }
        drop(keep);
        self.shared.state().memory = Some(memory);
        self.pass_on(room).await
    }

    /// Streams at the pace of the fastest reader. Bytes that slower readers still need are spilled
    /// to a file. The fill waits for those readers only if spilling fails.
    async fn pass_on(mut self, room: SpillRoom) {
        loop {
            let (is_wanted, behind) = {
                let mut state = self.shared.state();
                if !state.trim() {
                    return;
                }
                let is_over = state.is_wanted && state.end - state.start() > WINDOW;
                (
                    state.is_wanted,
                    is_over.then(|| (state.spill.clone(), state.pieces.clone(), state.end)),
                )
            };
            if let Some((spill, pieces, end)) = behind {
                match room.write(spill, pieces).await {
                    Some(spill) => self.shared.change(|state| {
                        state.spill = Some(spill);
                        state.drop_before(end);
                    }),
                    None => self.shared.advanced.notified().await,
                }
            } else if !is_wanted {
                self.shared.advanced.notified().await;
            } else {
                let piece = self.next_piece().await;
                if !self.take(piece) {
                    return;
                }
            }
        }
    }

    /// Trailers are dropped.
    async fn next_piece(&mut self) -> Result<Option<Bytes>, Failure> {
        let data = self
            .body
            .frame()
            .await
            .transpose()?
            .and_then(|frame| frame.into_data().ok());
        Ok(data.map(|data| match data.len() {
            ..COPIED_UNDER => Bytes::copy_from_slice(&data),
            _ => data,
        }))
    }

    /// Returns whether more chunks may follow.
    fn take(&self, piece: Result<Option<Bytes>, Failure>) -> bool {
        let goes_on = matches!(piece, Ok(Some(_)));
        self.shared.change(|state| match piece {
            Ok(Some(data)) if data.is_empty() => {}
            Ok(Some(data)) => {
                let offset = state.end;
                (state.end, state.is_wanted) = (offset + data.len() as u64, false);
                state.pieces.push_back((offset, data));
            }
            end => state.outcome = Some(end.map(drop)),
        });
        goes_on
    }
}

impl Drop for Fill {
    /// A fill that ends with its worker must not leave readers on other workers waiting.
    fn drop(&mut self) {
        (self.shared).change(|state| {
            state.outcome.get_or_insert(Err(Failure::OriginAborted));
        });
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::rc::Rc;

    use menshen_runtime::memory_budget::Allowance;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn readers_get_their_bytes_and_only_a_whole_body_that_fits_is_kept(
            sizes in prop::collection::vec(0..900usize, 0..12),
            cut in any::<bool>(),
            largest in 0..9000usize,
            (start, count) in (0..2000usize, 1..2000usize),
        ) {
            let all: Bytes = (0..sizes.iter().sum()).map(|index: usize| (index % 251) as u8).collect();
            let mut rest = all.clone();
            let pieces: Vec<_> = sizes.iter().map(|size| Ok(rest.split_to(*size))).chain(cut.then_some(Err(Failure::OriginAborted))).collect();
            let (kept, memory) = (Rc::new(RefCell::new(None)), Allowance::new(1 << 20));
            let range = start.min(all.len())..(start + count).min(all.len());

            let runtime = tokio::runtime::LocalRuntime::new().unwrap();
            let (everything, part) = runtime.block_on(async {
                let (fill, arriving) = Fill::new(Body::of_pieces(stream::iter(pieces).boxed_local(), None));
                let readers = (arriving.read(None), arriving.read(Some(range.start as u64..range.end as u64)));
                let keep = kept.clone();
                fill.start(largest, memory.share(), SpillRoom::new(std::env::temp_dir(), 0), move |whole| *keep.borrow_mut() = Some(whole));
                drop(arriving);
                tokio::join!(readers.0.collect_up_to(usize::MAX), readers.1.collect_up_to(usize::MAX))
            });
            drop(runtime);

            prop_assert_eq!(everything.ok(), (!cut).then(|| all.clone()));
            prop_assert_eq!(part.unwrap(), all.slice(range));
            let surely_fits = all.len().max(sizes.len() * PIECE_COST) <= largest;
            match kept.take() {
                Some(whole) => prop_assert!(whole == all && !cut && all.len() <= largest),
                None => prop_assert!(cut || !surely_fits),
            }
            prop_assert_eq!(memory.left(), 1 << 20);
        }
    }
}

//! One body on its way into the cache, which any number of readers on any worker follow as it arrives.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SetOnce};

use crate::exchange::{Body, Failure, Share};

/// Once a body will not be kept, the origin is read at most this many pieces ahead of the slowest reader.
const READ_AHEAD: usize = 6;
/// A smaller piece is copied, so that it does not keep a connection's whole buffer alive.
const COPIED_UNDER: usize = 16 << 10;

/// A piece of the body. Readers each hold their own place, so the chain is freed behind the slowest.
#[derive(Default)]
struct Link {
    data: Bytes,
    next: SetOnce<Result<Option<Arc<Link>>, Failure>>,
    _credit: Option<(OwnedSemaphorePermit, Option<Share>)>,
}

impl Drop for Link {
    /// In a loop, as a long chain would overflow the stack.
    fn drop(&mut self) {
        let take_next = |link: &mut Self| std::mem::take(&mut link.next).into_inner()?.ok()?;
        let mut next = take_next(self);
        while let Some(mut link) = next.and_then(Arc::into_inner) {
            next = take_next(&mut link);
        }
    }
}

/// The start of the body.
#[derive(Clone)]
pub struct Arriving {
    pub length: Option<u64>,
    first: Arc<Link>,
    /// Set when the body is complete. Readers move over to it, which frees the chain.
    whole: Arc<SetOnce<Bytes>>,
}

impl Arriving {
    /// `range` must lie within the length, if that is known.
    pub fn read(&self, range: Option<Range<u64>>) -> Body {
        let length = range
            .as_ref()
            .map(|range| range.end - range.start)
            .or(self.length);
        let Range { start, end } = range.unwrap_or(0..u64::MAX);
        let place = (Some(self.first.clone()), self.whole.clone(), 0);
        let pieces = stream::try_unfold(
            place,
            move |(link, whole, offset): (Option<Arc<Link>>, Arc<SetOnce<Bytes>>, u64)| async move {
                let Some(link) = link.filter(|_| offset < end) else {
                    return Ok(None);
                };
                let (data, link) = match whole.get() {
                    Some(whole) => (whole.slice(offset as usize..), None),
                    None => match link.next.wait().await.clone()? {
                        Some(next) => (next.data.clone(), Some(next)),
                        None => return Ok(None),
                    },
                };
                let within = |at: u64| at.saturating_sub(offset).min(data.len() as u64) as usize;
                Ok(Some((
                    data.slice(within(start)..within(end)),
                    (link, whole, offset + data.len() as u64),
                )))
            },
        );
        Body::of_pieces(pieces.boxed_local(), length)
    }
}

pub struct Fill {
    body: Body,
    last: Arc<Link>,
    whole: Arc<SetOnce<Bytes>>,
}

impl Fill {
    pub fn new(body: Body) -> (Self, Arriving) {
        let arriving = Arriving {
            length: body.size_hint().exact(),
            first: Arc::default(),
            whole: Arc::default(),
        };
        (
            Self {
                body,
                last: arriving.first.clone(),
                whole: arriving.whole.clone(),
            },
            arriving,
        )
    }

    /// Reads the body on its own task, which no reader's leaving stops. `keep` is called only with
    /// a body that is proven whole, and before any reader sees its end. Otherwise it is dropped: on
    /// a failure, or as soon as the body outgrows `largest` or the `memory` that can be had.
    pub fn start(self, largest: usize, memory: Share, keep: impl FnOnce(Bytes) + 'static) {
        tokio::task::spawn_local(self.run(largest, memory, keep));
    }

    async fn run(
        mut self,
        largest: usize,
        mut memory: Share,
        keep: impl FnOnce(Bytes),
    ) -> Option<()> {
        let (mut pieces, mut size) = (Vec::new(), 0);
        let mut reserve =
            |total: usize| total <= largest && memory.grow(total.saturating_sub(memory.held()));
        // Taken at once if it is known, so that a crowd of fills does not starve each other halfway.
        let mut fits =
            reserve(usize::try_from(self.body.size_hint().lower()).unwrap_or(usize::MAX));
        while fits {
            let piece = self.next_piece().await?;
            let ended = piece.is_none() || self.body.is_end_stream();
            if let Some(piece) = &piece {
                size += piece.len();
                pieces.push(piece.clone());
            }
            if ended && size <= largest {
                let whole = Bytes::from(pieces.concat());
                keep(whole.clone());
                let _ = self.whole.set(whole);
                piece.into_iter().for_each(|piece| self.push(piece, None));
                return self.last.next.set(Ok(None)).ok();
            }
            piece.into_iter().for_each(|piece| self.push(piece, None));
            // Only a dribble is charged for its links, so that an object of just the largest size fits.
            fits = reserve(size.max(pieces.len() * 2 * size_of::<Link>()));
        }
        drop((keep, pieces));
        self.pass_on(memory).await
    }

    /// The memory stays counted until the slowest reader has passed what was read ahead.
    async fn pass_on(mut self, memory: Share) -> Option<()> {
        let (credits, mut memory) = (Arc::new(Semaphore::new(READ_AHEAD)), Some(memory));
        loop {
            let credit = credits.clone().acquire_owned().await.ok()?;
            if Arc::strong_count(&self.last) == 1 {
                return None;
            }
            match self.next_piece().await? {
                Some(piece) => self.push(piece, Some((credit, memory.take()))),
                None => return self.last.next.set(Ok(None)).ok(),
            }
        }
    }

    /// `None` after a failure, which the readers have then been told. Trailers are dropped.
    async fn next_piece(&mut self) -> Option<Option<Bytes>> {
        match self.body.frame().await.transpose() {
            Ok(frame) => {
                Some(
                    frame
                        .and_then(|frame| frame.into_data().ok())
                        .map(|data| match data.len() {
                            ..COPIED_UNDER => Bytes::copy_from_slice(&data),
                            _ => data,
                        }),
                )
            }
            Err(failure) => self.last.next.set(Err(failure)).ok().and(None),
        }
    }

    fn push(&mut self, data: Bytes, _credit: Option<(OwnedSemaphorePermit, Option<Share>)>) {
        let link = Arc::new(Link {
            data,
            next: SetOnce::new(),
            _credit,
        });
        let _ = self.last.next.set(Ok(Some(link.clone())));
        self.last = link;
    }
}

impl Drop for Fill {
    /// A fill that ends with its worker must not leave readers on other workers waiting.
    fn drop(&mut self) {
        let _ = self.last.next.set(Err(Failure::OriginAborted));
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::rc::Rc;

    use proptest::prelude::*;

    use super::*;
    use crate::exchange::Allowance;

    proptest! {
        #![proptest_config(crate::seeded())]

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
                fill.start(largest, memory.share(), move |whole| *keep.borrow_mut() = Some(whole));
                drop(arriving);
                tokio::join!(readers.0.collect_up_to(usize::MAX), readers.1.collect_up_to(usize::MAX))
            });
            drop(runtime);

            prop_assert_eq!(everything.ok(), (!cut).then(|| all.clone()));
            prop_assert_eq!(part.unwrap(), all.slice(range));
            let surely_fits = all.len().max(sizes.len() * 2 * size_of::<Link>()) <= largest;
            match kept.take() {
                Some(whole) => prop_assert!(whole == all && !cut && all.len() <= largest),
                None => prop_assert!(cut || !surely_fits),
            }
            prop_assert!(memory.share().grow(1 << 20));
        }
    }
}

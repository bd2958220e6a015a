//! Passes a body through a filter on the codec pool, one chunk at a time and only as it is read.

use std::rc::Rc;

use async_compression::core::util::{PartialBuffer, WriteBuffer};
use bytes::{Buf, Bytes};
use futures_util::stream::try_unfold;
use http_body::Frame;
use http_body_util::StreamBody;
use menshen_exchange::{Body, Failure};
use menshen_runtime::log::Throttle;

use super::chunker::{Chunker, Flush};
use super::head::DIGESTS;
use super::pool::CodecPool;

/// Past this size, output may be at most `MAX_RATIO` times the input. Text rarely compresses more
/// than twenty times, and a ratio (unlike a fixed cap) allows endless streams.
const RATIO_CHECK_THRESHOLD: u64 = 32 << 20;
const MAX_RATIO: u64 = 100;
pub const TOO_LARGE: Failure =
    Failure::OriginMalformed("its body expands past 32 MiB and 100 times its size");
pub const CODEC_FAILED: Failure = Failure::OriginMalformed("a codec failed on its body");

pub type Input<'a> = PartialBuffer<&'a [u8]>;

pub trait Filter: Send + 'static {
    /// Whether small frames should be coalesced into full chunks for it.
    const COALESCES: bool = false;

    /// Returns whether it has done all that `input` and `flush` allow. If not, it is called again
    /// with the rest of the input and a fresh output.
    fn step(
        &mut self,
        input: &mut Input<'_>,
        flush: Flush,
        output: &mut WriteBuffer<'_>,
    ) -> Result<bool, Failure>;
}

/// What one route's bodies share on a worker.
pub struct FilterContext {
    pub pool: CodecPool,
    /// The route's origins, for log messages.
    pub origins: String,
    pub log: Throttle,
}

impl FilterContext {
    pub fn filter(self: &Rc<Self>, body: Body, filter: impl Filter) -> Body {
        let state = Box::new(FilterBody {
            shared: self.clone(),
            chunker: Chunker::new(body),
            filter: Some(filter),
            unfinished: None,
            flush: Flush::Sync,
            read: 0,
            written: 0,
        });
        Body::new(StreamBody::new(try_unfold(state, async |mut state| {
            Ok(state.frame().await?.map(|frame| (frame, state)))
        })))
    }

    fn log_failure(&self, failure: Failure) -> Failure {
        if self.log.allows() {
            tracing::warn!("{}: {failure}", self.origins);
        }
        failure
    }
}

struct FilterBody<F> {
    shared: Rc<FilterContext>,
    chunker: Chunker,
    /// `None` once it has finished.
    filter: Option<F>,
    /// The rest of a chunk that filled the output.
    unfinished: Option<Bytes>,
    flush: Flush,
    read: u64,
    written: u64,
}

impl<F: Filter> FilterBody<F> {
    async fn frame(&mut self) -> Result<Option<Frame<Bytes>>, Failure> {
        while let Some(filter) = self.filter.take() {
            let chunk;
            (chunk, self.flush) = match self.unfinished.take() {
                Some(rest) => (rest, self.flush),
                None if F::COALESCES => self.chunker.coalesced_chunk(self.flush).await?,
                None => self.chunker.chunk().await?,
            };
            let stepped = self.step(filter, chunk).await;
            let output = stepped.map_err(|failure| self.shared.log_failure(failure))?;
            if !output.is_empty() {
                return Ok(Some(Frame::data(output)));
            }
        }
        Ok(self.chunker.trailers.take().map(|mut trailers| {
            for name in DIGESTS {
                trailers.remove(name.as_str());
            }
            Frame::trailers(trailers)
        }))
    }

    async fn step(&mut self, mut filter: F, mut chunk: Bytes) -> Result<Bytes, Failure> {
        let (flush, offered) = (self.flush, chunk.len());
        let job = move |scratch: &mut [u8]| {
            let mut input = Input::new(&chunk);
            let mut output = WriteBuffer::new_initialized(scratch);
            let done = filter.step(&mut input, flush, &mut output)?;
            chunk.advance(input.written_len());
            // A codec's tables are freed here too, off the worker.
            let filter = (!done || flush != Flush::Finish).then_some(filter);
            let output = Bytes::copy_from_slice(output.written());
            Ok::<_, Failure>((filter, (!done).then_some(chunk), output))
        };
        let output;
        (self.filter, self.unfinished, output) =
            self.shared.pool.run(job).await.ok_or(CODEC_FAILED)??;

        self.read += (offered - self.unfinished.as_ref().map_or(0, Bytes::len)) as u64;
        self.written += output.len() as u64;
        match self.written > RATIO_CHECK_THRESHOLD.max(self.read.saturating_mul(MAX_RATIO)) {
            true => Err(TOO_LARGE),
            false => Ok(output),
        }
    }
}

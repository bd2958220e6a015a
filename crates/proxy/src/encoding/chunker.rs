//! Reads a body in chunks that are sized for one codec job.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use http::HeaderMap;
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use menshen_exchange::{Body, Failure};
use tokio::time::{Instant, timeout_at};

use super::content::MIN_COMPRESS_SIZE;
use super::pool::CHUNK_SIZE;

/// How long to wait for more bytes before a flush, since each flush makes a compressed body larger.
pub const LINGER: Duration = Duration::from_millis(2);

/// What a filter must do after a chunk, as in zlib's flush modes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Flush {
    No,
    /// The input may now pause for long, so no output may be held back.
    Sync,
    Finish,
}

pub struct Chunker {
    body: Body,
    unread: Bytes,
    ended: bool,
    pub trailers: Option<HeaderMap>,
}

impl Chunker {
    pub fn new(body: Body) -> Self {
        Self {
            body,
            unread: Bytes::new(),
            ended: false,
            trailers: None,
        }
    }

    /// The next bytes, as soon as there are any.
    pub async fn chunk(&mut self) -> Result<(Bytes, Flush), Failure> {
        self.fill().await?;
        let chunk = self.take(CHUNK_SIZE);
        Ok((chunk, self.finish_or(Flush::Sync)))
    }

    /// A full chunk, or whatever arrives within `LINGER`. `last` is the previous chunk's flush
    /// mode.
    pub async fn coalesced_chunk(&mut self, last: Flush) -> Result<(Bytes, Flush), Failure> {
        // After `Flush::No` the filter holds output back, so a pause must be reported, not awaited.
        if last == Flush::Sync {
            self.fill().await?;
        }
        if self.ended || self.unread.len() >= CHUNK_SIZE {
            let chunk = self.take(CHUNK_SIZE);
            return Ok((chunk, self.finish_or(Flush::No)));
        }
        let (mut chunk, deadline) = (BytesMut::new(), Instant::now() + LINGER);
        loop {
            chunk.extend_from_slice(&self.take(CHUNK_SIZE - chunk.len()));
            if self.ended || chunk.len() == CHUNK_SIZE {
                return Ok((chunk.freeze(), self.finish_or(Flush::No)));
            }
            match timeout_at(deadline, self.fill()).await {
                Ok(filled) => filled?,
                Err(_) => return Ok((chunk.freeze(), Flush::Sync)),
            }
        }
    }

    async fn fill(&mut self) -> Result<(), Failure> {
        while self.unread.is_empty() && !self.ended {
            match self.body.frame().await.transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => (self.unread, self.ended) = (data, self.body.is_end_stream()),
                last => {
                    self.trailers = last.and_then(|frame| frame.err()?.into_trailers().ok());
                    self.ended = true;
                }
            }
        }
        Ok(())
    }

    /// The end of a frame takes the buffer with it, so that an idle stream retains none.
    fn take(&mut self, max: usize) -> Bytes {
        match self.unread.len() > max {
            true => self.unread.split_to(max),
            false => std::mem::take(&mut self.unread),
        }
    }

    fn finish_or(&self, otherwise: Flush) -> Flush {
        match self.ended && self.unread.is_empty() {
            true => Flush::Finish,
            false => otherwise,
        }
    }
}

/// The body's length, if it ends within `MIN_COMPRESS_SIZE` and `max_wait`. No bytes are consumed.
pub async fn length_if_small(body: &mut Body, max_wait: Duration) -> Result<Option<u64>, Failure> {
    let deadline = Instant::now() + max_wait;
    let (mut frames, mut length, mut ended) = (Vec::new(), 0, false);
    while !ended
        && length < MIN_COMPRESS_SIZE
        && let Ok(frame) = timeout_at(deadline, body.frame()).await
    {
        let frame = frame.transpose()?;
        let size = frame.as_ref().and_then(Frame::data_ref).map(Bytes::len);
        length += size.unwrap_or(0) as u64;
        ended = size.is_none() || body.is_end_stream();
        frames.extend(frame.filter(|_| size != Some(0)).map(Ok));
    }
    let rest = Some(std::mem::take(body)).filter(|_| !ended);
    let rest = BodyStream::new(rest.unwrap_or_default());
    *body = Body::new(StreamBody::new(stream::iter(frames).chain(rest)));
    Ok(ended.then_some(length))
}

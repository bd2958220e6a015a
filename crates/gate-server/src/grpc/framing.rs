//! gRPC's messages in a body: each is a flag, a length of four bytes, and that many bytes.
//!
//! tonic's decoder cannot be used: it needs a `Send` body, and reserves a message's declared length
//! at once, where this charges the node's memory budget as bytes arrive.

use std::future::poll_fn;

use bytes::{Buf, BufMut, Bytes};
use menshen_exchange::{Body, BodyTimeout, Failure};
use menshen_runtime::memory_budget::Reservation;
use prost::Message;
use proxy_config::Limits;

const PREFIX_LEN: usize = 5;

#[derive(Debug, PartialEq)]
pub enum ReadError {
    /// The stream cannot go on after this.
    Broken(Failure),
    /// Its declared length is over this limit.
    TooLarge(usize),
    /// The memory budget is exhausted. The message has been skipped.
    NoMemory,
}

pub struct MessageReader {
    body: Body,
    buffer: Bytes,
    limits: Limits,
}

impl MessageReader {
    pub fn new(body: Body, limits: &Limits) -> Self {
        let (buffer, limits) = (Bytes::new(), *limits);
        Self {
            body,
            buffer,
            limits,
        }
    }

    /// Whether another message follows. It has no timeout, and is cancel-safe.
    pub async fn has_next(&mut self) -> Result<bool, Failure> {
        self.fill(None).await
    }

    /// The same with the body timeout, for a client that must send a message or end the stream.
    pub async fn has_next_timed(&mut self) -> Result<bool, Failure> {
        self.fill(Some(&mut BodyTimeout::for_message(&self.limits)))
            .await
    }

    /// The body timeout applies once a message has begun.
    pub async fn next(
        &mut self,
        limit: usize,
        mut memory: Option<&mut Reservation>,
    ) -> Result<Bytes, ReadError> {
        let mut body_timeout = BodyTimeout::for_message(&self.limits);
        let mut prefix = Vec::with_capacity(PREFIX_LEN);
        while prefix.len() < PREFIX_LEN {
            prefix.put(
                self.read_chunk(PREFIX_LEN - prefix.len(), &mut body_timeout)
                    .await?,
            );
        }
        let mut prefix = &prefix[..];
        if prefix.get_u8() != 0 {
            return Err(ReadError::Broken(Failure::Unsupported(
                "messages may not be compressed",
            )));
        }
        let mut missing = prefix.get_u32() as usize;
        if missing > limit {
            return Err(ReadError::TooLarge(limit));
        }
        // Grown as bytes arrive, since a declared length costs its sender nothing.
        let mut message = Some(Vec::new());
        while missing > 0 {
            let piece = self.read_chunk(missing, &mut body_timeout).await?;
            missing -= piece.len();
            message =
                message.filter(|_| memory.as_mut().is_none_or(|share| share.grow(piece.len())));
            message
                .iter_mut()
                .for_each(|message| message.extend_from_slice(&piece));
        }
        message.map(Bytes::from).ok_or(ReadError::NoMemory)
    }

    async fn read_chunk(
        &mut self,
        max_len: usize,
        body_timeout: &mut BodyTimeout,
    ) -> Result<Bytes, ReadError> {
        if !self
            .fill(Some(body_timeout))
            .await
            .map_err(ReadError::Broken)?
        {
            return Err(ReadError::Broken(Failure::Malformed(
                "the request ended before a whole message",
            )));
        }
        // Taking the last of a frame releases its buffer, so an idle stream holds none.
        Ok(match max_len < self.buffer.len() {
            true => self.buffer.split_to(max_len),
            false => std::mem::take(&mut self.buffer),
        })
    }

    /// False at the end of the body.
    async fn fill(&mut self, mut body_timeout: Option<&mut BodyTimeout>) -> Result<bool, Failure> {
        while self.buffer.is_empty() {
            let frame = match &mut body_timeout {
                Some(body_timeout) => {
                    poll_fn(|cx| body_timeout.poll_body(cx, &mut self.body)).await
                }
                None => http_body_util::BodyExt::frame(&mut self.body).await,
            };
            match frame.transpose()?.map(|frame| frame.into_data()) {
                Some(Ok(data)) => self.buffer = data,
                _ => {
                    self.body = Body::empty();
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

pub fn encode_message(message: &impl Message) -> Bytes {
    let mut bytes = Vec::with_capacity(PREFIX_LEN + message.encoded_len());
    bytes.put_u8(0);
    bytes.put_u32(message.encoded_len() as u32);
    // A Vec always has room.
    let _ = message.encode(&mut bytes);
    bytes.into()
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, StreamExt, stream};
    use menshen_runtime::memory_budget::MemoryBudget;
    use proptest::prelude::*;

    use super::*;

    const LIMIT: usize = 40;

    /// Each message, up to the first that ends the stream.
    fn read(wire: &[u8], step: usize, memory: usize) -> Vec<Result<Bytes, ReadError>> {
        let chunks = Vec::from_iter(wire.chunks(step).map(Bytes::copy_from_slice));
        let mut messages =
            MessageReader::new(Body::stream(stream::iter(chunks)), &Limits::default());
        let (memory, mut all) = (MemoryBudget::new(memory), Vec::new());
        while !matches!(
            all.last(),
            Some(Err(ReadError::Broken(_) | ReadError::TooLarge(_)))
        ) && messages.has_next().now_or_never() == Some(Ok(true))
        {
            all.extend(
                messages
                    .next(LIMIT, Some(&mut memory.reservation()))
                    .now_or_never(),
            );
        }
        all
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn messages_survive_any_chunking_and_a_cut_is_noticed(texts in prop::collection::vec("[a-z]{0,30}", 1..5), step in 1..50usize) {
            let wire: Vec<u8> = texts.iter().flat_map(encode_message).collect();
            let expected = texts.iter().map(|text| match text.encode_to_vec() {
                message if message.len() > 20 => Err(ReadError::NoMemory),
                message => Ok(Bytes::from(message)),
            });

            prop_assert_eq!(read(&wire, step, 20), Vec::from_iter(expected));
            let cut = read(&wire[..wire.len() - 1], step, 20).pop();
            prop_assert!(matches!(cut, Some(Err(ReadError::Broken(Failure::Malformed(_))))));
        }

        #[test]
        fn chunking_never_changes_the_reading_of_noise(wire in prop::collection::vec(prop_oneof![4 => Just(0u8), 1 => 0..60u8], 0..64), step in 1..9usize) {
            prop_assert_eq!(read(&wire, step, 100), read(&wire, 64, 100));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn silence_is_timed_inside_a_message_and_not_between_two() {
        let sent = |bytes: &'static [u8]| {
            let chunks = stream::iter([Bytes::from_static(bytes)]).chain(stream::pending());
            MessageReader::new(Body::stream(chunks), &Limits::default())
        };
        let (mut whole, mut part) = (sent(b"\0\0\0\0\x01a"), sent(b"\0\0\0\0\x02a"));

        assert_eq!(whole.next(LIMIT, None).await.unwrap(), "a");
        let day = std::time::Duration::from_secs(86_400);
        assert!(tokio::time::timeout(day, whole.has_next()).await.is_err());
        assert_eq!(
            part.next(LIMIT, None).await,
            Err(ReadError::Broken(Failure::BodyTimeout))
        );
    }
}

//! The frames that wait for a connection's socket. A large payload is queued without a copy.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use smallvec::SmallVec;
use tokio::io::AsyncWrite;

use super::frame::*;
use crate::tcp;
use crate::write_buffer::WriteBuffer;

const MAX_COPIED: usize = 4 << 10;
/// The most payloads in one write.
const MAX_PAYLOADS: usize = 15;

#[derive(Default)]
pub struct SendQueue {
    copied: WriteBuffer,
    /// Each large payload, after the number of copied bytes between it and the one before.
    payloads: VecDeque<(usize, Bytes)>,
    /// The sum of those numbers, and of the payloads' lengths.
    copied_before_last: usize,
    payload_bytes: usize,
}

impl SendQueue {
    pub fn len(&self) -> usize {
        self.copied.len() + self.payload_bytes
    }

    pub fn push_frame(&mut self, kind: u8, flags: u8, id: u32, payload: &[u8]) {
        let out = self.copied.bytes_mut();
        out.extend_from_slice(
            &FrameHeader {
                length: payload.len(),
                kind,
                flags,
                id,
            }
            .to_bytes(),
        );
        out.extend_from_slice(payload);
    }

    /// Takes `length` bytes, which must fit one frame, from the front of `data`.
    pub fn push_data(&mut self, flags: u8, id: u32, data: &mut Bytes, length: usize) {
        let payload = data.split_to(length);
        if length <= MAX_COPIED {
            return self.push_frame(DATA, flags, id, &payload);
        }
        self.copied.bytes_mut().extend_from_slice(
            &FrameHeader {
                length,
                kind: DATA,
                flags,
                id,
            }
            .to_bytes(),
        );
        self.payloads
            .push_back((self.copied.len() - self.copied_before_last, payload));
        self.copied_before_last = self.copied.len();
        self.payload_bytes += length;
    }

    /// Queues the field block that `encode` appends, in as many frames as it needs.
    pub fn push_headers(&mut self, flags: u8, id: u32, encode: impl FnOnce(&mut Vec<u8>)) {
        let out = self.copied.bytes_mut();
        let start = out.len() + FrameHeader::SIZE;
        out.resize(start, 0);
        encode(out);
        let rest = out.split_off(out.len().min(start + MAX_PAYLOAD));
        let flags = flags | if rest.is_empty() { END_HEADERS } else { 0 };
        let header = FrameHeader {
            length: out.len() - start,
            kind: HEADERS,
            flags,
            id,
        };
        out[start - FrameHeader::SIZE..start].copy_from_slice(&header.to_bytes());
        let mut pieces = rest.chunks(MAX_PAYLOAD);
        while let Some(piece) = pieces.next() {
            self.push_frame(
                CONTINUATION,
                if pieces.len() == 0 { END_HEADERS } else { 0 },
                id,
                piece,
            );
        }
    }

    /// Ready once the queue is empty.
    pub fn poll_write_to(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<io::Result<()>> {
        while self.len() > 0 {
            let (mut slices, mut copied) = (
                SmallVec::<[_; 2 * MAX_PAYLOADS + 2]>::new(),
                &self.copied[..],
            );
            for (before, payload) in self.payloads.iter().take(MAX_PAYLOADS) {
                slices.extend([IoSlice::new(&copied[..*before]), IoSlice::new(payload)]);
                copied = &copied[*before..];
            }
            slices.extend((self.payloads.len() <= MAX_PAYLOADS).then(|| IoSlice::new(copied)));
            let written = tcp::poll_write(io, cx, &slices)?;
            drop(slices);
            match written {
                Poll::Ready(0) => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                Poll::Ready(written) => self.advance(written),
                Poll::Pending => {
                    self.copied.shrink();
                    return Poll::Pending;
                }
            }
        }
        Poll::Ready(Ok(()))
    }

    fn advance(&mut self, written: usize) {
        let (mut left, payload_bytes) = (written, self.payload_bytes);
        while let Some((before, payload)) = self.payloads.front_mut().filter(|_| left > 0) {
            let of_copied = left.min(*before);
            let of_payload = (left - of_copied).min(payload.len());
            *before -= of_copied;
            payload.advance(of_payload);
            self.copied_before_last -= of_copied;
            self.payload_bytes -= of_payload;
            left -= of_copied + of_payload;
            self.payloads
                .pop_front_if(|(_, payload)| payload.is_empty());
        }
        self.copied
            .advance(written - (payload_bytes - self.payload_bytes));
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;
    use tokio::io::AsyncReadExt;

    use super::*;

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn frames_leave_whole_and_in_order_however_little_the_socket_takes(
            lengths in prop::collection::vec(prop_oneof![0..9usize, MAX_COPIED..MAX_COPIED + 9], 0..40),
            capacity in 50..9000usize,
        ) {
            let (mut queue, mut expected, mut received) = (SendQueue::default(), Vec::new(), Vec::new());
            let (mut near, mut far) = tokio::io::duplex(capacity);
            let mut transfer = |queue: &mut SendQueue| {
                let _ = queue.poll_write_to(&mut Context::from_waker(std::task::Waker::noop()), &mut near);
                far.read_to_end(&mut received).now_or_never();
            };
            for (length, id) in lengths.into_iter().zip(1..) {
                let mut data = Bytes::from_iter((0..length).map(|it| it as u8));
                expected.extend([&FrameHeader { length, kind: DATA, flags: 0, id }.to_bytes()[..], &data].concat());
                queue.push_data(0, id, &mut data, length);
                transfer(&mut queue);
            }
            while queue.len() > 0 {
                transfer(&mut queue);
            }
            prop_assert!(received == expected);
        }
    }
}

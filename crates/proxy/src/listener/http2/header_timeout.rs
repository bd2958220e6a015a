//! Closes a connection whose client sends a request head too slowly. h2 reports a request only once
//! its head is complete, so this scans the frame headers underneath it (RFC 9113 §4.1).

use std::io;
use std::io::IoSlice;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use menshen_exchange::Timer;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use super::write_batch::WriteBatch;

const PREFACE_LENGTH: usize = 24;
const HEADERS: u8 = 0x1;
const CONTINUATION: u8 = 0x9;
const END_HEADERS: u8 = 0x4;

pub struct HeaderTimeout {
    io: WriteBatch,
    frames: FrameScanner,
    timeout: Duration,
    timer: Timer,
}

#[derive(Default)]
struct FrameScanner {
    header: [u8; 9],
    header_read: usize,
    payload_left: usize,
    /// When the head that is still arriving began.
    head_since: Option<Instant>,
}

impl FrameScanner {
    fn feed(&mut self, mut bytes: &[u8]) {
        while let Some(&byte) = bytes.first() {
            if self.payload_left > 0 {
                let skipped = self.payload_left.min(bytes.len());
                self.payload_left -= skipped;
                bytes = &bytes[skipped..];
            } else {
                self.header[self.header_read] = byte;
                self.header_read += 1;
                bytes = &bytes[1..];
            }
            let [high, middle, low, kind, flags, ..] = self.header;
            if self.header_read == 4 && kind == HEADERS {
                self.head_since.get_or_insert_with(Instant::now);
            }
            if self.header_read == self.header.len() {
                self.header_read = 0;
                self.payload_left = u32::from_be_bytes([0, high, middle, low]) as usize;
            }
            let frame_ended = self.header_read == 0 && self.payload_left == 0;
            if frame_ended && matches!(kind, HEADERS | CONTINUATION) && flags & END_HEADERS != 0 {
                self.head_since = None;
            }
        }
    }
}

impl HeaderTimeout {
    pub fn new(io: WriteBatch, timeout: Duration) -> Self {
        let frames = FrameScanner {
            payload_left: PREFACE_LENGTH,
            ..FrameScanner::default()
        };
        Self {
            io,
            frames,
            timeout,
            timer: Timer::default(),
        }
    }
}

impl AsyncRead for HeaderTimeout {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (this, before) = (self.get_mut(), buf.filled().len());
        if Pin::new(&mut this.io).poll_read(cx, buf)?.is_ready() {
            this.frames.feed(&buf.filled()[before..]);
            return Poll::Ready(Ok(()));
        }
        let Some(since) = this.frames.head_since else {
            return Poll::Pending;
        };
        let expired = this.timer.poll_until(cx, since + this.timeout);
        expired.map(|()| Err(io::ErrorKind::TimedOut.into()))
    }
}

impl AsyncWrite for HeaderTimeout {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn frame(kind: u8, flags: u8, length: u8) -> Vec<u8> {
        [
            &[0, 0, length, kind, flags, 0, 0, 0, 1][..],
            &vec![HEADERS; length.into()],
        ]
        .concat()
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn a_head_is_open_from_its_first_frame_to_the_end_of_its_last(
            lengths in prop::array::uniform3(0..20u8),
            step in 1..40usize,
        ) {
            let before = frame(0, END_HEADERS, lengths[0]);
            let head = [frame(HEADERS, 0, lengths[1]), frame(CONTINUATION, END_HEADERS, lengths[2])].concat();
            let wire = [&before[..], &head, &before].concat();
            let open = before.len() + 4..before.len() + head.len();

            let (mut frames, mut read) = (FrameScanner::default(), 0);
            for chunk in wire.chunks(step) {
                frames.feed(chunk);
                read += chunk.len();
                prop_assert_eq!(frames.head_since.is_some(), open.contains(&read));
            }
        }
    }
}

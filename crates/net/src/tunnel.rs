//! An HTTP/1.1 connection that has become a WebSocket, as a body and a sink.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Buf, Bytes};
use futures_util::stream;
use http::header::{CONNECTION, UPGRADE};
use http::{HeaderMap, HeaderValue};
use http_body::Frame;
use http_body_util::StreamBody;
use menshen_exchange::{Body, Closed, Failure, Flushed, Sink, Throughput};
use tokio::io::{AsyncWrite, WriteHalf};

use crate::read_buffer::ReadBuffer;
use crate::tcp::Io;

/// The `Sec-WebSocket-Accept` for a `Sec-WebSocket-Key` (RFC 6455 §4.2.2).
pub fn accept_key(key: &[u8]) -> Option<HeaderValue> {
    let text = [key, b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"].concat();
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, &text);
    BASE64_STANDARD.encode(hash).try_into().ok()
}

pub fn add_upgrade_headers(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// `unread` is the bytes read past the head. The body fails with `on_error` if the connection does.
pub fn split(io: Io, unread: &[u8], on_error: Failure) -> (Body, TunnelSink) {
    let (mut reader, writer) = tokio::io::split(io);
    let (mut unread, mut read_buffer) = (Bytes::copy_from_slice(unread), ReadBuffer::default());
    // The other side consumes these bytes as fast as they are read.
    let throughput = Throughput::default();
    let frames = stream::poll_fn(move |cx| {
        if unread.is_empty() {
            unread = ready!(read_buffer.poll_read(cx, &mut reader, Some(&throughput)))
                .map_err(|_| on_error.clone())?;
            throughput.add(unread.len());
        }
        let data = std::mem::take(&mut unread);
        Poll::Ready((!data.is_empty()).then(|| Ok(Frame::data(data))))
    });
    (
        Body::new(StreamBody::new(frames)),
        TunnelSink {
            writer,
            ended: false,
        },
    )
}

pub struct TunnelSink {
    writer: WriteHalf<Io>,
    ended: bool,
}

impl Sink for TunnelSink {
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        data: &mut Bytes,
        _: bool,
    ) -> Poll<Result<(), Closed>> {
        match ready!(Pin::new(&mut self.writer).poll_write(cx, data)) {
            Ok(0) | Err(_) => return Poll::Ready(Err(Closed)),
            Ok(written) => data.advance(written),
        }
        Poll::Ready(Ok(()))
    }

    fn end(&mut self, _: Option<HeaderMap>) -> Result<(), Closed> {
        self.ended = true;
        Ok(())
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<Flushed, Closed>> {
        let writer = Pin::new(&mut self.writer);
        let flushed = if self.ended {
            writer.poll_shutdown(cx)
        } else {
            writer.poll_flush(cx)
        };
        flushed.map_ok(|()| Flushed::All).map_err(|_| Closed)
    }

    /// Only the read half detects a close.
    fn poll_closed(&mut self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }
}

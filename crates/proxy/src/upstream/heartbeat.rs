//! Inserts comments into an idle event stream, for clients and middleboxes with idle timeouts.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use http_body::{Body as HttpBody, Frame};
use menshen_exchange::headers::has_content_type;
use menshen_exchange::headers::names::{CONTENT_ENCODING, CONTENT_LENGTH};
use menshen_exchange::{Body, Failure, Response, Timer};
use tokio::time::Instant;

/// Without a blank line, which OpenAI's SDK takes for an event once it has seen an id.
const COMMENT: &[u8] = b":\n";
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// A compressed stream, or one with a declared length, is left unchanged.
pub fn add(response: Response, interval: Duration) -> Response {
    let headers = response.headers();
    let fixed = headers.contains_key(CONTENT_ENCODING) || headers.contains_key(CONTENT_LENGTH);
    if fixed || !has_content_type(headers, |name| name == "text/event-stream") {
        return response;
    }
    response.map(|body| {
        let due = Instant::now() + interval;
        Body::new(Heartbeat {
            body,
            interval,
            due,
            timer: Timer::default(),
            position: SsePosition::default(),
            begun: false,
        })
    })
}

/// Tracks whether the stream is inside an event. Lines end with CR, LF or both.
#[derive(Default)]
pub struct SsePosition {
    pub in_event: bool,
    in_line: bool,
    after_cr: bool,
}

impl SsePosition {
    pub fn feed(&mut self, bytes: &[u8]) {
        // Two line ends are at most four bytes, so only the last five bytes matter.
        for &byte in &bytes[bytes.len().saturating_sub(5)..] {
            match byte {
                b'\n' if self.after_cr => {}
                b'\r' | b'\n' => self.in_event = std::mem::take(&mut self.in_line),
                _ => (self.in_event, self.in_line) = (true, true),
            }
            self.after_cr = byte == b'\r';
        }
    }
}

struct Heartbeat {
    body: Body,
    interval: Duration,
    due: Instant,
    timer: Timer,
    position: SsePosition,
    /// Whether the origin has sent anything.
    begun: bool,
}

impl HttpBody for Heartbeat {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let this = self.get_mut();
        let frame = match Pin::new(&mut this.body).poll_frame(cx) {
            Poll::Ready(Some(Ok(frame))) => frame.map_data(|mut data| {
                // Behind a comment, the mark would become part of the first field's name.
                if !std::mem::replace(&mut this.begun, true) && data.starts_with(BYTE_ORDER_MARK) {
                    data.advance(BYTE_ORDER_MARK.len());
                }
                this.position.feed(&data);
                data
            }),
            Poll::Pending if !this.position.in_event => {
                ready!(this.timer.poll_until(cx, this.due));
                Frame::data(Bytes::from_static(COMMENT))
            }
            other => return other,
        };
        this.due = Instant::now() + this.interval;
        Poll::Ready(Some(Ok(frame)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn the_stream_is_between_events_only_after_a_blank_line(text in "x[x\r\n]{0,16}", step in 1..20usize) {
            let mut position = SsePosition::default();
            text.as_bytes().chunks(step).for_each(|chunk| position.feed(chunk));

            let lines = text.replace("\r\n", "\n").replace('\r', "\n");
            prop_assert_eq!(!position.in_event, lines.ends_with("\n\n"));
        }
    }
}

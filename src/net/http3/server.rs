//! The server's side of a connection: request streams in, each read as far as its head.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::LocalBoxStream;
use futures_util::{FutureExt, StreamExt};
use h3::error::{Code, StreamError};
use h3::proto::frame::Frame;
use h3::quic::StreamId;
use h3::server::{RequestResolver, RequestStream};
use http::Method;
use http::header::CONTENT_LENGTH;
use tokio::time::timeout;

use super::bridge::{Bridge, Tape};
use super::inbox::{Fault, Inbox};
use super::section::{Pseudo, pseudo_headers};
use super::{Outbox, Violation};
use crate::exchange::{Closed, Failure, Head, Request, Sink};
use crate::net::quic::{Connection, Handle, Rx, Tx};

/// A HEADERS frame that holds only `:status: 431`, for a head that is too large to decode.
const HEAD_TOO_LARGE: &[u8] = b"\x01\x08\x00\x00\x5f\x09\x03431";
/// The same with `:status: 408`.
const HEAD_TIMED_OUT: &[u8] = b"\x01\x08\x00\x00\x5f\x09\x03408";

/// Dropping it closes the connection.
pub struct Server {
    h3: h3::server::Connection<Bridge, Bytes>,
    requests: LocalBoxStream<'static, (Tx, Rx)>,
    pub connection: Rc<dyn Handle>,
    head_limit: usize,
    /// The id after the highest one accepted, which GOAWAY announces as the first one unprocessed.
    next_id: u64,
    going_away: bool,
}

impl Server {
    pub async fn start(connection: Connection, head_limit: usize) -> Option<Self> {
        let bridge = Bridge::new(connection.one_way, connection.handle.clone());
        let mut builder = h3::server::builder();
        // Some clients stumble over grease.
        builder
            .send_grease(false)
            .max_field_section_size(head_limit as u64);
        Some(Self {
            h3: builder.build(bridge).await.ok()?,
            requests: connection.two_way,
            connection: connection.handle,
            head_limit,
            next_id: 0,
            going_away: false,
        })
    }

    /// `None` once the connection has ended.
    pub fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<Option<Accepted>> {
        if let Poll::Ready(Err(_)) = self.h3.poll_accept_request_stream(cx) {
            return Poll::Ready(None);
        }
        while let Some((tx, rx)) = ready!(self.requests.poll_next_unpin(cx)) {
            let id = tx.id();
            // Until a head has been read, the client may safely send the request again.
            let outbox = Outbox::new(tx, Code::H3_REQUEST_REJECTED);
            let inbox = Inbox::new(
                rx,
                self.connection.clone(),
                self.head_limit,
                Code::H3_REQUEST_REJECTED,
            );
            if !self.going_away {
                self.next_id = self.next_id.max(id + 4);
                let tape = Tape::default();
                let resolver = self.h3.create_resolver(tape.frames());
                return Poll::Ready(Some(Accepted {
                    inbox,
                    outbox,
                    tape,
                    resolver,
                }));
            }
        }
        Poll::Ready(None)
    }

    /// Tells the client to send new requests on another connection. It does not wait for a client
    /// that has stopped reading its control stream.
    pub fn go_away(&mut self) {
        self.going_away = true;
        if let Ok(id) = StreamId::try_from(self.next_id) {
            let _ = self.h3.inner.shutdown(&mut None, id).now_or_never();
        }
    }

    pub fn refuse(connection: &dyn Handle) {
        connection.close(Code::H3_EXCESSIVE_LOAD.value());
    }
}

/// A request stream whose head is still to be read.
pub struct Accepted {
    inbox: Inbox,
    outbox: Outbox,
    tape: Tape,
    resolver: RequestResolver<Bridge, Bytes>,
}

impl Accepted {
    pub fn is_early(&self) -> bool {
        self.inbox.is_early()
    }

    /// `None` if there is no usable head, which the client has then been told.
    pub async fn read_head(self, patience: Duration) -> Option<(Request, Responder)> {
        let Self {
            mut inbox,
            mut outbox,
            tape,
            resolver,
        } = self;
        let read = timeout(patience, decode(&mut inbox, resolver)).await;
        (inbox.stop_code, outbox.reset_code) = (Code::H3_NO_ERROR, Code::H3_INTERNAL_ERROR);
        match read.unwrap_or(Err(Refusal::Answer(HEAD_TIMED_OUT))) {
            Ok((head, stream)) => {
                let request = head.map(|()| inbox.into_body(Failure::ClientAborted));
                return Some((
                    request,
                    Responder {
                        outbox,
                        tape,
                        stream,
                    },
                ));
            }
            Err(Refusal::Reset(code)) => (inbox.stop_code, outbox.reset_code) = (code, code),
            Err(Refusal::Answer(frame)) => {
                outbox.push(Bytes::from_static(frame));
                outbox.end(None).ok()?;
                let _ = outbox.poll_flush_all(&mut Context::from_waker(Waker::noop()));
            }
        }
        None
    }
}

enum Refusal {
    Reset(Code),
    Answer(&'static [u8]),
}

async fn decode(
    inbox: &mut Inbox,
    resolver: RequestResolver<Bridge, Bytes>,
) -> Result<(http::Request<()>, RequestStream<Tape, Bytes>), Refusal> {
    let section = match poll_fn(|cx| inbox.poll_head(cx)).await {
        Ok(Some(section)) => section,
        Err(Fault::Violation(Violation::TooLarge)) => return Err(Refusal::Answer(HEAD_TOO_LARGE)),
        _ => return Err(Refusal::Reset(Code::H3_REQUEST_INCOMPLETE)),
    };
    let malformed = Refusal::Reset(Code::H3_MESSAGE_ERROR);
    if !pseudo_headers(&section).is_some_and(Pseudo::is_request) {
        return Err(malformed);
    }
    let Ok(decoded) = resolver.accept_with_frame(Ok(Some(Frame::Headers(section)))) else {
        return Err(malformed);
    };
    let (head, stream) = match decoded.resolve().now_or_never() {
        Some(Ok(resolved)) => resolved,
        Some(Err(StreamError::HeaderTooBig { .. })) => return Err(Refusal::Answer(HEAD_TOO_LARGE)),
        _ => return Err(malformed),
    };
    // The end of the stream may come a packet after the head. A GET waits for it, since an
    // HTTP/1.1 origin would otherwise be sent an empty chunked body, which many refuse.
    let bodiless = matches!(
        *head.method(),
        Method::GET | Method::HEAD | Method::OPTIONS | Method::DELETE
    ) && !head.headers().contains_key(CONTENT_LENGTH);
    poll_fn(|cx| match inbox.poll_peek(cx) {
        Poll::Pending if bodiless => Poll::Pending,
        _ => Poll::Ready(()),
    })
    .await;
    Ok((head, stream))
}

pub struct Responder {
    pub outbox: Outbox,
    tape: Tape,
    stream: RequestStream<Tape, Bytes>,
}

impl Responder {
    /// Queues an interim or a final head.
    pub fn queue(&mut self, head: Head) -> Result<(), Closed> {
        let coded = self.stream.send_response(head).now_or_never();
        coded.and_then(Result::ok).ok_or(Closed)?;
        self.outbox.push(self.tape.take());
        Ok(())
    }

    /// Ends the stream as a malformed request's (RFC 9114 §4.1.2).
    pub fn reject(mut self) {
        self.outbox.reset_code = Code::H3_MESSAGE_ERROR;
    }
}

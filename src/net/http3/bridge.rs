//! What h3 is shown of a QUIC connection: its one-way streams, with every frame bounded, and for
//! each request a tape that holds nothing but encoded heads.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, BufMut, Bytes};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::LocalBoxStream;
use futures_util::{FutureExt, StreamExt};
use h3::connection::RequestStream;
use h3::error::Code;
use h3::frame::FrameStream;
use h3::proto::varint::VarInt;
use h3::quic::{self, ConnectionErrorIncoming, StreamErrorIncoming, StreamId, WriteBuf};
use h3::stream::BufRecvStream;
use http::HeaderMap;

use super::frames::{HEADERS, Number, Piece, Splitter, numbers};
use super::{Outbox, Violation};
use crate::exchange::{Closed, Sink};
use crate::net::quic::{Broken, Handle, Rx, Tx};

const CONTROL_STREAM: u64 = 0;
const MAX_CONTROL_FRAME: usize = 4 << 10;

type StreamResult<T> = Result<T, StreamErrorIncoming>;

fn lost() -> ConnectionErrorIncoming {
    ConnectionErrorIncoming::ApplicationClose {
        error_code: Code::H3_NO_ERROR.value(),
    }
}

fn stream_error(broken: Broken) -> StreamErrorIncoming {
    match broken {
        Broken::Reset(error_code) => StreamErrorIncoming::StreamTerminated { error_code },
        Broken::ConnectionLost => StreamErrorIncoming::ConnectionErrorIncoming {
            connection_error: lost(),
        },
    }
}

fn stream_id(id: u64) -> StreamId {
    VarInt::from_u64(id).unwrap_or_default().into()
}

fn frame(kind: u64, payload: &[u8]) -> Bytes {
    [&numbers(&[kind, payload.len() as u64])[..], payload]
        .concat()
        .into()
}

/// An in-memory stream. It never makes h3 wait, so h3's futures on it are ready at once.
#[derive(Clone, Default)]
pub(super) struct Tape(Rc<RefCell<Reels>>);

#[derive(Default)]
struct Reels {
    to_read: Option<Bytes>,
    written: Vec<u8>,
}

impl Tape {
    pub fn load(&self, section: &[u8]) {
        self.0.borrow_mut().to_read = Some(frame(HEADERS, section));
    }

    /// The frames that h3 has written since the last call.
    pub fn take(&self) -> Bytes {
        std::mem::take(&mut self.0.borrow_mut().written).into()
    }

    pub fn frames(&self) -> FrameStream<Self, Bytes> {
        FrameStream::new(BufRecvStream::new(self.clone()))
    }

    pub fn decode_trailers(section: Bytes, limit: usize) -> Option<HeaderMap> {
        let tape = Self::default();
        tape.load(&section);
        let mut stream = RequestStream::new(tape.frames(), limit as u64, Arc::default(), false);
        match stream.poll_recv_trailers(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(trailers)) => trailers,
            _ => None,
        }
    }

    pub fn encode_trailers(trailers: HeaderMap) -> Option<Bytes> {
        let tape = Self::default();
        let mut stream = RequestStream::new(tape.frames(), 0, Arc::default(), false);
        stream.send_trailers(trailers).now_or_never()?.ok()?;
        Some(tape.take())
    }
}

impl quic::RecvStream for Tape {
    type Buf = Bytes;

    fn poll_data(&mut self, _: &mut Context<'_>) -> Poll<StreamResult<Option<Bytes>>> {
        Poll::Ready(Ok(self.0.borrow_mut().to_read.take()))
    }

    fn stop_sending(&mut self, _: u64) {}

    fn recv_id(&self) -> StreamId {
        stream_id(0)
    }
}

impl quic::SendStream<Bytes> for Tape {
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<StreamResult<()>> {
        Poll::Ready(Ok(()))
    }

    fn send_data<T: Into<WriteBuf<Bytes>>>(&mut self, data: T) -> StreamResult<()> {
        self.0.borrow_mut().written.put(data.into());
        Ok(())
    }

    fn poll_finish(&mut self, _: &mut Context<'_>) -> Poll<StreamResult<()>> {
        Poll::Ready(Ok(()))
    }

    fn reset(&mut self, _: u64) {}

    fn send_id(&self) -> StreamId {
        stream_id(0)
    }
}

/// h3 writes its control streams through this.
impl quic::SendStream<Bytes> for Outbox {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<StreamResult<()>> {
        let stopped = |Closed| stream_error(Broken::Reset(Code::H3_CLOSED_CRITICAL_STREAM.value()));
        self.poll_flush_all(cx).map_err(stopped)
    }

    fn send_data<T: Into<WriteBuf<Bytes>>>(&mut self, data: T) -> StreamResult<()> {
        let mut data = data.into();
        self.push(data.copy_to_bytes(data.remaining()));
        Ok(())
    }

    fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<StreamResult<()>> {
        let _ = self.end(None);
        self.poll_ready(cx)
    }

    /// The reset itself goes out when h3 drops the stream.
    fn reset(&mut self, code: u64) {
        self.reset_code = code.into();
    }

    fn send_id(&self) -> StreamId {
        stream_id(self.id())
    }
}

/// A one-way stream from the peer. h3 would buffer a control frame of any size, known or not.
pub(super) struct OneWay {
    stream: Rx,
    connection: Rc<dyn Handle>,
    input: Bytes,
    stage: Stage,
}

enum Stage {
    Type(Number),
    Control(Splitter),
    /// h3 reads at most one more number of these.
    Other,
}

impl OneWay {
    fn next(&mut self) -> Result<Option<Bytes>, Violation> {
        Ok(match &mut self.stage {
            Stage::Type(number) => number.read(&mut self.input).map(|kind| {
                self.stage = match kind {
                    CONTROL_STREAM => Stage::Control(Splitter::new(MAX_CONTROL_FRAME)),
                    _ => Stage::Other,
                };
                numbers(&[kind])
            }),
            Stage::Control(splitter) => match splitter.next(&mut self.input)? {
                Some(Piece::Frame { kind, payload }) => Some(frame(kind, &payload)),
                Some(Piece::Data(_)) => return Err(Violation::Unexpected),
                None => None,
            },
            Stage::Other => Some(std::mem::take(&mut self.input)).filter(|input| !input.is_empty()),
        })
    }
}

impl quic::RecvStream for OneWay {
    type Buf = Bytes;

    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<StreamResult<Option<Bytes>>> {
        loop {
            let next = self.next().map_err(|violation| {
                self.connection.close(violation.code());
                stream_error(Broken::ConnectionLost)
            })?;
            if next.is_some() {
                return Poll::Ready(Ok(next));
            }
            match ready!(self.stream.poll_read(cx)).map_err(stream_error)? {
                Some(input) => self.input = input,
                None => return Poll::Ready(Ok(None)),
            }
        }
    }

    fn stop_sending(&mut self, code: u64) {
        self.stream.stop(code);
    }

    fn recv_id(&self) -> StreamId {
        stream_id(self.stream.id())
    }
}

pub(super) struct Bridge {
    one_way: LocalBoxStream<'static, Rx>,
    connection: Rc<dyn Handle>,
    opening: Option<LocalBoxFuture<'static, Result<Tx, Closed>>>,
    /// The tape on which a client's next request is coded.
    pub next_request: Rc<RefCell<Tape>>,
}

impl Bridge {
    pub fn new(one_way: LocalBoxStream<'static, Rx>, connection: Rc<dyn Handle>) -> Self {
        Self {
            one_way,
            connection,
            opening: None,
            next_request: Rc::default(),
        }
    }
}

impl quic::Connection<Bytes> for Bridge {
    type RecvStream = OneWay;
    type OpenStreams = Self;

    fn poll_accept_recv(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<OneWay, ConnectionErrorIncoming>> {
        let stream = ready!(self.one_way.poll_next_unpin(cx)).ok_or_else(lost)?;
        Poll::Ready(Ok(OneWay {
            stream,
            connection: self.connection.clone(),
            input: Bytes::new(),
            stage: Stage::Type(Number::default()),
        }))
    }

    /// The server accepts request streams itself.
    fn poll_accept_bidi(
        &mut self,
        _: &mut Context<'_>,
    ) -> Poll<Result<Tape, ConnectionErrorIncoming>> {
        Poll::Pending
    }

    fn opener(&self) -> Self {
        Self {
            next_request: self.next_request.clone(),
            ..Self::new(
                futures_util::stream::empty().boxed_local(),
                self.connection.clone(),
            )
        }
    }
}

impl quic::OpenStreams<Bytes> for Bridge {
    type BidiStream = Tape;
    type SendStream = Outbox;

    fn poll_open_bidi(&mut self, _: &mut Context<'_>) -> Poll<StreamResult<Tape>> {
        Poll::Ready(Ok(self.next_request.take()))
    }

    fn poll_open_send(&mut self, cx: &mut Context<'_>) -> Poll<StreamResult<Outbox>> {
        let opening = self
            .opening
            .get_or_insert_with(|| self.connection.open_one_way());
        let opened = ready!(opening.poll_unpin(cx));
        self.opening = None;
        let stream = opened.map_err(|Closed| stream_error(Broken::ConnectionLost))?;
        Poll::Ready(Ok(Outbox::new(stream, Code::H3_NO_ERROR)))
    }

    fn close(&mut self, code: Code, _: &[u8]) {
        self.connection.close(code.value());
    }
}

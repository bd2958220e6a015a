//! The server side of an HTTP/3 connection: accepts request streams and reads their heads.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::LocalBoxStream;
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, Method, StatusCode};
use menshen_exchange::{BodyTimeout, Failure, Request, Sink};

use super::control::{ControlStreams, Side};
use super::recv_stream::{RecvError, RecvStream};
use super::{Code, SendStream, heads};
use crate::quic::{Connection, Handle, Rx, Tx};

/// Dropping it closes the connection.
pub struct Server {
    control: ControlStreams,
    requests: LocalBoxStream<'static, (Tx, Rx)>,
    pub connection: Rc<dyn Handle>,
    head_limit: usize,
    /// The id after the highest one accepted, which GOAWAY announces as the first one unprocessed.
    next_id: u64,
    going_away: bool,
}

impl Server {
    pub async fn start(connection: Connection, head_limit: usize) -> Option<Self> {
        let handle = connection.handle.clone();
        Some(Self {
            control: ControlStreams::start(
                handle,
                connection.uni_streams,
                Side::Client,
                head_limit,
            )
            .await?,
            requests: connection.bidi_streams,
            connection: connection.handle,
            head_limit,
            next_id: 0,
            going_away: false,
        })
    }

    /// `None` once the connection has ended.
    pub fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<Option<IncomingRequest>> {
        while let Poll::Ready(request) = self.requests.poll_next_unpin(cx) {
            let Some((tx, rx)) = request else {
                return Poll::Ready(None);
            };
            let id = tx.id();
            // Until a head has been read, the client may safely retry the request.
            let send = SendStream::new(tx, Code::RequestRejected);
            let recv = RecvStream::new(
                rx,
                self.connection.clone(),
                self.head_limit,
                Code::RequestRejected,
            );
            if !self.going_away {
                self.next_id = self.next_id.max(id + 4);
                return Poll::Ready(Some(IncomingRequest { recv, send }));
            }
        }
        self.control.poll_ended(cx).map(|()| None)
    }

    /// Tells the client, at the next poll, to send new requests on another connection.
    pub fn go_away(&mut self) {
        if !std::mem::replace(&mut self.going_away, true) {
            self.control.go_away(self.next_id);
        }
    }

    /// Like [`Self::go_away`], but requests already in flight are still served (RFC 9114 §5.2).
    pub fn warn_of_shutdown(&mut self) {
        if !self.going_away {
            self.control.go_away((1 << 62) - 4);
        }
    }

    pub fn refuse(connection: &dyn Handle) {
        connection.close(Code::ExcessiveLoad as u64);
    }
}

/// A request stream whose head is still to be read.
pub struct IncomingRequest {
    recv: RecvStream,
    send: SendStream,
}

enum Rejection {
    Reset(Code),
    Respond(StatusCode),
}

impl IncomingRequest {
    pub fn is_early(&self) -> bool {
        self.recv.is_early()
    }

    /// `None` if there is no usable head. The client then gets a reset or an error response.
    pub async fn read_head(
        mut self: Box<Self>,
        timeout: Duration,
    ) -> Option<(Request, SendStream)> {
        let (mut head, mut body_timeout) = (None, BodyTimeout::new(timeout));
        let timed_out = Rejection::Respond(StatusCode::REQUEST_TIMEOUT);
        let read = poll_fn(|cx| match self.poll_head(cx, &mut head) {
            Poll::Pending => body_timeout.poll_expired(cx).map(|()| None),
            Poll::Ready(read) => Poll::Ready(Some(read)),
        });
        let read = read.await.unwrap_or(Err(timed_out));
        let Self { mut recv, mut send } = *self;
        (recv.stop_code, send.reset_code) = (Code::NoError, Code::InternalError);
        match read {
            Ok(()) => {
                return Some((head?.map(|()| recv.into_body(Failure::ClientAborted)), send));
            }
            Err(Rejection::Reset(code)) => (recv.stop_code, send.reset_code) = (code, code),
            Err(Rejection::Respond(status)) => {
                send.push(heads::encode_response(status, &HeaderMap::new()));
                send.end(None).ok()?;
                let _ = send.poll_flush_all(&mut Context::from_waker(Waker::noop()));
            }
        }
        None
    }

    fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
        head: &mut Option<http::Request<()>>,
    ) -> Poll<Result<(), Rejection>> {
        let head = match head {
            Some(head) => head,
            None => head.insert(match ready!(self.recv.poll_head(cx)) {
                Ok(Some(section)) => {
                    heads::request(section).ok_or(Rejection::Reset(Code::MessageError))
                }
                Err(RecvError::Protocol(Code::ExcessiveLoad)) => Err(Rejection::Respond(
                    StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                )),
                Err(RecvError::Protocol(code)) => Err(Rejection::Reset(code)),
                Ok(None) | Err(RecvError::Transport(_)) => {
                    Err(Rejection::Reset(Code::RequestIncomplete))
                }
            }?),
        };
        // The end of the stream may come a packet after the head. A GET waits for it, since an
        // HTTP/1.1 origin would otherwise be sent an empty chunked body, which many refuse.
        let bodiless = || {
            matches!(
                *head.method(),
                Method::GET | Method::HEAD | Method::OPTIONS | Method::DELETE
            ) && !head.headers().contains_key(CONTENT_LENGTH)
        };
        match self.recv.poll_peek(cx) {
            Poll::Pending if bodiless() => Poll::Pending,
            _ => Poll::Ready(Ok(())),
        }
    }
}

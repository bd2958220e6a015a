//! The server side of an HTTP/3 connection: accepts request streams and reads their heads.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::LocalBoxStream;
use http::{Method, Version};
use menshen_exchange::headers::names::CONTENT_LENGTH;
use menshen_exchange::{BodyTimeout, Failure, Request, RequestHead};

use super::control::{ControlStreams, Side};
use super::recv_stream::{RecvError, RecvStream};
use super::{Code, SendStream};
use crate::field_compression::Flaw;
use crate::quic::{Connection, Handle, Rx, Tx};

/// Dropping it closes the connection.
pub struct Server {
    control: ControlStreams,
    requests: LocalBoxStream<'static, (Tx, Rx)>,
    pub connection: Rc<dyn Handle>,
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
            next_id: 0,
            going_away: false,
        })
    }

    /// `None` once the connection has ended. Call [`Self::poll_ended`] after serving what it yields.
    pub fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<Option<IncomingRequest>> {
        while let Poll::Ready(request) = self.requests.poll_next_unpin(cx) {
            let Some((tx, rx)) = request else {
                return Poll::Ready(None);
            };
            let id = tx.id();
            // Until a head has been read, the client may safely retry the request.
            let send = SendStream::new(tx, Code::RequestRejected);
            let recv = RecvStream::new(rx, id, self.control.shared.clone(), Code::RequestRejected);
            if !self.going_away {
                self.next_id = self.next_id.max(id + 4);
                return Poll::Ready(Some(IncomingRequest {
                    is_early: recv.is_early(),
                    recv: Some(recv),
                    send,
                }));
            }
        }
        Poll::Pending
    }

    /// Call it when a response has been written, so that QPACK's feedback shares its packet.
    pub fn acknowledge_heads(&mut self) {
        self.control.shared.decoder.borrow_mut().is_feedback_due = true;
    }

    /// Serves the control streams. Ready once the connection has ended.
    pub fn poll_ended(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.control.poll_ended(cx)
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
    pub is_early: bool,
    /// `None` once it has become the body.
    recv: Option<RecvStream>,
    pub send: SendStream,
}

/// Why a stream has no request.
pub enum Rejection {
    /// It will be reset with this code when it is dropped.
    Reset(Code),
    TooLarge,
    TooSlow,
}

impl IncomingRequest {
    pub async fn read_head(&mut self, timeout: Duration) -> Result<Request, Rejection> {
        let incomplete = || Rejection::Reset(Code::RequestIncomplete);
        let (recv, mut head, mut body_timeout) = (
            self.recv.as_mut().ok_or_else(incomplete)?,
            None,
            BodyTimeout::new(timeout),
        );
        let read =
            poll_fn(
                |cx| match poll_head(cx, recv, &mut head, &mut self.send.is_websocket) {
                    Poll::Pending => body_timeout
                        .poll_expired(cx)
                        .map(|()| Err(Rejection::TooSlow)),
                    read => read,
                },
            );
        let read = read.await;
        let (mut recv, send) = (self.recv.take().ok_or_else(incomplete)?, &mut self.send);
        (recv.stop_code, send.reset_code) = (Code::NoError, Code::InternalError);
        if let Err(Rejection::Reset(code)) = read {
            tracing::debug!(?code, "reset a stream that broke the rules of HTTP/3");
            (recv.stop_code, send.reset_code) = (code, code);
        }
        let mut head = read.and(head.ok_or_else(incomplete))?;
        if send.is_websocket {
            head.method = Method::GET;
        }
        Ok(Request::from_parts(
            head,
            recv.into_body(Failure::ClientAborted),
        ))
    }
}

fn poll_head(
    cx: &mut Context<'_>,
    recv: &mut RecvStream,
    head: &mut Option<RequestHead>,
    is_websocket: &mut bool,
) -> Poll<Result<(), Rejection>> {
    let head = match head {
        Some(head) => head,
        None => head.insert(match ready!(recv.poll_head(cx)) {
            Ok(Some(section)) => {
                *is_websocket = section.is_websocket;
                section
                    .into_request(Version::HTTP_3)
                    .map_err(|flaw| match flaw {
                        Flaw::TooLarge => Rejection::TooLarge,
                        Flaw::Malformed => Rejection::Reset(Code::MessageError),
                    })
            }
            Err(RecvError::Protocol(Code::ExcessiveLoad)) => Err(Rejection::TooLarge),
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
            head.method,
            Method::GET | Method::HEAD | Method::OPTIONS | Method::DELETE
        ) && !head.headers.contains_key(CONTENT_LENGTH)
    };
    match recv.poll_peek(cx) {
        Poll::Pending if bodiless() => Poll::Pending,
        _ => Poll::Ready(Ok(())),
    }
}

//! The body of an incoming message.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};
use menshen_exchange::{Body, Failure};

use super::framing::Framing;
use super::socket::{Incoming, Socket};

impl Socket {
    /// The body that begins at `input`. It fails with `on_error` if it is cut short.
    pub fn body(self: &Rc<Self>, framing: Framing, on_error: Failure) -> Body {
        let mut input = self.input.borrow_mut();
        match framing {
            Framing::Length(0) => Body::empty(),
            Framing::Length(length) if length <= input.len() as u64 => {
                input.split_to(length as usize).into()
            }
            _ => {
                self.incoming.set(Incoming::Unfinished);
                Body::new(BodyReader {
                    socket: Some(self.clone()),
                    framing,
                    on_error,
                })
            }
        }
    }
}

struct BodyReader {
    /// `None` after the end, when another message may be using the connection.
    socket: Option<Rc<Socket>>,
    framing: Framing,
    on_error: Failure,
}

impl BodyReader {
    fn release(&mut self, state: Incoming) {
        if let Some(socket) = self.socket.take() {
            socket.incoming.set(state);
            socket.watcher.take().into_iter().for_each(Waker::wake);
        }
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Failure>> {
        while let Some(socket) = &self.socket {
            let frame =
                self.framing
                    .next(&mut socket.input.borrow_mut())
                    .map_err(|_| match self.on_error {
                        Failure::ClientAborted => {
                            Failure::Malformed("the request's chunks or trailers are invalid")
                        }
                        _ => self.on_error.clone(),
                    })?;
            if self.framing.has_ended() || frame.is_some() {
                return Poll::Ready(Ok(frame));
            }
            socket.incoming.set(Incoming::Waiting);
            let filled = ready!(socket.poll_fill(cx));
            socket.incoming.set(Incoming::Unfinished);
            match (filled, &self.framing) {
                (Ok(true), _) => {}
                (Ok(false), Framing::Close) => self.framing = Framing::Length(0),
                _ => break,
            }
        }
        Poll::Ready(
            self.framing
                .has_ended()
                .then_some(None)
                .ok_or_else(|| self.on_error.clone()),
        )
    }
}

impl HttpBody for BodyReader {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let frame = ready!(self.poll_next(cx));
        match frame {
            Err(_) => {
                // The framing may have ended, with invalid trailers.
                self.framing = Framing::Close;
                self.release(Incoming::Abandoned);
            }
            Ok(_) if self.framing.has_ended() => self.release(Incoming::Complete),
            Ok(_) => {}
        }
        Poll::Ready(frame.transpose())
    }

    fn is_end_stream(&self) -> bool {
        self.framing.has_ended()
    }

    fn size_hint(&self) -> SizeHint {
        match self.framing {
            Framing::Length(left) => SizeHint::with_exact(left),
            _ => SizeHint::new(),
        }
    }
}

impl Drop for BodyReader {
    fn drop(&mut self) {
        self.release(Incoming::Abandoned);
    }
}

//! Serves one HTTP/1.1 connection, and the WebSocket that it may become.

mod responder;

use std::cell::Cell;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Poll, ready};

use bytes::Buf;
use menshen_exchange::{Caller, ConnectionInfo, Failure, Request, RequestHead, SendError, Timer};
use menshen_net::http1::framing::Framing;
use menshen_net::http1::{HeadReader, Socket, request_head, websocket};
use menshen_net::tcp::{self, Io, SocketControl};
use tokio::io::AsyncWriteExt;
use tokio::time::Instant;
use tokio_util::sync::WaitForCancellationFuture;

use self::responder::Http1Responder;
use super::{DRAIN_GRACE, Listener};

struct Connection {
    listener: Rc<Listener>,
    socket: Rc<Socket>,
    peer: SocketAddr,
    control: Rc<SocketControl>,
    connection_info: Rc<ConnectionInfo>,
}

/// What becomes of a connection after an exchange.
enum Next {
    Request,
    Close,
    /// The start of the next request is uncertain.
    Refuse(Failure),
    /// Closing without TLS close_notify shows that the response is incomplete.
    Abort,
}

pub async fn serve(listener: Rc<Listener>, io: Io, peer: SocketAddr, control: Rc<SocketControl>) {
    let connection = Connection {
        listener,
        socket: Socket::new(io),
        peer,
        connection_info: control.clone().connection_info(),
        control,
    };
    let (mut timer, mut draining) = (
        Timer::default(),
        pin!(connection.listener.connections.draining.cancelled()),
    );
    loop {
        let next = match connection.read_head(&mut timer, draining.as_mut()).await {
            Ok(Some(head)) => connection.exchange(head).await,
            Ok(None) => Next::Close,
            Err(failure) => Next::Refuse(failure),
        };
        if !matches!(next, Next::Request) {
            return Box::pin(connection.close(next)).await;
        }
    }
}

impl Connection {
    /// `None` if the client leaves or stays idle, or the listener is closing.
    fn read_head<'a, 'b>(
        &'a self,
        timer: &'a mut Timer,
        mut draining: Pin<&'a mut WaitForCancellationFuture<'b>>,
    ) -> impl Future<Output = Result<Option<RequestHead>, Failure>> + use<'a, 'b> {
        let Listener {
            limits,
            connections,
            ..
        } = &*self.listener;
        let (mut reader, mut since, mut is_draining) = (HeadReader::default(), None, false);
        poll_fn(move |cx| {
            while let Poll::Ready(filled) = self.socket.poll_fill(cx) {
                if !filled.unwrap_or(false) {
                    return Poll::Ready(Ok(None));
                }
                let (input, had_begun) = (&mut *self.socket.input.borrow_mut(), reader.has_begun());
                // Empty lines may come before a request (RFC 9112 §2.2).
                while !had_begun && matches!(input.first(), Some(b'\r' | b'\n')) {
                    input.advance(1);
                }
                if let Some(head) = reader.next(input, limits.head_size, |it| {
                    request_head::parse(it, limits)
                })? {
                    return Poll::Ready(Ok(Some(head)));
                }
                since.take_if(|_| reader.has_begun() && !had_begun);
            }
            if reader.has_begun() {
                ready!(timer.poll_until(
                    cx,
                    *since.get_or_insert_with(Instant::now) + limits.head_timeout
                ));
                return Poll::Ready(Err(Failure::HeadTimeout(limits.head_timeout)));
            }
            if !is_draining && draining.as_mut().poll(cx).is_ready() {
                (is_draining, since) = (true, None);
            }
            let wait = match is_draining {
                false => limits.idle_timeout,
                // Closing at once could race with a request, and HTTP/1.1 cannot say that it went unread.
                true if connections.is_graceful() => DRAIN_GRACE,
                true => return Poll::Ready(Ok(None)),
            };
            timer
                .poll_until(cx, *since.get_or_insert_with(Instant::now) + wait)
                .map(|()| Ok(None))
        })
    }

    async fn exchange(&self, mut head: RequestHead) -> Next {
        let framing = match request_head::framing(&mut head) {
            Ok(framing) => framing,
            Err(failure) => return Next::Refuse(failure),
        };
        let mut caller = Caller::new(self.peer, self.listener.tls.is_some());
        caller.connection = Some(self.connection_info.clone());
        caller.websocket = matches!(framing, Framing::Length(0)) && websocket::is_requested(&head);
        let mut responder = Http1Responder::new(self, &head, &caller.context.client_stalled);
        let mut request =
            Request::from_parts(head, self.socket.body(framing, Failure::ClientAborted));
        if caller.websocket
            && let Err(failure) = responder.offer_websocket(&mut request)
        {
            return Next::Refuse(failure);
        }
        match self
            .listener
            .respond(&mut request, &caller, &mut responder)
            .await
        {
            Ok(()) if responder.keeps_alive => Next::Request,
            Ok(()) => Next::Close,
            Err(error) => {
                // This client would take a plain close for the end of the body.
                if error == SendError::BodyFailed && responder.is_http10() {
                    self.control.reset_on_close.set(true);
                }
                Next::Abort
            }
        }
    }

    async fn close(&self, next: Next) {
        match &next {
            Next::Abort => return drop(self.socket.take_io()),
            Next::Refuse(failure) => {
                let stalled = Cell::new(false);
                let mut responder = Http1Responder::new(self, &RequestHead::default(), &stalled);
                responder.keeps_alive = false;
                responder.watches_client = false;
                self.listener.refuse(failure, &mut responder).await;
            }
            // An origin that has answered may still be reading the upload.
            _ => poll_fn(|cx| self.socket.poll_released(cx)).await,
        }
        let has_unread = matches!(next, Next::Refuse(_))
            || !self.socket.is_received()
            || !self.socket.input.borrow().is_empty();
        match (self.socket.take_io(), has_unread) {
            (io, true) => tcp::close_gently(io).await,
            (mut io, false) => drop(io.shutdown().await),
        }
    }
}

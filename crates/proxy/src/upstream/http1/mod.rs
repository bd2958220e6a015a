//! An HTTP/1.1 connection to an origin, and the WebSocket that it may become. The request's own
//! task reads it, since hyper's client would add a task, two channels and 16 KiB of buffers to
//! each.

mod bodies;
pub mod framing;
pub mod head;

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::IoSlice;
use std::os::fd::RawFd;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker, ready};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY};
use http::{HeaderMap, StatusCode};
use http_body::Body as _;
use menshen_exchange::{Closed, ConnectionInfo, Failure, Head, Response, Sink, Throughput};
use menshen_net::read_buffer::ReadBuffer;
use menshen_net::tcp::Io;
use menshen_net::{tcp, tunnel};
use menshen_runtime::platform::{TcpInfo, tcp_info};
use tokio::io::AsyncWrite;
use tokio_util::task::AbortOnDropHandle;

use self::bodies::{RequestWriter, ResponseBody};
use self::head::HeadReader;
use super::OriginRequest;
use super::connection_limit::ConnectionPermit;

/// Limits on an origin's response head, on every protocol.
pub const HEAD_SIZE: usize = 64 << 10;
const HEAD_FIELDS: usize = 256;
/// The most interim responses allowed before a final one.
const MAX_INTERIM: usize = 1000;

pub struct Connection {
    pub reused: bool,
    /// The client connection that this one is pinned to by connection-based authentication.
    pub owner: Option<Weak<ConnectionInfo>>,
    socket: Rc<Socket>,
    /// Valid until the connection becomes a WebSocket.
    descriptor: RawFd,
    /// Sends a request's body, or the client's half of an open WebSocket.
    upload: Option<AbortOnDropHandle<()>>,
    _permit: ConnectionPermit,
}

struct Socket {
    io: RefCell<(Io, ReadBuffer)>,
    client_throughput: RefCell<Option<Rc<Throughput>>>,
    /// An origin that rejects an upload often responds and closes, which fails our next write. The
    /// reading side decides whether the exchange failed.
    write_failed: Cell<bool>,
    request_sent: Cell<bool>,
    /// The response was read to a definite end, with no bytes after it.
    response_read: Cell<bool>,
}

impl Socket {
    /// `None` at a clean end.
    fn poll_read(&self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Failure>> {
        let (io, read_buffer) = &mut *self.io.borrow_mut();
        Poll::Ready(
            match ready!(read_buffer.poll_read(cx, io, self.client_throughput.borrow().as_deref()))
            {
                Ok(input) if !input.is_empty() => Ok(Some(input)),
                // A failed write took the socket's error, so a reset now reads as a clean end.
                Ok(_) if !self.write_failed.get() => Ok(None),
                _ => Err(Failure::OriginAborted),
            },
        )
    }

    fn poll_write(
        &self,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<Result<usize, Closed>> {
        let written = ready!(tcp::poll_write(&mut self.io.borrow_mut().0, cx, pieces));
        Poll::Ready(self.record_write(written.ok().filter(|written| *written > 0)))
    }

    fn poll_flush(&self, cx: &mut Context<'_>) -> Poll<Result<(), Closed>> {
        let flushed = ready!(Pin::new(&mut self.io.borrow_mut().0).poll_flush(cx));
        Poll::Ready(self.record_write(flushed.ok()))
    }

    fn record_write<T>(&self, success: Option<T>) -> Result<T, Closed> {
        self.write_failed
            .update(|failed| failed || success.is_none());
        success.ok_or(Closed)
    }
}

impl Connection {
    pub fn new(io: Io, descriptor: RawFd, permit: ConnectionPermit) -> Self {
        Self {
            descriptor,
            reused: false,
            owner: None,
            socket: Rc::new(Socket {
                io: (io, ReadBuffer::default()).into(),
                client_throughput: None.into(),
                write_failed: false.into(),
                request_sent: false.into(),
                response_read: false.into(),
            }),
            upload: None,
            _permit: permit,
        }
    }

    pub fn is_reusable(&self) -> bool {
        self.socket.request_sent.get() && self.socket.response_read.get()
    }

    /// Whether the origin has neither closed the connection nor sent unexpected bytes. This costs a
    /// system call only if it has.
    pub fn is_idle(&self) -> bool {
        self.socket
            .poll_read(&mut Context::from_waker(Waker::noop()))
            .is_pending()
    }

    pub async fn finish(mut self) -> Option<Self> {
        if let Some(upload) = self.upload.take() {
            let _ = upload.await;
        }
        self.is_reusable().then_some(self)
    }

    pub(super) async fn send(&mut self, request: &OriginRequest<'_>) -> Result<Response, Failure> {
        if request.is_connection_auth {
            let client = request
                .caller
                .connection
                .as_ref()
                .inspect(|it| it.has_connection_auth.set(true));
            self.owner = Some(client.map(Rc::downgrade).unwrap_or_default());
        }
        if request.caller.websocket {
            return Box::pin(self.open_websocket(request)).await;
        }
        let length = request.upload.body().size_hint().exact();
        // A request that cannot be retried is worth a system call to check the connection.
        let is_at_risk = self.reused && !request.head.method.is_idempotent();
        let before = is_at_risk.then(|| tcp_info(self.descriptor)).flatten();
        if before.is_some_and(|before| !before.is_open) {
            return Err(Failure::OriginRefused);
        }
        let exchanged = self.exchange(request, &request.head.headers, length).await;
        let (mut head, input) = exchanged.map_err(|failure| match before {
            Some(before) if failure == Failure::OriginAborted && self.closed_unread(before) => {
                Failure::OriginRefused
            }
            _ => failure,
        })?;
        if head.status() == StatusCode::SWITCHING_PROTOCOLS {
            return Err(Failure::OriginMalformed("it switched protocols unasked"));
        }
        let framing = head::framing(&mut head, &request.head.method)?;
        Ok(head.map(|()| ResponseBody::body(&self.socket, framing, input)))
    }

    /// Whether the origin closed before the request arrived. Every TCP segment acknowledges all
    /// that its sender has received, so a FIN that acknowledges none of the request came first.
    fn closed_unread(&self, before: TcpInfo) -> bool {
        tcp_info(self.descriptor).is_some_and(|now| {
            now.acknowledged == before.acknowledged && now.received > before.received
        })
    }

    /// Returns the final head, and the bytes that were read after it.
    fn exchange<'a>(
        &'a mut self,
        request: &'a OriginRequest<'_>,
        fields: &HeaderMap,
        length: Option<u64>,
    ) -> impl Future<Output = Result<(Head, Bytes), Failure>> + use<'a> {
        (self.socket.client_throughput).replace(request.caller.throughput().cloned());
        self.socket.request_sent.set(false);
        self.socket.response_read.set(false);
        let head = head::encode(&request.head.method, &request.head.uri, fields, length);
        let mut writer = RequestWriter::new(&self.socket, head, length, fields);
        let mut bare = None;
        self.upload = None;
        match length {
            Some(0) => bare = writer.end(None).ok().map(|()| writer),
            _ => self.upload = Some(request.upload.spawn_send(writer)),
        }
        let (socket, mut reader, mut interim) = (&self.socket, HeadReader::default(), 0);
        poll_fn(move |cx| {
            bare.take_if(|writer| writer.poll_flush(cx).is_ready());
            loop {
                let mut input = ready!(socket.poll_read(cx))?.ok_or(Failure::OriginAborted)?;
                while let Some(head) = reader.next(&mut input)? {
                    if !head.status().is_informational()
                        || head.status() == StatusCode::SWITCHING_PROTOCOLS
                    {
                        return Poll::Ready(Ok((head, input)));
                    }
                    interim += 1;
                    if interim > MAX_INTERIM {
                        return Poll::Ready(Err(Failure::OriginMalformed(
                            "its interim replies never end",
                        )));
                    }
                    request.relay_interim(head);
                }
            }
        })
    }

    async fn open_websocket(&mut self, request: &OriginRequest<'_>) -> Result<Response, Failure> {
        let key = BASE64_STANDARD.encode(fastrand::u128(..).to_ne_bytes());
        let mut fields = request.head.headers.clone();
        tunnel::add_upgrade_headers(&mut fields);
        fields.extend(key.parse().map(|key| (SEC_WEBSOCKET_KEY, key)));
        let (mut head, input) = self.exchange(request, &fields, Some(0)).await?;
        if head.status() != StatusCode::SWITCHING_PROTOCOLS {
            let framing = head::framing(&mut head, &request.head.method)?;
            return Ok(head.map(|()| ResponseBody::body(&self.socket, framing, input)));
        }
        if head.headers_mut().remove(SEC_WEBSOCKET_ACCEPT) != tunnel::accept_key(key.as_bytes()) {
            return Err(Failure::OriginMalformed(
                "its Sec-WebSocket-Accept is wrong",
            ));
        }
        let io = std::mem::replace(
            &mut self.socket.io.borrow_mut().0,
            Box::new(tokio::io::empty()),
        );
        let (body, sink) = tunnel::split(io, &input, Failure::OriginAborted);
        self.upload = Some(request.upload.spawn_send(sink));
        Ok(head.map(|()| body))
    }
}

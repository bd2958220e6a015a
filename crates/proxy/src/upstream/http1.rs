//! An HTTP/1.1 connection to an origin, and the WebSocket that it may become. The request's own task
//! reads it.

use menshen_exchange::Sink;
use std::future::poll_fn;
use std::os::fd::RawFd;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker, ready};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::StatusCode;
use http_body::Body as _;
use menshen_exchange::headers::names::{SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY};
use menshen_exchange::{ConnectionInfo, Failure, Head, Headers, Response};
use menshen_net::http1::framing::Framing;
use menshen_net::http1::{
    Delimiter, HEAD_SIZE, HeadReader, MessageWriter, Socket, request_head, response_head, websocket,
};
use menshen_net::tcp::Io;
use menshen_runtime::platform::{TcpInfo, tcp_info};
use tokio_util::task::AbortOnDropHandle;

use super::OriginRequest;
use super::connection_limit::ConnectionPermit;

/// The most interim responses allowed before a final one.
const MAX_INTERIM: usize = 1000;

pub struct Connection {
    pub reused: bool,
    /// The client connection that this one is pinned to by connection-based authentication.
    pub owner: Option<Weak<ConnectionInfo>>,
    socket: Rc<Socket>,

    descriptor: RawFd,
    /// Whether the last response had a definite end, and allowed another.
    keeps_alive: bool,
    /// Sends a request's body, or the client's half of an open WebSocket.
    upload: Option<AbortOnDropHandle<()>>,
    _permit: ConnectionPermit,
}

impl Connection {
    pub fn new(io: Io, descriptor: RawFd, permit: ConnectionPermit) -> Self {
        Self {
            descriptor,
            reused: false,
            owner: None,
            socket: Socket::new(io),
            keeps_alive: true,
            upload: None,
            _permit: permit,
        }
    }

    pub fn is_reusable(&self) -> bool {
        self.keeps_alive
            && self.socket.is_sent()
            && self.socket.is_received()
            && self.socket.input.borrow().is_empty()
    }

    /// Whether the origin has neither closed the connection nor sent unexpected bytes. This costs a
    /// system call only if it has.
    pub fn is_idle(&self) -> bool {
        self.socket
            .poll_fill(&mut Context::from_waker(Waker::noop()))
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
        let head = exchanged.map_err(|failure| match before {
            Some(before) if failure == Failure::OriginAborted && self.closed_unread(before) => {
                Failure::OriginRefused
            }
            _ => failure,
        })?;
        if head.status == StatusCode::SWITCHING_PROTOCOLS {
            return Err(Failure::OriginMalformed("it switched protocols unasked"));
        }
        self.with_body(head, request)
    }

    fn with_body(
        &mut self,
        mut head: Head,
        request: &OriginRequest<'_>,
    ) -> Result<Response, Failure> {
        let framing;
        (framing, self.keeps_alive) = response_head::framing(&mut head, &request.head.method)?;
        Ok(Response::from_parts(
            head,
            self.socket.body(framing, Failure::OriginAborted),
        ))
    }

    /// Whether the origin closed before the request arrived. Every TCP segment acknowledges all
    /// that its sender has received, so a FIN that acknowledges none of the request came first.
    fn closed_unread(&self, before: TcpInfo) -> bool {
        tcp_info(self.descriptor).is_some_and(|now| {
            now.acknowledged == before.acknowledged && now.received > before.received
        })
    }

    /// Returns the final head.
    fn exchange<'a>(
        &'a mut self,
        request: &'a OriginRequest<'_>,
        fields: &Headers,
        length: Option<u64>,
    ) -> impl Future<Output = Result<Head, Failure>> + use<'a> {
        self.socket
            .throughput
            .replace(request.caller.throughput().cloned());
        (self.keeps_alive, self.upload) = (false, None);
        let (mut writer, mut bare) = (MessageWriter::new(&self.socket), None);
        request_head::write(
            writer.head_mut(),
            &request.head.method,
            &request.head.uri,
            fields,
            length,
        );
        writer.begin_body(length.map_or_else(
            || Delimiter::chunked_with_trailers(fields),
            Delimiter::Length,
        ));
        if length == Some(0) {
            bare = Some(writer);
        } else {
            writer.shrink();
            self.upload = Some(request.upload.spawn_send(writer));
        }
        let (socket, mut reader, mut interim) = (&self.socket, HeadReader::default(), 0);
        poll_fn(move |cx| {
            bare.take_if(|writer| writer.poll_flush(cx).is_ready());
            while let Ok(true) = ready!(socket.poll_fill(cx)) {
                let Some(head) = reader.next(
                    &mut socket.input.borrow_mut(),
                    HEAD_SIZE,
                    response_head::parse,
                )?
                else {
                    continue;
                };
                if !head.status.is_informational() || head.status == StatusCode::SWITCHING_PROTOCOLS
                {
                    return Poll::Ready(Ok(head));
                }
                interim += 1;
                if interim > MAX_INTERIM {
                    return Poll::Ready(Err(Failure::OriginMalformed(
                        "its interim replies never end",
                    )));
                }
                request.relay_interim(head);
            }
            Poll::Ready(Err(Failure::OriginAborted))
        })
    }

    async fn open_websocket(&mut self, request: &OriginRequest<'_>) -> Result<Response, Failure> {
        let key = BASE64_STANDARD.encode(fastrand::u128(..).to_ne_bytes());
        let mut fields = request.head.headers.clone();
        websocket::add_upgrade_headers(&mut fields);
        fields.insert(SEC_WEBSOCKET_KEY, &key);
        let mut head = self.exchange(request, &fields, Some(0)).await?;
        if head.status != StatusCode::SWITCHING_PROTOCOLS {
            return self.with_body(head, request);
        }
        if head
            .headers
            .get(SEC_WEBSOCKET_ACCEPT)
            .is_none_or(|it| it != websocket::accept_key(key.as_bytes()))
        {
            return Err(Failure::OriginMalformed(
                "its Sec-WebSocket-Accept is wrong",
            ));
        }
        head.headers.remove(SEC_WEBSOCKET_ACCEPT);
        self.upload = Some(request.upload.spawn_send(MessageWriter::new(&self.socket)));
        Ok(Response::from_parts(
            head,
            self.socket.body(Framing::Close, Failure::OriginAborted),
        ))
    }
}

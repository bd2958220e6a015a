//! Writes the response to one HTTP/1.1 request, and decides whether another may follow.

use std::cell::Cell;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use http::{HeaderMap, Method, StatusCode, Version};
use http_body_util::{BodyStream, StreamBody};
use menshen_exchange::headers::names::{
    CONNECTION, CONTENT_LENGTH, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, TE,
};
use menshen_exchange::headers::{content_length, list_contains};
use menshen_exchange::{
    Body, BodyTimeout, Closed, Failure, Flushed, Head, Priority, Request, RequestHead, Sink,
};
use menshen_net::http1::framing::Framing;
use menshen_net::http1::{Delimiter, MessageWriter, response_head, websocket};
use tokio::sync::oneshot;

use super::Connection;
use crate::listener::respond::Responder;

pub(super) struct Http1Responder<'a> {
    connection: &'a Connection,
    client_stalled: &'a Cell<bool>,
    writer: MessageWriter,
    version: Version,
    is_head: bool,
    takes_trailers: bool,
    pub keeps_alive: bool,
    /// Whether the end of the client's bytes cancels the response. On a WebSocket it does not.
    pub watches_client: bool,
    /// The `Sec-WebSocket-Accept`, and where to send the client's direction once it is open.
    websocket: Option<(String, oneshot::Sender<Body>)>,
}

impl<'a> Http1Responder<'a> {
    pub fn new(
        connection: &'a Connection,
        request: &RequestHead,
        client_stalled: &'a Cell<bool>,
    ) -> Self {
        let asks = |option| list_contains(&request.headers, CONNECTION, option);
        Self {
            connection,
            client_stalled,
            writer: MessageWriter::new(&connection.socket),
            version: request.version,
            is_head: request.method == Method::HEAD,
            takes_trailers: list_contains(&request.headers, TE, "trailers"),
            keeps_alive: !asks("close")
                && (request.version != Version::HTTP_10 || asks("keep-alive")),
            watches_client: true,
            websocket: None,
        }
    }

    pub fn is_http10(&self) -> bool {
        self.version == Version::HTTP_10
    }

    /// Gives the request a body that begins if the response is a 101.
    pub fn offer_websocket(&mut self, request: &mut Request) -> Result<(), Failure> {
        let key = request.headers().get(SEC_WEBSOCKET_KEY);
        let key = key.ok_or(Failure::Malformed(
            "the WebSocket request has no Sec-WebSocket-Key",
        ))?;
        let (upload, opened) = oneshot::channel();
        self.websocket = Some((websocket::accept_key(key.as_bytes()), upload));
        request.headers_mut().remove(SEC_WEBSOCKET_KEY);
        let frames = opened
            .into_stream()
            .flat_map(|body| BodyStream::new(body.unwrap_or_default()));
        request.body = Body::new(StreamBody::new(frames));
        Ok(())
    }

    fn delimiter(&self, head: &mut Head) -> Delimiter {
        let length = content_length(&mut head.headers).unwrap_or_else(|_| {
            head.headers.remove(CONTENT_LENGTH);
            None
        });
        match length {
            _ if self.is_head || matches!(head.status.as_u16(), 204 | 304) => Delimiter::Length(0),
            Some(length) => Delimiter::Length(length),
            None if self.is_http10() || head.status.is_informational() => Delimiter::Close,
            None if self.takes_trailers => Delimiter::chunked_with_trailers(&head.headers),
            None => Delimiter::Chunked(Vec::new()),
        }
    }

    /// The socket times its own writes, and has asked for a reset if one took too long.
    fn note_stall<T>(&self, written: Poll<Result<T, Closed>>) -> Poll<Result<T, Closed>> {
        if let Poll::Ready(Err(Closed)) = written {
            self.client_stalled
                .set(self.connection.control.reset_on_close.get());
        }
        written
    }
}

impl Responder for Http1Responder<'_> {
    fn is_cancelled(&mut self) -> bool {
        false
    }

    fn send_interim(&mut self, head: Head) -> Result<(), Closed> {
        if !self.is_http10() {
            response_head::write(self.writer.head_mut(), self.version, &head, false);
        }
        Ok(())
    }

    fn send_head(&mut self, head: &mut Head, _: &Body, _: Priority) -> Result<(), Closed> {
        let Connection {
            socket, listener, ..
        } = self.connection;
        let delimiter = self.delimiter(head);
        // The rest of an upload may never be read.
        self.keeps_alive &= socket.is_received()
            && !matches!(delimiter, Delimiter::Close)
            && !list_contains(&head.headers, CONNECTION, "close")
            && !listener.connections.draining.is_cancelled();
        match self.websocket.take() {
            Some((accept, upload)) if head.status == StatusCode::SWITCHING_PROTOCOLS => {
                websocket::add_upgrade_headers(&mut head.headers);
                head.headers.insert(SEC_WEBSOCKET_ACCEPT, accept);
                drop(upload.send(socket.body(Framing::Close, Failure::ClientAborted)));
                self.watches_client = false;
            }
            _ if !self.keeps_alive => head.headers.insert(CONNECTION, "close"),
            _ if self.is_http10() => head.headers.insert(CONNECTION, "keep-alive"),
            _ => {}
        }
        response_head::write(
            self.writer.head_mut(),
            self.version,
            head,
            matches!(delimiter, Delimiter::Chunked(_)),
        );
        self.writer.begin_body(delimiter);
        Ok(())
    }

    /// Underneath TLS, every byte that the client takes counts as progress.
    fn time_writes(&mut self, timeout: BodyTimeout) -> Option<BodyTimeout> {
        self.connection.control.body_timeout.replace(timeout);
        None
    }
}

impl Sink for Http1Responder<'_> {
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        data: &mut Bytes,
        last: bool,
    ) -> Poll<Result<(), Closed>> {
        let written = self.writer.poll_write(cx, data, last);
        self.note_stall(written)
    }

    fn end(&mut self, trailers: Option<HeaderMap>) -> Result<(), Closed> {
        self.writer.end(trailers)
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<Flushed, Closed>> {
        let flushed = self.writer.poll_flush(cx);
        self.note_stall(flushed)
    }

    fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self.watches_client {
            true => self.connection.socket.poll_closed(cx),
            false => Poll::Pending,
        }
    }
}

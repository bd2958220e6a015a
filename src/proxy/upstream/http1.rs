//! An HTTP/1.1 connection to an origin, and the WebSocket that it may become.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{
    CONNECTION, CONTENT_LENGTH, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, TE, TRANSFER_ENCODING,
};
use http::{HeaderValue, StatusCode};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio_util::task::AbortOnDropHandle;

use super::Outgoing;
use super::places::Place;
use super::reads_on::ReadsOn;
use crate::exchange::fields::{self, items};
use crate::exchange::{Body, Failure, Head, Request, Response};
use crate::net::tcp::Io;
use crate::net::tunnel;

/// Limits on an origin's response head, on every protocol.
pub const HEAD_SIZE: usize = 64 << 10;
const HEAD_FIELDS: usize = 256;
/// hyper's read and write buffers each stop growing here.
const BUFFER: usize = 256 << 10;

pub struct Connection {
    pub reused: bool,
    sender: SendRequest<Body>,
    /// After a request for a WebSocket, it ends with the connection and its unread bytes.
    task: AbortOnDropHandle<Option<(Io, Bytes, Place)>>,
    upgrading: Rc<Cell<bool>>,
    interim: (mpsc::Sender<Box<Head>>, mpsc::Receiver<Box<Head>>),
    /// The client's half of an open WebSocket.
    tunnel: Option<(AbortOnDropHandle<()>, Place)>,
}

impl Connection {
    pub async fn start(io: Io, place: Place) -> Result<Self, Failure> {
        let mut builder = Builder::new();
        builder
            .max_header_size(HEAD_SIZE)
            .max_headers(HEAD_FIELDS)
            .max_buf_size(BUFFER);
        let handshake = builder.handshake(TokioIo::new(ReadsOn::new(io))).await;
        let (sender, connection) = handshake.map_err(|_| Failure::OriginAborted)?;
        let upgrading = Rc::new(Cell::new(false));
        let (mut connection, keep) = (Box::new(connection), upgrading.clone());
        let task = spawn_local(async move {
            poll_fn(|cx| connection.poll_without_shutdown(cx))
                .await
                .ok()?;
            let parts = connection.into_parts();
            keep.get()
                .then(|| (parts.io.into_inner().io, parts.read_buf, place))
        });
        let (task, interim) = (AbortOnDropHandle::new(task), mpsc::channel(8));
        Ok(Self {
            reused: false,
            sender,
            task,
            upgrading,
            interim,
            tunnel: None,
        })
    }

    pub fn is_ready(&self) -> bool {
        self.sender.is_ready()
    }

    pub async fn settle(mut self) -> Option<Self> {
        self.sender.ready().await.ok().map(|()| self)
    }

    pub async fn send(&mut self, request: &Outgoing<'_>) -> Result<Response, Failure> {
        if request.caller.websocket {
            return Box::pin(self.open_websocket(request)).await;
        }
        let mut message = request.head().map(|()| request.upload.body());
        if message.body().size_hint().exact().is_none() {
            // Left to itself, hyper drops such a body from a GET.
            message
                .headers_mut()
                .insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        if message.headers().contains_key(TE) {
            message
                .headers_mut()
                .insert(CONNECTION, HeaderValue::from_static("te"));
        }
        let response = self.exchange(message, request).await?;
        match response.status() {
            StatusCode::SWITCHING_PROTOCOLS => {
                Err(Failure::OriginMalformed("it switched protocols unasked"))
            }
            _ => Ok(response),
        }
    }

    async fn exchange(
        &mut self,
        mut message: Request,
        request: &Outgoing<'_>,
    ) -> Result<Response, Failure> {
        let interim = self.interim.0.clone();
        hyper::ext::on_informational(&mut message, move |reply| {
            let mut head = Box::new(Head::default());
            (*head.status_mut(), *head.headers_mut()) = (reply.status(), reply.headers().clone());
            let _ = interim.try_send(head);
        });
        let mut answer = pin!(self.sender.try_send_request(message));
        let answer = poll_fn(|cx| {
            // The connection runs on this thread, so its heads are all queued before its answer.
            while let Poll::Ready(Some(head)) = self.interim.1.poll_recv(cx) {
                request.relay_interim(*head);
            }
            answer.as_mut().poll(cx)
        });
        let mut response = answer.await.map_err(|error| match error.message() {
            Some(_) => Failure::OriginRefused,
            None if error.error().is_parse() => Failure::OriginMalformed(
                "its head is too large or is not HTTP/1.1; a TLS origin needs https://",
            ),
            None => Failure::OriginAborted,
        })?;

        let headers = response.headers_mut();
        if items(headers, TRANSFER_ENCODING).any(|coding| !coding.eq_ignore_ascii_case(b"chunked"))
        {
            return Err(Failure::OriginMalformed(
                "it uses a transfer coding other than chunked",
            ));
        }
        if headers.contains_key(TRANSFER_ENCODING) {
            // RFC 9112 §6.3.
            headers.remove(CONTENT_LENGTH);
        }
        fields::content_length(headers)
            .map_err(|_| Failure::OriginMalformed("its length is invalid"))?;
        response.extensions_mut().clear();
        Ok(response.map(|body| Body::new(body.map_err(|_| Failure::OriginAborted))))
    }

    async fn open_websocket(&mut self, request: &Outgoing<'_>) -> Result<Response, Failure> {
        let key = BASE64_STANDARD.encode(fastrand::u128(..).to_ne_bytes());
        let mut message = request.head().map(|()| Body::empty());
        tunnel::add_upgrade_fields(message.headers_mut());
        message
            .headers_mut()
            .extend(key.parse().map(|key| (SEC_WEBSOCKET_KEY, key)));
        self.upgrading.set(true);
        let mut response = self.exchange(message, request).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            self.upgrading.set(false);
            return Ok(response);
        }
        if response.headers_mut().remove(SEC_WEBSOCKET_ACCEPT) != tunnel::accept_key(key.as_bytes())
        {
            return Err(Failure::OriginMalformed(
                "its Sec-WebSocket-Accept is wrong",
            ));
        }
        let (io, unread, place) = (&mut self.task)
            .await
            .ok()
            .flatten()
            .ok_or(Failure::OriginAborted)?;
        let (body, sink) = tunnel::split(io, &unread, Failure::OriginAborted);
        self.tunnel = Some((request.upload.pump(sink), place));
        Ok(response.map(|_| body))
    }
}

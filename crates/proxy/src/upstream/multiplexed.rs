//! An HTTP/2 or HTTP/3 connection to an origin, and one exchange's stream on it.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::Reason;
use h2::client::{Builder, SendRequest};
use h2::ext::Protocol;
use http::uri::{Authority, Scheme};
use http::{Method, StatusCode, Uri};
use http_body::Body as _;
use menshen_exchange::headers::GrpcKind;
use menshen_exchange::headers::names::GRPC_STATUS;
use menshen_exchange::{Body, ContentLength, Failure, RequestHead, Response, headers};
use menshen_net::http1::HEAD_SIZE;
use menshen_net::http2::client::{self, SEND_BUFFER, Sender};
use menshen_net::http3::{Client, ReservedStream};
use menshen_net::tcp::Io;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::OriginRequest;
use super::connection_limit::ConnectionPermit;
use super::liveness::Liveness;

/// The connection's window fits every stream's window at once, so that clients which stop reading
/// never starve the other streams of a shared connection.
const STREAM_WINDOW: u32 = 512 << 10;
const MAX_STREAMS: usize = 1024;

pub struct Transport {
    protocol: ProtocolClient,
    liveness: Rc<Liveness>,
    keep_alive: Duration,
}

enum ProtocolClient {
    Http2(SendRequest<Bytes>),
    Http3(Client),
}

impl Transport {
    pub fn http3(client: Client, keep_alive: Duration) -> Self {
        Self {
            protocol: ProtocolClient::Http3(client),
            liveness: Rc::default(),
            keep_alive,
        }
    }

    /// Waits for the origin's settings, since a stream opened past its limit would queue.
    pub async fn http2(io: Io, keep_alive: Duration) -> Result<Self, Failure> {
        const NOT_HTTP2: Failure = Failure::OriginMalformed("it does not speak HTTP/2");
        let handshake = Builder::new()
            .enable_push(false)
            .initial_max_send_streams(0)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS as u32)
            .max_send_buffer_size(SEND_BUFFER)
            .max_header_list_size(HEAD_SIZE as u32)
            // Clients' cancels are already rate-limited by the listener.
            .max_local_error_reset_streams(None)
            .handshake(io);
        let (sender, mut connection) = handshake.await.map_err(|_| NOT_HTTP2)?;
        poll_fn(|cx| match Pin::new(&mut connection).poll(cx) {
            Poll::Ready(_) => Poll::Ready(Err(NOT_HTTP2)),
            Poll::Pending if connection.max_concurrent_send_streams() > 0 => Poll::Ready(Ok(())),
            Poll::Pending => Poll::Pending,
        })
        .await?;
        // It ends by itself, once the sender and every stream are gone.
        let (liveness, pings) = (
            Rc::<Liveness>::default(),
            connection.ping_pong().ok_or(NOT_HTTP2)?,
        );
        let watched = liveness.clone();
        tokio::task::spawn_local(async move {
            tokio::select! {
                biased;
                _ = connection => {}
                () = watched.watch(pings, keep_alive) => {}
            }
        });
        Ok(Self {
            protocol: ProtocolClient::Http2(sender),
            liveness,
            keep_alive,
        })
    }
}

pub struct Connection {
    transport: Transport,
    scheme: Scheme,
    streams: Cell<usize>,
    /// When a stream last ended.
    last_used: Cell<Option<Instant>>,
    permit: ConnectionPermit,
}

impl Connection {
    pub fn new(transport: Transport, tls: bool, permit: ConnectionPermit) -> Rc<Self> {
        let scheme = if tls { Scheme::HTTPS } else { Scheme::HTTP };
        Rc::new(Self {
            transport,
            scheme,
            streams: 0.into(),
            last_used: None.into(),
            permit,
        })
    }

    /// False once it has failed or gone silent, or the origin has sent GOAWAY.
    pub fn is_usable(&self) -> bool {
        let Transport {
            protocol,
            liveness,
            keep_alive,
        } = &self.transport;
        match protocol {
            _ if liveness.is_retired.get() => false,
            ProtocolClient::Http2(sender) => {
                let ready = sender
                    .clone()
                    .poll_ready(&mut Context::from_waker(Waker::noop()));
                !matches!(ready, Poll::Ready(Err(_)))
            }
            ProtocolClient::Http3(client) => {
                client.is_usable() && !liveness.is_unresponsive(*keep_alive)
            }
        }
    }

    pub fn idle_for(&self) -> Duration {
        let since = self.last_used.get().filter(|_| self.streams.get() == 0);
        since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// `None` if the origin allows no more streams for now.
    pub fn open(self: &Rc<Self>) -> Option<Stream> {
        let open = self.streams.get();
        let slot = match &self.transport.protocol {
            _ if open >= MAX_STREAMS => return None,
            ProtocolClient::Http2(sender) if open >= sender.current_max_send_streams() => {
                return None;
            }
            ProtocolClient::Http2(_) => None,
            ProtocolClient::Http3(client) => Some(Box::new(client.try_open()?)),
        };
        self.streams.set(open + 1);
        let reused = open > 0 || self.last_used.get().is_some();
        Some(Stream {
            connection: self.clone(),
            slot,
            reused,
            upload: None,
        })
    }
}

pub struct Stream {
    pub reused: bool,
    connection: Rc<Connection>,
    slot: Option<Box<ReservedStream>>,
    upload: Option<AbortOnDropHandle<()>>,
}

impl Stream {
    pub async fn send(&mut self, request: &OriginRequest<'_>) -> Result<Response, Failure> {
        let connection = self.connection.clone();

        connection.transport.liveness.on_request();
        let (mut head, body) = match &connection.transport.protocol {
            ProtocolClient::Http2(sender) => self.send_http2(sender.clone(), request).await?,
            ProtocolClient::Http3(_) => self.send_http3(request).await?,
        }
        .into_parts();
        connection.transport.liveness.on_response();

        let length = headers::content_length(&mut head.headers);
        let length = length.map_err(|_| Failure::OriginMalformed("its length is invalid"))?;
        let bodiless = request.head.method == Method::HEAD
            || matches!(
                head.status,
                StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED
            );
        // A gRPC client looks for the status in the head only if the stream ends with that head.
        let trailers_only =
            head.headers.contains_key(GRPC_STATUS) && length.is_none_or(|length| length == 0);
        let body = match bodiless || trailers_only {
            true => Body::empty(),
            false => ContentLength::enforce(body, length, Failure::OriginMalformed)?,
        };
        Ok(Response::from_parts(head, body))
    }

    pub fn is_finished(&self) -> bool {
        self.upload
            .as_ref()
            .is_none_or(AbortOnDropHandle::is_finished)
    }

    pub async fn finish(mut self) {
        if let Some(upload) = &mut self.upload {
            let _ = upload.await;
        }
    }

    async fn send_http2(
        &mut self,
        mut sender: SendRequest<Bytes>,
        request: &OriginRequest<'_>,
    ) -> Result<Response, Failure> {
        let (mut head, websocket) = (
            with_authority(&request.head, &self.connection.scheme)?,
            request.caller.websocket,
        );
        if websocket {
            if !sender.is_extended_connect_protocol_enabled() {
                return Err(Failure::OriginMalformed(
                    "it takes no WebSocket over HTTP/2 (origin_protocol)",
                ));
            }
            *head.method_mut() = Method::CONNECT;
            head.extensions_mut()
                .insert(Protocol::from_static("websocket"));
        }
        // A gRPC request must end with a DATA frame, even an empty one, or grpc-go waits for ever.
        let bodiless = request.upload.body().is_end_stream()
            && GrpcKind::from_headers(&request.head.headers) != Some(GrpcKind::Native);
        let (mut answer, stream) = sender
            .send_request(head, bodiless)
            .map_err(|_| Failure::OriginRefused)?;
        if !bodiless {
            self.upload = Some(request.upload.spawn_send(Sender::new(stream)));
        }
        let answer = poll_fn(|cx| {
            while let Some(interim) = ready!(answer.poll_informational(cx)) {
                request.relay_interim(interim?.into_parts().0.into());
            }
            Pin::new(&mut answer).poll(cx)
        });
        let mut response = answer.await.map_err(|error| {
            // A stream above the last id of a graceful GOAWAY was not acted on (RFC 9113 §6.8).
            let passed_over = error.is_go_away() && error.reason() == Some(Reason::NO_ERROR);
            match error.is_remote()
                && (passed_over || error.reason() == Some(Reason::REFUSED_STREAM))
            {
                true => Failure::OriginRefused,
                false => Failure::OriginAborted,
            }
        })?;
        if websocket && response.status().is_success() {
            *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        }
        Ok(response.map(client::body).into())
    }

    async fn send_http3(&mut self, request: &OriginRequest<'_>) -> Result<Response, Failure> {
        let slot = self.slot.take().ok_or(Failure::OriginRefused)?;
        let (send_stream, mut reply) = slot.request(&request.head);
        self.upload = Some(request.upload.spawn_send(send_stream));
        loop {
            let head = reply.head().await?;
            if !head.status.is_informational() {
                return Ok(Response::from_parts(head, reply.into_body()));
            }
            request.relay_interim(head);
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.connection.streams.update(|open| open - 1);
        self.connection.last_used.set(Some(Instant::now()));
        self.connection.permit.notify_capacity();
    }
}

/// Moves `Host` into `:authority` (RFC 9113 §8.3.1).
fn with_authority(request: &RequestHead, scheme: &Scheme) -> Result<http::Request<()>, Failure> {
    let mut head = request.clone().into_http(());
    let host = head.headers_mut().remove(http::header::HOST);
    let mut target = std::mem::take(head.uri_mut()).into_parts();
    target.scheme = Some(scheme.clone());
    target.authority = host.and_then(|host| Authority::try_from(host.as_bytes()).ok());
    *head.uri_mut() =
        Uri::from_parts(target).map_err(|_| Failure::Malformed("the request has no host"))?;
    Ok(head)
}

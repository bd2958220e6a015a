//! Serves one HTTP/1.1 connection, and the WebSocket that it may become.

mod bodies;
mod socket;

use std::cell::Cell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use http::header::{
    CONNECTION, HOST, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderValue, Method, StatusCode, Version};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use menshen_exchange::headers::{list_contains, list_items};
use menshen_exchange::{
    Body, BodyTimeout, Caller, ConnectionInfo, ErrorFormat, Failure, Head, Request, RequestContext,
    Response,
};
use menshen_net::tcp::{Io, SocketControl};
use menshen_net::tunnel;
use tokio::io::AsyncWriteExt;
use tokio::sync::oneshot;
use tokio::time::timeout;

use self::bodies::ResponseBody;
use self::socket::{BusyGuard, ConnectionPhase, ConnectionState, Http1Socket};
use super::Listener;
use super::respond::send_response_body;

/// hyper's read and write buffers each stop growing here.
const BUFFER: usize = 256 << 10;
/// How long an unread upload is discarded before the close. Closing with unread bytes sends a
/// reset, which can destroy the response before the client has read it (RFC 9112 §9.6).
const LINGER: Duration = Duration::from_secs(2);

struct Connection {
    listener: Rc<Listener>,
    peer: SocketAddr,
    state: Rc<ConnectionState>,
    control: Rc<SocketControl>,
    connection_info: Rc<ConnectionInfo>,
    /// The latest request's context.
    context: Cell<Option<Rc<RequestContext>>>,
    /// Whether the client would take a close as the end of the response.
    is_http10: Cell<bool>,
    /// For an accepted WebSocket: the body to send, and the channel for the client's body.
    tunnel: Cell<Option<(Body, oneshot::Sender<Body>)>>,
}

pub async fn serve(listener: Rc<Listener>, io: Io, peer: SocketAddr, control: Rc<SocketControl>) {
    let limits = &listener.limits;
    let socket = Http1Socket::new(io, control.throughput.clone(), limits);
    let connection = Rc::new(Connection {
        listener: listener.clone(),
        peer,
        state: socket.state.clone(),
        connection_info: control.clone().connection_info(),
        control,
        context: Cell::default(),
        is_http10: false.into(),
        tunnel: None.into(),
    });
    let service = service_fn(|request| {
        let busy = BusyGuard::new(&connection.state);
        Box::pin(
            connection
                .clone()
                .exchange(request, busy)
                .map(Ok::<_, Infallible>),
        )
    });
    let mut hyper = Builder::new()
        .max_header_size(limits.head_size)
        .max_headers(limits.head_fields)
        .max_buf_size(BUFFER)
        .header_read_timeout(None)
        .serve_connection(TokioIo::new(socket), service);

    let mut draining = pin!(listener.connections.draining.cancelled().fuse());
    let served = poll_fn(|cx| {
        if draining.as_mut().poll(cx).is_ready() {
            match listener.connections.is_graceful() {
                true => connection.state.start_drain(),
                false => Pin::new(&mut hyper).graceful_shutdown(),
            }
        }
        hyper.poll_without_shutdown(cx)
    });
    let served = served.await;
    let context = connection.context.take();
    if let Some(context) = &context {
        context
            .client_stalled
            .set(connection.control.reset_on_close.get());
    }
    let phase = connection.state.phase.get();
    let hyper::server::conn::http1::Parts { io, read_buf, .. } = hyper.into_parts();
    let mut io = io.into_inner().io;

    let unread = match (served, phase) {
        (Ok(()), _) => match connection.tunnel.take() {
            Some((download, upload)) => {
                let (body, mut sink) = tunnel::split(io, &read_buf, Failure::ClientAborted);
                drop((read_buf, upload.send(body)));
                if let Some(context) = &context {
                    let _ = send_response_body(
                        &mut sink,
                        download,
                        BodyTimeout::new(limits.write_timeout),
                        context,
                    )
                    .await;
                }
                return;
            }
            None => connection.state.uploading.get() || !read_buf.is_empty(),
        },
        (Err(error), _) if error.is_parse() => true,
        // Closing without TLS close_notify shows that the response is incomplete.
        (Err(error), _) if error.is_user() => {
            return connection
                .control
                .reset_on_close
                .set(connection.is_http10.get());
        }
        (Err(_), ConnectionPhase::Head(since)) if since.elapsed() >= limits.head_timeout => {
            let _ = io.write_all(&head_timeout_response(&listener).await).await;
            true
        }
        (Err(_), _) => false,
    };
    if io.shutdown().await.is_ok() && unread {
        let _ = timeout(LINGER, tokio::io::copy(&mut io, &mut tokio::io::sink())).await;
    }
}

async fn head_timeout_response(listener: &Listener) -> Vec<u8> {
    let refusal = error_and_close(&Failure::HeadTimeout(listener.limits.head_timeout));
    let (head, body) = listener.finalize_response(refusal, false).into_parts();
    let body = body.collect().await.unwrap_or_default().to_bytes();
    [&socket::encode_head(&Head::from_parts(head, ()))[..], &body].concat()
}

/// After these failures the start of the next request is uncertain, so the connection closes.
fn error_and_close(failure: &Failure) -> Response {
    let mut response = ErrorFormat::Http.render(failure);
    response
        .headers_mut()
        .insert(CONNECTION, HeaderValue::from_static("close"));
    response
}

impl Connection {
    async fn exchange(
        self: Rc<Self>,
        request: http::Request<Incoming>,
        busy: BusyGuard,
    ) -> http::Response<ResponseBody> {
        self.is_http10.set(request.version() == Version::HTTP_10);
        let is_head = request.method() == Method::HEAD;
        let request = request.map(|incoming| bodies::upload(incoming, &self.state));
        let mut response = match self.validate(&request) {
            Err(failure) => error_and_close(&failure),
            Ok(()) if is_websocket(&request) => Box::pin(self.open_websocket(request)).await,
            Ok(()) => self.handle(request, false).await,
        };
        let is_last = self.state.draining.get() && !response.status().is_informational();
        // The rest of an upload may never be read.
        if is_last || self.state.uploading.get() {
            response
                .headers_mut()
                .insert(CONNECTION, HeaderValue::from_static("close"));
        }
        *response.version_mut() = Version::HTTP_11;
        let response = self.listener.finalize_response(response, is_head);
        self.control.body_timeout.replace(BodyTimeout::for_response(
            response.body(),
            &self.listener.limits,
        ));
        response.map(|body| ResponseBody::new(body, busy))
    }

    /// RFC 9112 §3.2 and §6.1.
    fn validate(&self, request: &Request) -> Result<(), Failure> {
        let headers = request.headers();
        if !self.is_http10.get() && !headers.contains_key(HOST) {
            Err(Failure::Malformed("the request has no Host"))
        } else if !headers.contains_key(TRANSFER_ENCODING) {
            Ok(())
        } else if self.state.head_had_length() {
            Err(Failure::Malformed(
                "the request has both Content-Length and Transfer-Encoding",
            ))
        } else if list_items(headers, TRANSFER_ENCODING).count() > 1 {
            Err(Failure::Unsupported(
                "the only transfer coding understood is chunked, applied once",
            ))
        } else {
            Ok(())
        }
    }

    async fn handle(&self, request: Request, websocket: bool) -> Response {
        let mut caller = Caller::new(self.peer, self.listener.tls.is_some());
        (caller.websocket, caller.connection) = (websocket, Some(self.connection_info.clone()));
        self.context.set(Some(caller.context.clone()));
        let mut handling = self.listener.handler.handle(request, &caller);
        let response = poll_fn(|cx| {
            let response = handling.as_mut().poll(cx);
            for head in caller.take_interim() {
                // hyper sends the 100 itself, when the body is first read.
                if head.status() != StatusCode::CONTINUE && !self.is_http10.get() {
                    self.state.queue_interim(&head);
                }
            }
            response
        });
        let response = response.await;
        poll_fn(|_| {
            if self.state.has_interim() {
                Poll::Pending
            } else {
                Poll::Ready(())
            }
        })
        .await;
        response
    }

    async fn open_websocket(&self, mut request: Request) -> Response {
        let key = request.headers_mut().remove(SEC_WEBSOCKET_KEY);
        let Some(accept) = key.and_then(|key| tunnel::accept_key(key.as_bytes())) else {
            return error_and_close(&Failure::Malformed(
                "the WebSocket request has no Sec-WebSocket-Key",
            ));
        };
        let (upload, opened) = oneshot::channel();
        let frames = opened
            .into_stream()
            .flat_map(|body| BodyStream::new(body.unwrap_or_default()));
        *request.body_mut() = Body::new(StreamBody::new(frames));

        let mut response = self.handle(request, true).await;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            tunnel::add_upgrade_headers(response.headers_mut());
            response.headers_mut().insert(SEC_WEBSOCKET_ACCEPT, accept);
            self.tunnel
                .set(Some((std::mem::take(response.body_mut()), upload)));
        }
        response
    }
}

/// RFC 6455 §4.2.1. Any other upgrade is ignored, as RFC 9110 §7.8 allows.
fn is_websocket(request: &Request) -> bool {
    list_contains(request.headers(), UPGRADE, "websocket")
        && list_contains(request.headers(), CONNECTION, "upgrade")
        && request.method() == Method::GET
        && request.version() == Version::HTTP_11
        && http_body::Body::is_end_stream(request.body())
}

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
use menshen_exchange::headers::{items, lists};
use menshen_exchange::{
    Body, Caller, Dialect, Failure, Head, Link, Pace, Request, Response, Trail,
};
use menshen_net::tcp::{Control, Io};
use menshen_net::tunnel;
use tokio::io::AsyncWriteExt;
use tokio::sync::oneshot;
use tokio::time::timeout;

use self::bodies::Download;
use self::socket::{Busy, Phase, State, Wire};
use super::Listener;
use super::respond::deliver;

/// hyper's read and write buffers each stop growing here.
const BUFFER: usize = 256 << 10;
/// How long an unread upload is discarded before the close. Closing with unread bytes sends a
/// reset, which can destroy the response before the client has read it (RFC 9112 §9.6).
const LINGER: Duration = Duration::from_secs(2);

struct Connection {
    listener: Rc<Listener>,
    peer: SocketAddr,
    state: Rc<State>,
    control: Rc<Control>,
    link: Rc<Link>,
    /// The latest request's context.
    trail: Cell<Option<Rc<Trail>>>,
    /// Whether the client would take a close as the end of the response.
    is_http10: Cell<bool>,
    /// For an accepted WebSocket: the body to send, and the channel for the client's body.
    tunnel: Cell<Option<(Body, oneshot::Sender<Body>)>>,
}

pub async fn serve(listener: Rc<Listener>, io: Io, peer: SocketAddr, control: Rc<Control>) {
    let limits = &listener.limits;
    let wire = Wire::new(io, control.throughput.clone(), limits);
    let connection = Rc::new(Connection {
        listener: listener.clone(),
        peer,
        state: wire.state.clone(),
        link: control.clone().link(),
        control,
        trail: Cell::default(),
        is_http10: false.into(),
        tunnel: None.into(),
    });
    let service = service_fn(|request| {
        let busy = Busy::new(&connection.state);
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
        .serve_connection(TokioIo::new(wire), service);

    let mut draining = pin!(listener.connections.draining.cancelled().fuse());
    let served = poll_fn(|cx| {
        if draining.as_mut().poll(cx).is_ready() {
            match listener.connections.is_gentle() {
                true => connection.state.part_gently(),
                false => Pin::new(&mut hyper).graceful_shutdown(),
            }
        }
        hyper.poll_without_shutdown(cx)
    });
    let served = served.await;
    let trail = connection.trail.take();
    if let Some(trail) = &trail {
        trail.stalled.set(connection.control.reset.get());
    }
    let phase = connection.state.phase.get();
    let hyper::server::conn::http1::Parts { io, read_buf, .. } = hyper.into_parts();
    let mut io = io.into_inner().io;

    let unread = match (served, phase) {
        (Ok(()), _) => match connection.tunnel.take() {
            Some((download, upload)) => {
                let (body, mut sink) = tunnel::split(io, &read_buf, Failure::ClientAborted);
                drop((read_buf, upload.send(body)));
                if let Some(trail) = &trail {
                    let _ =
                        deliver(&mut sink, download, Pace::new(limits.write_timeout), trail).await;
                }
                return;
            }
            None => connection.state.uploading.get() || !read_buf.is_empty(),
        },
        (Err(error), _) if error.is_parse() => true,
        // Closing without TLS close_notify shows that the response is incomplete.
        (Err(error), _) if error.is_user() => {
            return connection.control.reset.set(connection.is_http10.get());
        }
        (Err(_), Phase::Head(since)) if since.elapsed() >= limits.head_timeout => {
            let _ = io.write_all(&head_timed_out(&listener).await).await;
            true
        }
        (Err(_), _) => false,
    };
    if io.shutdown().await.is_ok() && unread {
        let _ = timeout(LINGER, tokio::io::copy(&mut io, &mut tokio::io::sink())).await;
    }
}

async fn head_timed_out(listener: &Listener) -> Vec<u8> {
    let refusal = refuse(&Failure::HeadTimeout(listener.limits.head_timeout));
    let (head, body) = listener.complete(refusal, false).into_parts();
    let body = body.collect().await.unwrap_or_default().to_bytes();
    [&socket::encode_head(&Head::from_parts(head, ()))[..], &body].concat()
}

/// After these failures the start of the next request is uncertain, so the connection closes.
fn refuse(failure: &Failure) -> Response {
    let mut response = Dialect::Http.render(failure);
    response
        .headers_mut()
        .insert(CONNECTION, HeaderValue::from_static("close"));
    response
}

impl Connection {
    async fn exchange(
        self: Rc<Self>,
        request: http::Request<Incoming>,
        busy: Busy,
    ) -> http::Response<Download> {
        self.is_http10.set(request.version() == Version::HTTP_10);
        let is_head = request.method() == Method::HEAD;
        let request = request.map(|incoming| bodies::upload(incoming, &self.state));
        let mut response = match self.check(&request) {
            Err(failure) => refuse(&failure),
            Ok(()) if is_websocket(&request) => Box::pin(self.open_websocket(request)).await,
            Ok(()) => self.handle(request, false).await,
        };
        let is_last = self.state.parting.get() && !response.status().is_informational();
        // The rest of an upload may never be read.
        if is_last || self.state.uploading.get() {
            response
                .headers_mut()
                .insert(CONNECTION, HeaderValue::from_static("close"));
        }
        *response.version_mut() = Version::HTTP_11;
        let response = self.listener.complete(response, is_head);
        self.control
            .pace
            .replace(Pace::of_response(response.body(), &self.listener.limits));
        response.map(|body| Download::new(body, busy))
    }

    /// RFC 9112 §3.2 and §6.1.
    fn check(&self, request: &Request) -> Result<(), Failure> {
        let headers = request.headers();
        if !self.is_http10.get() && !headers.contains_key(HOST) {
            Err(Failure::Malformed("the request has no Host"))
        } else if !headers.contains_key(TRANSFER_ENCODING) {
            Ok(())
        } else if self.state.head_had_length() {
            Err(Failure::Malformed(
                "the request has both Content-Length and Transfer-Encoding",
            ))
        } else if items(headers, TRANSFER_ENCODING).count() > 1 {
            Err(Failure::Unsupported(
                "the only transfer coding understood is chunked, applied once",
            ))
        } else {
            Ok(())
        }
    }

    async fn handle(&self, request: Request, websocket: bool) -> Response {
        let mut caller = Caller::new(self.peer, self.listener.tls.is_some());
        (caller.websocket, caller.link) = (websocket, Some(self.link.clone()));
        self.trail.set(Some(caller.trail.clone()));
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
            return refuse(&Failure::Malformed(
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
            tunnel::add_upgrade_fields(response.headers_mut());
            response.headers_mut().insert(SEC_WEBSOCKET_ACCEPT, accept);
            self.tunnel
                .set(Some((std::mem::take(response.body_mut()), upload)));
        }
        response
    }
}

/// RFC 6455 §4.2.1. Any other upgrade is ignored, as RFC 9110 §7.8 allows.
fn is_websocket(request: &Request) -> bool {
    lists(request.headers(), UPGRADE, "websocket")
        && lists(request.headers(), CONNECTION, "upgrade")
        && request.method() == Method::GET
        && request.version() == Version::HTTP_11
        && http_body::Body::is_end_stream(request.body())
}

//! Serves one HTTP/2 connection. It uses the h2 crate directly, because hyper's server can neither
//! send interim responses nor report that one stream's write is blocked.

mod header_timeout;
mod write_batch;

use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use h2::ext::Protocol;
use h2::server::{Builder, SendResponse};
use h2::{Reason, RecvStream};
use http::{Method, StatusCode};
use menshen_exchange::{Caller, Closed, ConnectionInfo, Failure, Head, SendError, Throughput};
use menshen_net::http2;
use menshen_net::http2::{SEND_BUFFER, Sender};
use menshen_net::tcp::Io;
use tokio::time::timeout;

use self::header_timeout::HeaderTimeout;
use self::write_batch::WriteBatch;
use super::Listener;
use super::respond::{Responder, poll_or_spawn, validate_request};
use super::session::{OpenStream, Session, SessionEvent};

const STREAM_WINDOW: u32 = 1 << 20;

pub async fn serve(
    listener: Rc<Listener>,
    io: Io,
    peer: SocketAddr,
    connection_info: Rc<ConnectionInfo>,
) {
    let (limits, batch) = (&listener.limits, WriteBatch::new(io));
    let handshake = Builder::new()
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(limits.connection_window(STREAM_WINDOW))
        .max_send_buffer_size(SEND_BUFFER)
        .max_concurrent_streams(limits.streams as u32)
        .max_header_list_size(limits.field_section_size() as u32)
        .max_pending_accept_reset_streams(limits.resets_per_minute.max(limits.streams))
        .enable_connect_protocol()
        .handshake::<_, Bytes>(HeaderTimeout::new(batch.clone(), limits.head_timeout));
    let Ok(Ok(mut connection)) = Box::pin(timeout(limits.head_timeout, handshake)).await else {
        return;
    };
    let mut session = Session::new(limits, listener.connections.draining.clone());
    let mut flooded = false;
    poll_fn(|cx| {
        while !flooded
            && let Poll::Ready(event) =
                session.poll_event(cx, false, listener.connections.is_graceful())
        {
            if session.take_flood() {
                listener.connections.reset_floods.increment();
            }
            match event {
                SessionEvent::GoAway => connection.graceful_shutdown(),
                // The last bytes of a response may still be on their way out.
                SessionEvent::Close if connection.has_streams() => {}
                SessionEvent::Close => return Poll::Ready(()),
                SessionEvent::Flooded => {
                    connection.abrupt_shutdown(Reason::ENHANCE_YOUR_CALM);
                    flooded = true;
                }
            }
        }
        while let Poll::Ready(accepted) = connection.poll_accept(cx) {
            let Some(Ok((request, mut respond))) = accepted else {
                return Poll::Ready(());
            };
            if session.refuses_streams() {
                respond.send_reset(Reason::REFUSED_STREAM);
                session.open_stream().count_reset();
                continue;
            }
            poll_or_spawn(stream(
                listener.clone(),
                (peer, connection_info.clone()),
                Box::new(request),
                respond,
                session.open_stream(),
            ));
        }
        match batch.poll_send(cx) {
            Poll::Ready(Err(_)) => Poll::Ready(()),
            _ => Poll::Pending,
        }
    })
    .await;
    let _ = poll_fn(|cx| batch.poll_send(cx)).await;
}

async fn stream(
    listener: Rc<Listener>,
    (peer, connection_info): (SocketAddr, Rc<ConnectionInfo>),
    request: Box<http::Request<RecvStream>>,
    mut respond: SendResponse<Bytes>,
    open: OpenStream,
) {
    let Some(mut request) =
        validate_request(request.map(|stream| http2::body(stream, Failure::ClientAborted)))
    else {
        respond.send_reset(Reason::PROTOCOL_ERROR);
        return open.count_reset();
    };
    let mut caller = Caller::new(peer, listener.tls.is_some());
    let throughput = connection_info.throughput.clone();
    caller.connection = Some(connection_info);
    // RFC 8441 §5.
    let protocol = request.extensions_mut().remove::<Protocol>();
    caller.websocket = protocol.is_some_and(|name| name.as_str().eq_ignore_ascii_case("websocket"));
    if caller.websocket {
        *request.method_mut() = Method::GET;
    }
    let responder = Http2Responder {
        respond,
        throughput,
        websocket: caller.websocket,
    };
    let context = caller.context.clone();
    if let Err(SendError::Cancelled) = listener.respond(request, caller, responder).await {
        open.count_cancel(&context);
    }
}

struct Http2Responder {
    respond: SendResponse<Bytes>,
    throughput: Rc<Throughput>,
    websocket: bool,
}

impl Responder for Http2Responder {
    type Sink = Sender;

    fn send_interim(&mut self, head: Head) -> Result<(), Closed> {
        self.respond.send_informational(head).map_err(|_| Closed)
    }

    fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.respond.poll_reset(cx).map(drop)
    }

    fn send_head(mut self, mut head: Head, last: bool) -> Result<Sender, Closed> {
        if self.websocket && head.status() == StatusCode::SWITCHING_PROTOCOLS {
            *head.status_mut() = StatusCode::OK;
        } else if self.websocket && head.status().is_success() {
            // This client would mistake an ordinary 2xx for an accepted WebSocket.
            *head.status_mut() = StatusCode::BAD_GATEWAY;
        }
        let stream = self.respond.send_response(head, last).map_err(|_| Closed)?;
        let mut sender = Sender::new(stream, last, Reason::INTERNAL_ERROR);
        sender.throughput = Some(self.throughput);
        Ok(sender)
    }
}

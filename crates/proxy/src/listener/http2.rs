//! Serves one HTTP/2 connection.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::HeaderMap;
use http_body::Body as _;
use menshen_exchange::{
    Body, Caller, Closed, ConnectionInfo, Failure, Flushed, Head, Priority, SendError, Sink,
};
use menshen_net::http2::{Code, IncomingRequest, SendStream, Server};
use menshen_net::tcp::{self, Io, SocketControl};

use super::Listener;
use super::respond::{Responder, connect_status, enforce_length};
use super::session::{OpenStream, Session, SessionEvent};
use super::stream_set::StreamSet;

pub async fn serve(listener: Rc<Listener>, io: Io, peer: SocketAddr, control: Rc<SocketControl>) {
    let (connection_info, connections) = (control.clone().connection_info(), &listener.connections);
    let mut server = Server::new(io, control, &listener.limits);
    let mut session = Session::new(&listener.limits, connections.draining.clone());
    let mut streams = StreamSet::new();
    poll_fn(|cx| {
        let received = server.receive(cx);
        (0..server.receiver.take_resets()).for_each(|_| session.open_stream().count_reset());
        while received.is_ok()
            && let Some(mut incoming) = server.receiver.accept()
        {
            if session.refuses_streams() {
                incoming.responder.reset_code = Code::RefusedStream;
                session.open_stream().count_reset();
                continue;
            }
            streams.push(serve_stream(
                &listener,
                (peer, &connection_info),
                incoming,
                session.open_stream(),
            ));
        }
        if session.take_flood() {
            connections.reset_floods.increment();
        }
        if received.is_err() {
            return Poll::Ready(());
        }
        streams.poll(cx);
        while let Poll::Ready(event) = session.poll_event(cx, false, connections.is_graceful()) {
            match event {
                SessionEvent::GoAway => server.warn_of_shutdown(),
                SessionEvent::Close => server.go_away(Code::NoError),
                SessionEvent::Flooded => {
                    connections.reset_floods.add(session.take_flood().into());
                    server.go_away(Code::EnhanceYourCalm);
                    return Poll::Ready(());
                }
            }
        }
        let is_over = matches!(server.poll_send(cx), Poll::Ready(Err(Closed)))
            || server.is_closing() && !server.has_streams();
        if is_over {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    })
    .await;
    drop(streams);
    Box::pin(async move {
        if let Some(io) = server.finish().await {
            tcp::close_gently(io).await;
        }
    })
    .await;
}

async fn serve_stream(
    listener: &Listener,
    (peer, connection_info): (SocketAddr, &Rc<ConnectionInfo>),
    mut incoming: IncomingRequest,
    open: OpenStream,
) {
    let mut responder = Http2Responder {
        stream: &mut incoming.responder,
        is_websocket: incoming.is_websocket,
    };
    let Some(request) = &mut incoming.request else {
        listener
            .refuse(
                &Failure::HeadTooLarge(listener.limits.head_size),
                &mut responder,
            )
            .await;
        return open.count_reset();
    };
    if enforce_length(request).is_none() {
        responder.stream.reset_code = Code::ProtocolError;
        return open.count_reset();
    }
    let mut caller = Caller::new(peer, listener.tls.is_some());
    (caller.connection, caller.websocket) = (Some(connection_info.clone()), incoming.is_websocket);
    if let Err(SendError::Cancelled) = listener.respond(request, &caller, &mut responder).await {
        // A lost connection drops this future instead.
        caller.context.on_reset();
        open.count_cancel(&caller.context);
    }
}

struct Http2Responder<'a> {
    stream: &'a mut SendStream,
    is_websocket: bool,
}

impl Responder for Http2Responder<'_> {
    fn is_cancelled(&mut self) -> bool {
        self.stream.is_reset()
    }

    fn send_interim(&mut self, head: Head) -> Result<(), Closed> {
        self.stream
            .push_head(Some(head.status), &head.headers, false)
    }

    fn send_head(
        &mut self,
        head: &mut Head,
        body: &Body,
        priority: Priority,
    ) -> Result<(), Closed> {
        let status = connect_status(head.status, self.is_websocket);
        self.stream.priority = priority;
        self.stream
            .push_head(Some(status), &head.headers, body.is_end_stream())
    }
}

impl Sink for Http2Responder<'_> {
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        data: &mut Bytes,
        last: bool,
    ) -> Poll<Result<(), Closed>> {
        self.stream.poll_write(cx, data, last)
    }

    fn end(&mut self, trailers: Option<HeaderMap>) -> Result<(), Closed> {
        self.stream.end(trailers)
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<Flushed, Closed>> {
        self.stream.poll_flush(cx)
    }

    fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.stream.poll_closed(cx)
    }
}

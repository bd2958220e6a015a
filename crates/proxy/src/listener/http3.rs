//! Serves one HTTP/3 connection.

use std::future::poll_fn;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use http_body::Body as _;
use menshen_exchange::{
    Body, Caller, Closed, ConnectionInfo, Failure, Head, Priority, SendError, Sink,
};
use menshen_net::http3::{IncomingRequest, Rejection, SendStream, Server};
use menshen_net::quic::{Connection, Handle};
use menshen_net::tls;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Listener;
use super::respond::{Responder, connect_status, enforce_length};
use super::session::{OpenStream, Session, SessionEvent};
use super::stream_set::StreamSet;

/// What a connection's streams share.
struct Shared {
    listener: Rc<Listener>,
    connection: Rc<dyn Handle>,
    connection_info: Rc<ConnectionInfo>,
    /// Cancelled when the handshake has ended.
    established: CancellationToken,
}

pub async fn serve(listener: Rc<Listener>, connection: Connection) {
    let limits = &listener.limits;
    let start = Server::start(connection, limits.field_section_size());
    let Ok(Some(mut server)) = Box::pin(timeout(limits.head_timeout, start)).await else {
        return;
    };
    let mut session = Session::new(limits, listener.connections.draining.clone());
    let handle = server.connection.clone();
    let shared = Shared {
        listener: listener.clone(),
        connection: handle.clone(),
        connection_info: ConnectionInfo::new(Rc::default(), move || handle.sample()),
        established: CancellationToken::new(),
    };
    let serving = async {
        let mut streams = StreamSet::new();
        let serve_stream = |incoming, open| shared.serve_stream(incoming, open);
        poll_fn(|cx| {
            shared.poll_serve(cx, (&mut server, &mut session), &mut streams, serve_stream)
        })
        .await;
        drop(streams);
        let delivered = poll_fn(|cx| {
            // New streams are refused.
            match server.poll_accept(cx).is_ready() || server.poll_ended(cx).is_ready() {
                true => Poll::Ready(()),
                false => shared.connection.poll_delivered(cx),
            }
        });
        let _ = Box::pin(timeout(limits.write_timeout, delivered)).await;
    };
    // The kernel closes TCP connections at exit, but a QUIC connection must be closed by us.
    listener
        .connections
        .force_close
        .run_until_cancelled(serving)
        .await;
}

impl Shared {
    fn poll_serve<F: Future<Output = ()>>(
        &self,
        cx: &mut Context<'_>,
        (server, session): (&mut Server, &mut Session),
        streams: &mut StreamSet<F>,
        serve_stream: impl Fn(IncomingRequest, OpenStream) -> F,
    ) -> Poll<()> {
        let should_retire = self.connection.poll_migration_limit(cx).is_ready();
        if !self.established.is_cancelled() && self.connection.poll_established(cx).is_ready() {
            tls::set_client_chain(&self.connection_info, self.connection.client_chain());
            self.established.cancel();
        }
        loop {
            if session.refuses_streams() {
                server.go_away();
            }
            while let Poll::Ready(accepted) = server.poll_accept(cx) {
                let Some(accepted) = accepted else {
                    return Poll::Ready(());
                };
                streams.push(serve_stream(accepted, session.open_stream()));
            }
            if streams.poll(cx) {
                server.acknowledge_heads();
            }
            if server.poll_ended(cx).is_ready() {
                return Poll::Ready(());
            }
            let graceful = self.listener.connections.is_graceful();
            let event = ready!(session.poll_event(cx, should_retire, graceful));
            if session.take_flood() {
                self.listener.connections.reset_floods.increment();
            }
            match event {
                SessionEvent::GoAway if graceful => server.warn_of_shutdown(),
                SessionEvent::GoAway => server.go_away(),
                SessionEvent::Close => {
                    server.go_away();
                    return Poll::Ready(());
                }
                SessionEvent::Flooded => {
                    Server::refuse(&*self.connection);
                    return Poll::Ready(());
                }
            }
        }
    }

    async fn serve_stream(&self, mut incoming: IncomingRequest, open: OpenStream) {
        let limits = &self.listener.limits;
        let mut request = match incoming.read_head(limits.head_timeout).await {
            Ok(request) => request,
            Err(rejection) => {
                let failure = match rejection {
                    Rejection::Reset(_) => return open.count_reset(),
                    Rejection::TooLarge => Failure::HeadTooLarge(limits.head_size),
                    Rejection::TooSlow => Failure::HeadTimeout(limits.head_timeout),
                };
                self.listener.refuse(&failure, &mut incoming.send).await;
                return open.count_reset();
            }
        };
        if enforce_length(&mut request).is_none() {
            incoming.send.reject();
            return open.count_reset();
        }
        // Early data comes from a resumed session, whose certificate is known already.
        if incoming.is_early {
            tls::set_client_chain(&self.connection_info, self.connection.client_chain());
        }
        let mut peer = self.connection.peer();
        // A PROXY-protocol balancer cannot strip the client's headers, and over QUIC it cannot name
        // the client either, so its address must not be trusted here.
        if self.listener.proxy_protocol && self.listener.handler.trusts(peer.ip().to_canonical()) {
            peer.set_ip(Ipv4Addr::UNSPECIFIED.into());
        }
        let mut caller = Caller::new(peer, true);
        (caller.early_data, caller.connection) = (
            incoming.is_early.then(|| self.established.clone()),
            Some(self.connection_info.clone()),
        );
        caller.websocket = incoming.send.is_websocket;
        incoming.send.throughput = Some(self.connection_info.throughput.clone());

        if let Err(SendError::Cancelled) = self
            .listener
            .respond(&mut request, &caller, &mut incoming.send)
            .await
        {
            // A lost connection drops this future instead.
            caller.context.on_reset();
            open.count_cancel(&caller.context);
        }
    }
}

impl Responder for SendStream {
    fn is_cancelled(&mut self) -> bool {
        self.poll_closed(&mut Context::from_waker(Waker::noop()))
            .is_ready()
    }

    fn send_interim(&mut self, head: Head) -> Result<(), Closed> {
        self.push_head(head.status, &head.headers);
        Ok(())
    }

    fn send_head(
        &mut self,
        head: &mut Head,
        body: &Body,
        priority: Priority,
    ) -> Result<(), Closed> {
        (self.body_length, self.priority) = (body.size_hint().exact(), priority);
        self.push_head(
            connect_status(head.status, self.is_websocket),
            &head.headers,
        );
        Ok(())
    }
}

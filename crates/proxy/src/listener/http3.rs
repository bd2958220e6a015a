//! Serves one HTTP/3 connection.

use std::future::poll_fn;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use menshen_exchange::{Caller, Closed, ConnectionInfo, Head, SendError, Sink};
use menshen_net::http3::{IncomingRequest, SendStream, Server};
use menshen_net::quic::{Connection, Handle};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Listener;
use super::respond::{Responder, poll_or_spawn, validate_request};
use super::session::{OpenStream, Session, SessionEvent};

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
    let shared = Rc::new(Shared {
        listener: listener.clone(),
        connection: handle.clone(),
        connection_info: ConnectionInfo::new(Rc::default(), move || handle.sample()),
        established: CancellationToken::new(),
    });
    let serving = async {
        poll_fn(|cx| shared.poll_serve(cx, &mut server, &mut session)).await;
        let delivered = poll_fn(|cx| {
            // New streams are refused.
            match server.poll_accept(cx) {
                Poll::Ready(_) => Poll::Ready(()),
                Poll::Pending => shared.connection.poll_delivered(cx),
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
    fn poll_serve(
        self: &Rc<Self>,
        cx: &mut Context<'_>,
        server: &mut Server,
        session: &mut Session,
    ) -> Poll<()> {
        let should_retire = self.connection.poll_migration_limit(cx).is_ready();
        if !self.established.is_cancelled() && self.connection.poll_established(cx).is_ready() {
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
                poll_or_spawn(
                    self.clone()
                        .serve_stream(Box::new(accepted), session.open_stream()),
                );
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

    async fn serve_stream(self: Rc<Self>, accepted: Box<IncomingRequest>, open: OpenStream) {
        let early = accepted.is_early();
        let Some((request, mut send_stream)) =
            accepted.read_head(self.listener.limits.head_timeout).await
        else {
            return open.count_reset();
        };
        let Some(request) = validate_request(request) else {
            send_stream.reject();
            return open.count_reset();
        };
        if self.listener.client_certificates && self.connection_info.certificate.get().is_none() {
            (self.connection_info.certificate).set(self.connection.client_certificate());
        }
        let mut peer = self.connection.peer();
        // A PROXY-protocol balancer cannot strip the client's headers, and over QUIC it cannot name
        // the client either, so its address must not be trusted here.
        if self.listener.proxy_protocol && self.listener.handler.trusts(peer.ip().to_canonical()) {
            peer.set_ip(Ipv4Addr::UNSPECIFIED.into());
        }
        let mut caller = Caller::new(peer, true);
        (caller.early_data, caller.connection) = (
            early.then(|| self.established.clone()),
            Some(self.connection_info.clone()),
        );
        send_stream.throughput = Some(self.connection_info.throughput.clone());
        let context = caller.context.clone();
        if let Err(SendError::Cancelled) = self.listener.respond(request, caller, send_stream).await
        {
            open.count_cancel(&context);
        }
    }
}

impl Responder for SendStream {
    type Sink = Self;

    fn send_interim(&mut self, head: Head) -> Result<(), Closed> {
        self.push_head(&head);
        Ok(())
    }

    fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self.poll_flush(cx) {
            Poll::Ready(Err(Closed)) => Poll::Ready(()),
            _ => Sink::poll_closed(self, cx),
        }
    }

    fn send_head(mut self, head: Head, _: bool) -> Result<Self, Closed> {
        self.push_head(&head);
        Ok(self)
    }
}

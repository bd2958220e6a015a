//! Serves one HTTP/3 connection.

use std::future::poll_fn;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use menshen_exchange::{Caller, Closed, Cut, Head, Link, Sink};
use menshen_net::http3::{Accepted, Outbox, Server};
use menshen_net::quic::{Connection, Handle};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Listener;
use super::respond::{Responder, begin, well_formed};
use super::session::{OpenStream, Session, Turn};

/// What a connection's streams share.
struct Shared {
    listener: Rc<Listener>,
    connection: Rc<dyn Handle>,
    link: Rc<Link>,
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
        link: Link::new(Rc::default(), move || handle.link()),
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
    listener.connections.cut.run_until_cancelled(serving).await;
}

impl Shared {
    fn poll_serve(
        self: &Rc<Self>,
        cx: &mut Context<'_>,
        server: &mut Server,
        session: &mut Session,
    ) -> Poll<()> {
        let worn_out = self.connection.poll_worn_out(cx).is_ready();
        if !self.established.is_cancelled() && self.connection.poll_established(cx).is_ready() {
            self.established.cancel();
        }
        loop {
            if session.is_shut() {
                server.go_away();
            }
            while let Poll::Ready(accepted) = server.poll_accept(cx) {
                let Some(accepted) = accepted else {
                    return Poll::Ready(());
                };
                begin(
                    self.clone()
                        .stream(Box::new(accepted), session.open_stream()),
                );
            }
            let gentle = self.listener.connections.is_gentle();
            let turn = ready!(session.poll_turn(cx, worn_out, gentle));
            if session.take_flood() {
                self.listener.connections.reset_floods.increment();
            }
            match turn {
                Turn::GoAway if gentle => server.give_notice(),
                Turn::GoAway => server.go_away(),
                Turn::Close => {
                    server.go_away();
                    return Poll::Ready(());
                }
                Turn::Flooded => {
                    Server::refuse(&*self.connection);
                    return Poll::Ready(());
                }
            }
        }
    }

    async fn stream(self: Rc<Self>, accepted: Box<Accepted>, open: OpenStream) {
        let early = accepted.is_early();
        let Some((request, mut outbox)) =
            accepted.read_head(self.listener.limits.head_timeout).await
        else {
            return open.count_reset();
        };
        let Some(request) = well_formed(request) else {
            outbox.reject();
            return open.count_reset();
        };
        if self.listener.client_certificates && self.link.certificate.get().is_none() {
            (self.link.certificate).set(self.connection.client_certificate());
        }
        let mut peer = self.connection.peer();
        // A PROXY-protocol balancer cannot strip the client's headers, and over QUIC it cannot name
        // the client either, so its address must not be trusted here.
        if self.listener.proxy_protocol && self.listener.handler.trusts(peer.ip().to_canonical()) {
            peer.set_ip(Ipv4Addr::UNSPECIFIED.into());
        }
        let mut caller = Caller::new(peer, true);
        (caller.early, caller.link) = (
            early.then(|| self.established.clone()),
            Some(self.link.clone()),
        );
        outbox.throughput = Some(self.link.throughput.clone());
        let trail = caller.trail.clone();
        if let Err(Cut::Cancelled) = self.listener.answer(request, caller, outbox).await {
            open.count_cancel(&trail);
        }
    }
}

impl Responder for Outbox {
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

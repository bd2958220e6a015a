//! Serves one HTTP/3 connection.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use tokio::time::timeout;

use super::Listener;
use super::answer::{Responder, begin, well_formed};
use super::session::{OpenStream, Session, Turn};
use crate::exchange::{Caller, Closed, Cut, Head, Link, Sink};
use crate::net::http3::{Accepted, Outbox, Server};
use crate::net::quic::{Connection, Handle};

/// What a connection's streams share.
struct Shared {
    listener: Rc<Listener>,
    connection: Rc<dyn Handle>,
    link: Rc<Link>,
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
        link: Link::new(move || handle.link()),
    });
    let serving = async {
        poll_fn(|cx| shared.poll_serve(cx, &mut server, &mut session)).await;
        let delivered = poll_fn(|cx| {
            // Whatever still comes is refused.
            match server.poll_accept(cx) {
                Poll::Ready(_) => Poll::Ready(()),
                Poll::Pending => shared.connection.poll_delivered(cx),
            }
        });
        let _ = Box::pin(timeout(limits.write_timeout, delivered)).await;
    };
    // The kernel closes a TCP connection when the process ends. Nobody would close this one.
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
        loop {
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
            match ready!(session.poll_turn(cx, worn_out, gentle)) {
                Turn::GoAway if gentle => server.give_notice(),
                Turn::GoAway => server.go_away(),
                Turn::Close => {
                    server.go_away();
                    return Poll::Ready(());
                }
                Turn::Flooded => {
                    self.listener.connections.reset_floods.increment();
                    Server::refuse(&*self.connection);
                    return Poll::Ready(());
                }
            }
        }
    }

    async fn stream(self: Rc<Self>, accepted: Box<Accepted>, open: OpenStream) {
        let early = accepted.is_early();
        let Some((request, outbox)) = accepted.read_head(self.listener.limits.head_timeout).await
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
        let mut caller = Caller::new(self.connection.peer(), true);
        (caller.early, caller.link) = (early, Some(self.link.clone()));
        if let Err(Cut::Cancelled) = self.listener.answer(request, caller, outbox).await {
            open.count_reset();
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

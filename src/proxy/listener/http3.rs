//! Serves one HTTP/3 connection.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};

use tokio::task::spawn_local;
use tokio::time::timeout;

use super::Listener;
use super::answer::{Responder, well_formed};
use super::session::{OpenStream, Session, Turn};
use crate::exchange::{Caller, Closed, Cut, Head, Sink};
use crate::net::http3::{self, Accepted, Outbox, Server, field_section_limit};
use crate::net::quic::{Connection, Handle};

pub async fn serve(listener: Rc<Listener>, connection: Connection) {
    let limits = &listener.limits;
    let start = Server::start(connection, field_section_limit(limits));
    let Ok(Some(mut server)) = Box::pin(timeout(limits.head_timeout, start)).await else {
        return;
    };
    let mut session = Session::new(limits, listener.connections.draining.clone());
    let serving = poll_fn(|cx| {
        let worn_out = server.connection.poll_worn_out(cx).is_ready();
        while let Poll::Ready(accepted) = server.poll_accept(cx) {
            let Some(accepted) = accepted else {
                return Poll::Ready(());
            };
            let connection = server.connection.clone();
            spawn_local(stream(
                listener.clone(),
                connection,
                Box::new(accepted),
                session.open_stream(),
            ));
        }
        while let Poll::Ready(turn) = session.poll_turn(cx, worn_out) {
            match turn {
                Turn::GoAway => server.go_away(),
                Turn::Close => return Poll::Ready(()),
                Turn::Flooded => {
                    listener.connections.reset_floods.increment();
                    Server::refuse(&*server.connection);
                    return Poll::Ready(());
                }
            }
        }
        Poll::Pending
    });
    // The kernel closes a TCP connection when the process ends. Nobody would close this one.
    listener.connections.cut.run_until_cancelled(serving).await;
}

async fn stream(
    listener: Rc<Listener>,
    connection: Rc<dyn Handle>,
    accepted: Box<Accepted>,
    open: OpenStream,
) {
    let early = accepted.is_early();
    let Some((request, responder)) =
        Box::pin(accepted.read_head(listener.limits.head_timeout)).await
    else {
        return open.count_reset();
    };
    let Some(request) = well_formed(request) else {
        responder.reject();
        return open.count_reset();
    };
    let mut caller = Caller::new(connection.peer(), true);
    caller.early = early;
    let answered = listener.answer(request, caller, responder).await;
    // Looking is what counts a move that happened in the middle of the response.
    connection.peer();
    match answered {
        // Closing a QUIC connection discards what is unacknowledged, so the stream stays open till then.
        Ok(mut outbox) => drop(
            timeout(
                listener.limits.write_timeout,
                poll_fn(|cx| outbox.poll_closed(cx)),
            )
            .await,
        ),
        Err(Cut::Cancelled) => open.count_reset(),
        Err(_) => {}
    }
}

impl Responder for http3::Responder {
    type Sink = Outbox;

    fn send_interim(&mut self, head: Head) -> Result<(), Closed> {
        self.queue(head)
    }

    fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self.outbox.poll_flush(cx) {
            Poll::Ready(Err(Closed)) => Poll::Ready(()),
            _ => self.outbox.poll_closed(cx),
        }
    }

    fn send_head(mut self, head: Head, _: bool) -> Result<Outbox, Closed> {
        self.queue(head)?;
        Ok(self.outbox)
    }
}

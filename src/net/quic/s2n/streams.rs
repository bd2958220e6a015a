//! An s2n-quic connection and its streams behind our QUIC traits.

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::{self, StreamExt};
use s2n_quic::application;
use s2n_quic::stream::{Error, ReceiveStream, SendStream};

use super::events::Watchers;
use crate::exchange::Closed;
use crate::net::quic::{Broken, Connection, Handle, RecvHalf, Rx, SendHalf, Tx};

/// `None` if the connection has closed already.
pub(super) fn adapt(mut connection: s2n_quic::Connection) -> Option<Connection> {
    connection.keep_alive(true).ok()?;
    let peer = connection.remote_addr().ok()?.into();
    let (handle, acceptor) = connection.split();
    let (mut two_way, mut one_way) = acceptor.split();
    let two_way = stream::poll_fn(move |cx| {
        two_way
            .poll_accept_bidirectional_stream(cx)
            .map(|accepted| {
                let (recv, send) = accepted.ok()??.split();
                Some((Sender::boxed(send), Box::new(recv) as Rx))
            })
    });
    let one_way = stream::poll_fn(move |cx| {
        let accepted = one_way.poll_accept_receive_stream(cx);
        accepted.map(|accepted| Some(Box::new(accepted.ok()??) as Rx))
    });
    Some(Connection {
        two_way: two_way.boxed_local(),
        one_way: one_way.boxed_local(),
        handle: Rc::new(S2nHandle { handle, peer }),
    })
}

fn code(code: u64) -> application::Error {
    application::Error::new(code).unwrap_or(application::Error::UNKNOWN)
}

struct S2nHandle {
    handle: s2n_quic::connection::Handle,
    /// The last address known, for after the connection has closed.
    peer: Cell<SocketAddr>,
}

impl Handle for S2nHandle {
    fn open_one_way(&self) -> LocalBoxFuture<'static, Result<Tx, Closed>> {
        let mut handle = self.handle.clone();
        Box::pin(async move {
            handle
                .open_send_stream()
                .await
                .map(Sender::boxed)
                .map_err(|_| Closed)
        })
    }

    fn close(&self, error: u64) {
        self.handle.close(code(error));
    }

    fn peer(&self) -> SocketAddr {
        self.peer
            .set(self.handle.remote_addr().unwrap_or(self.peer.get()));
        self.peer.get()
    }

    fn poll_worn_out(&self, cx: &mut Context<'_>) -> Poll<()> {
        let worn_out = self
            .handle
            .clone()
            .query_event_context_mut(|watchers: &mut Watchers| {
                watchers.connection = Some(cx.waker().clone());
                watchers.worn_out
            });
        match worn_out {
            Ok(true) => Poll::Ready(()),
            _ => Poll::Pending,
        }
    }
}

struct Sender {
    stream: SendStream,
    finished: bool,
    watching: bool,
}

impl Sender {
    fn boxed(stream: SendStream) -> Tx {
        Box::new(Self {
            stream,
            finished: false,
            watching: false,
        })
    }

    /// Whether the connection is still there to be asked.
    fn with_watchers(&self, change: impl FnOnce(&mut Watchers)) -> bool {
        self.stream
            .connection()
            .clone()
            .query_event_context_mut(change)
            .is_ok()
    }
}

impl SendHalf for Sender {
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        chunks: &mut [Bytes],
    ) -> Poll<Result<usize, Closed>> {
        self.stream
            .poll_send_vectored(chunks, cx)
            .map_err(|_| Closed)
    }

    fn finish(&mut self) {
        self.finished = true;
        let _ = self.stream.finish();
    }

    fn reset(&mut self, error: u64) {
        let _ = self.stream.reset(code(error));
    }

    fn poll_done(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.finished {
            return self.stream.poll_close(cx).map(drop);
        }
        // A stream wakes its writer only while its buffer is full, so a quiet one needs the event.
        let id = self.stream.id();
        self.watching = self.with_watchers(|watchers| {
            watchers.streams.insert(id, cx.waker().clone());
        });
        match !self.watching
            || self.stream.poll_send_ready(cx).map(|ready| ready.is_err()) == Poll::Ready(true)
        {
            true => Poll::Ready(()),
            false => Poll::Pending,
        }
    }

    fn id(&self) -> u64 {
        self.stream.id()
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        if self.watching {
            let id = self.stream.id();
            self.with_watchers(|watchers| drop(watchers.streams.remove(&id)));
        }
    }
}

impl RecvHalf for ReceiveStream {
    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Broken>> {
        self.poll_receive(cx).map_err(|error| match error {
            Error::StreamReset { error, .. } => Broken::Reset(error.into()),
            _ => Broken::ConnectionLost,
        })
    }

    fn stop(&mut self, error: u64) {
        let _ = self.stop_sending(code(error));
    }

    fn is_early(&self) -> bool {
        false
    }

    fn id(&self) -> u64 {
        ReceiveStream::id(self)
    }
}

//! An s2n-quic connection and its streams behind our QUIC traits.

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use futures_util::stream;
use futures_util::stream::StreamExt;
use futures_util::task::AtomicWaker;
use menshen_exchange::{CertificateChain, Closed, ConnectionSample, Priority};
use s2n_quic::application;
use s2n_quic::stream::{Error, ReceiveStream, SendStream};

use super::events::EventContext;
use crate::quic::{Connection, Handle, RecvHalf, Rx, SendHalf, StreamError, Tx};

/// `None` if the connection has closed already.
pub(super) fn adapt(mut connection: s2n_quic::Connection) -> Option<Connection> {
    connection.keep_alive(true).ok()?;
    let peer = connection.remote_addr().ok()?.into();
    let (handle, acceptor) = connection.split();
    let (mut bidi_streams, mut uni_streams) = acceptor.split();
    let ack_tracker = AckTracker::default();
    let weak_tracker = Rc::downgrade(&ack_tracker);
    let bidi_streams = stream::poll_fn(move |cx| {
        bidi_streams
            .poll_accept_bidirectional_stream(cx)
            .map(|accepted| {
                let (recv, send) = accepted.ok()??.split();
                Some((
                    Sender::boxed(send, weak_tracker.clone()),
                    Box::new(recv) as Rx,
                ))
            })
    });
    let uni_streams = stream::poll_fn(move |cx| {
        let accepted = uni_streams.poll_accept_receive_stream(cx);
        accepted.map(|accepted| Some(Box::new(accepted.ok()??) as Rx))
    });
    Some(Connection {
        bidi_streams: bidi_streams.boxed_local(),
        uni_streams: uni_streams.boxed_local(),
        handle: Rc::new(S2nHandle {
            handle,
            peer,
            ack_tracker,
        }),
    })
}

fn code(code: u64) -> application::Error {
    application::Error::new(code).unwrap_or(application::Error::UNKNOWN)
}

struct S2nHandle {
    handle: s2n_quic::connection::Handle,
    /// The last validated address.
    peer: Cell<SocketAddr>,
    ack_tracker: AckTracker,
}

impl Handle for S2nHandle {
    fn open_uni(&self) -> LocalBoxFuture<'static, Result<Tx, Closed>> {
        let mut handle = self.handle.clone();
        Box::pin(async move {
            handle
                .open_send_stream()
                .await
                .map(|stream| Sender::boxed(stream, Weak::new()))
                .map_err(|_| Closed)
        })
    }

    /// s2n-quic has no priorities.
    fn update_priority(&self, _: u64, _: Priority) {}

    fn close(&self, error: u64) {
        self.handle.close(code(error));
    }

    fn poll_delivered(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.ack_tracker.register(cx.waker());
        match Rc::strong_count(&self.ack_tracker) {
            1 => Poll::Ready(()),
            _ => Poll::Pending,
        }
    }

    fn client_chain(&self) -> Option<Box<CertificateChain>> {
        let queried = (self.handle)
            .query_event_context(|context: &EventContext| CertificateChain::new(&context.chain));
        queried.ok()?
    }

    fn peer(&self) -> SocketAddr {
        let is_validated = || {
            (self.handle).query_event_context(|context: &EventContext| context.is_path_validated())
        };
        if let Ok(now) = self.handle.remote_addr()
            && now != self.peer.get()
            && is_validated().unwrap_or(false)
        {
            self.peer.set(now);
        }
        self.peer.get()
    }

    /// s2n-quic only yields connections whose handshake is complete.
    fn poll_established(&self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Ready(())
    }

    fn sample(&self) -> Option<ConnectionSample> {
        let link = self
            .handle
            .query_event_context(|context: &EventContext| context.sample);
        link.ok()
    }

    fn poll_migration_limit(&self, cx: &mut Context<'_>) -> Poll<()> {
        let near_path_limit =
            self.handle
                .clone()
                .query_event_context_mut(|context: &mut EventContext| {
                    context.connection_waker = Some(cx.waker().clone());
                    context.near_path_limit
                });
        match near_path_limit {
            Ok(true) => Poll::Ready(()),
            _ => Poll::Pending,
        }
    }
}

/// Each finished stream holds a reference until it is acknowledged, and then wakes this.
type AckTracker = Rc<AtomicWaker>;

struct Sender {
    id: u64,
    /// `None` once it is finished.
    stream: Option<SendStream>,
    ack_tracker: Weak<AtomicWaker>,
    watching: bool,
}

impl Sender {
    fn boxed(stream: SendStream, ack_tracker: Weak<AtomicWaker>) -> Tx {
        Box::new(Self {
            id: stream.id(),
            stream: Some(stream),
            ack_tracker,
            watching: false,
        })
    }

    /// Returns false if the connection is gone.
    fn with_event_context(&self, change: impl FnOnce(&mut EventContext)) -> bool {
        let connection = self
            .stream
            .as_ref()
            .map(|stream| stream.connection().clone());
        connection.is_some_and(|mut connection| connection.query_event_context_mut(change).is_ok())
    }

    fn stop_watching(&mut self) {
        if std::mem::take(&mut self.watching) {
            self.with_event_context(|context| drop(context.stream_wakers.remove(&self.id)));
        }
    }
}

impl SendHalf for Sender {
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        chunks: &mut [Bytes],
        _: Priority,
    ) -> Poll<Result<(), Closed>> {
        let stream = self.stream.as_mut().ok_or(Closed)?;
        stream
            .poll_send_vectored(chunks, cx)
            .map_ok(drop)
            .map_err(|_| Closed)
    }

    fn finish(&mut self) {
        self.stop_watching();
        let Some(mut stream) = self.stream.take() else {
            return;
        };
        let (_, ack_tracker) = (stream.finish(), self.ack_tracker.upgrade());
        tokio::task::spawn_local(async move {
            let _ = stream.close().await;
            ack_tracker.inspect(|waiter| waiter.wake());
        });
    }

    fn reset(&mut self, error: u64) {
        let _ = self.stream.as_mut().map(|stream| stream.reset(code(error)));
    }

    fn poll_stopped(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // A stream wakes its writer only while its buffer is full, so an idle one needs the event.
        if !cx.waker().will_wake(Waker::noop()) {
            self.watching = self.with_event_context(|context| {
                drop(context.stream_wakers.insert(self.id, cx.waker().clone()))
            });
            if !self.watching {
                return Poll::Ready(());
            }
        }
        match self
            .stream
            .as_mut()
            .map(|stream| stream.poll_send_ready(cx))
        {
            Some(Poll::Pending | Poll::Ready(Ok(_))) => Poll::Pending,
            _ => Poll::Ready(()),
        }
    }

    fn id(&self) -> u64 {
        self.id
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.stop_watching();
    }
}

impl RecvHalf for ReceiveStream {
    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, StreamError>> {
        self.poll_receive(cx).map_err(|error| match error {
            Error::StreamReset { error, .. } => StreamError::Reset(error.into()),
            _ => StreamError::ConnectionLost,
        })
    }

    fn stop(&mut self, error: u64) {
        let _ = self.stop_sending(code(error));
    }

    fn is_early(&self) -> bool {
        false
    }
}

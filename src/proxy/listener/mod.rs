//! Accepts clients' connections, and turns what each protocol carries into calls of one handler.

mod answer;
mod http1;
mod http2;
mod http3;
mod session;

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::LocalBoxStream;
use http::HeaderValue;
use proxy_config::Limits;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::exchange::Handler;
use crate::net::tcp::{ClientSocket, Io};
use crate::net::{quic, tls};
use crate::telemetry::log::Throttle;
use crate::telemetry::{CONNECTIONS_REFUSED, Counter, Metrics};

/// The rest after a failed accept, which nearly always means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// How HTTP/2 with prior knowledge begins (RFC 9113 §3.4).
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";

/// The connections of one thread, on all its listeners.
#[derive(Clone)]
pub struct Connections {
    open: TaskTracker,
    draining: CancellationToken,
    /// Cancelled when the drain has run out of time.
    cut: CancellationToken,
    over_limit: Counter,
    reset_floods: Counter,
}

impl Connections {
    pub fn new(metrics: &Metrics) -> Self {
        let refused = |limit| metrics.counter(CONNECTIONS_REFUSED, &[("limit", limit)]);
        Self {
            open: TaskTracker::new(),
            draining: CancellationToken::new(),
            cut: CancellationToken::new(),
            over_limit: refused("connections"),
            reset_floods: refused("resets_per_minute"),
        }
    }

    /// Stops accepting, asks every client to leave, and waits for the requests in progress.
    pub async fn drain(&self, patience: Duration) {
        self.draining.cancel();
        self.open.close();
        if timeout(patience, self.open.wait()).await.is_err() {
            tracing::warn!(
                connections = self.open.len(),
                "cut off after {patience:?} (limits.drain_timeout)"
            );
        }
        self.cut.cancel();
    }
}

/// One listener on one thread.
pub struct Listener {
    pub handler: Rc<dyn Handler>,
    pub limits: Limits,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    /// Tells clients where HTTP/3 is.
    pub alt_svc: Option<HeaderValue>,
    pub connections: Connections,
}

impl Listener {
    pub async fn serve_tcp(self: Rc<Self>, socket: TcpListener) {
        let (draining, log) = (&self.connections.draining, Throttle::default());
        while let Some(accepted) = draining.run_until_cancelled(socket.accept()).await {
            match accepted {
                Ok((stream, peer)) if self.has_room() => {
                    self.connections
                        .open
                        .spawn_local(self.clone().connection(stream, peer));
                }
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if log.allows() {
                        tracing::warn!("cannot accept a connection: {error}");
                    }
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    /// It runs on through a drain, because the connections in progress share its socket.
    pub async fn serve_quic(
        self: Rc<Self>,
        mut incoming: LocalBoxStream<'static, quic::Connection>,
    ) {
        while let Some(connection) = incoming.next().await {
            if self.connections.draining.is_cancelled() || !self.has_room() {
                crate::net::http3::Server::refuse(&*connection.handle);
            } else {
                self.connections
                    .open
                    .spawn_local(http3::serve(self.clone(), connection));
            }
        }
    }

    fn has_room(&self) -> bool {
        let room = self.connections.open.len() < self.limits.connections;
        if !room {
            self.connections.over_limit.increment();
        }
        room
    }

    async fn connection(self: Rc<Self>, stream: TcpStream, peer: SocketAddr) {
        let Ok((socket, control)) = ClientSocket::new(stream, &self.limits) else {
            return;
        };
        // Boxed, like the protocols below, so that the task is not as large as its largest stage.
        let handshake = Box::pin(timeout(self.limits.head_timeout, self.handshake(socket)));
        let Some(Ok(Ok((io, is_http2)))) = self
            .connections
            .draining
            .run_until_cancelled(handshake)
            .await
        else {
            return;
        };
        match is_http2 {
            true => Box::pin(http2::serve(self, io, peer)).await,
            false => Box::pin(http1::serve(self, io, peer, control)).await,
        }
    }

    /// The connection, and whether it speaks HTTP/2.
    async fn handshake(&self, mut socket: ClientSocket) -> io::Result<(Io, bool)> {
        let Some(config) = &self.tls else {
            let is_http2 = socket.starts_with(HTTP2_PREFACE).await?;
            return Ok((Box::new(socket), is_http2));
        };
        let stream = TlsAcceptor::from(config.clone()).accept(socket).await?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(tls::HTTP2);
        Ok((Box::new(stream), is_http2))
    }
}

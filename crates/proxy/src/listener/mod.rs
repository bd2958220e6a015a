//! Accepts client connections, and passes the requests of every HTTP version to one handler.

mod connections;
mod http1;
mod http2;
mod http3;
mod respond;
mod session;
mod stream_set;

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use menshen_exchange::{CertificateChain, Handler};
use menshen_net::tcp::{ClientSocket, Io, SocketControl};
use menshen_net::{quic, tls};
use menshen_runtime::log::Throttle;
use menshen_runtime::panic_guard::{AbortOnPanic, fail_point};
use proxy_config::Limits;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use self::connections::DRAIN_GRACE;
pub use self::connections::{Connections, DrainReason};

/// The pause after a failed accept, which nearly always means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// How HTTP/2 with prior knowledge begins (RFC 9113 §3.4).
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";
/// The type of a TLS connection's first record.
const TLS_HANDSHAKE: &[u8] = &[22];
const PLAIN_HTTP_REFUSAL: &[u8] =
    b"HTTP/1.1 400 Bad Request\r\ncontent-type: text/plain\r\nconnection: close\r\n\r\n\
    This port speaks TLS, so its URL needs https:// and not http://.\n";

/// One listener on one thread.
pub struct Listener {
    pub handler: Rc<dyn Handler>,
    pub limits: Limits,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    /// Tells clients where HTTP/3 is.
    pub alt_svc: Option<HeaderValue>,
    pub proxy_protocol: bool,
    pub connections: Connections,
    pub log: Throttle,
}

impl Listener {
    pub async fn serve_tcp(self: Rc<Self>, socket: TcpListener) {
        let _abort_on_panic = AbortOnPanic;
        let (draining, log) = (&self.connections.draining, &self.log);
        while let Some(accepted) = draining.run_until_cancelled(socket.accept()).await {
            fail_point("accept");
            match accepted {
                Ok((stream, peer)) if self.has_capacity() => {
                    self.connections
                        .spawn(self.clone().serve_connection(stream, peer));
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

    pub fn accept_quic(self: Rc<Self>, connection: quic::Connection) {
        // After a handover, only handshakes already in progress arrive, and only we can serve them.
        let is_closed = self.connections.draining.is_cancelled()
            && self.connections.drain_reason.get() != Some(DrainReason::HandOver);
        if is_closed || !self.has_capacity() {
            menshen_net::http3::Server::refuse(&*connection.handle);
        } else {
            self.connections
                .spawn(http3::serve(self.clone(), connection));
        }
    }

    fn has_capacity(&self) -> bool {
        let room = self.connections.thread_tasks.len() < self.limits.connections;
        if !room {
            self.connections.over_limit.increment();
        }
        room
    }

    async fn serve_connection(self: Rc<Self>, stream: TcpStream, mut peer: SocketAddr) {
        let Ok((socket, control)) = ClientSocket::new(stream, &self.limits) else {
            return;
        };
        // Boxed, like the protocols below, so that the task is not as large as its largest stage.
        let opened = Box::pin(async {
            let drained = async {
                self.connections.draining.cancelled().await;
                if self.connections.is_graceful() {
                    sleep(DRAIN_GRACE).await;
                }
            };
            let handshake = self.handshake(socket, &mut peer, &control);
            tokio::select! {
                biased;
                opened = timeout(self.limits.head_timeout, handshake) => opened.ok()?.ok(),
                () = drained => None,
            }
        });
        let Some((io, is_http2)) = opened.await else {
            return;
        };
        match is_http2 {
            true => Box::pin(http2::serve(self, io, peer, control)).await,
            false => Box::pin(http1::serve(self, io, peer, control)).await,
        }
    }

    /// Returns the stream and whether it is HTTP/2. A PROXY header's client replaces `peer`.
    async fn handshake(
        &self,
        mut socket: ClientSocket,
        peer: &mut SocketAddr,
        control: &SocketControl,
    ) -> io::Result<(Io, bool)> {
        if self.proxy_protocol && self.handler.trusts(peer.ip().to_canonical()) {
            let client = socket.read_proxy_header().await.inspect_err(|error| {
                if error.kind() == io::ErrorKind::InvalidData && self.log.allows() {
                    tracing::warn!("closed a connection from {peer}: {error} (proxy_protocol)");
                }
            })?;
            *peer = client.unwrap_or(*peer);
        }
        let Some(config) = &self.tls else {
            let is_http2 = socket.starts_with(HTTP2_PREFACE).await?;
            return Ok((Box::new(socket), is_http2));
        };
        if !socket.starts_with(TLS_HANDSHAKE).await? {
            socket.write_all(PLAIN_HTTP_REFUSAL).await?;
            menshen_net::tcp::close_gently(Box::new(socket)).await;
            return Err(io::ErrorKind::InvalidData.into());
        }
        let stream = TlsAcceptor::from(config.clone()).accept(socket).await?;
        let session = stream.get_ref().1;
        (control.chain).set(session.peer_certificates().and_then(CertificateChain::new));
        let is_http2 = session.alpn_protocol() == Some(tls::HTTP2);
        let stream = tls::BufferedTlsStream::new(stream, control.throughput.clone());
        Ok((Box::new(stream), is_http2))
    }
}

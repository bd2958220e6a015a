//! One connection to a node, over HTTP/3 or HTTP/2.

use std::cell::Cell;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use menshen_exchange::{Body, Failure};
use menshen_net::{dscp, h3_client, http2, tls, uplink};
use tokio::task::spawn_local;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use super::LinkSettings;
use super::paths::NetworkPath;

const WINDOW: u32 = 1 << 20;

pub struct Connection {
    transport: Transport,
    pub address: SocketAddr,
    pub path: Cell<NetworkPath>,
    pub handshake: Duration,
}

enum Transport {
    Http3(h3_client::Client),
    Http2 {
        sender: h2::client::SendRequest<Bytes>,
        task: AbortOnDropHandle<()>,
    },
}

impl Connection {
    /// The caller sets the timeout.
    pub async fn dial(
        address: SocketAddr,
        host: &str,
        path: NetworkPath,
        settings: &LinkSettings,
    ) -> Result<Self, Failure> {
        let (began, uplink) = (Instant::now(), settings.uplinks.get(path.uplink));
        let transport = if path.tcp {
            let socket = uplink::connect_tcp(address, uplink)
                .await
                .map_err(Failure::from_connect_error)?;
            let _ = (
                socket.set_nodelay(true),
                settings.dscp.map(|dscp| dscp::mark(&socket, dscp)),
            );
            let mut config = rustls::ClientConfig::clone(&settings.tls);
            config.alpn_protocols = vec![tls::HTTP2.into()];
            let name = host.to_owned().try_into().map_err(|_| Failure::Dns)?;
            let secured = TlsConnector::from(Arc::new(config))
                .connect(name, socket)
                .await;
            let socket = secured.map_err(|error| match error.kind() {
                std::io::ErrorKind::InvalidData => Failure::Tls {
                    cause: error.to_string(),
                },
                _ => Failure::from_connect_error(error),
            })?;
            let handshake = h2::client::Builder::new()
                .initial_window_size(WINDOW)
                .initial_connection_window_size(2 * WINDOW)
                .handshake(socket)
                .await;
            let (sender, connection) = handshake.map_err(|_| Failure::OriginAborted)?;
            Transport::Http2 {
                sender,
                task: AbortOnDropHandle::new(spawn_local(async { drop(connection.await) })),
            }
        } else {
            let socket = uplink::udp(address, uplink).map_err(Failure::from_connect_error)?;
            Transport::Http3(
                h3_client::Client::connect(
                    socket,
                    (address, host),
                    settings.tls.clone(),
                    settings.dscp,
                )
                .await?,
            )
        };
        Ok(Self {
            transport,
            address,
            path: path.into(),
            handshake: began.elapsed(),
        })
    }

    pub fn is_usable(&self) -> bool {
        match &self.transport {
            Transport::Http3(client) => client.is_usable(),
            Transport::Http2 { sender, task } => {
                let mut idle = std::task::Context::from_waker(std::task::Waker::noop());
                !task.is_finished()
                    && !matches!(
                        sender.clone().poll_ready(&mut idle),
                        std::task::Poll::Ready(Err(_))
                    )
            }
        }
    }

    /// Migrates a QUIC connection and its streams to a new socket. Returns false if it cannot.
    pub fn migrate(&self, path: NetworkPath, settings: &LinkSettings) -> bool {
        let (Transport::Http3(client), false) = (&self.transport, path.tcp) else {
            return false;
        };
        let moved = uplink::udp(self.address, settings.uplinks.get(path.uplink))
            .and_then(|socket| client.rebind(socket));
        moved.map(|()| self.path.set(path)).is_ok()
    }

    /// The response lasts only as long as the connection is held.
    pub async fn send(&self, head: http::Request<()>, body: Bytes) -> Result<http::Response<Body>> {
        let ended = "the node ended the exchange early";
        match &self.transport {
            Transport::Http3(client) => client.send(head, body).await.ok().context(ended),
            Transport::Http2 { sender, .. } => {
                let (response, mut stream) =
                    sender.clone().ready().await?.send_request(head, false)?;
                let _ = stream.send_data(body, true);
                Ok(response.await.context(ended)?.map(http2::client::body))
            }
        }
    }
}

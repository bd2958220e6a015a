//! One connection to a node, over HTTP/3 or HTTP/2.

use std::cell::Cell;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use menshen_exchange::{Failure, Response};
use menshen_net::{dscp, h3_client, http2, tls, uplink};
use tokio::task::spawn_local;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use super::LinkSettings;
use super::paths::Way;

const WINDOW: u32 = 1 << 20;

pub struct Connection {
    carrier: Carrier,
    pub address: SocketAddr,
    pub way: Cell<Way>,
    pub handshake: Duration,
}

enum Carrier {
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
        way: Way,
        with: &LinkSettings,
    ) -> Result<Self, Failure> {
        let (began, uplink) = (Instant::now(), with.uplinks.get(way.uplink));
        let carrier = if way.tcp {
            let socket = uplink::connect_tcp(address, uplink)
                .await
                .map_err(Failure::of_dialling)?;
            let _ = (
                socket.set_nodelay(true),
                with.dscp.map(|dscp| dscp::mark(&socket, dscp)),
            );
            let mut config = rustls::ClientConfig::clone(&with.tls);
            config.alpn_protocols = vec![tls::HTTP2.into()];
            let name = host.to_owned().try_into().map_err(|_| Failure::Dns)?;
            let secured = TlsConnector::from(Arc::new(config))
                .connect(name, socket)
                .await;
            let socket = secured.map_err(|error| match error.kind() {
                std::io::ErrorKind::InvalidData => Failure::Tls {
                    cause: error.to_string(),
                },
                _ => Failure::of_dialling(error),
            })?;
            let greeted = h2::client::Builder::new()
                .initial_window_size(WINDOW)
                .initial_connection_window_size(2 * WINDOW)
                .handshake(socket)
                .await;
            let (sender, connection) = greeted.map_err(|_| Failure::OriginAborted)?;
            Carrier::Http2 {
                sender,
                task: AbortOnDropHandle::new(spawn_local(async { drop(connection.await) })),
            }
        } else {
            let socket = uplink::udp(address, uplink).map_err(Failure::of_dialling)?;
            Carrier::Http3(h3_client::Client::connect(socket, (address, host), with.tls.clone(), with.dscp).await?)
        };
        Ok(Self {
            carrier,
            address,
            way: way.into(),
            handshake: began.elapsed(),
        })
    }

    pub fn is_usable(&self) -> bool {
        match &self.carrier {
            Carrier::Http3(client) => client.is_usable(),
            Carrier::Http2 { sender, task } => {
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
    pub fn migrate(&self, way: Way, with: &LinkSettings) -> bool {
        let (Carrier::Http3(client), false) = (&self.carrier, way.tcp) else {
            return false;
        };
        let moved = uplink::udp(self.address, with.uplinks.get(way.uplink))
            .and_then(|socket| client.rebind(socket));
        moved.map(|()| self.way.set(way)).is_ok()
    }

    /// The response lasts only as long as the connection is held.
    pub async fn send(&self, head: http::Request<()>, body: Bytes) -> Result<Response> {
        let ended = "the node ended the exchange early";
        match &self.carrier {
            Carrier::Http3(client) => client.send(head, body).await.ok().context(ended),
            Carrier::Http2 { sender, .. } => {
                let (response, mut stream) =
                    sender.clone().ready().await?.send_request(head, false)?;
                let _ = stream.send_data(body, true);
                Ok(response
                    .await
                    .context(ended)?
                    .map(|it| http2::body(it, Failure::OriginAborted)))
            }
        }
    }
}

//! Makes a new connection to an origin.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use proxy_config::{Origin, OriginProtocol};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::multiplexed::Transport;
use super::{Route, Trust};
use crate::exchange::Failure;
use crate::net::tcp::{self, Io};
use crate::net::{http3, race, tls};

pub struct Dialler {
    pub origin: Origin,
    pub route: Rc<Route>,
    /// For ordinary requests, and for WebSockets.
    tls: Option<[Arc<ClientConfig>; 2]>,
}

pub enum Dialled {
    Http1(Io),
    Multiplexed(Transport),
}

impl Dialler {
    pub fn new(origin: &Origin, route: Rc<Route>, trust: &Trust) -> Self {
        let offers: [&[&[u8]]; 2] = match route.settings.protocol {
            OriginProtocol::Auto => [&[tls::HTTP2, tls::HTTP1], &[tls::HTTP1]],
            OriginProtocol::H1 => [&[tls::HTTP1]; 2],
            OriginProtocol::H2 => [&[tls::HTTP2]; 2],
            OriginProtocol::H3 => [&[tls::HTTP3], &[tls::HTTP1]],
        };
        let configs =
            || offers.map(|protocols| tls::client(trust.roots(&route.settings), protocols));
        Self {
            origin: origin.clone(),
            tls: origin.tls.then(configs),
            route,
        }
    }

    /// Few servers take a WebSocket over HTTP/2, so it goes that way only where the route says so.
    pub fn may_multiplex(&self, websocket: bool) -> bool {
        match self.route.settings.protocol {
            OriginProtocol::H1 => false,
            OriginProtocol::H2 => true,
            OriginProtocol::H3 => !websocket,
            OriginProtocol::Auto => !websocket && self.origin.tls,
        }
    }

    /// The caller bounds the wait.
    pub async fn dial(&self, websocket: bool) -> Result<Dialled, Failure> {
        let (host, limits) = (&self.origin.host, &self.route.limits);
        let protocol = self.route.settings.protocol;
        let config = self
            .tls
            .as_ref()
            .map(|configs| configs[usize::from(websocket)].clone());
        if let Some(config) = config
            .as_ref()
            .filter(|_| protocol == OriginProtocol::H3 && !websocket)
        {
            let connect = |address| http3::Client::connect(address, host, config.clone(), limits);
            let client = race::first_to_connect(host, self.origin.port, connect).await?;
            return Ok(Dialled::Multiplexed(Transport::Http3(client)));
        }

        let stream =
            race::first_to_connect(host, self.origin.port, |address| self.connect_tcp(address))
                .await?;
        let (io, chose_http2): (Io, _) = match config {
            None => (Box::new(stream), false),
            Some(config) => {
                let failure = |error: &dyn ToString| Failure::Tls {
                    cause: error.to_string(),
                };
                let name = ServerName::try_from(host.clone()).map_err(|error| failure(&error))?;
                let stream = TlsConnector::from(config).connect(name, stream).await;
                let stream = stream.map_err(|error| failure(&error))?;
                let chose_http2 = stream.get_ref().1.alpn_protocol() == Some(tls::HTTP2);
                (Box::new(stream), chose_http2)
            }
        };
        Ok(match chose_http2 || protocol == OriginProtocol::H2 {
            true => Dialled::Multiplexed(Transport::http2(io).await?),
            false => Dialled::Http1(io),
        })
    }

    async fn connect_tcp(&self, address: SocketAddr) -> Result<TcpStream, Failure> {
        let unreachable = |error: std::io::Error| Failure::Unreachable(error.kind());
        let stream = TcpStream::connect(address).await.map_err(unreachable)?;
        tcp::tune(&stream, self.route.limits.keep_alive).map_err(unreachable)?;
        Ok(stream)
    }
}

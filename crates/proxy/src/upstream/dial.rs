//! Makes a new connection to an origin.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use menshen_exchange::Failure;
use menshen_net::http1::HEAD_SIZE;
use menshen_net::tcp::Io;
use menshen_net::{happy_eyeballs, http3, tcp, tls, uplink};
use proxy_config::{OriginProtocol, Uplink};
use rustls::pki_types::ServerName;
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;

use super::Target;
use super::monitor::FAILOVER_TIME;
use super::multiplexed::Transport;

pub struct Connector {
    target: Arc<Target>,
    uplink_index: usize,
    keep_alive: Duration,
}

/// What a request needs of its connection.
#[derive(Clone, Copy, PartialEq)]
pub enum RequiredProtocol {
    Any,
    /// For a WebSocket, or for connection-based authentication such as NTLM.
    Http1,
    /// A gRPC call.
    Http2,
}

pub enum Connected {
    Http1(Io, RawFd),
    Multiplexed(Transport),
}

impl Connector {
    pub fn new(target: Arc<Target>, uplink_index: usize, keep_alive: Duration) -> Self {
        Self {
            target,
            uplink_index,
            keep_alive,
        }
    }

    pub fn has_tls(&self) -> bool {
        self.target.tls.is_some()
    }

    pub fn uplink(&self) -> Option<&Uplink> {
        self.target.network_path.key.uplinks.get(self.uplink_index)
    }

    /// Few servers accept a WebSocket over HTTP/2, so that is used only if the route sets `h2`.
    pub fn may_multiplex(&self, required: RequiredProtocol) -> bool {
        match (self.target.protocol, required) {
            (OriginProtocol::H2, _) => true,
            (OriginProtocol::H1, _) | (_, RequiredProtocol::Http1) => false,
            (OriginProtocol::H3, _) | (_, RequiredProtocol::Http2) => true,
            (OriginProtocol::Auto, RequiredProtocol::Any) => self.has_tls(),
        }
    }

    /// The caller applies the timeout.
    pub async fn dial(&self, required: RequiredProtocol) -> Result<Connected, Failure> {
        let (connected, network_path) = (self.connect(required).await, &self.target.network_path);
        // The uplink may have just failed. Wait for the probes to notice and fail over.
        if let Err(Failure::Unreachable(kind)) = &connected
            && *kind != ErrorKind::ConnectionRefused
            && network_path.key.uplinks.len() > 1
            && !network_path.path_state.borrow().is_dead(self.uplink_index)
        {
            tokio::time::sleep(FAILOVER_TIME).await;
        }
        connected
    }

    async fn connect(&self, required: RequiredProtocol) -> Result<Connected, Failure> {
        if let Some(path) = &self.target.network_path.key.origin.socket {
            let stream = UnixStream::connect(path)
                .await
                .map_err(Failure::from_connect_error)?;
            let (descriptor, io): (_, Io) = (stream.as_raw_fd(), Box::new(stream));
            return Ok(match self.may_multiplex(required) {
                true => Connected::Multiplexed(Transport::http2(io, self.keep_alive).await?),
                false => Connected::Http1(io, descriptor),
            });
        }
        let (target, addresses) = (&self.target, self.addresses().await?);
        let (name, protocol) = (&target.server_name, target.protocol);
        let config = (target.tls.as_ref())
            .map(|configs| &configs[usize::from(required == RequiredProtocol::Http1)]);
        if let Some(config) =
            config.filter(|_| protocol == OriginProtocol::H3 && required != RequiredProtocol::Http1)
        {
            let connect = async |address| {
                http3::Client::connect(
                    address,
                    name,
                    config.clone(),
                    self.keep_alive,
                    self.uplink(),
                    HEAD_SIZE,
                )
                .await
            };
            let client = happy_eyeballs::first_to_connect(addresses, connect).await?;
            return Ok(Connected::Multiplexed(Transport::http3(
                client,
                self.keep_alive,
            )));
        }

        let stream =
            happy_eyeballs::first_to_connect(addresses, |address| self.connect_tcp(address))
                .await?;
        let descriptor = stream.as_raw_fd();
        let (io, chose_http2): (Io, _) = match config {
            None => (Box::new(stream), false),
            Some(config) => {
                let failure = |error: &dyn ToString| Failure::Tls {
                    cause: error.to_string(),
                };
                let name = ServerName::try_from(name.clone()).map_err(|error| failure(&error))?;
                let stream = TlsConnector::from(config.clone())
                    .connect(name, stream)
                    .await;
                let stream = stream.map_err(|error| failure(&with_advice(&error)))?;
                let chose_http2 = stream.get_ref().1.alpn_protocol() == Some(tls::HTTP2);
                (Box::new(stream), chose_http2)
            }
        };
        Ok(
            match chose_http2
                || protocol == OriginProtocol::H2
                || config.is_none() && self.may_multiplex(required)
            {
                true => Connected::Multiplexed(Transport::http2(io, self.keep_alive).await?),
                false => Connected::Http1(io, descriptor),
            },
        )
    }

    /// It waits only for a name's first lookup.
    async fn addresses(&self) -> Result<Vec<SocketAddr>, Failure> {
        let (network_path, mut updates) = (
            &self.target.network_path,
            self.target.network_path.path_state.subscribe(),
        );
        let path_state = updates
            .wait_for(|path_state| path_state.addresses.is_some())
            .await;
        let path_state = path_state.map_err(|_| Failure::Dns)?;
        let usable = (path_state.addresses.iter().flatten())
            .filter(|address| uplink::can_reach(self.uplink(), **address));
        Ok(usable
            .map(|ip| SocketAddr::new(*ip, network_path.key.origin.port))
            .collect())
    }

    async fn connect_tcp(&self, address: SocketAddr) -> Result<TcpStream, Failure> {
        let stream = uplink::connect_tcp(address, self.uplink()).await;
        let stream = stream.map_err(Failure::from_connect_error)?;
        tcp::set_options(&stream, self.keep_alive, 2).map_err(Failure::from_connect_error)?;
        Ok(stream)
    }
}

fn with_advice(error: &std::io::Error) -> String {
    use rustls::CertificateError::{BadSignature, Other, UnknownIssuer};
    use rustls::Error::{InvalidCertificate, InvalidMessage};
    match error.get_ref().and_then(|it| it.downcast_ref()) {
        Some(InvalidCertificate(UnknownIssuer | BadSignature | Other(_))) => format!(
            "its certificate is not trusted; name it or its authority in origin_ca, or for forward_auth in ca ({error})"
        ),
        Some(InvalidMessage(rustls::InvalidMessage::InvalidContentType)) => {
            "that port does not speak TLS, so its URL needs http://".to_owned()
        }
        _ => error.to_string(),
    }
}

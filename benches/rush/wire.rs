//! One gate's kept-alive connection: the real client's over HTTP/3, or a plain one over HTTP/2.

use std::net::Ipv4Addr;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Error, Result};
use bytes::Bytes;
use h2::client::SendRequest;
use http::HeaderValue;
use menshen_gate_client::{Attempt, Link, LinkSettings, NodeUrl, Reply};
use menshen_net::tls;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;

use crate::node::PORT;

/// The real client's timeout.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub enum Protocol {
    Http2,
    Http3,
}

pub enum Wire {
    Http2(SendRequest<Bytes>, NodeUrl, HeaderValue),
    Http3(Link),
}

impl Wire {
    pub async fn open(protocol: Protocol, to: Ipv4Addr, token: &str, ca: &Path) -> Result<Self> {
        let node: NodeUrl = format!("https://{to}:{PORT}").parse().map_err(Error::msg)?;
        let (authorization, roots) = (format!("Bearer {token}").parse()?, tls::roots(Some(ca))?);
        match protocol {
            Protocol::Http2 => {
                let socket = TcpStream::connect((to, PORT)).await?;
                socket.set_nodelay(true)?;
                let connector = TlsConnector::from(tls::client(roots, &[tls::HTTP2]));
                let stream = connector.connect(to.into(), socket).await?;
                let (sender, connection) = h2::client::handshake(stream).await?;
                tokio::task::spawn_local(connection);
                Ok(Self::Http2(sender, node, authorization))
            }
            Protocol::Http3 => {
                let settings = LinkSettings {
                    authorization: Some(authorization),
                    tls: tls::client(roots, &[tls::HTTP3]),
                    dscp: None,
                    uplinks: Vec::new(),
                    may_use_tcp: false,
                };
                let link = Link::new(node, settings);
                // On a lossy link the handshake may time out. The warm-up upload then reconnects.
                if link.connect().await.is_err() {
                    sleep(Duration::from_secs(2)).await;
                }
                Ok(Self::Http3(link))
            }
        }
    }

    pub async fn ask(&self, attempt: &Attempt) -> Result<Reply> {
        let (sender, node, authorization) = match self {
            Self::Http3(link) => return link.send_attempt(attempt).await,
            Self::Http2(sender, node, authorization) => (sender.clone(), node, authorization),
        };
        let exchange = async {
            let head = attempt.request_head(node, Some(authorization), SystemTime::now())?;
            let (response, mut upload) = sender.ready().await?.send_request(head, false)?;
            upload.send_data(attempt.body.clone(), true)?;
            let (mut response, mut body) = (response.await?, Vec::new());
            while let Some(data) = response.body_mut().data().await.transpose()? {
                response
                    .body_mut()
                    .flow_control()
                    .release_capacity(data.len())?;
                body.extend(data);
            }
            Ok(Reply {
                head: response.map(drop),
                body: serde_json::from_slice(&body).unwrap_or_default(),
            })
        };
        timeout(PATIENCE, exchange).await?
    }
}

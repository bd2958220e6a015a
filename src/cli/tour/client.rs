//! The tour's client: one HTTP/3 connection to the node.

use std::net::{Ipv4Addr, UdpSocket};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode};
use http_body_util::BodyExt;
use menshen_exchange::Body;
use menshen_net::h3_client::Client;
use menshen_net::tls;

use super::node::Node;
use super::origin::Headers;

const MAX_BODY: usize = 1 << 20;

pub struct TourClient(Client);

pub struct FullResponse {
    headers: HeaderMap,
    pub body: Bytes,
}

impl TourClient {
    pub async fn connect(node: &Node) -> Result<Self> {
        let tls = tls::client(tls::roots(Some(&node.ca))?, &[tls::HTTP3]);
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        let client = Client::connect(socket, (node.address, "localhost"), tls, None).await;
        Ok(Self(client.map_err(|_| {
            anyhow!("the node does not answer over HTTP/3")
        })?))
    }

    /// Returns once the response head arrives. The status must be 200.
    pub async fn open(&self, path: &str, headers: Headers<'_>) -> Result<Response<Body>> {
        let mut head = http::Request::get(format!("https://localhost{path}"));
        for (name, value) in headers {
            head = head.header(*name, *value);
        }
        let head = self.0.send(head.body(())?, Bytes::new()).await;
        let head = head.map_err(|_| anyhow!("the node did not answer {path}"))?;
        ensure!(
            head.status() == StatusCode::OK,
            "{path} got {}",
            head.status()
        );
        Ok(head)
    }

    pub async fn get(&self, path: &str, headers: Headers<'_>) -> Result<FullResponse> {
        let (head, body) = self.open(path, headers).await?.into_parts();
        let body = body.collect_up_to(MAX_BODY).await;
        Ok(FullResponse {
            headers: head.headers,
            body: body.map_err(|_| anyhow!("the body of {path} was cut off"))?,
        })
    }

    /// Rebinds to a new socket, as after a network change, and returns the new port.
    pub fn change_port(&self) -> Result<u16> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = socket.local_addr()?.port();
        self.0.rebind(socket)?;
        Ok(port)
    }
}

impl FullResponse {
    /// Empty if the header is missing.
    pub fn header(&self, name: &str) -> &str {
        let value = self.headers.get(name).and_then(|value| value.to_str().ok());
        value.unwrap_or_default()
    }

    /// The `ttl` in `Cache-Status`, if it reports a hit (RFC 9211).
    pub fn ttl_of_hit(&self) -> Option<i64> {
        let parts = || self.header("cache-status").split(';').map(str::trim);
        parts().find(|part| *part == "hit")?;
        parts().find_map(|part| part.strip_prefix("ttl=")?.parse().ok())
    }
}

/// Reads these bytes from a body that stays open.
pub async fn expect_text(body: &mut Body, text: &str) -> Result<()> {
    let mut received = Vec::new();
    while received.len() < text.len() {
        let frame = body.frame().await.and_then(Result::ok);
        let frame = frame.with_context(|| format!("the stream ended before {text:?}"))?;
        received.extend(frame.into_data().unwrap_or_default());
    }
    let received = String::from_utf8_lossy(&received);
    ensure!(received == text, "{received:?} came in place of {text:?}");
    Ok(())
}

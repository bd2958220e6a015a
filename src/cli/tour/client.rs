//! The tour's client: one HTTP/3 connection to the node.

use std::net::{Ipv4Addr, UdpSocket};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use menshen_exchange::{Body, Pace, Response, send_body};
use menshen_net::http3::Client;
use menshen_net::tls;
use proxy_config::Limits;

use super::node::Node;
use super::origin::Fields;

const MAX_BODY: usize = 1 << 20;

pub struct Visitor(Client);

/// A whole response.
pub struct Page {
    headers: HeaderMap,
    pub body: Bytes,
}

impl Visitor {
    pub async fn connect(node: &Node) -> Result<Self> {
        let tls = tls::client(tls::roots(Some(&node.ca))?, &[tls::HTTP3]);
        let Limits {
            keep_alive,
            head_size,
            ..
        } = Limits::default();
        let client = Client::connect(node.address, "localhost", tls, keep_alive, head_size).await;
        Ok(Self(client.map_err(|_| {
            anyhow!("the node does not answer over HTTP/3")
        })?))
    }

    /// Returns at the head, which must be a 200.
    pub async fn open(&self, path: &str, fields: Fields<'_>) -> Result<Response> {
        let mut head = http::Request::get(format!("https://localhost{path}"));
        for (name, value) in fields {
            head = head.header(*name, *value);
        }
        let (head, slot) = (head.body(())?, self.0.try_open());
        let opened = slot.map(|slot| slot.request(&head));
        let (mut outbox, mut reply) = opened.context("the connection has closed")?;
        let pace = Pace::new(Limits::default().write_timeout);
        // A request that did not arrive shows as an answer that does not.
        let _ = send_body(&mut outbox, Body::empty(), pace).await;

        let head = reply.head().await;
        let head = head.map_err(|_| anyhow!("the node did not answer {path}"))?;
        ensure!(
            head.status() == StatusCode::OK,
            "{path} got {}",
            head.status()
        );
        Ok(head.map(|()| reply.into_body()))
    }

    pub async fn get(&self, path: &str, fields: Fields<'_>) -> Result<Page> {
        let (head, body) = self.open(path, fields).await?.into_parts();
        let body = body.collect_up_to(MAX_BODY).await;
        Ok(Page {
            headers: head.headers,
            body: body.map_err(|_| anyhow!("the body of {path} was cut off"))?,
        })
    }

    /// Leaves its socket for a new one, as on a change of network, and returns the new port.
    pub fn change_port(&self) -> Result<u16> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = socket.local_addr()?.port();
        self.0.rebind(socket)?;
        Ok(port)
    }
}

impl Page {
    /// Empty if the field is missing.
    pub fn header(&self, name: &str) -> &str {
        let value = self.headers.get(name).and_then(|value| value.to_str().ok());
        value.unwrap_or_default()
    }

    /// The `ttl` of `Cache-Status`, if that tells of a hit (RFC 9211).
    pub fn ttl_of_hit(&self) -> Option<i64> {
        let parts = || self.header("cache-status").split(';').map(str::trim);
        parts().find(|part| *part == "hit")?;
        parts().find_map(|part| part.strip_prefix("ttl=")?.parse().ok())
    }
}

/// Reads these bytes from a body that stays open.
pub async fn expect(body: &mut Body, text: &str) -> Result<()> {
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

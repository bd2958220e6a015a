//! The program on a gate: it sends one attempt's frames to a node over HTTP/3.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderValue, StatusCode};
use proxy_config::{Limits, Origin};
use serde_json::Value;
use tokio::time::timeout;

use crate::exchange::{Failure, Pace, send_body};
use crate::net::http3::Client;
use crate::net::race;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// From the last byte of the frames.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER: usize = 64 << 10;

/// A node, and the path of its gates route.
#[derive(Debug, Clone)]
pub struct NodeUrl {
    origin: Origin,
    prefix: String,
}

impl FromStr for NodeUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || "write it like https://localhost:8443".to_owned();
        let rest = text.strip_prefix("https://").ok_or_else(invalid)?;
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let prefix = match path.trim_end_matches('/') {
            "" => "/v1/".to_owned(),
            path => format!("/{path}/"),
        };
        Ok(Self {
            origin: format!("https://{authority}")
                .parse()
                .map_err(|_| invalid())?,
            prefix,
        })
    }
}

impl fmt::Display for NodeUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.origin.fmt(f)
    }
}

/// The frames of one person at the gate. Every node is sent the same key, so that sending it
/// again records no second event.
pub struct Attempt {
    purpose: String,
    key: String,
    content_type: String,
    body: Bytes,
}

impl Attempt {
    pub fn new(purpose: &str, frames: Vec<Vec<u8>>) -> Self {
        let key = format!("{:032x}", fastrand::u128(..));
        let (content_type, body) = match <[_; 1]>::try_from(frames) {
            Ok([only]) => ("application/octet-stream".to_owned(), only),
            Err(frames) => (
                format!("multipart/form-data; boundary={key}"),
                multipart(&frames, &key),
            ),
        };
        Self {
            purpose: purpose.to_owned(),
            key,
            content_type,
            body: body.into(),
        }
    }
}

fn multipart(frames: &[Vec<u8>], boundary: &str) -> Vec<u8> {
    let mut body = Vec::new();
    for (index, frame) in frames.iter().enumerate() {
        let disposition = format!("form-data; name=\"image\"; filename=\"frame-{index}\"");
        body.extend(format!("--{boundary}\r\nContent-Disposition: {disposition}\r\n\r\n").bytes());
        body.extend(frame.iter().chain(b"\r\n"));
    }
    body.extend(format!("--{boundary}--\r\n").bytes());
    body
}

pub struct Gate {
    pub nodes: Vec<NodeUrl>,
    pub authorization: HeaderValue,
    pub tls: Arc<rustls::ClientConfig>,
}

impl Gate {
    /// Asks the nodes in turn, until one decides. A node that sheds the attempt is passed over, and
    /// its `fallback` stands if no other does better.
    pub async fn decide(&self, attempt: &Attempt) -> Result<Value> {
        let (mut shed, mut faults) = (None, Vec::new());
        for node in &self.nodes {
            match self.ask(node, attempt).await {
                Ok((status, answer)) if status.is_success() && answer["decision"].is_string() => {
                    return Ok(answer);
                }
                Ok((_, answer)) if answer["decision"] == "fallback" => shed = Some(answer),
                Ok((status, answer)) => {
                    faults.push(match (answer["detail"].as_str(), answer["code"].as_str()) {
                        (Some(detail), Some(code)) => format!("{node}: {detail} ({code})"),
                        _ => format!(
                            "{node} answered {status} with no decision; is {} its gates route?",
                            node.prefix
                        ),
                    })
                }
                Err(error) => faults.push(format!("{node}: {error:#}")),
            }
        }
        shed.ok_or_else(|| anyhow!(faults.join("; ")))
    }

    async fn ask(&self, node: &NodeUrl, attempt: &Attempt) -> Result<(StatusCode, Value)> {
        let client = self.connect(&node.origin).await?;
        let head = http::Request::post(format!(
            "{node}{}recognize?purpose={}",
            node.prefix, attempt.purpose
        ))
        .header(AUTHORIZATION, &self.authorization)
        .header(CONTENT_TYPE, &attempt.content_type)
        .header(CONTENT_LENGTH, attempt.body.len())
        .header("idempotency-key", &attempt.key)
        .body(())?;
        let opened = client
            .try_open()
            .and_then(|slot| client.request(slot, head).ok());
        let (mut outbox, mut reply) = opened.context("the node takes no requests")?;

        // A node that refuses the head stops reading, so a failed upload may still have an answer.
        let upload = async {
            let _ = send_body(
                &mut outbox,
                attempt.body.clone().into(),
                Pace::new(ANSWER_TIMEOUT),
            )
            .await;
            tokio::time::sleep(ANSWER_TIMEOUT).await;
        };
        let answer = async {
            let mut head = reply.head().await.ok()?;
            while head.status().is_informational() {
                head = reply.head().await.ok()?;
            }
            let body = reply.into_body().collect_up_to(MAX_ANSWER).await.ok()?;
            Some((
                head.status(),
                serde_json::from_slice(&body).unwrap_or_default(),
            ))
        };
        tokio::select! {
            answer = answer => answer.context("the node ended the exchange early"),
            () = upload => bail!("no answer within {ANSWER_TIMEOUT:?}"),
        }
    }

    async fn connect(&self, Origin { host, port, .. }: &Origin) -> Result<Client> {
        let limits = Limits::default();
        let connect = |address| Client::connect(address, host, self.tls.clone(), &limits);
        match timeout(
            CONNECT_TIMEOUT,
            race::first_to_connect(host, *port, connect),
        )
        .await
        {
            Ok(Ok(client)) => Ok(client),
            Ok(Err(Failure::Dns)) => {
                bail!("the name does not resolve; add it to DNS or to /etc/hosts")
            }
            Ok(Err(Failure::Tls { cause })) => bail!(
                "{cause}; --ca must be the node's ca.pem, and --node a name in its certificate"
            ),
            _ => bail!("no answer over HTTP/3; is the node running, and is UDP port {port} open?"),
        }
    }
}

//! Helpers that call the APIs as an operator, a gate and a subscriber.

use bytes::Bytes;
use http::Method;
use http_body_util::BodyExt;
use serde_json::{Value, json};

use super::photos::*;
use crate::harness::*;

pub async fn put(admin: &Client, path: &str, body: Value) -> Reply {
    admin.call(Method::PUT, path, full(body.to_string())).await
}

pub async fn delete(admin: &Client, path: &str) -> Reply {
    admin.call(Method::DELETE, path, empty()).await
}

pub async fn add_person(node: &Node, id: &str) {
    let person = json!({ "name": format!("Name of {id}"), "consent": true });
    let reply = put(&node.admin(), &format!("/v1/people/{id}"), person).await;
    assert_eq!(reply.status, 201, "{reply:?}");
}

pub async fn add_photo(node: &Node, id: &str, photo: Bytes) -> Reply {
    let path = format!("/v1/people/{id}/photos");
    node.admin().post(&path, photo).await
}

pub async fn enrol(node: &Node, id: &str, photo: Bytes) {
    add_person(node, id).await;
    let reply = add_photo(node, id, photo).await;
    assert_eq!(reply.status, 201, "{reply:?}");
}

pub async fn set_liveness(node: &Node, zone: &str, tier: &str) {
    let path = format!("/v1/zones/{zone}");
    let reply = put(&node.admin(), &path, json!({ "liveness": tier })).await;
    assert!(reply.status.is_success(), "{reply:?}");
}

/// Returns its token.
pub async fn add_gate(node: &Node, gate: Value) -> String {
    let reply = node.admin().post("/v1/gates", gate.to_string()).await;
    assert_eq!(reply.status, 201, "{reply:?}");
    reply.json()["token"].as_str().unwrap().to_owned()
}

/// Adds a gate, and returns a client with its token.
pub async fn new_gate(node: &Node, protocol: Protocol, gate: Value) -> Client {
    node.client(protocol).bearer(&add_gate(node, gate).await)
}

/// A node that has the admin API, and no gates route or models.
pub async fn admin_only() -> Node {
    let setup = Node::routing("origins = ['http://127.0.0.1:1']");
    setup.start().await
}

/// A node with liveness off, the gate "lobby", and "ann", with her first photo if it has models.
pub struct Building {
    pub node: Node,
    token: String,
    protocol: Protocol,
}

impl Building {
    pub async fn new(protocol: Protocol) -> Self {
        Self::with(Node::with_gates(), protocol).await
    }

    pub async fn synthetic(protocol: Protocol) -> Self {
        Self::with(Node::with_models(Models::Synthetic), protocol).await
    }

    pub async fn with(setup: NodeBuilder, protocol: Protocol) -> Self {
        let node = setup.start().await;
        set_liveness(&node, "default", "off").await;
        match node.models {
            Models::Real => enrol(&node, "ann", photo(ANN, 1)).await,
            Models::Synthetic => enrol(&node, "ann", drawing(ANN, 1)).await,
            Models::None => add_person(&node, "ann").await,
        }
        Self {
            token: add_gate(&node, json!({ "id": "lobby" })).await,
            node,
            protocol,
        }
    }

    /// On a new connection.
    pub fn gate(&self) -> Client {
        self.node.client(self.protocol).bearer(&self.token)
    }

    pub async fn another_gate(&self, gate: Value) -> Client {
        new_gate(&self.node, self.protocol, gate).await
    }
}

/// The files of the stored captures.
pub fn captures(node: &Node) -> Vec<std::path::PathBuf> {
    let files = std::fs::read_dir(node.path("data/captures"))
        .into_iter()
        .flatten();
    files.map(|file| file.unwrap().path()).collect()
}

pub async fn ask(gate: &Client, query: &str, body: impl Into<Bytes>) -> Reply {
    gate.post(&format!("/v1/recognize?{query}"), body).await
}

pub async fn recognize(gate: &Client, body: impl Into<Bytes>) -> Reply {
    gate.post("/v1/recognize", body).await
}

/// As in "allow ann" or "retry no_face".
pub fn gist(answer: &Value) -> String {
    let detail = answer["person"]["id"]
        .as_str()
        .or(answer["reason"].as_str());
    match (answer["decision"].as_str(), detail) {
        (Some(decision), Some(detail)) => format!("{decision} {detail}"),
        _ => panic!("not a decision: {answer}"),
    }
}

pub async fn decide(gate: &Client, body: impl Into<Bytes>) -> String {
    gist(&recognize(gate, body).await.json())
}

/// The gist of the answer to an attempt with this query.
pub async fn decide_with(gate: &Client, query: &str, body: impl Into<Bytes>) -> String {
    gist(&ask(gate, query, body).await.json())
}

/// The frames as a form, and a client that declares it.
pub fn form(gate: &Client, boundary: &str, frames: &[&Bytes]) -> (Client, Vec<u8>) {
    let mut body = Vec::new();
    for frame in frames {
        let head = "Content-Disposition: form-data; name=\"frame\"; filename=\"f.jpg\"";
        body.extend(format!("--{boundary}\r\n{head}\r\n\r\n").bytes());
        body.extend(frame.iter().chain(b"\r\n"));
    }
    body.extend(format!("--{boundary}--\r\n").bytes());
    let kind = format!("multipart/form-data; boundary={boundary}");
    (gate.with_header("content-type", &kind), body)
}

pub struct Subscription {
    body: Body,
    unread: Vec<u8>,
}

#[derive(Debug)]
pub struct Event {
    pub id: u64,
    pub kind: String,
    pub data: Value,
}

impl Subscription {
    /// An empty `last_id` subscribes from now.
    pub async fn open(client: &Client, query: &str, last_id: &str) -> Self {
        let client = client.with_header("last-event-id", last_id);
        let path = format!("/v1/events{query}");
        let response = client.open(Method::GET, &path, empty()).await.unwrap();
        assert_eq!(response.status(), 200);
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self {
            body: response.into_body(),
            unread: Vec::new(),
        }
    }

    /// The owner's subscription to every event from now on.
    pub async fn to(node: &Node) -> Self {
        Self::open(&node.admin(), "", "").await
    }

    pub async fn next(&mut self) -> Event {
        self.next_or_end().await.expect("the stream ended")
    }

    /// Returns `None` if the stream ends cleanly.
    pub async fn next_or_end(&mut self) -> Option<Event> {
        loop {
            let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") else {
                let frame = soon(self.body.frame()).await?.unwrap();
                self.unread.extend(frame.into_data().unwrap());
                continue;
            };
            let block = String::from_utf8(self.unread.drain(..end + 2).collect()).unwrap();
            let field = |name| block.lines().find_map(|line| line.strip_prefix(name));
            if let Some(data) = field("data: ") {
                return Some(Event {
                    id: field("id: ").unwrap().parse().unwrap(),
                    kind: field("event: ").unwrap().to_owned(),
                    data: serde_json::from_str(data).unwrap(),
                });
            }
        }
    }
}

/// Every event so far. One more attempt marks where they end.
pub async fn journal(building: &Building) -> Vec<Value> {
    let marker = recognize(&building.gate(), scene(&[])).await.json();
    let mut events = Subscription::open(&building.node.admin(), "", "0").await;
    let mut all = Vec::new();
    loop {
        match events.next().await.data {
            event if event["trace_id"] == marker["trace_id"] => return all,
            event => all.push(event),
        }
    }
}

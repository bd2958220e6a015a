//! A provider's events, and a client that reads them and can lose its connection.

use http_body_util::BodyExt;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::*;

pub const CHAT: &str = "/v1/chat/completions";
pub const SSE: &str = "text/event-stream";
pub const JSON: (&str, &str) = ("content-type", "application/json");

pub fn prompt(model: &str) -> String {
    let messages = json!([{ "role": "user", "content": "a private question" }]);
    json!({ "model": model, "stream": true, "max_tokens": 50, "messages": messages }).to_string()
}

pub fn event(data: Value) -> String {
    format!("data: {data}\n\n")
}

pub fn token(text: &str) -> String {
    event(json!({ "choices": [{ "delta": { "content": text } }] }))
}

pub fn usage(input: u64, output: u64) -> Value {
    json!({ "prompt_tokens": input, "completion_tokens": output })
}

/// The last two events of a chat.
pub fn ending(input: u64, output: u64) -> String {
    event(json!({ "choices": [], "usage": usage(input, output) })) + "data: [DONE]\n\n"
}

/// A whole answer that cost this much.
pub fn answer(input: u64, output: u64) -> Body {
    full(json!({ "choices": [], "usage": usage(input, output) }).to_string())
}

pub async fn resuming(window: &str) -> (Origin, Node) {
    proxy_with(|setup| {
        setup
            .workers(3)
            .route(&format!("llm = true\nresume = '{window}'"))
    })
    .await
}

/// Two origins, of which the second is a backup. `own` has more keys for each.
pub async fn two_origins(route: &str, own: [&str; 2]) -> ([Origin; 2], Node) {
    let origins = [Origin::start().await, Origin::start().await];
    let [first, second] = origins.each_ref().map(|it| it.address);
    let list = format!(
        "origins = [{{ url = 'http://{first}', {} }}, {{ url = 'http://{second}', backup = true, {} }}]",
        own[0], own[1]
    );
    let node = Node::routing(&format!("{route}\n{}", list.replace(",  }", " }")));
    (origins, node.workers(2).start().await)
}

/// The status, and the `code` of an error in OpenAI's shape.
pub fn api_error(reply: &Reply) -> String {
    format!(
        "{} {}",
        reply.status.as_u16(),
        reply.json()["error"]["code"].as_str().unwrap()
    )
}

/// These members of the usage report's total.
pub async fn totals<const N: usize>(node: &Node, fields: [&str; N]) -> [u64; N] {
    let report = get(node, "usage?since=1h").await;
    fields.map(|field| report["total"][field].as_u64().unwrap())
}

pub async fn create_key(node: &Node, flags: &str) -> String {
    let created = json_of(node, &format!("keys create {flags}")).await;
    created["key"].as_str().unwrap().to_owned()
}

/// Sends a chat request, which the origin answers at this cost.
pub async fn spend(client: &Client, origin: &mut Origin, input: u64, output: u64) -> Reply {
    let response = client.start(Method::POST, CHAT, full(prompt("m")));
    origin.respond(200, &[JSON], answer(input, output)).await;
    reply_to(response).await
}

/// Reads a stream as a browser does.
pub struct Events {
    body: Body,
    unread: String,
    pub last_id: String,
}

impl Events {
    pub fn new(response: Result<http::Response<Body>, Error>) -> Self {
        let (head, body) = response.unwrap().into_parts();
        assert_eq!(head.status, 200, "{head:?}");
        let first = head.headers.get("menshen-stream-id");
        let last_id = first.map_or("", |it| it.to_str().unwrap()).to_owned();
        Self {
            body,
            unread: String::new(),
            last_id,
        }
    }

    /// Begins a chat, and returns both of its ends.
    pub async fn begin(client: &Client, origin: &mut Origin) -> (BodySender, Self) {
        let response = client.start(Method::POST, CHAT, full(prompt("m")));
        let feed = origin.next().await.stream(SSE);
        (feed, Self::new(soon(response).await))
    }

    pub async fn resume(client: &Client, id: &str) -> Self {
        let client = client.with_header("last-event-id", id);
        Self::new(soon(client.open(Method::POST, CHAT, full(prompt("m")))).await)
    }

    /// The next event's token, or else its data. `None` at the stream's end.
    pub async fn try_next(&mut self) -> Result<Option<String>, Error> {
        loop {
            while let Some((block, rest)) = self.unread.clone().split_once("\n\n") {
                self.unread = rest.to_owned();
                let field = |name| block.lines().rev().find_map(|line| line.strip_prefix(name));
                self.last_id = field("id: ").unwrap_or(&self.last_id).to_owned();
                if let Some(data) = field("data: ") {
                    let json: Value = serde_json::from_str(data).unwrap_or_default();
                    let text = json["choices"][0]["delta"]["content"].as_str();
                    return Ok(Some(text.unwrap_or(data).to_owned()));
                }
            }
            let Some(frame) = soon(self.body.frame()).await else {
                return Ok(None);
            };
            self.unread += str::from_utf8(frame?.data_ref().unwrap())?;
        }
    }

    pub async fn next(&mut self) -> String {
        self.try_next().await.unwrap().expect("the stream ended")
    }

    pub async fn rest(&mut self) -> Vec<String> {
        let mut all = Vec::new();
        while let Some(text) = self.try_next().await.unwrap() {
            all.push(text);
        }
        all
    }
}

/// A client whose connection can end without any stream being reset.
pub struct Losable {
    pub client: Client,
    relay: AbortOnDropHandle<()>,
}

impl Losable {
    pub async fn to(node: &Node, protocol: Protocol) -> Self {
        let (listener, target) = (
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
            node.address(protocol),
        );
        let client = match protocol {
            Protocol::H1 | Protocol::H2 => node.client_at(protocol, listener.local_addr().unwrap()),
            _ => node.client(protocol),
        };
        let relay = tokio::spawn(async move {
            let (mut near, _) = listener.accept().await.unwrap();
            let mut far = TcpStream::connect(target).await.unwrap();
            let _ = tokio::io::copy_bidirectional(&mut near, &mut far).await;
        });
        Self {
            client,
            relay: AbortOnDropHandle::new(relay),
        }
    }

    /// Returns once the node has noticed.
    pub async fn lose(self, node: &Node) {
        let open = node.metric("menshen_streams_open").await;
        drop(self.relay);
        self.client.close_quic();
        node.metric_reaches("menshen_streams_open", open - 1).await;
    }
}

/// Begins a chat over HTTP/1.1, reads the token "one" and hangs up. Returns that event's id.
pub async fn begin_and_leave(
    node: &Node,
    client: &Client,
    origin: &mut Origin,
) -> (BodySender, String) {
    let open = node.metric("menshen_streams_open").await;
    let (feed, mut events) = Events::begin(client, origin).await;
    feed.send(token("one")).await;
    assert_eq!(events.next().await, "one");
    let id = std::mem::take(&mut events.last_id);
    drop(events);
    node.metric_reaches("menshen_streams_open", open).await;
    (feed, id)
}

pub async fn try_resume(client: &Client, id: &str) -> Reply {
    soon(
        client
            .with_header("last-event-id", id)
            .post(CHAT, prompt("m")),
    )
    .await
}

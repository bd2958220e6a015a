//! WebSockets between HTTP/1.1 and HTTP/2 ends, with tungstenite at both.

use futures_util::{SinkExt, StreamExt};
use http::{Method, Request};
use hyper::upgrade::Upgraded;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::tungstenite::{self, Message};

use crate::harness::*;

trait Io: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

type Socket = WebSocketStream<Box<dyn Io>>;

const PAIRS: [(Protocol, ServerProtocol); 6] = [
    (Protocol::H1, ServerProtocol::H1),
    (Protocol::H1, ServerProtocol::H1Tls),
    (Protocol::H1, ServerProtocol::H2),
    (Protocol::H2, ServerProtocol::H1),
    (Protocol::H2, ServerProtocol::H1Tls),
    (Protocol::H2, ServerProtocol::H2),
];

/// The socket, or the status of the refusal.
async fn dial(node: &Node, protocol: Protocol) -> Result<Socket, u16> {
    let io: Box<dyn Io> = Box::new(node.client(protocol).connect_tcp().await.unwrap());
    if protocol == Protocol::H1 {
        let mut request = "wss://localhost/chat".into_client_request().unwrap();
        request
            .headers_mut()
            .insert("sec-websocket-protocol", "chat".parse().unwrap());
        return match tokio_tungstenite::client_async(request, io).await {
            Ok((socket, _)) => Ok(socket),
            Err(tungstenite::Error::Http(response)) => Err(response.status().as_u16()),
            Err(other) => panic!("{other}"),
        };
    }
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(io))
            .await
            .unwrap();
    tokio::spawn(connection);
    let request = Request::builder()
        .method(Method::CONNECT)
        .uri("https://localhost/chat")
        .extension(hyper::ext::Protocol::from_static("websocket"))
        .header("sec-websocket-version", "13")
        .header("sec-websocket-protocol", "chat");
    let response = sender
        .send_request(request.body(empty()).unwrap())
        .await
        .unwrap();
    if response.status() != 200 {
        return Err(response.status().as_u16());
    }
    assert_eq!(response.headers()["sec-websocket-protocol"], "chat");
    Ok(socket_on(hyper::upgrade::on(response).await.unwrap(), Role::Client).await)
}

async fn socket_on(upgraded: Upgraded, role: Role) -> Socket {
    WebSocketStream::from_raw_socket(Box::new(TokioIo::new(upgraded)) as Box<dyn Io>, role, None)
        .await
}

async fn accept(origin: &mut Origin) -> Socket {
    let mut visit = origin.next().await;
    assert_eq!(visit.target(), "/chat");
    assert_eq!(&visit.header("sec-websocket-version"), "13");
    let chosen = (
        "sec-websocket-protocol",
        &*visit.header("sec-websocket-protocol"),
    );
    if visit.head.method == Method::CONNECT {
        visit.respond(200, &[chosen], empty());
    } else {
        let accept = derive_accept_key(visit.header("sec-websocket-key").as_bytes());
        let upgrade = [
            ("connection", "upgrade"),
            ("upgrade", "websocket"),
            ("sec-websocket-accept", &accept),
            chosen,
        ];
        visit.respond(101, &upgrade, empty());
    }
    let upgrade: hyper::upgrade::OnUpgrade = visit.head.extensions.remove().unwrap();
    socket_on(upgrade.await.unwrap(), Role::Server).await
}

async fn open(node: &Node, protocol: Protocol, origin: &mut Origin) -> (Socket, Socket) {
    let (client, server) = soon(async { tokio::join!(dial(node, protocol), accept(origin)) }).await;
    (client.ok().unwrap(), server)
}

async fn pass(from: &mut Socket, to: &mut Socket, message: Message) {
    let (sent, received) =
        soon(async { tokio::join!(from.send(message.clone()), to.next()) }).await;
    assert!(sent.is_ok() && received.unwrap().unwrap() == message);
}

async fn ends(socket: &mut Socket) -> bool {
    !matches!(soon(socket.next()).await, Some(Ok(_)))
}

#[tokio::test]
async fn messages_pass_both_ways_through_a_silence_and_a_close() {
    for (protocol, speaks) in PAIRS {
        let mut origin = Origin::start_with(speaks).await;
        let setup = Node::proxying(&origin)
            .route("read_timeout = \"100ms\"")
            .limit("body_timeout = \"100ms\"");
        let node = setup.limit("idle_timeout = \"500ms\"").start().await;
        let (mut client, mut server) = open(&node, protocol, &mut origin).await;

        pass(&mut server, &mut client, "welcome".into()).await;
        stay_silent_for(800).await;
        pass(&mut client, &mut server, noise(2 << 20).into()).await;
        pass(&mut server, &mut client, noise(2 << 20).into()).await;
        pass(&mut client, &mut server, Message::Close(None)).await;
        let _ = server.flush().await;
        drop(server);
        assert_eq!(
            soon(client.next()).await.unwrap().unwrap(),
            Message::Close(None)
        );
        assert!(ends(&mut client).await, "{protocol:?} to {speaks:?}");
    }
}

#[tokio::test]
async fn a_bandwidth_limit_slows_each_direction_and_a_socket_holds_a_seat() {
    for protocol in [Protocol::H1, Protocol::H2] {
        let mut origin = Origin::start().await;
        let limit = "bandwidth_limit = { per_second = \"200kB\", burst = \"2kB\" }";
        let setup = Node::proxying(&origin).route(limit);
        let node = setup.route("stream_limit = { max = 1 }").start().await;
        let (mut client, mut server) = open(&node, protocol, &mut origin).await;

        let began = std::time::Instant::now();
        pass(&mut client, &mut server, noise(52_000).into()).await;
        assert!(began.elapsed() >= ms(250));
        pass(&mut server, &mut client, noise(52_000).into()).await;
        assert!(began.elapsed() >= ms(500));
        assert_eq!(dial(&node, protocol).await.err(), Some(429));
    }
}

#[tokio::test]
async fn a_client_that_drops_its_socket_ends_the_origins() {
    for (protocol, speaks) in PAIRS {
        let mut origin = Origin::start_with(speaks).await;
        let node = Node::proxying(&origin).start().await;
        let (client, mut server) = open(&node, protocol, &mut origin).await;

        drop(client);
        assert!(ends(&mut server).await, "{protocol:?} to {speaks:?}");
    }
}

#[tokio::test]
async fn either_sides_messages_keep_the_idle_window_open() {
    for protocol in [Protocol::H1, Protocol::H2] {
        let (mut origin, node) = proxy_with(|it| it.route("stream_idle_timeout = \"1s\"")).await;
        let (mut client, mut server) = open(&node, protocol, &mut origin).await;

        for _ in 0..8 {
            pace(200).await;
            pass(&mut client, &mut server, "only the client speaks".into()).await;
        }
        assert!(ends(&mut client).await && ends(&mut server).await);
        node.wait_for_log("stream_idle_timeout").await;
    }
}

#[tokio::test]
async fn a_refusal_is_passed_on_and_a_plain_page_opens_nothing() {
    let (mut origin, node) = proxy().await;
    for (protocol, answer, seen) in [
        (Protocol::H1, 403, 403),
        (Protocol::H2, 403, 403),
        (Protocol::H1, 200, 200),
        (Protocol::H2, 200, 502),
    ] {
        let refuse = async { origin.respond(answer, &[], full("no")).await };
        assert_eq!(
            tokio::join!(dial(&node, protocol), refuse).0.err(),
            Some(seen)
        );
    }
}

//! Connection pools, and origins that fail.

use http::Method;
use tokio::io::AsyncReadExt;

use crate::harness::raw::RawOrigin;
use crate::harness::*;

/// Nothing listens on port 1.
const DOWN: &str = "http://127.0.0.1:1";
const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

fn node_for(origins: &[&str]) -> NodeBuilder {
    Node::routing(&format!("origins = {origins:?}"))
}

#[apply(every_protocol)]
async fn requests_in_turn_share_one_connection(protocol: Protocol) {
    for speaks in [
        ServerProtocol::H1,
        ServerProtocol::H1Tls,
        ServerProtocol::H2,
        ServerProtocol::H2Tls,
    ] {
        let mut origin = Origin::start_with(speaks).await;
        let node = Node::proxying(&origin).start().await;
        let client = node.client(protocol);
        for (method, body) in [
            (Method::GET, empty()),
            (Method::POST, full("up")),
            (Method::HEAD, empty()),
            (Method::GET, empty()),
        ] {
            let (is_head, response) = (method == Method::HEAD, client.start(method, "/", body));
            let mut visit = origin.next().await;
            visit.read().await.unwrap();
            visit.respond_ok(if is_head { "" } else { "down" });
            reply_to(response).await;
        }
        assert_eq!(origin.connections(), 1, "{speaks:?}");
    }
}

#[apply(every_protocol)]
async fn streams_do_not_queue_behind_the_origins_stream_limit(protocol: Protocol) {
    for speaks in [
        ServerProtocol::H2,
        ServerProtocol::H2Tls,
        ServerProtocol::H3,
    ] {
        let mut origin = Origin::start_with(speaks).await;
        let node = Node::proxying(&origin).start().await;
        let client = node.client(protocol);

        let _responses: Vec<_> = (0..10).map(|_| client.start_get("/")).collect();
        let mut open = Vec::new();
        for _ in 0..10 {
            open.push(origin.next().await);
        }
        assert_eq!(
            origin.connections(),
            3,
            "{speaks:?} allows four streams on each"
        );
    }
}

#[apply(every_protocol)]
async fn a_full_pool_waits_for_a_slot_and_then_refuses(protocol: Protocol) {
    let (mut origin, node) =
        proxy_with(|it| it.route("pool_size = 1\npool_timeout = \"1s\"")).await;
    let client = node.client(protocol);
    let _first = client.start_get("/first");
    let first = origin.next().await;

    assert_eq!(
        soon(client.get("/refused")).await.problem(),
        "503 pool_full"
    );

    let _patient = client.start_get("/patient");
    node.metric_reaches("menshen_requests_total", 3).await;
    first.respond_ok("done");
    assert_eq!(origin.next().await.target(), "/patient");
    assert_eq!(origin.connections(), 1);
}

#[apply(every_protocol)]
async fn origins_take_turns_and_one_that_is_down_is_passed_over(protocol: Protocol) {
    let origins = [
        Origin::start().await.echoing(),
        Origin::start().await.echoing(),
    ];
    let [a, b] = origins
        .each_ref()
        .map(|origin| format!("http://localhost:{}", origin.address.port()));
    let node = node_for(&[&a, DOWN, &b]).start().await;

    for _ in 0..6 {
        assert_eq!(node.client(protocol).post("/", "kept").await.text(), "kept");
    }
    assert!(origins.iter().all(|origin| origin.connections() > 0));
}

#[apply(every_protocol)]
async fn a_failure_to_connect_says_which_kind_and_hides_the_origin(protocol: Protocol) {
    let untrusted = Origin::start_with(ServerProtocol::H2Tls).await;
    let mute = RawOrigin::start().await;
    for (origin, status, kind) in [
        (DOWN.to_owned(), 502, "connection_refused"),
        (
            format!("https://{}", untrusted.address),
            502,
            "tls_protocol_error",
        ),
        (
            format!("https://{}", mute.address()),
            504,
            "connection_timeout",
        ),
    ] {
        let node = node_for(&[&origin])
            .route("connect_timeout = \"1s\"")
            .start()
            .await;

        let reply = soon(node.client(protocol).get("/")).await;
        assert_eq!(reply.problem()[..3], status.to_string());
        assert!(
            reply
                .header("proxy-status")
                .starts_with(&format!("menshen; error={kind};")),
            "{reply:?}"
        );
        assert!(!format!("{reply:?}").contains("127.0.0.1"));
        node.wait_for_log(&origin).await;
    }
}

#[apply(every_protocol)]
async fn only_an_idempotent_request_is_sent_again_when_a_pooled_connection_closes(
    protocol: Protocol,
) {
    for (method, status) in [(Method::PUT, 200), (Method::POST, 502)] {
        let origin = RawOrigin::start().await;
        let node = origin.node().start().await;
        let client = node.client(protocol);
        let warm_up = client.start_get("/");
        let (mut pooled, _) = origin.next().await;
        pooled.send(OK).await;
        reply_to(warm_up).await;

        let response = client.start(method, "/", full("the body"));
        pooled.read_through("the body").await;
        drop(pooled);
        if status == 200 {
            let (mut fresh, _) = origin.next().await;
            assert_eq!(fresh.read_through("body").await, "the body");
            fresh.send(OK).await;
        }
        assert_eq!(soon(response).await.unwrap().status(), status);
    }
}

#[apply(every_protocol)]
async fn an_invalid_response_becomes_a_502(protocol: Protocol) {
    let origin = RawOrigin::start().await;
    let node = origin.node().start().await;
    let oversized = format!("HTTP/1.1 200 OK\r\nX: {}\r\n\r\n", "x".repeat(70 << 10));
    for answer in [
        "SSH-2.0-OpenSSH\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: x\r\nConnection: upgrade\r\n\r\n",
        &oversized,
    ] {
        let response = node.client(protocol).start_get("/");
        let (mut wire, _) = origin.next().await;
        wire.send(answer).await;

        let reply = reply_to(soon(response)).await;
        assert_eq!(reply.problem(), "502 bad_origin_response", "{answer:.60}");
    }
}

#[tokio::test]
async fn a_request_that_an_origins_goaway_passed_over_is_sent_again_with_its_body() {
    const SETTINGS: &[u8] = b"\0\0\0\x04\0\0\0\0\0";
    const GOAWAY_BEFORE_ANY_STREAM: &[u8] = b"\0\0\x08\x07\0\0\0\0\0\0\0\0\0\0\0\0\0";
    let origin = RawOrigin::start().await;
    let node = origin
        .node()
        .route("origin_protocol = \"h2\"")
        .start()
        .await;
    let _response = node.h2().start(Method::POST, "/", full("the body"));

    for _ in 0..2 {
        let (mut wire, _) = origin.next().await;
        wire.send(SETTINGS).await;
        let mut received = Vec::new();
        while !received.ends_with(b"the body") {
            received.push(soon(wire.0.read_u8()).await.unwrap());
        }
        wire.send(GOAWAY_BEFORE_ANY_STREAM).await;
        let _ = soon(wire.0.read_to_end(&mut received)).await;
    }
}

#[tokio::test]
async fn a_response_head_may_be_as_large_over_http3_as_over_http1() {
    for speaks in [ServerProtocol::H1, ServerProtocol::H3] {
        let mut origin = Origin::start_with(speaks).await;
        let node = Node::proxying(&origin).start().await;
        let client = node.client(Protocol::H1);
        for (size, status) in [(60 << 10, 200), (70 << 10, 502)] {
            let large = "a".repeat(size);
            let answer = async { origin.respond(200, &[("x-large", &large)], full("x")).await };
            let (reply, ()) = tokio::join!(client.get("/"), answer);
            assert_eq!(reply.status, status, "{speaks:?}");
        }
    }
}

#[tokio::test]
async fn a_connection_is_not_used_again_after_its_origin_said_too_much_or_left() {
    for (with_answer, afterwards) in [
        ("stray", ""),
        ("", "HTTP/1.1 200 OK\r\n\r\n"),
        ("", "close"),
    ] {
        let origin = RawOrigin::start().await;
        let node = origin.node().start().await;
        let client = node.h2();
        let first = client.start_get("/");
        let (mut pooled, _) = origin.next().await;
        pooled.send(&format!("{OK}{with_answer}")).await;
        reply_to(first).await;
        pooled.send(afterwards.trim_start_matches("close")).await;
        let _open = (afterwards != "close").then_some(pooled);
        client.round_trip().await;

        let second = client.start(Method::POST, "/", empty());
        origin.next().await.0.send(OK).await;
        assert_eq!(soon(second).await.unwrap().status(), 200);
    }
}

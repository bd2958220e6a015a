//! Typical real-world origins work with the default settings.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::Method;

use crate::harness::raw::RawOrigin;
use crate::harness::*;

#[tokio::test]
async fn without_a_config_the_origin_has_all_of_v1_but_the_gates_calls() {
    let origin = Origin::start().await.echoing();
    let url = format!("http://{}", origin.address);
    let node = serve(&["--origin", &url]).await;
    let client = node.h2();

    for path in ["/v1/chat/completions", "/v1/events/7"] {
        assert_eq!(client.post(path, "{}").await.header("x-target"), path);
    }
    assert_eq!(client.get("/v1/events").await.status, 401);
}

#[tokio::test]
async fn a_plain_text_grpc_origin_needs_no_setting_and_its_failures_are_counted() {
    let mut origin = Origin::start_with(ServerProtocol::H2).await;
    let node = Node::routing(&format!("origins = [\"http://{}\"]", origin.address))
        .start()
        .await;
    let client = node.h2().with_header("content-type", "application/grpc");

    let call = client.start(Method::POST, "/a.B/C", empty());
    origin
        .next()
        .await
        .stream("application/grpc")
        .send_trailer("grpc-status", "13")
        .await;

    assert_eq!(reply_to(call).await.trailers["grpc-status"], "13");
    eventually(async || {
        let metrics = node.anonymous_admin().get("/metrics").await;
        metrics
            .text()
            .lines()
            .any(|it| it.contains("5xx") && it.ends_with(" 1"))
    })
    .await;
}

#[tokio::test]
async fn a_head_is_repaired_and_a_redirect_does_not_name_the_origin() {
    let origin = RawOrigin::start().await;
    let node = origin.node().start().await;
    let response = node.h2().start_get("/docs");

    let (mut wire, _) = origin.next().await;
    let head = "HTTP/1.1 301 Moved\r\nx-folded: a\r\n b\r\nx-spaced : c\r\ncontent-length: 0\r\n";
    wire.send(format!(
        "{head}location: http://{}/docs/\r\n\r\n",
        origin.address()
    ))
    .await;

    let reply = reply_to(response).await;
    assert_eq!(
        Vec::from_iter(reply.header("x-folded").split_whitespace()),
        ["a", "b"]
    );
    assert_eq!(reply.header("x-spaced"), "c");
    assert_eq!(reply.header("location"), "https://localhost/docs/");
}

#[tokio::test]
async fn a_silent_http2_connection_is_retired() {
    let mut origin = Origin::start_with(ServerProtocol::H2).await;
    let relay = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let keys = format!(
        "origins = [\"http://{}\"]\norigin_protocol = \"h2\"\nresponse_timeout = \"3s\"",
        relay.local_addr().unwrap()
    );
    let node = Node::routing(&keys)
        .limit("keep_alive = \"1s\"")
        .start()
        .await;
    let (client, address) = (node.h2(), origin.address);
    let first = client.start_get("/");
    let mut near = soon(relay.accept()).await.unwrap().0;
    let mut far = tokio::net::TcpStream::connect(address).await.unwrap();
    tokio::select! {
        _ = tokio::io::copy_bidirectional(&mut near, &mut far) => panic!("the connection closed"),
        _ = async { origin.next().await.respond_ok(""); first.await } => {}
    }
    let _origin = origin.echoing();
    tokio::spawn(async move {
        let mut near = relay.accept().await.unwrap().0;
        let mut far = tokio::net::TcpStream::connect(address).await.unwrap();
        tokio::io::copy_bidirectional(&mut near, &mut far).await
    });

    let mut failures = 0;
    while client.get("/").await.status != 200 {
        failures += 1;
        assert!(failures < 3);
    }
}

#[tokio::test]
async fn a_post_that_crosses_an_http3_origins_goaway_is_sent_again() {
    const SETTINGS: &[u8] = &[0, 4, 0];
    const GOAWAY: &[u8] = &[7, 1, 0];
    const STATUS_200: &[u8] = &[1, 3, 0, 0, 0xd9];
    let identity = tls::Identity::new("127.0.0.1");
    let crypto =
        quinn::crypto::rustls::QuicServerConfig::try_from(identity.server_config("h3")).unwrap();
    let config = quinn::ServerConfig::with_crypto(Arc::new(crypto));
    let origin = quinn::Endpoint::server(config, ([127, 0, 0, 1], 0).into()).unwrap();
    let keys = format!(
        "origins = [\"https://{}\"]\norigin_protocol = \"h3\"\norigin_ca = \"origin.pem\"",
        origin.local_addr().unwrap()
    );
    let node = Node::routing(&keys)
        .file("origin.pem", &identity.cert)
        .start()
        .await;
    let response = node.h2().start(Method::POST, "/", full("order"));
    let next = async || {
        let connection = origin.accept().await.unwrap().await.unwrap();
        let mut control = connection.open_uni().await.unwrap();
        control.write_all(SETTINGS).await.unwrap();
        (control, connection.accept_bi().await.unwrap())
    };

    let (mut control, _unread) = soon(next()).await;
    control.write_all(GOAWAY).await.unwrap();
    let (_control, (mut send, mut receive)) = soon(next()).await;

    assert!(receive.read_to_end(9999).await.unwrap().ends_with(b"order"));
    send.write_all(STATUS_200).await.unwrap();
    send.finish().unwrap();
    assert_eq!(soon(response).await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_silent_http3_connection_is_retired() {
    let origin = Origin::start_with(ServerProtocol::H3).await.echoing();
    let is_cut = Arc::new(AtomicBool::new(false));
    let cut = is_cut.clone();
    let fate = move |packet: Packet| (packet.flow > 0 || !cut.load(Ordering::SeqCst)).then_some(0);
    let relay = udp_relay(origin.address, fate).await;
    let keys = format!(
        "origins = [\"https://{relay}\"]\norigin_protocol = \"h3\"\norigin_ca = {:?}\nresponse_timeout = \"3s\"",
        origin.ca()
    );
    let node = Node::routing(&keys)
        .limit("keep_alive = \"1s\"")
        .start()
        .await;
    let client = node.h2();
    assert_eq!(client.get("/").await.status, 200);

    is_cut.store(true, Ordering::SeqCst);

    let mut failures = 0;
    while client.get("/").await.status != 200 {
        failures += 1;
        assert!(failures < 3);
    }
    assert_eq!(origin.connections(), 2);
}

#[tokio::test]
async fn the_advice_for_an_origin_of_another_protocol_names_that_protocol() {
    for (speaks, advice) in [
        (ServerProtocol::H1Tls, "needs https://"),
        (ServerProtocol::H2, "needs origin_protocol = h2"),
    ] {
        let origin = Origin::start_with(speaks).await;
        let node = Node::routing(&format!("origins = [\"http://{}\"]", origin.address))
            .start()
            .await;

        assert_eq!(node.h2().get("/").await.status, 502);

        node.wait_for_log(advice).await;
        assert_eq!(
            node.log().contains("TLS, so"),
            speaks == ServerProtocol::H1Tls
        );
    }
}

#[tokio::test]
async fn the_advice_for_a_failed_handshake_fits_its_cause() {
    for (speaks, advice) in [
        (ServerProtocol::H1Tls, "in origin_ca"),
        (ServerProtocol::H1, "needs http://"),
    ] {
        let origin = Origin::start_with(speaks).await;
        let node = Node::routing(&format!("origins = [\"https://{}\"]", origin.address))
            .start()
            .await;

        assert_eq!(node.h2().get("/").await.status, 502);

        node.wait_for_log(advice).await;
    }
}

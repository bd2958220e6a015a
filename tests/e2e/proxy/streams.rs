//! Idle streams stay open, and every other timeout reports the setting that caused it.

use http::Method;
use http_body_util::BodyExt;

use crate::harness::*;

/// Opens a response of this type, and passes one piece through it.
async fn open(client: &Client, origin: &mut Origin, content_type: &str) -> (BodySender, Body) {
    let (feed, mut body) = origin.open_stream(client, "/", content_type).await;
    feed.send("one\n\n").await;
    assert_eq!(next_chunk(&mut body).await, "one\n\n");
    (feed, body)
}

#[apply(every_protocol)]
async fn a_quiet_stream_outlives_every_other_timer(protocol: Protocol) {
    for speaks in ServerProtocol::EACH_VERSION {
        let mut origin = Origin::start_with(speaks).await;
        let node = Node::proxying(&origin)
            .route("read_timeout = \"200ms\"\nstream_types = [\"Video/Live\"]")
            .limit("idle_timeout = \"1s\"")
            .limit("body_timeout = \"200ms\"")
            .limit("write_timeout = \"200ms\"")
            .limit("keep_alive = \"600ms\"")
            .start()
            .await;
        let client = node.client(protocol);
        let mut streams = Vec::new();
        for content_type in [
            "Text/Event-Stream ; charset=utf-8",
            "application/grpc+proto",
            "application/x-ndjson",
            "video/live",
        ] {
            streams.push(open(&client, &mut origin, content_type).await);
        }

        stay_silent_for(2500).await;
        for (feed, mut body) in streams {
            feed.send("two").await;
            drop(feed);
            assert_eq!(
                soon((&mut body).collect()).await.unwrap().to_bytes(),
                "two",
                "{speaks:?}"
            );
        }
    }
}

#[apply(every_protocol)]
async fn an_ordinary_response_keeps_the_read_timeout_and_leaves_its_sibling_alone(
    protocol: Protocol,
) {
    for speaks in ServerProtocol::EACH_VERSION {
        let mut origin = Origin::start_with(speaks).await;
        let node = Node::proxying(&origin)
            .route("read_timeout = \"700ms\"")
            .start()
            .await;
        // Requesting a stream does not exempt the request from the timeout.
        let client = node
            .client(protocol)
            .with_header("accept", "text/event-stream");
        let (events, mut sibling) = open(&client, &mut origin, "text/event-stream").await;
        let (_page, body) = open(&client, &mut origin, "text/html").await;

        assert!(soon(body.collect()).await.is_err(), "{speaks:?}");
        node.wait_for_log("silent for 700ms (read_timeout)").await;
        events.send("two").await;
        assert_eq!(next_chunk(&mut sibling).await, "two");
    }
}

#[apply(every_protocol)]
async fn the_idle_window_restarts_on_every_read_and_then_ends(protocol: Protocol) {
    let (mut origin, node) = proxy_with(|it| it.route("stream_idle_timeout = \"1s\"")).await;
    let (events, mut body) = open(&node.client(protocol), &mut origin, "text/event-stream").await;

    for _ in 0..8 {
        pace(200).await;
        events.send("more").await;
        assert_eq!(next_chunk(&mut body).await, "more");
    }
    assert!(soon(body.collect()).await.is_err());
    node.wait_for_log("silent for 1s (stream_idle_timeout)")
        .await;
    soon(events.cancelled()).await;
}

#[apply(every_protocol)]
async fn a_silent_request_side_does_not_end_a_stream(protocol: Protocol) {
    let origin = Origin::start_with(ServerProtocol::H2).await.echoing();
    let node = Node::proxying(&origin)
        .limit("body_timeout = \"500ms\"")
        .start()
        .await;
    let (upload, body) = feed();
    let mut download = node
        .client(protocol)
        .open(Method::POST, "/", body)
        .await
        .unwrap()
        .into_body();

    stay_silent_for(1200).await;
    upload.send("late").await;
    assert_eq!(next_chunk(&mut download).await, "late");
}

#[apply(every_protocol)]
async fn time_blocked_on_the_client_is_not_the_origins_silence(protocol: Protocol) {
    for speaks in ServerProtocol::EACH_VERSION {
        let mut origin = Origin::start_with(speaks).await;
        let node = Node::proxying(&origin)
            .route("read_timeout = \"800ms\"")
            .start()
            .await;
        let page = noise(12 << 20);
        let response = node.client(protocol).start_get("/");
        origin.next().await.respond_ok(page.clone());
        let response = response.await.unwrap();

        stay_silent_for(1800).await;
        assert!(
            Reply::read(response).await.unwrap().body == page,
            "{speaks:?}"
        );
    }
}

#[apply(every_protocol)]
async fn the_wait_for_a_head_names_its_setting(protocol: Protocol) {
    let (mut origin, node) = proxy_with(|it| it.route("response_timeout = \"300ms\"")).await;
    let response = node.client(protocol).start_get("/");
    let mut visit = origin.next().await;

    let reply = reply_to(soon(response)).await;
    assert_eq!(reply.problem(), "504 response_timeout");
    assert_eq!(
        reply.header("proxy-status"),
        "menshen; error=http_response_timeout; details=\"the origin did not answer within 300ms (response_timeout)\""
    );
    soon(visit.cancelled()).await;
}

#[apply(every_protocol)]
async fn a_slow_upload_is_not_the_origins_delay(protocol: Protocol) {
    let (mut origin, node) = proxy_with(|it| it.route("response_timeout = \"700ms\"")).await;
    let (upload, body) = feed();
    let response = node.client(protocol).start(Method::POST, "/", body);
    let mut visit = origin.next().await;

    stay_silent_for(1600).await;
    upload.send("at last").await;
    drop(upload);
    let received = visit.read().await.unwrap();
    visit.respond_ok(received);
    assert_eq!(reply_to(response).await.text(), "at last");
}

#[apply(every_protocol)]
async fn a_cancel_reaches_the_origin_before_the_head_and_in_silence(protocol: Protocol) {
    for speaks in [ServerProtocol::H1, ServerProtocol::H2] {
        let mut origin = Origin::start_with(speaks).await;
        let node = Node::proxying(&origin).start().await;
        let client = node.client(protocol);

        let response = client.start_get("/");
        let mut visit = origin.next().await;
        drop(response);
        soon(visit.cancelled()).await;

        let (events, body) = open(&client, &mut origin, "text/event-stream").await;
        client.round_trip().await;
        drop(body);
        soon(events.cancelled()).await;
    }
}

#[apply(every_protocol)]
async fn a_cancel_reaches_an_http3_origin(protocol: Protocol) {
    let mut origin = Origin::start_with(ServerProtocol::H3).await;
    let node = Node::proxying(&origin).start().await;
    let client = node.client(protocol);
    let (events, body) = open(&client, &mut origin, "text/event-stream").await;

    drop(body);
    // This origin learns of it only by writing, so it writes once, after a later request.
    node.metric_reaches("menshen_streams_open", 0).await;
    let _later = open(&client, &mut origin, "text/event-stream").await;
    events.send("anyone?").await;
    soon(events.cancelled()).await;
}

#[apply(every_protocol)]
async fn heartbeats_go_only_between_events(protocol: Protocol) {
    let (mut origin, node) = proxy_with(|it| it.route("sse_heartbeat = \"50ms\"")).await;
    let (events, mut body) = origin.open_events(&node.client(protocol)).await;
    assert!(next_chunk(&mut body).await.starts_with(":\n"));

    for piece in ["\u{feff}data: one\r\n", "data: two\r\n\r\n"] {
        events.send(piece).await;
        stay_silent_for(400).await;
    }
    drop(events);

    let text = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
    assert!(
        text.trim_start_matches(":\n")
            .starts_with("data: one\r\ndata: two\r\n\r\n:\n:\n"),
        "{text:?}"
    );
}

/// Every timer is at its default but the idle window, which must be longer than the silence.
#[tokio::test]
#[ignore = "takes five and a half minutes"]
async fn a_stream_outlasts_300_seconds_of_silence_and_a_rebind() {
    let run = async |protocol, window: &str, silence: u64| {
        let (mut origin, node) = proxy_with(|it| it.workers(4).route(window)).await;
        let client = node.client(protocol);
        let (events, mut body) = open(&client, &mut origin, "text/event-stream").await;

        stay_silent_for(silence * 500).await;
        if matches!(protocol, Protocol::H3 | Protocol::H3S2n) {
            client.rebind(std::net::UdpSocket::bind("127.0.0.2:0").unwrap());
        }
        stay_silent_for(silence * 500).await;
        events.send("two").await;
        assert_eq!(next_chunk(&mut body).await, "two", "{protocol:?}");
    };
    let protocols = [Protocol::H1, Protocol::H2, Protocol::H3, Protocol::H3S2n];
    let runs = protocols.into_iter().flat_map(|protocol| {
        [
            run(protocol, "", 297),
            run(protocol, "stream_idle_timeout = \"10m\"", 330),
        ]
    });
    futures_util::future::join_all(runs).await;
}

//! The limits that are the same on every protocol.

use http::Method;
use http_body_util::BodyExt;

use crate::harness::*;

#[apply(every_protocol)]
async fn a_head_is_limited_to_32_kib_and_128_fields(protocol: Protocol) {
    let origin = Origin::start().await.echoing();
    let node = Node::proxying(&origin).start().await;
    let client = node.client(protocol);
    // Host is one of the fields.
    let with_fields =
        |count| (1..count).fold(client.clone(), |client, _| client.with_header("x", "y"));
    let of_size = |size: usize| {
        client.with_header(
            "x",
            &"y".repeat(size - "GET / HTTP/1.1\r\nx: \r\nhost: localhost\r\n\r\n".len()),
        )
    };

    assert_eq!(with_fields(129).get("/").await.status, 431);
    assert_eq!(of_size((32 << 10) + 1).get("/").await.status, 431);
    assert_eq!(origin.connections(), 0);
    assert_eq!(with_fields(128).get("/").await.status, 200);
    assert_eq!(of_size(32 << 10).get("/").await.status, 200);
}

#[apply(every_protocol)]
async fn a_stalled_or_dribbled_upload_gets_a_408(protocol: Protocol) {
    let (mut origin, node) = proxy_with(|it| it.limit("body_timeout = \"600ms\"")).await;
    for dribbles in [false, true] {
        let (upload, body) = feed();
        let response = node
            .client(protocol)
            .with_header("content-length", "9999")
            .start(Method::POST, "/", body);
        let mut visit = origin.next().await;
        let dribble = async {
            while dribbles && upload.send("x").await {
                pace(100).await;
            }
            std::future::pending().await
        };

        let response =
            tokio::select! { response = soon(response) => response, never = dribble => never };
        assert_eq!(
            Reply::read(response.unwrap()).await.unwrap().problem(),
            "408 body_timeout"
        );
        assert!(visit.read().await.is_err());
    }
}

#[apply(every_protocol)]
async fn a_client_that_stops_reading_is_cut_off_and_frees_the_origin(protocol: Protocol) {
    let (mut origin, node) = proxy_with(|it| it.limit("write_timeout = \"400ms\"")).await;
    let (events, body) = origin.open_events(&node.client(protocol)).await;

    let piece = noise(64 << 10);
    within(20, async { while events.send(piece.clone()).await {} }).await;
    assert!(soon(body.collect()).await.is_err());
}

#[apply(every_protocol)]
async fn a_slow_reader_is_judged_by_rate_only_when_the_length_is_declared(protocol: Protocol) {
    const LENGTH: usize = 16 << 20;
    for declared in [true, false] {
        let mut origin = Origin::start().await;
        let node = Node::proxying(&origin)
            .limit("write_timeout = \"1s\"")
            .limit("min_read_rate = \"1GiB\"")
            .start()
            .await;
        let response = node.client(protocol).start_get("/");
        let (download, body) = feed();
        let headers = [("content-length", &*LENGTH.to_string())];
        origin
            .respond(200, &headers[..usize::from(declared)], body)
            .await;
        download.send(noise(LENGTH)).await;
        drop(download);

        let (mut body, mut read) = (response.await.unwrap().into_body(), 0);
        while let Some(Ok(frame)) = body.frame().await {
            let before = read;
            read += frame.data_ref().unwrap().len();
            pace(300 * ((read >> 20) - (before >> 20)) as u64).await;
        }
        assert_eq!(read == LENGTH, !declared);
    }
}

#[apply(every_protocol)]
async fn connections_past_the_limit_are_refused_until_one_ends(protocol: Protocol) {
    let (mut origin, node) = proxy_with(|it| it.limit("connections = 2")).await;
    let held = [(); 2].map(|()| node.client(protocol).start_get("/"));
    let _visits = [origin.next().await, origin.next().await];

    assert!(soon(node.client(protocol).fails("/")).await);
    assert_eq!(
        node.metric("menshen_connections_refused_total{limit=\"connections\"}")
            .await,
        1
    );

    drop(held);
    let _origin = origin.echoing();
    soon(until(async || !node.client(protocol).fails("/").await)).await;
}

#[apply(every_multiplexed_protocol)]
async fn streams_past_the_limit_wait_their_turn(protocol: Protocol) {
    let (mut origin, node) = proxy_with(|it| it.limit("streams = 2")).await;
    let client = node.client(protocol);
    let responses = [(); 3].map(|()| client.start_get("/"));
    let (first, _second) = (origin.next().await, origin.next().await);

    let _later = client.with_new_connection().start_get("/later");
    let later = origin.next().await;
    assert_eq!(later.target(), "/later");
    assert!(!origin.has_pending_request());
    first.respond_ok("done");
    let _readers =
        responses.map(|response| tokio::spawn(async { Reply::read(response.await?).await }));
    origin.next().await;
}

#[apply(every_multiplexed_protocol)]
async fn a_reset_flood_ends_its_connection_and_no_other(protocol: Protocol) {
    let (mut origin, node) = proxy_with(|it| it.limit("resets_per_minute = 5")).await;
    let (flooder, bystander) = (node.client(protocol), node.client(protocol));
    let response = bystander.start_get("/");
    let waiting = origin.next().await;

    // On a busy machine a cancel may come too late to count.
    let floods = "menshen_connections_refused_total{limit=\"resets_per_minute\"}";
    let mut cancels = 0;
    loop {
        let mut cancelled = Box::pin(flooder.start_get("/"));
        let mut visit = tokio::select! {
            visit = origin.next() => visit,
            Err(_) = &mut cancelled => break,
        };
        drop(cancelled);
        soon(visit.cancelled()).await;
        cancels += 1;
    }

    assert!(cancels > 5);
    assert!(soon(flooder.fails("/")).await);
    assert_eq!(node.metric(floods).await, 1);
    waiting.respond_ok("fine");
    assert_eq!(reply_to(response).await.text(), "fine");
}

#[apply(every_multiplexed_protocol)]
async fn an_idle_connection_is_closed(protocol: Protocol) {
    let (origin, node) = proxy_with(|it| it.limit("idle_timeout = \"1s\"")).await;
    let _origin = origin.echoing();
    let client = node.client(protocol);
    assert_eq!(client.get("/").await.status, 200);

    stay_silent_for(2500).await;
    assert!(soon(client.fails("/")).await);
}

#[apply(every_protocol)]
async fn a_request_that_has_been_round_a_loop_is_stopped(protocol: Protocol) {
    let (origin, node) = proxy().await;

    let reply = node
        .client(protocol)
        .with_header("via", &["1.1 menshen"; 16].join(", "))
        .get("/")
        .await;
    assert_eq!(reply.problem(), "508 loop");
    assert_eq!(origin.connections(), 0);
}

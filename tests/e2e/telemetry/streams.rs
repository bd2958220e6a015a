//! Stream telemetry: the time to first data, and how each stream ended.

use http::Method;
use http_body_util::BodyExt;

use super::*;

const FIRST_BYTE: &str = "menshen_stream_first_byte_seconds";

#[apply(every_protocol)]
async fn the_first_byte_is_the_first_token_and_not_the_head_or_a_comment(protocol: Protocol) {
    let (mut origin, node) = proxy().await;
    let client = traced(&node.client(protocol));
    let (feed, mut body) = origin.open_events(&client).await;
    feed.send(": thinking\n\nretry: 100\n\n").await;
    next_chunk(&mut body).await;
    stay_silent_for(450).await;
    assert_eq!(node.metric(&format!("{FIRST_BYTE}_count")).await, 0);

    for _ in 0..2 {
        feed.send("data: token\n\n").await;
        next_chunk(&mut body).await;
    }
    assert_eq!(node.metric(&format!("{FIRST_BYTE}_count")).await, 1);
    assert_eq!(
        node.metric(&format!("{FIRST_BYTE}_bucket{{site=\"*\",le=\"0.4\"}}"))
            .await,
        0
    );
    assert_eq!(node.metric("menshen_streams_open").await, 1);

    let opening = trace(&node).await;
    assert_eq!(opening["outcome"], "open");
    assert!(stage(&opening, "origin_body") >= 400.0, "{opening}");
    drop(feed);
    soon(body.collect()).await.unwrap();
    let ended =
        eventually(async || Some(trace(&node).await).filter(|trace| trace["outcome"] != "open"))
            .await;
    assert_eq!(ended["outcome"], "completed");
    assert_eq!(ended["earlier"], Value::Array(vec![]));
    assert_eq!(ended["latency_ms"], opening["latency_ms"]);
    assert_eq!(node.metric("menshen_request_seconds_count").await, 1);
}

#[tokio::test]
async fn a_client_that_leaves_before_the_first_token_has_waited_until_then() {
    let (mut origin, node) = proxy().await;
    let client = traced(&node.h2());
    let (_feed, body) = origin.open_events(&client).await;
    stay_silent_for(300).await;
    drop(body);

    let left = trace(&node).await;
    assert_eq!(left["outcome"], "cancelled");
    assert!(stage(&left, "origin_body") >= 250.0, "{left}");
}

#[apply(every_protocol)]
async fn each_way_for_a_stream_to_end_has_its_own_count(protocol: Protocol) {
    let (mut origin, node) = proxy_with(|it| it.route("stream_idle_timeout = \"3s\"")).await;
    let ended = async |outcome: &str, all| {
        let series = format!("menshen_streams_total{{site=\"*\",outcome=\"{outcome}\"}}");
        reaches(&node, &series, 1).await;
        assert_eq!(node.metric("menshen_streams_total").await, all);
    };
    let client = node.client(protocol);

    let (feed, body) = origin.open_events(&client).await;
    drop(feed);
    soon(body.collect()).await.unwrap();
    ended("completed", 1).await;

    let (_feed, body) = origin.open_events(&client).await;
    drop(body);
    ended("cancelled", 2).await;

    let client = node.client(protocol);
    let (feed, _body) = origin.open_events(&client).await;
    feed.abort().await;
    ended("failed", 3).await;

    let client = node.client(protocol);
    let _silent = origin.open_events(&client).await;
    ended("timed_out", 4).await;
    assert_eq!(node.metric("menshen_streams_open").await, 0);
}

#[apply(every_protocol)]
async fn a_reader_that_stops_is_told_apart_from_one_that_leaves(protocol: Protocol) {
    let (mut origin, node) = proxy_with(|it| it.limit("write_timeout = \"300ms\"")).await;
    let client = node.client(protocol);
    let (feed, _unread) = origin.open_events(&client).await;
    let piece = noise(1 << 20);
    while feed.send(piece.clone()).await {}

    reaches(
        &node,
        "menshen_streams_total{site=\"*\",outcome=\"stalled\"}",
        1,
    )
    .await;
}

#[apply(every_multiplexed_protocol)]
async fn a_grpc_call_that_the_node_ends_with_a_status_has_still_failed(protocol: Protocol) {
    let mut origin = Origin::start_with(ServerProtocol::H2).await;
    let node = Node::proxying(&origin).start().await;
    let client = node
        .client(protocol)
        .with_header("content-type", "application/grpc");
    let response = client.start(Method::POST, "/a.B/C", empty());
    let feed = origin.next().await.stream("application/grpc");
    let response = soon(response).await.unwrap();
    feed.abort().await;

    assert_eq!(
        Reply::read(response).await.unwrap().trailers["grpc-status"],
        "14"
    );
    reaches(
        &node,
        "menshen_streams_total{site=\"*\",outcome=\"failed\"}",
        1,
    )
    .await;
}

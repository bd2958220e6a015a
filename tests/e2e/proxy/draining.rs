//! On SIGTERM the node accepts no new requests, and completes those in progress.

use http_body_util::BodyExt;

use crate::harness::*;

#[apply(every_protocol)]
async fn a_drain_finishes_the_response_in_progress_and_takes_no_other(protocol: Protocol) {
    let (mut origin, mut node) = proxy().await;
    let client = node.client(protocol);
    let response = client.start_get("/");
    let visit = origin.next().await;

    node.terminate().await;
    node.wait_for_log("draining").await;
    let refuses = async |client: &Client| client.fails("/%00").await;
    soon(until(async || {
        refuses(&client).await && refuses(&node.client(protocol)).await
    }))
    .await;
    assert_eq!(
        node.anonymous_admin().get("/readyz").await.problem(),
        "503 draining"
    );
    for client in [&client, &node.client(protocol)] {
        assert!(soon(client.fails("/")).await);
    }

    let page = noise(4 << 20);
    visit.respond_ok(page.clone());
    assert!(reply_to(response).await.body == page);
    assert!(node.exit_status().await.success());
    assert!(!origin.has_pending_request());
}

#[apply(every_protocol)]
async fn a_stream_that_outlasts_the_drain_is_cut_and_looks_it(protocol: Protocol) {
    let (mut origin, mut node) = proxy_with(|it| it.limit("drain_timeout = \"300ms\"")).await;
    let (_events, body) = origin.open_events(&node.client(protocol)).await;

    node.terminate().await;
    assert!(soon(body.collect()).await.is_err());
    assert!(node.exit_status().await.success());
    node.wait_for_log("limits.drain_timeout").await;
}

#[tokio::test]
async fn idle_connections_do_not_hold_a_drain_up() {
    let origin = Origin::start().await.echoing();
    let mut node = Node::proxying(&origin)
        .limit("drain_timeout = \"10m\"")
        .limit("head_timeout = \"10m\"")
        .start()
        .await;
    let clients =
        [Protocol::H2, Protocol::H3, Protocol::H3S2n].map(|protocol| node.client(protocol));
    for client in &clients {
        client.get("/").await;
    }
    let mut kept_alive = node.connect_raw().await;
    kept_alive
        .send("GET / HTTP/1.1\r\nHost: a\r\n\r\n")
        .await
        .read_head()
        .await;
    let _mute = raw::RawConnection::connect(node.address(Protocol::H1)).await;

    node.stop().await;
}

//! One stream does not harm the others of its connection.

use http::Method;

use crate::harness::*;

#[apply(every_multiplexed_protocol)]
async fn held_uploads_block_no_other_request(protocol: Protocol) {
    let (mut origin, node) = proxy().await;
    let (client, mut held) = (node.client(protocol), Vec::new());
    for _ in 0..12 {
        let (upload, body) = feed();
        let response = client.start(Method::POST, "/held", body);
        let visit = origin.next().await;
        while tokio::time::timeout(ms(150), upload.send(noise(1 << 16)))
            .await
            .is_ok()
        {}
        held.push((upload, response, visit));
    }

    let _response = client.start(Method::POST, "/", full(noise(100_000)));

    assert!(soon(origin.next().await.read()).await.unwrap() == noise(100_000));
}

#[apply(every_multiplexed_protocol)]
async fn cancelling_responses_that_have_begun_is_no_flood(protocol: Protocol) {
    let (mut origin, node) = proxy_with(|it| it.limit("resets_per_minute = 5")).await;
    let client = node.client(protocol);

    for _ in 0..30 {
        let response = client.start_get("/tile");
        let tile = origin.next().await.stream("image/png");
        tile.send("some").await;
        drop(response.await.unwrap());
        soon(tile.cancelled()).await;
    }

    assert_eq!(node.metric("menshen_connections_refused_total").await, 0);
}

#[tokio::test]
async fn small_messages_wait_within_their_window() {
    let (origin, mut judge) = (Origin::start().await.echoing(), Origin::start().await);
    let guard = format!(
        "forward_auth = {{ url = \"http://{}/\", timeout = \"60s\" }}",
        judge.address
    );
    let node = Node::proxying(&origin).route(&guard).start().await;
    let (upload, body) = feed();
    let response = node.h2().start(Method::POST, "/", body);
    let asked = judge.next().await;

    for _ in 0..30_000 {
        assert!(soon(upload.send(vec![b'm'; 32])).await);
    }
    drop(upload);
    asked.respond_ok("");

    assert_eq!(reply_to(response).await.body.len(), 960_000);
}

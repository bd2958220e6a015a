//! One stream does not harm the others of its connection.

use http::Method;

use crate::harness::*;

#[apply(every_multiplexed_protocol)]
async fn held_uploads_block_no_other_request(protocol: Protocol) {
    let mut origin = Origin::start().await;
    let node = Node::proxying(&origin).start().await;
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
    let mut origin = Origin::start().await;
    let node = Node::proxying(&origin)
        .limit("resets_per_minute = 5")
        .start()
        .await;
    let client = node.client(protocol);

    for _ in 0..30 {
        let response = client.start(Method::GET, "/tile", empty());
        let tile = origin.next().await.stream("image/png");
        tile.send("some").await;
        drop(response.await.unwrap());
        soon(tile.cancelled()).await;
    }

    assert_eq!(node.metric("menshen_connections_refused_total").await, 0);
}

//! Hot objects get the same responses as any other cached object.

use http::Method;

use super::*;

/// Sends enough hits for the worker to keep a prebuilt response, even if `Age` changes meanwhile.
async fn heat(client: &Client, path: &str, text: &str) {
    for _ in 0..5 {
        assert_eq!(hit(client, path).await.text(), text);
    }
}

#[tokio::test]
async fn a_hot_object_still_obeys_each_requests_conditions_and_credentials() {
    let (mut origin, node) = caching_proxy().await;
    let client = node.h2();
    let fields = [FRESH, ("etag", "\"1\""), ("vary", "x-tenant")];
    miss(&client, &mut origin, "/", &fields, "shared").await;

    for (name, value, status, text) in [
        ("if-none-match", "\"1\"", 304, ""),
        ("range", "bytes=0-2", 206, "sha"),
    ] {
        heat(&client, "/", "shared").await;
        let reply = hit(&client.with_header(name, value), "/").await;
        assert_eq!((reply.status.as_u16(), reply.text()), (status, text));
    }
    for (name, value) in [("authorization", "Bearer a"), ("x-tenant", "b")] {
        heat(&client, "/", "shared").await;
        let client = client.with_header(name, value);
        miss(&client, &mut origin, "/", &[], "own").await;
    }
}

#[tokio::test]
async fn the_very_next_request_sees_a_hot_object_replaced_invalidated_or_purged() {
    let (mut origin, node) = caching_proxy().await;
    let client = node.h2();
    miss(&client, &mut origin, "/", &[FRESH], "1").await;
    heat(&client, "/", "1").await;

    let asker = client.with_header("cache-control", "no-cache");
    miss(&asker, &mut origin, "/", &[FRESH], "2").await;
    heat(&client, "/", "2").await;

    let posted = client.start(Method::POST, "/", empty());
    origin.next().await.respond_ok("done");
    soon(posted).await.unwrap();
    miss(&client, &mut origin, "/", &[FRESH], "3").await;
    heat(&client, "/", "3").await;

    try_command(&node, "purge https://localhost/").await;
    miss(&client, &mut origin, "/", &[FRESH], "4").await;
}

#[tokio::test]
async fn a_hot_object_ages_and_expires() {
    let (mut origin, node) = caching_proxy().await;
    let client = node.h2();
    miss(&client, &mut origin, "/long", &[FRESH], "long").await;
    let fields = [("cache-control", "max-age=2")];
    miss(&client, &mut origin, "/short", &fields, "short").await;
    heat(&client, "/short", "short").await;
    heat(&client, "/long", "long").await;

    let_expire(2100).await;
    assert!(
        hit(&client, "/long")
            .await
            .header("age")
            .parse::<u64>()
            .unwrap()
            >= 2
    );
    miss(&client, &mut origin, "/short", &[], "new").await;
}

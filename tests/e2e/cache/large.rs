//! Objects that are too large to keep whole. With 16 MiB of memory, that is over 1 MiB.

use std::sync::atomic::Ordering;

use http::Method;
use http_body_util::BodyExt;

use super::*;

const MIB: u64 = 1 << 20;

fn small_memory(origin: &Origin) -> NodeBuilder {
    caching(origin).top_level("cache.memory = \"16MiB\"")
}

async fn files() -> (Node, Files) {
    let origin = Origin::start().await;
    (small_memory(&origin).start().await, Files::serve(origin))
}

fn slice(index: u64) -> String {
    format!("bytes={}-{}", index * MIB, (index + 1) * MIB - 1)
}

#[apply(every_protocol)]
async fn a_range_of_a_cold_2_gb_object_fetches_only_its_slices_and_only_once(protocol: Protocol) {
    let (node, files) = files().await;
    let (path, range) = ("/2000000000", 1500 * MIB - 10..1500 * MIB + 10);
    let client = node
        .client(protocol)
        .with_header("range", &format!("bytes={}-{}", range.start, range.end - 1));

    let both = format!("bytes={}-{}", 1499 * MIB, 1501 * MIB - 1);
    for expected in [vec![both], vec![]] {
        let reply = soon(client.get(path)).await;
        assert_eq!(reply.status, 206);
        assert_eq!(&reply.body[..], &Files::bytes(0, range.clone())[..]);
        assert_eq!(
            reply.header("content-range"),
            format!("bytes {}-{}/2000000000", range.start, range.end - 1)
        );
        assert_eq!(files.take_requests(), expected);
    }
    let tail = soon(
        node.client(protocol)
            .with_header("range", "bytes=-5")
            .get(path),
    )
    .await;
    assert_eq!(tail.body, Files::bytes(0, 1_999_999_995..2_000_000_000));
    assert_eq!(files.take_requests(), [slice(1907)]);
}

#[apply(every_protocol)]
async fn a_large_object_is_served_whole_from_its_slices(protocol: Protocol) {
    let (node, files) = files().await;
    let length = 3 * MIB + 5;
    let (path, client) = (format!("/{length}"), node.client(protocol));

    for fetches in [1, 0] {
        let reply = client.get(&path).await;
        assert!(reply.status == 200 && reply.body == Files::bytes(0, 0..length));
        assert_eq!(files.take_requests().len(), fetches);
    }
}

#[tokio::test]
async fn a_cold_range_of_a_small_object_stores_all_of_it_and_one_past_its_end_is_416() {
    let (node, files) = files().await;
    let client = node.h2();

    assert_eq!(
        client
            .with_header("range", "bytes=5-6")
            .get("/100")
            .await
            .body,
        Files::bytes(0, 5..7)
    );
    assert_eq!(hit(&client, "/100").await.body, Files::bytes(0, 0..100));
    assert_eq!(files.take_requests(), [slice(0)]);
    assert_eq!(
        client
            .with_header("range", "bytes=9000000-9000001")
            .get("/101")
            .await
            .status,
        416
    );
}

#[tokio::test]
async fn a_file_that_was_replaced_while_partly_stored_is_sent_whole_and_new() {
    let (node, files) = files().await;
    let (path, client) = (format!("/{}", 3 * MIB), node.h2());
    client.with_header("range", "bytes=0-9").get(&path).await;

    files.version.store(1, Ordering::SeqCst);
    assert!(client.get(&path).await.body == Files::bytes(1, 0..3 * MIB));
    node.wait_for_log("dropped a sliced object").await;
}

#[tokio::test]
async fn slices_of_two_versions_are_never_mixed() {
    let (node, files) = files().await;
    let (path, client) = (format!("/{}", 40 * MIB), node.h2());
    let start = format!("bytes=0-{}", 8 * MIB - 1);
    client.with_header("range", &start).get(&path).await;
    let response = client.open(Method::GET, &path, empty()).await.unwrap();

    files.version.store(1, Ordering::SeqCst);

    assert!(response.into_body().collect().await.is_err());
}

#[tokio::test]
async fn an_origin_that_offers_ranges_and_ignores_them_is_passed_through() {
    let mut origin = Origin::start().await;
    let node = small_memory(&origin).start().await;
    let page = noise(2 << 20);
    let served = page.clone();
    tokio::spawn(async move {
        loop {
            origin.wait().await.respond(
                200,
                &[FRESH, ("etag", "\"1\""), ("accept-ranges", "bytes")],
                full(served.clone()),
            );
        }
    });

    for _ in 0..2 {
        assert!(soon(node.h2().get("/")).await.body == page);
    }
}

#[apply(every_protocol)]
async fn a_body_larger_than_memory_streams_through_at_its_readers_pace(protocol: Protocol) {
    const LENGTH: usize = 40 << 20;
    let mut origin = Origin::start().await;
    let node = small_memory(&origin).start().await;
    let response = node.client(protocol).start_get("/");
    let (download, body) = feed();
    origin.respond(200, &[FRESH], body).await;
    let reader = response.await.unwrap().into_body();

    let (piece, mut sent) = (noise(1 << 18), 0);
    while tokio::time::timeout(ms(700), download.send(piece.clone()))
        .await
        .is_ok()
    {
        sent += piece.len();
        assert!(
            sent < LENGTH,
            "the origin is read with no regard for the reader"
        );
    }
    let rest = async move {
        for _ in (sent..LENGTH).step_by(piece.len()) {
            download.send(piece.clone()).await;
        }
    };
    let (received, ()) = tokio::join!(reader.collect(), rest);
    assert!(received.unwrap().to_bytes() == noise(1 << 18).repeat(LENGTH >> 18));
    miss(
        &node.client(protocol),
        &mut origin,
        "/",
        &[],
        "it was not kept",
    )
    .await;
}

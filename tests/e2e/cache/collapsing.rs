//! Request collapsing: concurrent requests for the same object.

use futures_util::future::join_all;
use http::{Method, Response};
use http_body_util::BodyExt;

use super::*;

/// Requests on connections of their own, which have all reached the node when this returns.
async fn crowd(
    node: &Node,
    clients: impl IntoIterator<Item = Client>,
) -> Vec<impl Future<Output = Result<Response<Body>, Error>>> {
    let before = node.metric("menshen_requests_total").await;
    let responses: Vec<_> = clients
        .into_iter()
        .map(|client| client.start_get("/"))
        .collect();
    until(async || node.metric("menshen_requests_total").await >= before + responses.len() as u64)
        .await;
    responses
}

async fn bodies(responses: Vec<impl Future<Output = Result<Response<Body>, Error>>>) -> Vec<Body> {
    soon(join_all(responses))
        .await
        .into_iter()
        .map(|response| response.unwrap().into_body())
        .collect()
}

#[apply(every_protocol)]
async fn concurrent_misses_make_one_fetch_and_all_stream_from_it(protocol: Protocol) {
    let mut origin = Origin::start().await;
    let node = caching(&origin).workers(4).start().await;
    let responses = crowd(&node, (0..8).map(|_| node.client(protocol))).await;
    let (download, body) = feed();
    origin.respond(200, &[FRESH], body).await;
    download.send("first").await;

    let mut readers = bodies(responses).await;
    let late = soon(node.client(protocol).open(Method::GET, "/", empty()))
        .await
        .unwrap();
    assert!(
        late.headers()["cache-status"]
            .to_str()
            .unwrap()
            .ends_with("; collapsed")
    );
    readers.push(late.into_body());
    for reader in &mut readers {
        assert_eq!(next_chunk(reader).await, "first");
    }

    // The cache fill does not depend on any one client.
    readers.drain(..8);
    download.send(", second").await;
    drop(download);
    assert_eq!(
        readers.remove(0).collect().await.unwrap().to_bytes(),
        ", second"
    );
    assert_eq!(
        hit(&node.client(protocol), "/").await.text(),
        "first, second"
    );
    assert!(!origin.has_pending_request());
}

#[tokio::test]
async fn a_follower_takes_over_from_a_leader_that_cancels() {
    let (mut origin, node) = caching_proxy().await;
    let leader = crowd(&node, [node.h2()]).await;
    let mut abandoned = origin.next().await;
    let followers = crowd(&node, (0..4).map(|_| node.h2())).await;

    drop(leader);
    soon(abandoned.cancelled()).await;
    origin.respond(200, &[FRESH], full("page")).await;
    for body in bodies(followers).await {
        assert_eq!(body.collect().await.unwrap().to_bytes(), "page");
    }
    assert!(!origin.has_pending_request());
}

#[tokio::test]
async fn a_crowd_that_wants_two_variants_makes_two_fetches() {
    let mut origin = Origin::start().await;
    let node = caching(&origin).workers(2).start().await;
    let languages = ["zh", "en"].repeat(4);
    let responses = crowd(
        &node,
        languages
            .iter()
            .map(|language| node.h2().with_header("accept-language", language)),
    )
    .await;

    for _ in 0..2 {
        let mut visit = origin.next().await;
        visit.respond(
            200,
            &[FRESH, ("vary", "accept-language")],
            full(visit.header("accept-language")),
        );
    }
    for (body, language) in bodies(responses).await.into_iter().zip(languages) {
        assert_eq!(body.collect().await.unwrap().to_bytes(), language);
    }
    assert!(!origin.has_pending_request());
}

#[apply(every_protocol)]
async fn uncacheable_responses_and_event_streams_never_queue_behind_each_other(protocol: Protocol) {
    for headers in [
        &[("cache-control", "private")][..],
        &[FRESH, ("content-type", "text/event-stream")],
    ] {
        let (mut origin, node) = caching_proxy().await;
        let _first_wave = crowd(&node, (0..4).map(|_| node.client(protocol))).await;
        let (_unfinished, body) = feed();
        origin.respond(200, headers, body).await;

        // None of these is answered, so none can have waited for another; nor does the next wave.
        let _second_wave = crowd(&node, (0..4).map(|_| node.client(protocol))).await;
        let mut waiting = Vec::new();
        within(4, async {
            for _ in 0..7 {
                waiting.push(origin.next().await);
            }
        })
        .await;
    }
}

#[apply(every_protocol)]
async fn a_truncated_body_fails_for_every_reader_and_is_never_stored(protocol: Protocol) {
    for headers in [&[FRESH][..], &[FRESH, ("content-length", "100")]] {
        let mut origin = Origin::start().await;
        let node = caching(&origin).workers(2).start().await;
        let responses = crowd(&node, (0..3).map(|_| node.client(protocol))).await;
        let (download, body) = feed();
        origin.respond(200, headers, body).await;
        download.send("part").await;
        let readers = bodies(responses).await;

        download.abort().await;
        for reader in readers {
            assert!(soon(reader.collect()).await.is_err());
        }
        miss(&node.client(protocol), &mut origin, "/", &[FRESH], "whole").await;
    }
}

#[tokio::test]
async fn a_crowd_that_meets_an_error_is_all_served_stale_from_one_fetch() {
    let (mut origin, node) = caching_proxy().await;
    let headers = [
        ("cache-control", "max-age=1, stale-if-error=600"),
        ("age", "2"),
    ];
    miss(&node.h2(), &mut origin, "/", &headers, "old").await;
    let responses = crowd(&node, (0..5).map(|_| node.h2())).await;

    origin.respond(500, &[], empty()).await;
    for body in bodies(responses).await {
        assert_eq!(body.collect().await.unwrap().to_bytes(), "old");
    }
    assert!(!origin.has_pending_request());
}

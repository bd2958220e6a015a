//! Responses are the same with and without the cache.

use super::*;

#[tokio::test]
async fn a_signed_request_reaches_the_origin_as_it_was_signed() {
    let mut origin = Origin::start().await;
    let node = caching(&origin).route("compress = true").start().await;
    let client = node
        .h2()
        .with_header("range", "bytes=5-9")
        .with_header("accept-encoding", "identity");
    let signature =
        "AWS4-HMAC-SHA256 Credential=a, SignedHeaders=accept-encoding;host;range, Signature=b";

    let _asked = client
        .with_header("authorization", signature)
        .start_get("/");

    let visit = origin.next().await;
    assert_eq!(visit.header("range"), "bytes=5-9");
    assert_eq!(visit.header("accept-encoding"), "identity");
}

#[tokio::test]
async fn a_write_invalidates_its_url_from_any_route_and_for_every_key() {
    let mut origin = Origin::start().await;
    let node = caching(&origin).route("cache_key_headers = [\"x-tenant\"]");
    let node = node
        .route(&origin.route("/"))
        .route("methods = [\"PUT\"]")
        .start()
        .await;
    let client = node.h2();
    let reader = client.with_header("x-tenant", "a");
    miss(&reader, &mut origin, "/doc", &[FRESH], "old").await;
    hit(&reader, "/doc").await;

    let written = client.start(Method::PUT, "/doc", full("new"));
    origin.next().await.respond_ok("");
    written.await.unwrap();

    miss(&reader, &mut origin, "/doc", &[FRESH], "new").await;
}

#[tokio::test]
async fn cache_ttl_keeps_an_error_for_seconds() {
    let mut origin = Origin::start().await;
    let node = caching(&origin).route("cache_ttl = \"7d\"").start().await;
    let asked = node.h2().start_get("/");
    origin.respond(404, &[], full("not yet")).await;

    let reply = reply_to(asked).await;

    let ttl = reply
        .header("cache-status")
        .split("; ")
        .find_map(|it| it.strip_prefix("ttl="));
    assert!(
        (1..=10).contains(&ttl.unwrap().parse::<u32>().unwrap()),
        "{reply:?}"
    );
}

#[tokio::test]
async fn a_download_needs_one_request_so_no_later_one_can_cut_it() {
    let origin = Origin::start().await;
    let node = caching(&origin)
        .top_level("cache.memory = \"16MiB\"")
        .start()
        .await;
    let files = Files::serve(origin);

    let reply = node
        .h2()
        .with_header("range", "bytes=0-")
        .get("/5000000")
        .await;

    assert!(reply.body == Files::bytes(0, 0..5_000_000));
    assert_eq!(files.take_requests().len(), 1);
}

#[tokio::test]
async fn origins_whosefiles_differ_only_in_their_tags_cut_no_download() {
    let (one, other) = (Origin::start().await, Origin::start().await);
    let keys = format!(
        "origins = [\"http://{}\", \"http://{}\"]\ncache = true",
        one.address, other.address
    );
    let node = Node::routing(&keys)
        .top_level("cache.memory = \"16MiB\"")
        .start()
        .await;
    let files = [Files::serve(one), Files::serve(other)];
    // The same bytes as version 0.
    files[1].version.store(256, Ordering::SeqCst);
    let client = node.h2();

    for (range, bytes) in [
        ("bytes=0-9", 0..10),
        ("bytes=2500000-2500009", 2_500_000..2_500_010),
        ("bytes=0-", 0..5_000_000),
        ("bytes=7-", 7..5_000_000),
    ] {
        let reply = client.with_header("range", range).get("/5000000").await;
        assert!(reply.body == Files::bytes(0, bytes), "{range}");
    }
}

#[tokio::test]
async fn a_write_that_an_upgraded_process_finishes_invalidates_its_url() {
    let (mut origin, node) = caching_proxy().await;
    let written = node.h2().start(Method::PUT, "/doc", full("new"));
    let writing = origin.next().await;
    node.upgrade().await;
    let reader = node.h2();
    miss(&reader, &mut origin, "/doc", &[FRESH], "old").await;

    writing.respond_ok("");
    written.await.unwrap();

    tokio::join!(becomes(&reader, "/doc", "new"), async {
        origin.next().await.respond_ok("new")
    });
}

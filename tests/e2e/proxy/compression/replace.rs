//! A route rewrites text in its responses.

use super::*;

const RULES: &str = "replace = [{ from = 'http://inside', to = 'https://example.test' }]";

#[apply(every_protocol)]
async fn text_is_rewritten_across_chunks_and_no_event_waits(protocol: Protocol) {
    let mut scene = Scene::new(protocol, RULES).await;
    let (feed, response) = scene
        .open("gzip", &[("content-type", "text/event-stream")])
        .await;
    let mut body = response.into_body();

    for (sent, received) in [
        ("data: http://in", "data: "),
        ("side/a\n\n", "https://example.test/a\n\n"),
        ("data: http:\n\n", "data: http:\n\n"),
        ("data: http", "data: "),
    ] {
        feed.send(sent).await;
        assert_eq!(next_chunk(&mut body).await, received);
    }
    drop(feed);
    assert_eq!(next_chunk(&mut body).await, "http");
}

#[apply(every_protocol)]
async fn the_origin_is_asked_for_plain_text_and_decoded_if_it_sends_other(protocol: Protocol) {
    let mut scene = Scene::new(protocol, &format!("compress = true\n{RULES}")).await;
    let sent = [&b"http://inside"[..], &page()].concat();
    for (coding, body) in [
        ("identity", sent.clone().into()),
        ("gzip", pack("gzip", &sent)),
    ] {
        let reply = scene.ask(Method::GET, &[("accept-encoding", "gzip")]);
        let fields = [TEXT, ("etag", "\"1\""), ("content-encoding", coding)];
        assert_eq!(scene.answer(200, &fields, body).await, "identity");

        let reply = reply.await.unwrap();
        assert_eq!(reply.header("content-encoding"), "gzip");
        assert!(reply.header("etag").starts_with("W/\"1~"));
        assert!(unpacked(&reply) == [&b"https://example.test"[..], &page()].concat());
    }
    assert_eq!(
        scene.node.metric("menshen_origin_uncompressed_total").await,
        0
    );
}

#[apply(every_protocol)]
async fn only_text_that_may_be_transformed_is_rewritten(protocol: Protocol) {
    let mut scene = Scene::new(protocol, RULES).await;
    for fields in [
        &[("content-type", "application/wasm")][..],
        &[("content-type", "application/grpc+json")],
        &[TEXT, ("cache-control", "no-transform")],
    ] {
        assert_eq!(
            scene.get("", fields, "http://inside").await.text(),
            "http://inside"
        );
    }
}

#[apply(every_protocol)]
async fn a_range_of_text_gets_the_whole_and_a_range_of_video_its_part(protocol: Protocol) {
    let mut scene = Scene::new(protocol, RULES).await;
    let range = [("range", "bytes=0-3")];
    for (status, kind) in [
        (206, "text/css"),
        (206, "multipart/byteranges; boundary=x"),
        (416, ""),
    ] {
        let reply = scene.ask(Method::GET, &range);
        scene
            .answer(status, &[("content-type", kind)], "http")
            .await;
        scene.answer(200, &[TEXT], "http://inside").await;
        let reply = reply.await.unwrap();
        assert_eq!(reply.status, 200);
        assert_eq!(reply.text(), "https://example.test");
    }

    let reply = scene.ask(Method::GET, &range);
    scene
        .answer(206, &[("content-type", "video/mp4")], "http")
        .await;
    assert_eq!(soon(reply).await.unwrap().status, 206);
}

#[tokio::test]
async fn a_copy_is_current_only_under_the_rules_that_made_it() {
    let mut scene = Scene::new(Protocol::H2, RULES).await;
    let fields = [TEXT, ("etag", "\"1\"")];
    let first = scene.get("", &fields, "http://inside").await;
    let held = first.header("etag");
    let date = ("if-modified-since", "Fri, 01 Jan 2027 00:00:00 GMT");

    let reply = scene.ask(Method::GET, &[("if-none-match", held), date]);
    let mut visit = scene.origin.next().await;
    assert_eq!(visit.header("if-none-match"), "W/\"1\"");
    visit.respond(304, &fields, empty());
    let reply = reply.await.unwrap();
    assert_eq!((reply.status.as_u16(), reply.header("etag")), (304, held));

    scene.node.reload("example.test'", "other.test'").await;

    // The second is a copy from before the route had rules.
    for stale in [held, "\"1\""] {
        let reply = scene.ask(Method::GET, &[("if-none-match", stale), date]);
        let mut visit = scene.origin.next().await;
        let conditions = ["if-none-match", "if-modified-since"].map(|it| visit.header(it));
        assert_eq!(conditions, ["", ""]);
        visit.respond(200, &fields, full("http://inside"));
        let reply = reply.await.unwrap();
        assert_eq!(reply.text(), "https://other.test");
        assert_ne!(reply.header("etag"), held);
    }
}

#[tokio::test]
async fn the_origin_gets_its_own_tag_in_a_write_and_a_resumed_download() {
    let mut scene = Scene::new(Protocol::H2, RULES).await;
    let fields = [("content-type", "video/mp4"), ("etag", "\"1\"")];
    let first = scene.get("", &fields, "video").await;

    for (method, name) in [(Method::PUT, "if-match"), (Method::GET, "if-range")] {
        let reply = scene.ask(method, &[(name, first.header("etag"))]);
        let mut visit = scene.origin.next().await;
        assert_eq!(visit.header(name), "\"1\"");
        visit.respond(200, &fields, empty());
        reply.await.unwrap();
    }
}

//! The node compresses uncompressed responses, where that is worthwhile and allowed.

use http_body_util::BodyExt;

use super::*;

const UNCOMPRESSED: &str = "menshen_origin_uncompressed_total{site=\"*\",route=\"/\"}";

#[apply(every_protocol)]
async fn plain_text_is_compressed_and_its_head_stays_true(protocol: Protocol) {
    let mut scene = Scene::compressing(protocol).await;
    let fields = [
        TEXT,
        ("etag", "\"1\""),
        ("accept-ranges", "bytes"),
        ("content-digest", "sha-256=:AA==:"),
        ("vary", "Origin"),
    ];
    for (takes, gets) in [
        ("gzip, br, zstd", "zstd"),
        ("gzip, br", "br"),
        ("gzip, br;q=0.9", "gzip"),
    ] {
        let reply = scene.get(takes, &fields, page()).await;
        assert!(unpacked(&reply) == page() && reply.body.len() < page().len() / 4);

        let head = scene.ask(Method::HEAD, &[("accept-encoding", takes)]);
        scene.answer(200, &fields, page()).await;
        for reply in [reply, head.await.unwrap()] {
            assert_eq!(reply.header("content-encoding"), gets);
            assert_eq!(reply.header("etag"), "W/\"1\"");
            let vary: Vec<_> = reply.headers.get_all("vary").iter().collect();
            assert_eq!(vary, ["Origin", "Accept-Encoding"]);
            for name in ["content-length", "accept-ranges", "content-digest"] {
                assert_eq!(reply.header(name), "", "{name}");
            }
        }
    }
    assert_eq!(scene.node.metric(UNCOMPRESSED).await, 3);
}

#[apply(every_protocol)]
async fn what_is_small_packed_sealed_or_a_stream_is_left_alone(protocol: Protocol) {
    let mut scene = Scene::compressing(protocol).await;
    for (fields, body) in [
        (&[TEXT][..], page().slice(..1023)),
        (&[("content-type", "image/png")], page()),
        (&[], page()),
        (&[TEXT, ("cache-control", "public, No-Transform")], page()),
        (&[("content-type", "text/event-stream")], page()),
    ] {
        let reply = scene.get("gzip", fields, body.clone()).await;
        assert!(reply.body == body, "{fields:?}");
        assert_eq!(reply.header("content-length"), body.len().to_string());
    }
    assert_eq!(scene.node.metric(UNCOMPRESSED).await, 0);
}

#[apply(every_protocol)]
async fn the_client_has_the_last_word(protocol: Protocol) {
    let mut scene = Scene::compressing(protocol).await;
    let plain = scene.get("gzip;q=0.5, identity", &[TEXT], page()).await;
    assert!(plain.body == page());
    assert_eq!(plain.header("vary"), "Accept-Encoding");

    let sealed = scene.ask(
        Method::GET,
        &[
            ("accept-encoding", "gzip"),
            ("cache-control", "no-transform"),
        ],
    );
    scene.answer(200, &[TEXT], page()).await;
    assert!(sealed.await.unwrap().body == page());

    let tiny = scene.get("gzip, identity;q=0", &[TEXT], "tiny").await;
    assert_eq!(tiny.header("content-encoding"), "gzip");
    assert_eq!(unpacked(&tiny), "tiny");
}

#[apply(every_protocol)]
async fn a_304_has_the_tag_of_the_copy_that_the_client_holds(protocol: Protocol) {
    let mut scene = Scene::compressing(protocol).await;
    for (held, coding) in [("W/\"1\"", ""), ("\"1\"", "br")] {
        let reply = scene.ask(Method::GET, &[("if-none-match", &format!("\"0\", {held}"))]);
        scene
            .answer(304, &[("etag", "\"1\""), ("content-encoding", "br")], "")
            .await;

        let reply = reply.await.unwrap();
        assert_eq!((reply.status.as_u16(), reply.header("etag")), (304, held));
        assert_eq!(reply.header("content-encoding"), coding);
        assert_eq!(reply.header("vary"), "Accept-Encoding");
    }
}

#[apply(every_protocol)]
async fn a_page_that_trickles_is_not_held_back_to_fill_a_block(protocol: Protocol) {
    let mut scene = Scene::compressing(protocol).await;
    let (feed, response) = scene.open("gzip", &[TEXT]).await;
    assert_eq!(response.headers()["content-encoding"], "gzip");
    let (mut body, mut sent) = (response.into_body(), String::new());
    let mut decoder = flate2::write::GzDecoder::new(Vec::new());

    for piece in ["<html>", "<p>one", "<p>two"] {
        feed.send(piece).await;
        sent += piece;
        while decoder.get_ref() != sent.as_bytes() {
            let frame = soon(body.frame()).await.unwrap().unwrap();
            decoder.write_all(frame.data_ref().unwrap()).unwrap();
            decoder.flush().unwrap();
        }
    }
    drop(body);
    soon(feed.cancelled()).await;
}

#[apply(every_multiplexed_protocol)]
async fn trailers_follow_a_compressed_body_but_for_digests(protocol: Protocol) {
    let mut origin = Origin::start_with(ServerProtocol::H2).await;
    let node = Node::proxying(&origin)
        .route("compress = true")
        .start()
        .await;
    let client = node.client(protocol).with_header("accept-encoding", "br");
    let response = client.start_get("/");
    let feed = origin.next().await.stream("text/plain");
    feed.send(page()).await;
    let trailer = |name: &str| (name.parse().unwrap(), "1".parse().unwrap());
    let trailers = ["x-rows", "content-digest"]
        .map(trailer)
        .into_iter()
        .collect();
    feed.frame(Ok(http_body::Frame::trailers(trailers))).await;

    let reply = reply_to(response).await;
    assert!(reply.header("content-encoding") == "br" && unpacked(&reply) == page());
    assert_eq!(reply.trailers.keys().collect::<Vec<_>>(), ["x-rows"]);
}

#[tokio::test]
async fn the_tag_of_a_compressed_response_serves_if_match() {
    let mut scene = Scene::compressing(Protocol::H2).await;
    for tag in ["\"1\"", "W/\"1\""] {
        let read = scene.get("gzip", &[TEXT, ("etag", tag)], page()).await;

        let written = scene.ask(Method::PUT, &[("if-match", read.header("etag"))]);
        scene.answer(405, &[], "").await;
        scene.answer(200, &[("etag", tag)], page()).await;

        let visit = scene.origin.next().await;
        assert_eq!(visit.head.method, Method::PUT);
        assert_eq!(&*visit.header("if-match"), tag);
        visit.respond_ok("");
        assert_eq!(written.await.unwrap().status, 200);
    }
}

#[tokio::test]
async fn what_another_sites_page_asks_for_with_cookies_is_not_compressed() {
    let mut scene = Scene::compressing(Protocol::H2).await;
    let (cookie, foreign) = (("cookie", "id=1"), ("sec-fetch-site", "cross-site"));
    for (fields, coding) in [
        (vec![cookie, foreign], ""),
        (vec![cookie, foreign, ("sec-fetch-user", "?1")], "gzip"),
        (vec![cookie, ("sec-fetch-site", "same-origin")], "gzip"),
        (vec![foreign], "gzip"),
    ] {
        let reply = scene.ask(
            Method::GET,
            &[&fields[..], &[("accept-encoding", "gzip")]].concat(),
        );
        scene.answer(200, &[TEXT], page()).await;

        let reply = reply.await.unwrap();
        assert_eq!(reply.header("content-encoding"), coding);
        assert_eq!(unpacked(&reply), page());
    }
}

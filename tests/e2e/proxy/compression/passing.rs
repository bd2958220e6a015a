//! Compressed responses pass through unchanged, or are decoded for a client that needs it.

use super::*;

#[apply(every_protocol)]
async fn the_origins_bytes_reach_a_client_that_takes_them(protocol: Protocol) {
    let mut scene = Scene::compressing(protocol).await;
    for (coding, takes) in [("gzip", "zstd, gzip;q=0.1"), ("br", "*"), ("zstd", "ZSTD")] {
        let packed = pack(coding, &page());
        let reply = scene.ask(Method::GET, &[("accept-encoding", takes)]);
        let fields = [TEXT, ("content-encoding", coding), ("etag", "\"1\"")];
        assert_eq!(
            scene.answer(200, &fields, packed.clone()).await,
            "zstd, br, gzip"
        );

        let reply = reply.await.unwrap();
        assert!(reply.body == packed, "{coding}");
        assert_eq!(reply.header("content-encoding"), coding);
        assert_eq!(reply.header("content-length"), packed.len().to_string());
        assert_eq!(reply.header("etag"), "\"1\"");
        assert_eq!(reply.header("vary"), "Accept-Encoding");
    }
}

#[apply(every_protocol)]
async fn any_other_client_gets_what_it_can_read(protocol: Protocol) {
    let mut scene = Scene::compressing(protocol).await;
    for (coding, takes, gets) in [
        ("gzip", "", ""),
        ("br", "identity", ""),
        ("zstd", "gzip;q=0, *;q=0", ""),
        ("zstd", "gzip", "gzip"),
        ("gzip", "*, gzip;q=0", "zstd"),
    ] {
        let fields = [
            TEXT,
            ("content-encoding", coding),
            ("etag", "\"1\""),
            ("repr-digest", "sha-256=:AA==:"),
        ];
        let reply = scene.get(takes, &fields, pack(coding, &page())).await;

        assert_eq!(reply.header("content-encoding"), gets, "{takes}");
        assert!(unpacked(&reply) == page(), "{takes}");
        assert_eq!(reply.header("etag"), "W/\"1\"");
        assert_eq!(reply.header("repr-digest"), "");
    }
}

#[apply(every_protocol)]
async fn a_coding_that_was_never_offered_is_left_alone(protocol: Protocol) {
    let mut scene = Scene::compressing(protocol).await;
    for coding in ["deflate", "gzip, br"] {
        let reply = scene
            .get("zstd", &[TEXT, ("content-encoding", coding)], page())
            .await;
        assert_eq!(reply.header("content-encoding"), coding);
        assert!(reply.body == page());
    }
}

#[apply(every_protocol)]
async fn an_answer_that_cannot_be_shared_is_asked_for_as_its_client_needs_it(protocol: Protocol) {
    let mut scene = Scene::compressing(protocol).await;
    for (method, field, offer) in [
        (Method::POST, ("accept", "*/*"), "br, gzip"),
        (Method::GET, ("cache-control", "no-transform"), "br, gzip"),
        (
            Method::GET,
            ("accept", "application/json, text/event-stream"),
            "identity",
        ),
        (Method::GET, ("range", "bytes=0-9"), "identity"),
        (
            Method::POST,
            ("content-type", "application/grpc-web"),
            "identity",
        ),
    ] {
        let reply = scene.ask(method, &[("accept-encoding", "gzip, deflate, br"), field]);
        assert_eq!(scene.answer(200, &[], "").await, offer, "{field:?}");
        reply.await.unwrap();
    }
}

#[apply(every_protocol)]
async fn what_may_not_be_decoded_is_asked_for_again_once(protocol: Protocol) {
    let mut scene = Scene::compressing(protocol).await;
    let sealed = |coding| {
        [
            TEXT,
            ("cache-control", "no-transform"),
            ("content-encoding", coding),
        ]
    };
    for second in ["gzip", "zstd"] {
        let reply = scene.ask(Method::GET, &[("accept-encoding", "gzip")]);
        scene
            .answer(200, &sealed("zstd"), pack("zstd", &page()))
            .await;
        assert_eq!(
            scene
                .answer(200, &sealed(second), pack(second, &page()))
                .await,
            "gzip"
        );

        assert!(soon(reply).await.unwrap().body == pack(second, &page()));
    }
}

#[apply(every_protocol)]
async fn a_range_passes_unless_it_is_of_bytes_that_the_client_cannot_read(protocol: Protocol) {
    let mut scene = Scene::compressing(protocol).await;
    let range = ("range", "bytes=0-1999");
    let part = ("content-range", "bytes 0-1999/5000");
    let gzip = ("content-encoding", "gzip");
    for fields in [&[TEXT, part][..], &[TEXT, part, gzip]] {
        let reply = scene.ask(Method::GET, &[range, ("accept-encoding", "gzip")]);
        scene.answer(206, fields, noise(2000)).await;
        let reply = reply.await.unwrap();
        assert_eq!(reply.status, 206);
        assert_eq!(reply.header("content-range"), part.1);
        assert!(reply.body == noise(2000));
    }

    let reply = scene.ask(Method::GET, &[range]);
    scene.answer(206, &[TEXT, part, gzip], noise(2000)).await;
    let mut again = scene.origin.next().await;
    assert_eq!(again.header("range"), "");
    again.respond(200, &[TEXT, gzip], full(pack("gzip", &page())));
    let reply = reply.await.unwrap();
    assert_eq!(reply.status, 200);
    assert!(reply.body == page());
}

#[apply(every_protocol)]
async fn each_event_of_a_compressed_stream_is_decoded_as_it_comes(protocol: Protocol) {
    let mut scene = Scene::compressing(protocol).await;
    for coding in CODINGS {
        let fields = [
            ("content-type", "text/event-stream"),
            ("content-encoding", coding),
        ];
        let (feed, response) = scene.open("identity", &fields).await;
        let mut body = response.into_body();
        let mut wire = tempfile::NamedTempFile::new().unwrap();
        let mut packer = packer(coding, wire.reopen().unwrap());

        for event in ["data: one\n\n", "data: two\n\n"] {
            packer.write_all(event.as_bytes()).unwrap();
            packer.flush().unwrap();
            let mut packed = Vec::new();
            wire.read_to_end(&mut packed).unwrap();
            feed.send(packed).await;
            assert_eq!(next_chunk(&mut body).await, event, "{coding}");
        }
    }
}

//! With the cache, one fetch serves every client.

use http_body_util::BodyExt;

use super::*;

/// The empty stored block that ends a flush (RFC 7692 §7.2.1).
const DEFLATE_FLUSH: &[u8] = &[0, 0, 0xff, 0xff];
const KEYS: &str = "cache = true\ncompress = true";
const FRESH: (&str, &str) = ("cache-control", "max-age=600");
const TAG: (&str, &str) = ("etag", "\"1\"");

impl Scene {
    /// The origin does not respond here, so only the cache can.
    async fn hit(&self, method: Method, fields: &[(&'static str, &str)]) -> Reply {
        soon(self.ask(method, fields)).await.unwrap()
    }

    async fn hit_as(&self, codings: &str) -> Reply {
        self.hit(Method::GET, &[("accept-encoding", codings)]).await
    }
}

#[apply(every_protocol)]
async fn one_compressed_copy_serves_every_client(protocol: Protocol) {
    let mut scene = Scene::new(protocol, KEYS).await;
    let packed = pack("br", &page());
    let fields = [
        TEXT,
        FRESH,
        ("content-encoding", "br"),
        ("vary", "accept-encoding"),
    ];

    assert!(scene.get("", &fields, packed.clone()).await.body == page());

    assert!(scene.hit_as("gzip, br").await.body == packed);
    for (takes, gets) in [("gzip", "gzip"), ("identity", "")] {
        let reply = scene.hit_as(takes).await;
        assert_eq!(reply.header("content-encoding"), gets);
        assert!(unpacked(&reply) == page());
    }
    assert!(!scene.origin.has_pending_request());
}

#[apply(every_protocol)]
async fn a_page_is_compressed_once_and_keeps_its_validators_and_ranges(protocol: Protocol) {
    let mut scene = Scene::new(protocol, KEYS).await;
    let gzip = ("accept-encoding", "gzip");
    // Waiting for the first part leaves a flush in the miss, which compressing the stored page again would not.
    let (feed, mut response) = {
        let client = scene.client.with_header(gzip.0, gzip.1);
        let (response, (feed, body)) = (client.start_get("/"), feed());
        scene.origin.respond(200, &[TEXT, FRESH, TAG], body).await;
        feed.send(page().slice(..5000)).await;
        (feed, soon(response).await.unwrap())
    };
    let mut first = Vec::new();
    while !first.ends_with(DEFLATE_FLUSH) {
        let frame = soon(response.body_mut().frame()).await.unwrap().unwrap();
        first.extend(frame.into_data().unwrap());
    }
    feed.send(page().slice(5000..)).await;
    drop(feed);
    let mut miss = Reply::read(response).await.unwrap();
    miss.body = [&first, &miss.body[..]].concat().into();
    assert!(miss.header("content-encoding") == "gzip" && unpacked(&miss) == page());

    assert!(scene.hit_as("gzip").await.body == miss.body);
    let head = scene
        .hit(Method::HEAD, &[("accept-encoding", "zstd")])
        .await;
    assert_eq!(head.header("content-encoding"), "zstd");
    assert!(unpacked(&scene.hit_as("zstd").await) == page());

    let same = scene
        .hit(Method::GET, &[gzip, ("if-none-match", miss.header("etag"))])
        .await;
    assert_eq!(same.status, 304);
    assert_eq!(same.header("etag"), "W/\"1\"");
    let part = scene
        .hit(Method::GET, &[gzip, ("range", "bytes=10-2999")])
        .await;
    assert!(part.status == 206 && part.body == page().slice(10..3000));
    assert_eq!(
        scene.node.metric("menshen_origin_uncompressed_total").await,
        1
    );
}

#[apply(every_protocol)]
async fn a_small_page_of_unknown_length_is_plain_on_the_miss_as_on_the_hit(protocol: Protocol) {
    let mut scene = Scene::new(protocol, KEYS).await;
    let miss = scene.ask(Method::GET, &[("accept-encoding", "gzip")]);
    let (feed, body) = feed();
    scene.origin.respond(200, &[TEXT, FRESH], body).await;
    stay_silent_for(20).await;
    feed.send("small").await;
    drop(feed);

    assert_eq!(miss.await.unwrap().body, "small");
    assert_eq!(scene.hit_as("gzip").await.body, "small");
}

#[apply(every_protocol)]
async fn what_was_made_from_a_corrupt_copy_is_never_kept(protocol: Protocol) {
    let mut scene = Scene::new(protocol, KEYS).await;
    let packed = pack("gzip", &page());
    let fields = [TEXT, FRESH, ("content-encoding", "gzip")];
    scene
        .get("gzip", &fields, packed.slice(..packed.len() - 1))
        .await;

    let reply = scene.ask(Method::GET, &[("accept-encoding", "br")]);
    assert!(soon(reply).await.is_err());

    assert!(unpacked(&scene.get("br", &fields, packed).await) == page());
    assert!(unpacked(&scene.hit_as("br").await) == page());
}

#[apply(every_protocol)]
async fn a_body_that_proves_corrupt_leaves_the_cache(protocol: Protocol) {
    let mut scene = Scene::new(protocol, KEYS).await;
    let fields = [TEXT, FRESH, ("content-encoding", "gzip")];
    let packed = pack("gzip", &page());
    let reply = scene.ask(Method::GET, &[]);
    scene
        .answer(200, &fields, packed.slice(..packed.len() - 9))
        .await;
    assert!(soon(reply).await.is_err());

    assert!(scene.get("", &fields, packed).await.body == page());
}

#[apply(every_protocol)]
async fn a_date_cannot_resume_a_download_that_may_have_been_compressed(protocol: Protocol) {
    const CHANGED: &str = "Sun, 09 Sep 2001 01:46:40 GMT";
    let mut scene = Scene::new(protocol, KEYS).await;
    scene
        .get("gzip", &[TEXT, FRESH, ("last-modified", CHANGED)], page())
        .await;

    for (takes, status) in [("gzip", 200), ("identity", 206)] {
        let resume = [
            ("accept-encoding", takes),
            ("range", "bytes=100-"),
            ("if-range", CHANGED),
        ];
        assert_eq!(
            scene.hit(Method::GET, &resume).await.status,
            status,
            "{takes}"
        );
    }
}

#[apply(every_protocol)]
async fn a_range_past_the_end_of_what_is_not_rewritten_stays_a_416(protocol: Protocol) {
    let mut scene = Scene::new(
        protocol,
        "cache = true\nreplace = [{ from = \"a\", to = \"bb\" }]",
    )
    .await;
    scene
        .get("", &[("content-type", "video/mp4"), FRESH], "aaaa")
        .await;

    let reply = scene.hit(Method::GET, &[("range", "bytes=4-")]).await;
    assert_eq!(reply.status, 416);
    assert_eq!(reply.header("content-range"), "bytes */4");
}

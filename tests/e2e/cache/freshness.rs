//! Hits, validation, conditions, ranges and invalidation.

use http::Method;

use super::*;

/// Stale from the moment that it arrives.
const AGED: (&str, &str) = ("age", "600");

#[apply(every_protocol)]
async fn a_fresh_response_is_served_from_the_cache_on_every_worker(protocol: Protocol) {
    let mut origin = Origin::start().await;
    let node = caching(&origin).workers(4).start().await;

    let fields = [FRESH, ("age", "100"), ("x-own", "kept")];
    let first = miss(&node.client(protocol), &mut origin, "/a?b", &fields, "page").await;
    assert_eq!(
        first.header("cache-status"),
        "menshen; fwd=uri-miss; ttl=499; stored"
    );

    for _ in 0..8 {
        let again = hit(&node.client(protocol), "/a?b").await;
        assert_eq!(again.text(), "page");
        assert_eq!(again.header("x-own"), "kept");
        assert_eq!(again.header("date"), first.header("date"));
        assert!((100..130).contains(&again.header("age").parse().unwrap()));
    }
    let head = node
        .client(protocol)
        .call(Method::HEAD, "/a?b", empty())
        .await;
    assert_eq!((head.header("content-length"), head.text()), ("4", ""));
    miss(
        &node.client(protocol),
        &mut origin,
        "/a?c",
        &[FRESH],
        "another",
    )
    .await;
}

#[apply(every_protocol)]
async fn a_stale_response_is_validated_and_takes_the_304s_fields(protocol: Protocol) {
    let (mut origin, node) = caching_proxy().await;
    let client = node.client(protocol);
    let fields = [
        FRESH,
        AGED,
        ("etag", "\"1\""),
        ("x-a", "old"),
        ("x-b", "old"),
    ];
    miss(&client, &mut origin, "/", &fields, "page").await;

    let response = client
        .with_header("if-none-match", "\"the client's\"")
        .start_get("/");
    let mut visit = origin.next().await;
    assert_eq!(visit.header("if-none-match"), "\"1\"");
    visit.respond(304, &[("etag", "\"1\""), ("x-a", "new")], empty());

    let validated = reply_to(response).await;
    assert!(
        validated
            .header("cache-status")
            .starts_with("menshen; fwd=stale; fwd-status=304")
    );
    for reply in [validated, hit(&client, "/").await] {
        assert_eq!(reply.status, 200);
        assert_eq!(reply.text(), "page");
        assert_eq!(reply.header("x-a"), "new");
        assert_eq!(reply.header("x-b"), "old");
    }
}

#[apply(every_protocol)]
async fn conditions_and_ranges_are_answered_from_the_stored_response(protocol: Protocol) {
    let (mut origin, node) = caching_proxy().await;
    let client = node.client(protocol);
    let fields = [FRESH, ("etag", "\"1\"")];
    let cold = miss(
        &client.with_header("if-none-match", "W/\"1\""),
        &mut origin,
        "/",
        &fields,
        "0123456789",
    )
    .await;
    assert_eq!(cold.status, 304);
    assert_eq!(cold.header("etag"), "\"1\"");
    assert_eq!(cold.text(), "");
    becomes(&client, "/", "0123456789").await;

    for (range, if_range, status, text, content_range) in [
        ("bytes=2-4", "\"1\"", 206, "234", "bytes 2-4/10"),
        ("bytes=8-99", "\"1\"", 206, "89", "bytes 8-9/10"),
        ("bytes=-3", "\"1\"", 206, "789", "bytes 7-9/10"),
        ("bytes=10-", "\"1\"", 416, "", "bytes */10"),
        ("bytes=2-4", "\"0\"", 200, "0123456789", ""),
        ("bytes=0-1,4-5", "\"1\"", 200, "0123456789", ""),
    ] {
        let reply = hit(
            &client
                .with_header("range", range)
                .with_header("if-range", if_range),
            "/",
        )
        .await;
        assert_eq!(reply.status, status);
        assert_eq!(reply.text(), text);
        assert_eq!(reply.header("content-range"), content_range);
    }
}

#[apply(every_protocol)]
async fn each_variant_is_kept_for_the_requests_that_select_it(protocol: Protocol) {
    let (mut origin, node) = caching_proxy().await;
    let speaking = |language| {
        node.client(protocol)
            .with_header("accept-language", language)
    };
    for language in ["zh", "en"] {
        let fields = [FRESH, ("vary", "Accept-Language")];
        miss(&speaking(language), &mut origin, "/", &fields, language).await;
    }

    for language in ["zh", "en"] {
        assert_eq!(hit(&speaking(language), "/").await.text(), language);
    }
    let other = miss(&node.client(protocol), &mut origin, "/", &[], "neither").await;
    assert_eq!(other.header("cache-status"), "menshen; fwd=vary-miss");
}

#[apply(every_protocol)]
async fn a_successful_write_invalidates_its_url_and_location(protocol: Protocol) {
    let (mut origin, node) = caching_proxy().await;
    let client = node.client(protocol);
    for path in ["/list", "/item", "/other"] {
        miss(&client, &mut origin, path, &[FRESH], "old").await;
    }

    for status in [403, 201] {
        hit(&client, "/list").await;
        let response = client.start(Method::POST, "/list", full("new item"));
        let named = [
            ("location", "https://localhost/item"),
            ("content-location", "https://elsewhere.test/other"),
        ];
        origin.respond(status, &named, empty()).await;
        assert_eq!(
            response.await.unwrap().headers()["cache-status"],
            "menshen; fwd=method"
        );
    }

    for path in ["/list", "/item"] {
        miss(&client, &mut origin, path, &[FRESH], "new").await;
    }
    hit(&client, "/other").await;
}

#[tokio::test]
async fn the_cdn_field_and_the_route_set_lifetimes_and_keys() {
    let mut origin = Origin::start().await;
    let settings = "cache_ttl = \"100s\"\ncache_max_ttl = \"200s\"\ncache_key_headers = [\"X-Tenant\"]\ncache_ignore_query = [\"utm_*\"]";
    let node = caching(&origin).route(settings).start().await;
    let client = node.h2();
    let ttl =
        |reply: Reply| reply.header("cache-status").split("ttl=").nth(1).unwrap()[..2].to_owned();

    assert_eq!(
        ttl(miss(&client, &mut origin, "/silent", &[], "").await),
        "99"
    );
    assert_eq!(
        ttl(miss(&client, &mut origin, "/long", &[FRESH], "").await),
        "19"
    );
    let targeted = [
        ("cache-control", "no-store"),
        ("cdn-cache-control", "max-age=50"),
    ];
    assert_eq!(
        ttl(miss(&client, &mut origin, "/targeted", &targeted, "").await),
        "49"
    );

    let response = client
        .with_header("x-tenant", "a")
        .start_get("/?utm_source=x&page=1");
    let visit = origin.next().await;
    assert_eq!(visit.target(), "/?page=1");
    visit.respond_ok("a's");
    reply_to(response).await;
    assert_eq!(
        hit(
            &client.with_header("x-tenant", "a"),
            "/?page=1&utm_medium=y"
        )
        .await
        .text(),
        "a's"
    );
    let asker = client.with_header("x-tenant", "b");
    miss(&asker, &mut origin, "/?page=1", &[], "b's").await;
}

#[tokio::test]
async fn a_clients_own_directives_are_honoured() {
    let (mut origin, node) = caching_proxy().await;
    let asking = |directive| node.h2().with_header("cache-control", directive);

    assert_eq!(
        asking("only-if-cached").get("/").await.problem(),
        "504 not_cached"
    );
    miss(&asking("max-age=9"), &mut origin, "/", &[FRESH], "one").await;
    miss(&asking("no-store"), &mut origin, "/", &[FRESH], "not kept").await;
    assert_eq!(hit(&asking("only-if-cached"), "/").await.text(), "one");

    let reloaded = miss(&asking("no-cache"), &mut origin, "/", &[FRESH], "two").await;
    assert!(
        reloaded
            .header("cache-status")
            .starts_with("menshen; fwd=request")
    );
    assert_eq!(hit(&asking("min-fresh=9"), "/").await.text(), "two");
}

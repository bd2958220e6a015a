//! Cookies do not prevent cache hits that are safe to serve.

use super::*;

#[tokio::test]
async fn an_asset_is_served_whatever_the_cookies_and_a_page_is_not() {
    let mut origin = Origin::start().await;
    let node = caching(&origin).route("cache_ttl = \"1h\"").start().await;
    let (anyone, tracked) = (node.h2(), node.h2().with_header("cookie", "_ga=1"));
    for kind in [
        "text/css",
        "text/javascript",
        "font/woff2",
        "image/png",
        "video/mp4",
    ] {
        let path = format!("/{kind}");
        miss(
            &anyone,
            &mut origin,
            &path,
            &[("content-type", kind)],
            "asset",
        )
        .await;
        assert_eq!(hit(&tracked, &path).await.text(), "asset");
    }
    for (path, fields) in [
        ("/page", [("content-type", "text/html"), FRESH]),
        (
            "/avatar",
            [("content-type", "image/png"), ("vary", "cookie")],
        ),
    ] {
        miss(&anyone, &mut origin, path, &fields, "anyone's").await;
        miss(&tracked, &mut origin, path, &fields, "own").await;
    }
    miss(
        &tracked,
        &mut origin,
        "/scan",
        &[("content-type", "image/png"), FRESH],
        "own",
    )
    .await;
    miss(&anyone, &mut origin, "/scan", &[], "none").await;
}

#[tokio::test]
async fn a_route_can_ignore_cookies_and_no_cache() {
    let mut origin = Origin::start().await;
    let node = caching(&origin)
        .route("cache_ignore_cookies = [\"_ga*\"]\ncache_ignore_no_cache = true")
        .start()
        .await;
    let client = node.h2();

    let asker = client.with_header("cookie", "_ga=1; _gat=2");
    miss(&asker, &mut origin, "/", &[FRESH], "page").await;
    hit(
        &client
            .with_header("cookie", "_ga=3")
            .with_header("cache-control", "no-cache"),
        "/",
    )
    .await;
    let _asked = client
        .with_header("cookie", "_ga=1; id=alice")
        .start_get("/");
    assert_eq!(origin.next().await.header("cookie"), "id=alice");
}

#[tokio::test]
async fn a_script_fetched_with_a_cookie_is_shared_only_if_it_is_a_file() {
    let mut origin = Origin::start().await;
    let node = caching(&origin).start().await;
    let (anyone, ann) = (node.h2(), node.h2().with_header("cookie", "id=ann"));
    let script = ("content-type", "text/javascript");
    let dated = ("last-modified", "Fri, 01 May 2026 00:00:00 GMT");

    miss(&ann, &mut origin, "/me.js", &[script, FRESH], "ann").await;
    miss(&anyone, &mut origin, "/me.js", &[], "nobody").await;

    miss(&ann, &mut origin, "/app.js", &[script, FRESH, dated], "app").await;
    assert_eq!(hit(&anyone, "/app.js").await.text(), "app");

    for _ in 0..2 {
        miss(
            &anyone,
            &mut origin,
            "/live",
            &[FRESH, ("x-accel-expires", "0")],
            "now",
        )
        .await;
    }
}

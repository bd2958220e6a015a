//! Serving stale: while one refresh runs, and in place of an error.

use super::*;

const JUST_STALE: (&str, &str) = ("age", "11");
const REVALIDATES: (&str, &str) = ("cache-control", "max-age=10, stale-while-revalidate=600");

#[apply(every_protocol)]
async fn a_stale_response_is_served_at_once_while_one_refresh_outlives_its_client(
    protocol: Protocol,
) {
    for (setting, said) in [
        ("", REVALIDATES),
        (
            "stale_while_revalidate = \"10m\"",
            ("cache-control", "max-age=10"),
        ),
    ] {
        let mut origin = Origin::start().await;
        let node = caching(&origin).route(setting).workers(2).start().await;
        let client = || node.client(protocol).with_header("host", "shop.test");
        miss(&client(), &mut origin, "/", &[said, JUST_STALE], "old").await;

        for _ in 0..6 {
            let stale = hit(&client().with_header("range", "bytes=0-1"), "/").await;
            assert!(stale.text() == "ol" && stale.header("cache-status").contains("ttl=-"));
        }
        let mut refresh = origin.next().await;
        assert_eq!(refresh.header("host"), "shop.test");
        assert_eq!(refresh.header("range"), "");
        assert!(!origin.has_pending_request());

        refresh.respond(200, &[FRESH], full("new"));
        becomes(&client(), "/", "new").await;
        assert!(!origin.has_pending_request());
    }
}

#[tokio::test]
async fn a_refresh_that_fails_in_any_way_backs_off_and_leaves_the_stale_response() {
    for failure in ["status", "abort", "truncation"] {
        let (mut origin, node) = caching_proxy().await;
        let client = node.h2();
        let fields = [REVALIDATES, JUST_STALE, ("connection", "close")];
        miss(&client, &mut origin, "/", &fields, "old").await;

        let mut refreshes = 0;
        let asking = async {
            for _ in 0..60 {
                assert_eq!(hit(&client, "/").await.text(), "old", "{failure}");
                pace(30).await;
            }
        };
        let failing = async {
            loop {
                let mut visit = origin.wait().await;
                refreshes += 1;
                let (feed, body) = feed();
                match failure {
                    "status" => {
                        visit.respond(503, &[FRESH], full("down"));
                        continue;
                    }
                    "truncation" => visit.respond(200, &[FRESH], body),
                    _ => continue,
                }
                feed.send("ne").await;
                feed.flushed().await;
                feed.abort().await;
            }
        };
        tokio::select! { () = asking => {}, () = failing => {} }
        assert!((2..=4).contains(&refreshes), "{failure}: {refreshes}");
    }
}

#[tokio::test]
async fn a_refresh_that_finds_the_page_gone_or_private_ends_its_stale_life() {
    let (mut origin, node) = caching_proxy().await;
    let client = node.h2();
    miss(&client, &mut origin, "/", &[REVALIDATES, JUST_STALE], "old").await;

    hit(&client, "/").await;
    origin.respond(403, &[], empty()).await;
    let _origin = origin.echoing();
    becomes(&client, "/", "").await;
}

#[apply(every_protocol)]
async fn a_stale_response_stands_in_for_an_error_only_where_that_is_allowed(protocol: Protocol) {
    for (said, setting, for_503, for_outage) in [
        ("max-age=10, stale-if-error=600", "", 200, 200),
        ("max-age=10", "stale_if_error = \"10m\"", 200, 200),
        ("max-age=10", "", 503, 200),
        ("max-age=1, stale-if-error=2", "", 503, 502),
        (
            "max-age=10, must-revalidate",
            "stale_if_error = \"10m\"",
            503,
            502,
        ),
    ] {
        let mut origin = Origin::start().await;
        let node = caching(&origin).route(setting).start().await;
        let client = node.client(protocol);
        let fields = [("cache-control", said), JUST_STALE];
        miss(&client, &mut origin, "/", &fields, "old").await;

        let response = client.start_get("/");
        origin.respond(503, &[], full("down")).await;
        assert_eq!(response.await.unwrap().status(), for_503, "{said}");

        drop(origin);
        assert_eq!(soon(client.get("/")).await.status, for_outage, "{said}");
    }
}

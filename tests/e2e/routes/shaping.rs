//! Conditions, headers, rewrites, redirects, fixed replies and CORS.

use super::*;

#[apply(every_protocol)]
async fn a_route_with_conditions_comes_first_and_others_take_what_it_does_not(protocol: Protocol) {
    let node = Node::routing("reply = \"rest\"")
        .route(&route("/a/", "methods = [\"get\"]\nreply = \"read\""))
        .route(&route(
            "/a/b/",
            "match_headers = { x-beta = true }\nreply = \"beta\"",
        ))
        .route(&route(
            "/",
            "match_headers = { X-Canary = \"1\" }\nreply = { status = 418, body = \"canary\" }",
        ))
        .start()
        .await;
    let client = node.client(protocol);

    assert_eq!(client.get("/a/b/").await.text(), "read");
    assert_eq!(
        client.with_header("x-beta", "").get("/a/b/").await.text(),
        "beta"
    );
    assert_eq!(client.post("/a/b/", "").await.text(), "rest");
    assert_eq!(
        client.with_header("x-canary", "2").get("/").await.text(),
        "rest"
    );
    let canary = client.with_header("x-canary", "1").post("/a/", "").await;
    assert_eq!((canary.status.as_u16(), canary.text()), (418, "canary"));
    assert_eq!(
        client
            .call(Method::HEAD, "/a/", empty())
            .await
            .header("content-length"),
        "4"
    );
}

#[tokio::test]
async fn routes_that_share_a_url_do_not_share_its_cached_object() {
    let mut origin = Origin::start().await;
    let node = Node::proxying(&origin)
        .route("cache = true")
        .route(&origin.route("/"));
    let node = node
        .route("cache = true\nmatch_headers = { x-canary = true }")
        .start()
        .await;
    let (client, fresh) = (node.h2(), [("cache-control", "max-age=60")]);
    for client in [client.with_header("x-canary", "1"), client] {
        through(&client, "/", &mut origin, &fresh).await;
        assert!(client.get("/").await.header("cache-status").contains("hit"));
    }
    assert_eq!(
        json_of(&node, "purge https://localhost/").await["purged"],
        2
    );
}

#[apply(every_protocol)]
async fn headers_are_set_and_removed_both_ways_with_secrets_from_elsewhere(protocol: Protocol) {
    let mut origin = Origin::start().await;
    let node = Node::proxying(&origin)
        .route("request_headers.set.authorization = { file = \"secret\", prefix = \"Bearer \" }")
        .route("request_headers.set.x-tenant = { env = \"TENANT\" }")
        .route("request_headers.remove = [\"x-debug\", \"x-forwarded-for\"]\nmax_body = 0")
        .route("response_headers = { set = { x-frame-options = \"DENY\" }, remove = [\"server\"] }")
        .file("secret", "\u{feff}s3cret\r\n")
        .env("TENANT", "acme")
        .start()
        .await;
    let client = node
        .client(protocol)
        .bearer("mine")
        .with_header("x_tenant", "other")
        .with_header("x-debug", "1");

    let (head, reply) = through(
        &client,
        "/",
        &mut origin,
        &[("server", "a"), ("x-frame-options", "b")],
    )
    .await;
    assert_eq!(head.headers["authorization"], "Bearer s3cret");
    assert_eq!(head.headers["x-tenant"], "acme");
    assert!(
        !["x_tenant", "x-debug", "x-forwarded-for"]
            .iter()
            .any(|name| head.headers.contains_key(*name))
    );
    assert_eq!(reply.header("server"), "");
    assert_eq!(reply.header("x-frame-options"), "DENY");
    assert_eq!(
        client.post("/", "refused").await.header("x-frame-options"),
        "DENY"
    );
}

#[apply(every_protocol)]
async fn a_prefix_is_rewritten_on_the_way_in_and_in_redirects_on_the_way_out(protocol: Protocol) {
    let mut origin = Origin::start().await;
    let node = Node::routing("reply = \"\"")
        .route(&origin.route("/api"))
        .route("rewrite = \"/v2/\"")
        .start()
        .await;
    let client = node.client(protocol);

    let (head, reply) = through(
        &client,
        "/api/a%2Fb?q=1",
        &mut origin,
        &[("location", "/v2/next")],
    )
    .await;
    assert_eq!(head.uri.to_string(), "/v2/a%2Fb?q=1");
    assert_eq!(reply.header("location"), "/api/next");
    assert_eq!(
        client.get("/api../secret").await.problem(),
        "400 bad_request"
    );
    let explained = try_command(&node, "explain https://localhost/api/x?y --json").await;
    assert_eq!(explained.json()["target"], "/v2/x?y");
}

#[tokio::test]
async fn redirects_keep_the_path_and_never_lead_to_a_host_of_the_clients_choosing() {
    let node = Node::with_sites("[[site]]\nhosts = [\"*\"]\nhttps_only = true")
        .route(&route("/old", "redirect = \"https://new.test\""))
        .route(&route("/in/", "redirect = { to = \"/\", status = 302 }"))
        .route(&route(
            "/gone/",
            "redirect = { to = \"/home\", keep_path = false }",
        ))
        .top_level("trusted_proxies = [\"127.0.0.1\"]")
        .start()
        .await;
    let secure = node.h2();
    let plain = Client::new(Protocol::H1, node.plain_address(), None);
    let tls_url = format!(
        "https://a.test:{}/old/x?y",
        node.address(Protocol::H1).port()
    );

    for (client, path, status, to) in [
        (&secure, "/old/x?y", 308, "https://new.test/x?y"),
        (&secure, "/old.evil.test", 404, ""),
        (&secure, "/older-posts", 404, ""),
        (&secure, "/in//evil.test", 302, "/evil.test"),
        (&secure, "/gone/x?y", 308, "/home"),
        (&plain, "/old/x?y", 308, "https://localhost/old/x?y"),
        (
            &plain.with_header("host", "a.test:8080"),
            "/old/x?y",
            308,
            &tls_url,
        ),
        (
            &plain.with_header("x-forwarded-proto", "https"),
            "/gone/",
            308,
            "/home",
        ),
    ] {
        let reply = client.get(path).await;
        assert_eq!(reply.status, status);
        assert_eq!(reply.header("location"), to);
    }
}

#[apply(every_protocol)]
async fn cors_answers_a_preflight_itself_and_marks_answers_and_refusals_for_listed_pages(
    protocol: Protocol,
) {
    const ALLOW: &str = "access-control-allow-origin";
    let mut origin = Origin::start().await;
    let node = Node::proxying(&origin)
        .route("methods = [\"GET\", \"PUT\"]\nmax_body = 1")
        .route("cors = { origins = [\"https://App.test:443/\"], credentials = true, expose = [\"x-id\"] }")
        .start()
        .await;
    let [page, stranger] = ["https://app.test", "https://evil.test"]
        .map(|page| node.client(protocol).with_header("origin", page));

    for (client, allowed) in [(page, "https://app.test"), (stranger, "")] {
        let asking = client
            .with_header("access-control-request-method", "PUT")
            .with_header("access-control-request-headers", "x-a");
        let preflight = asking.call(Method::OPTIONS, "/", empty()).await;
        assert_eq!(preflight.status, 204);
        assert_eq!(preflight.header(ALLOW), allowed);
        assert_eq!(
            ["methods", "headers"]
                .map(|it| preflight.header(&format!("access-control-allow-{it}"))),
            ["PUT", "x-a"]
        );

        let (_, reply) = through(&client, "/", &mut origin, &[(ALLOW, "*")]).await;
        assert_eq!(reply.header(ALLOW), allowed);
        assert_eq!(reply.header("vary"), "origin");
        assert_eq!(
            reply.header("access-control-allow-credentials").is_empty(),
            allowed.is_empty()
        );
        assert_eq!(
            client
                .call(Method::PUT, "/", full("too long"))
                .await
                .header(ALLOW),
            allowed
        );
    }
}

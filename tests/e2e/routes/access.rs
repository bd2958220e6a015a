//! Addresses, API keys, forward-auth, the size of a body, and the PROXY protocol.

use super::*;
use crate::harness::raw::RawConnection;

#[apply(every_protocol)]
async fn a_key_is_needed_is_kept_from_the_origin_and_has_its_own_limit_cache_and_usage(
    protocol: Protocol,
) {
    let mut origin = Origin::start().await;
    let (shop, shop_line) = api_key("shop").await;
    let (app, app_line) = api_key("app").await;
    let node = Node::proxying(&origin)
        .route(&shop_line)
        .route(&app_line)
        .route("cache = true");
    let node = node
        .route("rate_limit = { per_second = 0.001, burst = 2, by = \"key\" }")
        .start()
        .await;
    let client = node.client(protocol).with_header("x_key_name", "admin");

    for client in [
        &client,
        &client.bearer("guess"),
        &client.with_header("x-api-key", &shop_line),
    ] {
        let reply = client.get("/").await;
        assert_eq!(reply.problem(), "401 unauthorized");
        assert_eq!(reply.header("www-authenticate"), "Bearer");
    }
    for (client, name) in [
        (client.bearer(&shop), "shop"),
        (client.with_header("x-api-key", &app), "app"),
    ] {
        let (head, _) = through(
            &client,
            "/",
            &mut origin,
            &[("cache-control", "max-age=60")],
        )
        .await;
        assert_eq!(head.headers["x-key-name"], name);
        assert!(
            !["x_key_name", "authorization", "x-api-key"]
                .iter()
                .any(|name| head.headers.contains_key(*name))
        );
        assert!(client.get("/").await.header("cache-status").contains("hit"));
        assert_eq!(client.get("/").await.status, 429);
    }
    let usage = &json_of(&node, "usage --by key").await["usage"];
    assert!(usage[0]["name"] == "app", "{usage}");
    assert!(usage[1]["name"] == "shop", "{usage}");
    assert!(usage[1]["requests"] == 3, "{usage}");
    assert_eq!(usage[0]["origin_bytes"], "from the origin".len());

    node.reload(&shop_line, "").await;
    assert_eq!(client.bearer(&shop).get("/").await.status, 401);
}

#[apply(every_protocol)]
async fn forward_auth_passes_refuses_or_fails_closed(protocol: Protocol) {
    let (mut origin, mut judge) = (Origin::start().await, Origin::start().await);
    let node = Node::proxying(&origin)
        .route(&format!("forward_auth.url = \"http://{}/check?a\"", judge.address))
        .route("forward_auth.copy_headers = [\"x-user\", \"x-role\"]\nforward_auth.key_header = \"x-user\"")
        .route("rate_limit = { per_second = 0.001, burst = 3, by = \"client\" }")
        .start()
        .await;
    let client = node
        .client(protocol)
        .with_header("cookie", "s=1")
        .with_header("x-role", "admin");

    let response = client.start(Method::POST, "/orders?x", full("body"));
    let mut question = judge.next().await;
    let told = [
        "x-forwarded-method",
        "x-forwarded-uri",
        "x-forwarded-host",
        "cookie",
        "content-length",
    ];
    assert_eq!(
        told.map(|name| question.header(name)),
        ["POST", "/orders?x", "localhost", "s=1", ""]
    );
    assert_eq!(question.head.method.as_str(), "GET");
    assert_eq!(question.target(), "/check?a");
    question.respond(200, &[("x-user", "ann"), ("x-other", "no")], full("ok"));
    let mut visit = origin.next().await;
    assert_eq!(
        ["x-user", "x-role", "x-other"].map(|name| visit.header(name)),
        ["ann", "", ""]
    );
    assert_eq!(visit.read().await.unwrap(), "body");
    visit.respond_ok("done");
    assert_eq!(response.await.unwrap().status(), 200);
    assert_eq!(
        node.metric("menshen_key_requests_total{key=\"ann\"}").await,
        1
    );

    for (said, status, location) in [(302, 302, "/login"), (500, 503, "")] {
        let response = client.start_get("/");
        judge
            .respond(said, &[("location", "/login")], empty())
            .await;
        let reply = reply_to(response).await;
        assert_eq!(reply.status, status);
        assert_eq!(reply.header("location"), location);
    }
    assert_eq!(client.get("/").await.status, 429);
    assert!(!origin.has_pending_request() && !judge.has_pending_request());
}

#[apply(every_protocol)]
async fn a_body_over_the_limit_is_refused_whether_or_not_it_says_its_length(protocol: Protocol) {
    let (mut origin, node) = proxy_with(|it| it.route("max_body = \"1KiB\"")).await;
    let client = node.client(protocol);
    assert_eq!(
        client.post("/", noise(1025)).await.problem(),
        "413 too_large"
    );
    assert!(!origin.has_pending_request());

    let (upload, body) = feed();
    let response = client.start(Method::POST, "/", body);
    upload.send(noise(1024)).await;
    let mut visit = origin.next().await;
    upload.send("x").await;
    assert!(visit.read().await.is_err());
    assert_eq!(soon(response).await.unwrap().status(), 413);
}

#[apply(every_protocol)]
async fn address_lists_judge_the_client_behind_a_trusted_proxy(protocol: Protocol) {
    let node = Node::with_sites("[[site]]\nhosts = [\"*\"]\ndeny = [\"192.0.2.66\"]")
        .route(&route("/", "reply = \"\""))
        .route(&route(
            "/office/",
            "reply = \"\"\nallow = [\"192.0.2.0/24\"]\ndeny = [\"192.0.2.9\"]",
        ))
        .top_level("trusted_proxies = [\"127.0.0.1\"]")
        .start()
        .await;
    let from = |address| {
        node.client(protocol)
            .with_header("x-forwarded-for", address)
    };
    for (address, path, status) in [
        ("192.0.2.1", "/office/", 200),
        ("192.0.2.9", "/office/", 403),
        ("192.0.2.1, 198.51.100.1", "/office/", 403),
        ("198.51.100.1", "/x/../office/", 403),
        ("198.51.100.1", "/", 200),
        ("192.0.2.66", "/", 403),
    ] {
        assert_eq!(
            from(address).get(path).await.status,
            status,
            "{address} {path}"
        );
    }
    node.reload("[\"127.0.0.1\"]", "[\"10.0.0.1\"]").await;
    assert_eq!(
        from("192.0.2.1").get("/office/").await.problem(),
        "403 address_denied"
    );
}

#[tokio::test]
async fn only_a_trusted_balancer_may_and_must_name_its_client() {
    use tokio::io::AsyncWriteExt;
    const GET: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";
    const LINE: &str = "PROXY TCP6 2001:db8::7 ::1 5000 443\r\n";
    const BLOCK: &[u8] =
        b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x01\xc0\0\x02\x02\x01\x02\x01\xbb";
    let mut origin = Origin::start().await;
    let node = Node::proxying(&origin)
        .listener("proxy_protocol = true")
        .top_level("trusted_proxies = [\"127.0.0.1\"]")
        .start()
        .await;
    let sent = async |text: &str| {
        let mut wire = node.connect_raw().await;
        wire.send(text).await;
        wire
    };

    let _wire = sent(&format!("{LINE}{GET}")).await;
    assert_eq!(origin.next().await.header("x-forwarded-for"), "2001:db8::7");
    let mut wire = RawConnection::connect(node.address(Protocol::H1)).await;
    wire.send(BLOCK).await;
    let connector = tokio_rustls::TlsConnector::from(tls::client_config(&node.ca(), "http/1.1"));
    let mut stream = connector
        .connect("localhost".try_into().unwrap(), wire.0)
        .await
        .unwrap();
    stream.write_all(GET.as_bytes()).await.unwrap();
    assert_eq!(origin.next().await.header("x-forwarded-for"), "192.0.2.1");
    assert_eq!(sent(GET).await.read_to_end().await.unwrap_or_default(), "");

    node.reload("[\"127.0.0.1\"]", "[\"10.0.0.1\"]").await;
    assert!(
        sent(&format!("{LINE}{GET}"))
            .await
            .read_head()
            .await
            .starts_with("HTTP/1.1 400")
    );
    let _wire = sent(GET).await;
    assert_eq!(origin.next().await.header("x-forwarded-for"), "127.0.0.1");
}

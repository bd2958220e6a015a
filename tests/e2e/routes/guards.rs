//! Access checks cannot be bypassed by an alternative spelling, a reload, an upgrade or a restart.

use http_body_util::BodyExt;

use super::*;

#[tokio::test]
async fn a_route_loses_its_last_guard_only_by_saying_that_it_is_public() {
    let (origin, (key, line)) = (Origin::start().await.echoing(), api_key("shop").await);
    let mut node = Node::proxying(&origin)
        .route(&line)
        .route(&route("/other", "reply = \"up\""))
        .start()
        .await;
    let statuses = async |node: &Node| {
        let client = node.h2();
        [
            client.get("/").await,
            client.bearer(&key).get("/").await,
            client.get("/other").await,
        ]
        .map(|it| it.status.as_u16())
    };

    node.edit_config(&line, "# no keys");
    let checked = run(menshen(&node.path("")).args(["check", "--json", "menshen.toml"])).await;
    assert_contains(
        &checked.json()["warnings"].to_string(),
        "would refuse this file",
    );
    for command in ["reload", "upgrade"] {
        assert!(!node.run(&[command]).await.success, "{command}");
        assert_eq!(statuses(&node).await, [401, 200, 200]);
    }
    for _ in 0..2 {
        node.restart().await;
        assert_eq!(statuses(&node).await, [401, 401, 200]);
    }
    node.wait_for_log("had a guard, and would now be open to anyone")
        .await;

    node.reload("# no keys", "api_keys = {}").await;
    assert_eq!(statuses(&node).await, [401, 401, 200]);
    node.reload("api_keys = {}", "public = true").await;
    assert_eq!(statuses(&node).await, [200, 200, 200]);
}

#[apply(every_protocol)]
async fn a_guard_covers_each_spelling_of_its_path_and_no_method_falls_past_it(protocol: Protocol) {
    let (origin, (key, line)) = (Origin::start().await.echoing(), api_key("shop").await);
    let node = Node::proxying(&origin)
        .route(&origin.route("/admin/"))
        .route(&line);
    let node = node
        .route(&origin.route("/api/"))
        .route(&line)
        .route("methods = [\"GET\"]")
        .start()
        .await;
    let client = node.client(protocol);

    for path in [
        "/admin",
        "/ADMIN/users",
        "/Admin?x",
        "/%41dmin/",
        "/admin./users",
        "/x/../aDmin/",
    ] {
        assert_eq!(client.get(path).await.status, 401, "{path}");
    }
    assert_eq!(
        client
            .bearer(&key)
            .get("/ADMIN/users")
            .await
            .header("x-target"),
        "/ADMIN/users"
    );
    assert_eq!(client.get("/administrators").await.status, 200);
    let fallen = client.call(Method::DELETE, "/api/x", empty()).await;
    assert_eq!(fallen.problem(), "405 method_not_allowed");
}

#[apply(every_protocol)]
async fn a_client_cannot_vouch_for_itself_on_an_open_route(protocol: Protocol) {
    let mut origin = Origin::start().await;
    let guard = "forward_auth = { url = \"http://127.0.0.1:1/\", copy_headers = [\"x-user\"] }";
    let node = Node::proxying(&origin)
        .route(&origin.route("/in/"))
        .route(guard)
        .start()
        .await;
    for name in [
        "x-key-name",
        "x_key_name",
        "x-user",
        "true-client-ip",
        "client-ip",
        "proxy",
        "x-original-url",
        "x_rewrite_url",
        "cf-connecting-ip",
    ] {
        let client = node
            .client(protocol)
            .with_header(name, "forged")
            .with_header("x-own", "kept");
        let (head, _) = through(&client, "/", &mut origin, &[]).await;
        assert!(!head.headers.contains_key(name), "{name}");
        assert!(head.headers["x-own"] == "kept", "{name}");
    }
}

#[apply(both_quic_stacks)]
async fn a_balancer_that_cannot_name_a_quic_client_gets_it_past_no_list(protocol: Protocol) {
    let origin = Origin::start().await.echoing();
    let node = Node::proxying(&origin)
        .route(&origin.route("/in/"))
        .route("allow = [\"10.0.0.0/8\", \"127.0.0.1\"]");
    let node = node
        .top_level("trusted_proxies = [\"127.0.0.1\"]")
        .listener("proxy_protocol = true")
        .start()
        .await;
    let client = node
        .client(protocol)
        .with_header("x-forwarded-for", "10.0.0.1");

    assert_eq!(client.get("/in/").await.problem(), "403 address_denied");
    assert_eq!(client.get("/").await.status, 200);
}

#[apply(every_protocol)]
async fn revoking_a_key_ends_its_streams_and_no_others_in_every_process(protocol: Protocol) {
    let mut origin = Origin::start().await;
    let (shop, shop_line) = api_key("shop").await;
    let (app, app_line) = api_key("app").await;
    let node = Node::proxying(&origin)
        .route(&shop_line)
        .route(&app_line)
        .start()
        .await;
    let mut open = async |key: &str| {
        let client = node.client(protocol).bearer(key);
        let response = client.start_get("/");
        let feed = origin.next().await.stream("text/event-stream");
        (feed, response.await.unwrap().into_body(), client)
    };
    let (old, mut other) = (open(&shop).await, open(&app).await);
    node.upgrade().await;
    let new = open(&shop).await;

    node.reload(&shop_line, "").await;

    for (feed, body, _client) in [old, new] {
        assert!(soon(body.collect()).await.is_err());
        soon(feed.cancelled()).await;
    }
    other.0.send("data: on\n\n").await;
    assert_eq!(next_chunk(&mut other.1).await, "data: on\n\n");
}

#[apply(both_quic_stacks)]
async fn an_address_that_the_client_has_not_proved_is_on_no_list(protocol: Protocol) {
    let node = Node::routing("reply = \"secret\"\nallow = [\"127.0.0.2\"]")
        .start()
        .await;
    let bind = async |address| tokio::net::UdpSocket::bind(address).await.unwrap();
    let near = bind("127.0.0.1:0").await;
    let own = bind("127.0.0.1:0").await;
    let deaf = bind("127.0.0.2:0").await;
    let client = node.client_at(protocol, near.local_addr().unwrap());
    let is_forging = std::cell::Cell::new(false);
    let relay = async {
        let (mut up, mut down, mut sender) = ([0; 2000], [0; 2000], None);
        loop {
            tokio::select! {
                Ok((length, from)) = near.recv_from(&mut up) => {
                    sender = Some(from);
                    let socket = if is_forging.get() { &deaf } else { &own };
                    socket.send_to(&up[..length], node.address(protocol)).await.unwrap();
                }
                Ok(length) = own.recv(&mut down) => drop(near.send_to(&down[..length], sender.unwrap()).await),
            }
        }
    };
    let asking = async {
        for _ in 0..3 {
            assert_eq!(client.get("/").await.status, 403);
        }
        is_forging.set(true);
        let _asked = client.start_get("/");
        node.metric_reaches("menshen_responses_total", 4).await;
    };
    tokio::select! { () = asking => {}, () = relay => {} }

    assert_eq!(
        node.metric("menshen_responses_total{site=\"*\",status=\"4xx\"")
            .await,
        4
    );
}

#[tokio::test]
async fn a_keys_streams_outlast_a_rename_and_end_with_the_key_or_the_route() {
    let (mut origin, (key, line)) = (Origin::start().await, api_key("shop").await);
    let elsewhere = route("/other", &format!("reply = \"up\"\n{line}"));
    let node = Node::routing("reply = \"home\"").route(&elsewhere);
    let node = node
        .route(&origin.route("/api/"))
        .route(&format!("{line} # api"));
    let node = node
        .route(&origin.route("/old/"))
        .route(&line)
        .start()
        .await;
    let mut open = async |path| {
        let client = node.h2().bearer(&key);
        let response = client.start_get(path);
        let feed = origin.next().await.stream("text/event-stream");
        (feed, response.await.unwrap().into_body(), client)
    };
    let (mut renamed, deleted) = (open("/api/").await, open("/old/").await);

    node.reload(&format!("{}\n{line}", origin.route("/old/")), "")
        .await;
    assert!(soon(deleted.1.collect()).await.is_err());

    node.reload("\"/api/\"", "\"/api\"").await;
    renamed.0.send("data: on\n\n").await;
    assert_eq!(next_chunk(&mut renamed.1).await, "data: on\n\n");

    node.reload(&format!("{line} # api"), "api_keys = {}").await;
    assert!(soon(renamed.1.collect()).await.is_err());
}

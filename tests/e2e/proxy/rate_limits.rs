//! Limits on request rate, streams and bandwidth.

use std::time::Instant;

use crate::harness::*;
use crate::recognition::support::add_gate;

/// Slow enough that no token comes back during a test.
const TWO: &str = "per_second = 0.001, burst = 2";

async fn statuses<const N: usize>(client: &Client, path: &str) -> [u16; N] {
    let mut statuses = [0; N];
    for status in &mut statuses {
        *status = client.get(path).await.status.as_u16();
    }
    statuses
}

#[apply(every_protocol)]
async fn a_request_over_the_rate_is_refused_with_its_wait_and_counted(protocol: Protocol) {
    let origin = Origin::start().await.echoing();
    let setup = Node::proxying(&origin).workers(2);
    let setup = setup.route(&format!(
        "rate_limit = {{ {TWO} }}\n{}",
        origin.route("/free/")
    ));
    let node = setup.start().await;
    let client = node.client(protocol);

    assert_eq!(statuses(&client, "/").await, [200, 200]);
    let refusal = node.client(protocol).get("/").await;

    assert_eq!(refusal.problem(), "429 rate_limited");
    assert!((800..=1000).contains(&refusal.header("retry-after").parse::<u32>().unwrap()));
    assert!(refusal.header("proxy-status").contains("rate_limit"));
    assert_eq!(statuses(&client, "/free/").await, [200; 3]);
    assert_eq!(
        node.metric("menshen_limited_total{site=\"*\",limit=\"/ rate_limit\"}")
            .await,
        1
    );
}

#[tokio::test]
async fn one_connection_can_use_the_whole_burst_of_a_node_with_many_workers() {
    let origin = Origin::start().await.echoing();
    let limit = "rate_limit = { per_second = 0.001, burst = 40 }";
    let node = Node::proxying(&origin)
        .workers(4)
        .route(limit)
        .start()
        .await;

    assert_eq!(statuses(&node.h2(), "/").await, [200; 40]);
    // Each of these is a new connection, on any worker.
    assert_eq!(statuses(&node.client(Protocol::H1), "/").await, [429; 12]);
}

#[apply(every_multiplexed_protocol)]
async fn a_grpc_call_over_a_limit_is_resource_exhausted(protocol: Protocol) {
    let origin = Origin::start_with(ServerProtocol::H2).await.echoing();
    let node = Node::proxying(&origin)
        .route(&format!("rate_limit = {{ {TWO} }}"))
        .start()
        .await;
    let client = node.client(protocol);
    statuses::<2>(&client, "/").await;

    let reply = client
        .with_header("content-type", "application/grpc")
        .post("/a.B/C", "")
        .await;

    assert_eq!(reply.status, 200);
    assert_eq!(reply.header("grpc-status"), "8");
    assert!(
        reply
            .header("grpc-retry-pushback-ms")
            .parse::<u32>()
            .unwrap()
            > 800_000
    );
}

#[tokio::test]
async fn each_header_value_has_its_own_count_inside_the_sites() {
    let origin = Origin::start().await.echoing();
    let site = "[[site]]\nhosts = [\"*\"]\nrate_limit = { per_second = 0.001, burst = 7 }";
    let route = format!(
        "{}\nrate_limit = {{ {TWO}, by = \"header:X-Key\" }}",
        origin.route("/")
    );
    let node = Node::with_sites(site).route(&route).start().await;
    let client = node.h2();

    assert_eq!(
        statuses(&client.with_header("x-key", "a"), "/").await,
        [200, 200, 429, 429]
    );
    assert_eq!(
        statuses(&client.with_header("x-key", "b"), "/").await,
        [200, 200, 429]
    );
    assert_eq!(statuses(&client, "/").await, [200, 200, 429]);
    assert_eq!(
        statuses(&client.with_header("x-key", "c"), "/").await,
        [200, 429]
    );
    assert_eq!(
        node.metric("menshen_limited_total{site=\"*\",limit=\"site rate_limit\"}")
            .await,
        1
    );
}

#[tokio::test]
async fn a_client_is_known_by_its_forwarded_address_only_behind_a_trusted_proxy() {
    let origin = Origin::start().await.echoing();
    for (trusted, neighbour) in [("127.0.0.1", 200), ("192.0.2.1", 429)] {
        let setup =
            Node::proxying(&origin).top_level(&format!("trusted_proxies = [\"{trusted}\"]"));
        let node = setup
            .top_level(&format!("rate_limit = {{ {TWO}, by = \"client\" }}"))
            .start()
            .await;
        let from = |address| {
            node.client(Protocol::H1)
                .with_header("x-forwarded-for", address)
        };

        assert_eq!(statuses(&from("2001:db8::1"), "/").await, [200, 200]);
        assert_eq!(statuses(&from("2001:db8::2"), "/").await, [429]);
        assert_eq!(statuses(&from("2001:db8:0:1::1"), "/").await, [neighbour]);
    }
}

#[tokio::test]
async fn the_nodes_limit_counts_made_up_hosts_and_paths_under_no_new_label() {
    let origin = Origin::start().await;
    let site = format!(
        "[[site]]\nhosts = [\"localhost\"]\n{}",
        origin.route("/app/")
    );
    let limit = format!("rate_limit = {{ {TWO}, by = \"client\" }}");
    let node = Node::with_sites(&site).top_level(&limit).start().await;
    let client = node.client(Protocol::H1);

    assert_eq!(
        statuses(&client.with_header("host", "made.up"), "/").await,
        [421]
    );
    assert_eq!(statuses(&client, "/nowhere").await, [404, 429]);
    assert_eq!(
        statuses(&client.with_header("host", "another.one"), "/").await,
        [429]
    );
    assert_eq!(statuses(&client, "/app/").await, [429]);

    assert_eq!(node.metric("menshen_limited_total{site=\"\",").await, 1);
    assert_eq!(
        node.metric("menshen_limited_total{site=\"localhost\",")
            .await,
        2
    );
}

#[apply(every_protocol)]
async fn a_stream_holds_its_seat_until_it_ends_or_is_cancelled(protocol: Protocol) {
    let mut origin = Origin::start().await;
    let limit = "stream_limit = [{ max = 1 }, { max = 1, by = \"client\" }]";
    let node = Node::proxying(&origin)
        .workers(2)
        .route(limit)
        .start()
        .await;
    let client = node.client(protocol);

    for is_cancelled in [true, false] {
        let opening = client.start_get("/");
        let mut visit = origin.next().await;
        assert_eq!(client.get("/").await.status, 429);
        let feed = visit.stream("text/event-stream");
        let response = opening.await.unwrap();
        let refusal = node.client(protocol).get("/").await;
        assert_eq!(refusal.status, 429);
        assert_eq!(refusal.header("retry-after"), "1");
        if is_cancelled {
            drop(response);
            soon(feed.cancelled()).await;
            node.metric_reaches("menshen_streams_open", 0).await;
        } else {
            drop(feed);
            Reply::read(response).await.unwrap();
        }
    }

    let (reply, ()) = tokio::join!(client.get("/"), async {
        origin.next().await.respond_ok("in")
    });
    assert_eq!(reply.text(), "in");
}

/// These streams are throttled for longer than every timeout, and to far below the minimum rate.
#[apply(every_protocol)]
async fn a_bandwidth_limit_trips_no_timer_in_either_direction(protocol: Protocol) {
    let origin = Origin::start_with(ServerProtocol::H1).await.echoing();
    let node = Node::proxying(&origin)
        .limit("min_read_rate = \"1MiB\"")
        .limit("body_timeout = \"1s\"")
        .limit("write_timeout = \"1s\"")
        .route("read_timeout = \"1s\"\nresponse_timeout = \"1s\"")
        .route("bandwidth_limit = { per_second = \"1kB\", burst = \"1kB\" }")
        .start()
        .await;
    let (client, began) = (node.client(protocol), Instant::now());

    let echoes = futures_util::future::join_all((0..6).map(|_| client.post("/", noise(768)))).await;

    assert!(
        echoes.iter().all(|echo| echo.body == noise(768)),
        "{echoes:?}"
    );
    assert!(began.elapsed() > ms(3600));
}

#[apply(every_protocol)]
async fn a_bandwidth_limit_holds_for_streams_and_cached_bodies(protocol: Protocol) {
    let mut origin = Origin::start().await;
    let limit = "cache = true\nbandwidth_limit = { per_second = \"400kB\", burst = \"40kB\" }";
    let node = Node::proxying(&origin).route(limit).start().await;
    let (client, began) = (node.client(protocol), Instant::now());

    let answer = async {
        origin
            .next()
            .await
            .stream("text/event-stream")
            .send(noise(100_000))
            .await;
        origin
            .respond(
                200,
                &[("cache-control", "max-age=600")],
                full(noise(100_000)),
            )
            .await;
    };
    let fetch = async {
        [
            client.get("/events").await,
            client.get("/").await,
            client.get("/").await,
        ]
    };
    let (replies, ()) = tokio::join!(fetch, answer);

    assert!(began.elapsed() >= ms(650));
    assert!(replies.iter().all(|reply| reply.body == noise(100_000)));
    assert!(replies[2].header("cache-status").contains("hit"));
    assert_eq!(replies[2].header("content-length"), "100000");
}

#[tokio::test]
async fn a_gate_over_its_own_limit_is_told_to_fall_back() {
    let limit = format!("rate_limit = {{ {TWO}, by = \"gate\" }}");
    let setup = Node::with_models(Models::None).route(&limit);
    let node = setup.start_unready().await;
    let add = async |id: &str| add_gate(&node, serde_json::json!({ "id": id })).await;
    let (noisy, quiet, client) = (add("noisy").await, add("quiet").await, node.h3());

    assert_eq!(
        statuses(&client.bearer("made-up"), "/v1/events").await,
        [401, 401, 429]
    );
    assert_eq!(
        statuses(&client.bearer(&noisy), "/v1/events").await,
        [403, 403]
    );
    let refusal = client.bearer(&noisy).post("/v1/recognize", "x").await;
    assert_eq!(statuses(&client.bearer(&quiet), "/v1/events").await, [403]);

    assert_eq!(refusal.problem(), "429 rate_limited");
    let answer = refusal.json();
    assert_eq!(answer["decision"], "fallback");
    assert_eq!(answer["reason"], "rate_limited");
    assert_eq!(answer["trace_id"].as_str().unwrap().len(), 32);
    assert!(refusal.header("server-timing").contains("total;dur="));
    assert!(!refusal.header("retry-after").is_empty());
    let checkup = try_command(&node, "doctor").await.stdout;
    assert!(checkup.contains("a limit refused 1 of its"), "{checkup}");
    let header = format!("Authorization: Bearer {noisy}");
    let explained = node
        .run(&["explain", "https://localhost/v1/recognize", "-H", &header])
        .await;
    assert!(explained.stdout.contains("for gate noisy"), "{explained:?}");
}

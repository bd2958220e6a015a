//! Metered bytes match the client's own count, and survive a restart.

use futures_util::future::join_all;
use http::Method;
use http_body_util::BodyExt;
use serde_json::json;

use super::*;
use crate::recognition::support::{add_gate, recognize};

#[apply(every_protocol)]
async fn metered_bytes_equal_the_clients_own_count_over_several_workers(protocol: Protocol) {
    let (mut origin, node) = proxy_with(|it| it.workers(3)).await;
    tokio::spawn(async move {
        loop {
            let mut visit = origin.wait().await;
            tokio::spawn(async move {
                let length = visit.read().await.unwrap().len();
                visit.respond_ok(noise(3 * length + 1));
            });
        }
    });
    let exchanges = (0..8).map(async |index| {
        let (client, mut counts) = (node.client(protocol), (0, 0));
        for length in [0, 1, 700 * index, 100_000] {
            counts.0 += length;
            counts.1 += client.post("/", noise(length)).await.body.len();
        }
        counts
    });
    let (sent, received): (Vec<_>, Vec<_>) = join_all(exchanges).await.into_iter().unzip();
    let (sent, received) = (sent.iter().sum::<usize>(), received.iter().sum::<usize>());

    let total = usage(&node).await;
    let counts =
        ["requests", "bytes_in", "bytes_out", "origin_bytes"].map(|name| total[name].clone());
    assert_eq!(
        counts,
        [32, sent, received, received].map(|count| json!(count))
    );
    assert_eq!(
        node.metric("menshen_sent_bytes_total").await,
        received as u64
    );
}

#[apply(every_protocol)]
async fn a_transfer_is_counted_as_it_flows_and_stays_counted_when_it_is_aborted(
    protocol: Protocol,
) {
    let (mut origin, node) = proxy().await;
    let (client, (upload, body)) = (node.client(protocol), feed());
    let response = client.start(Method::POST, "/", body);
    upload.send("twelve bytes").await;
    let mut visit = origin.next().await;
    next_chunk(&mut visit.body).await;
    let download = visit.stream("text/event-stream");
    download.send("data: 1\n\n").await;
    let mut body = soon(response).await.unwrap().into_body();
    next_chunk(&mut body).await;

    let flowing = eventually(async || {
        Some(usage(&node).await).filter(|total| total["stream_seconds"].as_f64() > Some(0.0))
    });
    let flowing = flowing.await;
    assert_eq!([&flowing["bytes_in"], &flowing["bytes_out"]], [12, 9]);

    download.abort().await;
    assert!(soon(body.collect()).await.is_err());
    reaches(&node, "menshen_streams_total", 1).await;
    let total = usage(&node).await;
    assert_eq!(total["requests"], 1);
    assert_eq!(total["bytes_in"], 12);
    assert_eq!(total["bytes_out"], 9);
}

#[apply(every_protocol)]
async fn a_client_that_leaves_a_large_cached_object_early_is_not_charged_for_all_of_it(
    protocol: Protocol,
) {
    const LENGTH: usize = 12 << 20;
    let (mut origin, node) = proxy_with(|it| it.route("cache = true")).await;
    let filler = node.client(Protocol::H1);
    let response = filler.start_get("/");
    let lasting = [("cache-control", "max-age=600")];
    origin.respond(200, &lasting, full(noise(LENGTH))).await;
    reply_to(response).await;

    let client = traced(&node.client(protocol));
    let mut response = client.open(Method::GET, "/", empty()).await.unwrap();
    let read = response
        .frame()
        .await
        .unwrap()
        .unwrap()
        .into_data()
        .unwrap()
        .len();
    drop((response, client));

    let trace = trace(&node).await;
    let charged = trace["bytes_out"].as_u64().unwrap() as usize;
    assert_eq!(trace["outcome"], "cancelled");
    assert!((read..LENGTH).contains(&charged), "{charged}");
    assert_eq!(usage(&node).await["bytes_out"], LENGTH + charged);
}

#[tokio::test]
async fn cache_outcomes_are_counted_and_a_refresh_is_origin_traffic_alone() {
    let (mut origin, node) = proxy_with(|it| it.route("cache = true")).await;
    let client = node.h2();
    let mut fetch = async |method, path, policy| {
        let response = client.start(method, path, empty());
        origin
            .respond(200, &[("cache-control", policy)], full("12345"))
            .await;
        reply_to(response).await;
    };
    fetch(Method::GET, "/fresh", "max-age=600").await;
    fetch(Method::POST, "/form", "no-store").await;
    fetch(
        Method::GET,
        "/stale",
        "max-age=1, stale-while-revalidate=600",
    )
    .await;
    let_expire(2100).await;
    fetch(Method::GET, "/stale", "max-age=600").await;
    client.get("/fresh").await;
    client.call(Method::HEAD, "/fresh", empty()).await;

    reaches(&node, "menshen_origin_bytes_total", 20).await;
    let total = usage(&node).await;
    let counts = [
        "cache_hits",
        "cache_stale",
        "cache_misses",
        "cache_bypasses",
        "requests",
        "bytes_out",
    ];
    assert_eq!(
        counts.map(|name| total[name].as_u64().unwrap()),
        [2, 1, 2, 1, 6, 25]
    );
}

#[tokio::test]
async fn usage_survives_a_stop_and_after_a_few_seconds_a_kill() {
    let origin = Origin::start().await.echoing();
    let mut node = Node::proxying(&origin).start().await;
    node.client(Protocol::H1).post("/", "123").await;
    node.terminate().await;
    node.exit_status().await;
    node.restart().await;

    node.h3().post("/", "4567").await;
    // Read from outside, since asking the node would make it save.
    let file = rusqlite::Connection::open(node.path("data/telemetry.db")).unwrap();
    let saved = || file.query_row("SELECT sum(bytes_in) FROM usage", [], |row| row.get(0));
    soon(eventually(async || (saved() == Ok(7)).then_some(()))).await;
    node.restart().await;

    let total = usage(&node).await;
    assert_eq!([&total["requests"], &total["bytes_in"]], [2, 7]);
}

#[tokio::test]
async fn made_up_hosts_share_one_label() {
    let origin = Origin::start().await;
    let site = format!("[[site]]\nhosts = [\"a.test\"]\n{}", origin.route("/"));
    let node = Node::with_sites(&site).start().await;
    let mut wire = node.connect_raw().await;
    let mut lines = Vec::new();
    for hosts in [0..10, 10..300] {
        for host in hosts.clone() {
            wire.send(format!("HEAD / HTTP/1.1\r\nHost: h{host}.test\r\n\r\n"))
                .await;
            assert!(wire.read_head().await.contains(" 421 "));
        }
        reaches(&node, "menshen_requests_total{site=\"(none)\"}", hosts.end).await;
        let metrics = node.anonymous_admin().get("/metrics").await;
        lines.push(metrics.text().matches("site=").count());
    }
    assert_eq!(lines[0], lines[1]);
}

#[tokio::test]
async fn a_gate_has_its_own_row_whose_name_stays_text_in_csv() {
    let node = Node::with_models(Models::Synthetic).start().await;
    let token = add_gate(&node, json!({ "id": "=东门,1" })).await;
    let reply = recognize(&node.h3().bearer(&token), "not a photo").await;
    recognize(&node.h3().bearer("made-up"), "").await;

    let csv = try_command(&node, "usage --by gate --csv").await.stdout;
    let [head, row] = csv.lines().collect::<Vec<_>>()[..] else {
        panic!("{csv}")
    };
    assert!(
        head.starts_with("\u{feff}name,requests,bytes_in,bytes_out,"),
        "{head}"
    );
    assert!(
        row.starts_with(&format!("\"'=东门,1\",1,11,{},", reply.body.len())),
        "{row}"
    );
    assert_eq!(usage(&node).await["requests"], 2);
}

#[tokio::test]
async fn a_site_is_found_by_any_of_its_hosts_and_an_unknown_one_is_named() {
    let origin = Origin::start().await.echoing();
    let hosts = "hosts = ['a.test', 'localhost', '127.0.0.1']";
    let site = format!("[[site]]\n{hosts}\n{}", origin.route("/"));
    let node = Node::with_sites(&site).start().await;
    node.h2().get("/").await;

    let found = try_command(&node, "usage --json --site LocalHost").await;
    assert_eq!(found.json()["usage"][0]["name"], "a.test");
    let unknown = try_command(&node, "usage --site a.tset").await.stdout;
    assert!(unknown.contains("site named \"a.tset\""), "{unknown}");
}

#[tokio::test]
async fn the_command_prints_a_table_csv_or_json_and_names_a_bad_period() {
    let origin = Origin::start().await.echoing();
    let node = Node::proxying(&origin).start().await;
    assert!(
        try_command(&node, "usage")
            .await
            .stdout
            .starts_with("No usage from")
    );
    assert_eq!(
        try_command(&node, "usage --csv")
            .await
            .stdout
            .lines()
            .count(),
        1
    );
    node.h2().post("/", noise(300_000)).await;

    let table = try_command(&node, "usage --since 1h").await.stdout;
    assert_contains(&table, "P95 OUT");
    assert_contains(&table, "300.00 kB");
    let json = try_command(&node, "usage --json --since 1h --site *")
        .await
        .json();
    let p95 = json["usage"][0]["p95_in_bits_per_second"].as_u64().unwrap();
    // All in one sample, unless it ended meanwhile.
    assert!((4000..=8000).contains(&p95), "{json}");

    let unreadable = node.run(&["usage", "--since", "last week"]).await;
    unreadable.assert_fails_with("\"last week\" is not a time");
    assert_eq!(node.anonymous_admin().get("/v1/usage").await.status, 401);
}

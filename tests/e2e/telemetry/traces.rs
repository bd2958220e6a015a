//! One trace id from gate to edge to origin, and the stages recorded under it.

use http::Method;

use super::*;
use crate::recognition::photos::{ANN, drawing};
use crate::recognition::support::{Building, recognize};

#[apply(every_protocol)]
async fn a_slow_origin_is_named_under_the_id_that_it_was_sent(protocol: Protocol) {
    let (mut origin, node) = proxy().await;
    let client = traced(&node.client(protocol));
    let response = client.start_get("/report?key=secret");
    let visit = origin.next().await;
    let passed_on = visit.header("traceparent");
    stay_silent_for(1500).await;
    visit.respond_ok("done");
    reply_to(response).await;

    let trace = trace(&node).await;
    assert_eq!(
        passed_on,
        format!("00-{ID}-{}-01", trace["span_id"].as_str().unwrap())
    );
    assert_eq!(trace["slowest"], "origin_wait");
    assert_eq!(trace["path"], "/report");
    assert!(stage(&trace, "origin_wait") >= 1400.0, "{trace}");
    assert!(stage(&trace, "origin_connect") > 0.0, "{trace}");
    assert!(trace["round_trip_ms"].as_f64() > Some(0.0), "{trace}");

    let drawn = node.run(&["trace", &passed_on]).await.stdout;
    assert_contains(&drawn, "███");
    assert_contains(&drawn, "Slowest: origin_wait, ");
}

#[tokio::test]
async fn a_slow_upload_and_a_slow_reader_are_not_blamed_on_the_origin() {
    let (mut origin, node) = proxy().await;
    let (client, (upload, body)) = (traced(&node.h2()), feed());
    let response = client.start(Method::POST, "/", body);
    let mut visit = origin.next().await;
    stay_silent_for(600).await;
    upload.send("at last").await;
    drop(upload);
    visit.read().await.unwrap();
    visit.respond_ok(noise(16 << 20));
    let response = response.await.unwrap();
    stay_silent_for(600).await;
    Reply::read(response).await.unwrap();

    let trace = trace(&node).await;
    assert!(stage(&trace, "upload") >= 500.0, "{trace}");
    assert!(stage(&trace, "delivery") >= 300.0, "{trace}");
    let stages = trace["stages"].as_array().unwrap().iter();
    let sum: f64 = stages
        .map(|stage| stage["duration_ms"].as_f64().unwrap())
        .sum();
    assert!(
        (sum - trace["latency_ms"].as_f64().unwrap()).abs() < 2.0,
        "{trace}"
    );
}

#[tokio::test]
async fn a_client_that_gives_up_leaves_a_trace_of_what_it_waited_for() {
    let (mut origin, node) = proxy().await;
    let mut wire = node.connect_raw().await;
    wire.send(format!(
        "GET / HTTP/1.1\r\nHost: a\r\ntraceparent: 00-{ID}-00f067aa0ba902b7-00\r\n\r\n"
    ))
    .await;
    let _unanswered = origin.next().await;
    stay_silent_for(300).await;
    drop(wire);

    let trace = trace(&node).await;
    assert_eq!(trace["outcome"], "cancelled");
    assert_eq!(trace["status"], Value::Null);
    assert!(stage(&trace, "origin_wait") >= 250.0, "{trace}");
}

#[tokio::test]
async fn a_failure_names_its_trace_which_outlives_a_restart_as_a_quick_one_does_not() {
    let origin = Origin::start().await.echoing();
    let dead = "[[site.route]]\npath = \"/dead\"\norigins = [\"http://127.0.0.1:1\"]";
    let mut node = Node::proxying(&origin)
        .route(dead)
        .top_level("telemetry.slow = \"1m\"")
        .start()
        .await;
    traced(&node.h2()).get("/").await;
    let failed = node.h2().get("/dead").await.json();
    let id = failed["trace_id"].as_str().unwrap();
    node.wait_for_log(id).await;
    trace(&node).await;
    node.restart().await;

    let kept = node.run(&["trace", id, "--json"]).await.json();
    assert_eq!(kept["outcome"], "failed");
    assert_eq!(kept["error"], "origin_unreachable");
    let listed = try_command(&node, "trace").await.stdout;
    assert!(listed.contains(id), "{listed}");
    assert!(listed.lines().count() == 2, "{listed}");
    let output = node.run(&["trace", ID]).await;
    output.assert_fails_with("no finished request");
    assert_eq!(
        node.admin().get("/v1/traces/xyz").await.problem(),
        "400 bad_request"
    );
}

#[tokio::test]
async fn an_attempt_shows_the_gates_stages_and_the_nodes_and_its_percentiles_are_kept() {
    let mut building = Building::synthetic(Protocol::H3).await;
    let gate = traced(&building.gate()).with_header("gate-timing", "decode;dur=3, encode;dur=2");
    recognize(&gate, "not a photo").await;
    assert_eq!(
        recognize(&gate, drawing(ANN, 2)).await.json()["trace_id"],
        ID
    );

    let trace = trace(&building.node).await;
    assert_eq!([&trace["gate"], &trace["decision"]], ["lobby", "allow"]);
    assert_eq!(trace["stages"][0]["start_ms"], -5.0);
    for name in [
        "gate_decode",
        "upload",
        "queue",
        "decode",
        "detect",
        "embed",
        "search",
        "journal",
    ] {
        assert!(stage(&trace, name) > 0.0, "{name} {trace}");
    }
    assert_eq!(trace["earlier"][0]["status"], 400);
    assert!(!trace.to_string().contains("ann"), "{trace}");
    let allowed = "menshen_decisions_total{gate=\"lobby\",decision=\"allow\"";
    assert_eq!(building.node.metric(allowed).await, 1);

    building.node.restart().await;
    let stages = get(&building.node, "stages?gate=lobby").await;
    let embed = &stages["minutes"].as_array().unwrap().last().unwrap()["stages"]["embed"];
    let ratio = embed["p99_ms"].as_f64().unwrap() / stage(&trace, "embed");
    assert!((0.94..=1.0).contains(&ratio), "{stages}");
    assert!(embed["count"] == 1, "{stages}");
    let listed = try_command(&building.node, "trace --gate lobby")
        .await
        .stdout;
    assert!(listed.contains("200 allow matched"), "{listed}");
}

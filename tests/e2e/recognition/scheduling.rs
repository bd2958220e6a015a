//! Engine scheduling and load shedding. The tests pause the queue with a batch that waits to fill.

use std::time::Duration;

use futures_util::future::join_all;
use http::Method;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::photos::*;
use super::support::*;
use crate::harness::*;

const WAITING: &str = "menshen_engine_waiting";

fn holding(batch_size: usize) -> NodeBuilder {
    let keys = format!("batch_size = {batch_size}\nbatch_wait = \"60s\"");
    Node::with_models(Models::Synthetic).recognition(&keys)
}

/// Returns once the attempt is queued. Dropping the handle disconnects the client.
async fn queue_up(node: &Node, gate: &Client, purpose: &str) -> AbortOnDropHandle<Value> {
    let before = node.metric(WAITING).await;
    let (gate, query) = (gate.clone(), format!("purpose={purpose}"));
    let sent = tokio::spawn(async move { ask(&gate, &query, drawing(ANN, 2)).await.json() });
    node.metric_reaches(WAITING, before + 1).await;
    AbortOnDropHandle::new(sent)
}

#[tokio::test]
async fn a_batch_runs_by_priority_with_gates_in_turn_unless_the_order_is_arrival() {
    let arrivals = [
        "lobby visitor",
        "lobby access",
        "lobby access",
        "dock access",
        "lobby attendance",
    ];
    for (order, expected) in [("priority", [4, 1, 3, 2, 0]), ("arrival", [0, 1, 2, 3, 4])] {
        let setup = holding(5).recognition(&format!("order = \"{order}\""));
        let building = Building::with(setup, Protocol::H2).await;
        let (node, lobby) = (&building.node, building.gate());
        let dock = building.another_gate(json!({ "id": "dock" })).await;
        let mut events = Subscription::to(node).await;

        let mut waiting = Vec::new();
        for (gate, purpose) in [
            (&lobby, "visitor"),
            (&lobby, "access"),
            (&lobby, "access"),
            (&dock, "access"),
        ] {
            waiting.push(queue_up(node, gate, purpose).await);
        }
        ask(&lobby, "purpose=attendance", drawing(ANN, 2)).await;

        for arrival in expected {
            let event = events.next().await.data;
            let who = format!("{} {}", event["gate"], event["purpose"]).replace('"', "");
            assert_eq!((&*who, &*gist(&event)), (arrivals[arrival], "allow ann"));
        }
    }
}

#[apply(every_protocol)]
async fn a_full_queue_makes_attendance_pending_for_a_door_and_sheds_a_visitor(protocol: Protocol) {
    let building = Building::with(holding(64).recognition("queue = 6"), protocol).await;
    let (node, gate) = (&building.node, building.gate());
    let attendance = queue_up(node, &gate, "attendance").await;
    let mut doors = Vec::new();
    for _ in 0..4 {
        doors.push(queue_up(node, &gate, "access").await);
    }

    // Five places in six are taken, so there is room, and the load is over 80%.
    let visitor = soon(ask(&gate, "purpose=visitor", drawing(ANN, 2))).await;
    assert_eq!(visitor.status, 503);
    assert_eq!(visitor.header("retry-after"), "1");
    assert_eq!(gist(&visitor.json()), "fallback overloaded");
    assert!(visitor.json()["hint"].as_str().unwrap().contains("card"));

    doors.push(queue_up(node, &gate, "access").await);
    let _seventh = gate.start(Method::POST, "/v1/recognize", full(drawing(ANN, 2)));
    assert_eq!(gist(&soon(attendance).await.unwrap()), "pending queued");
    assert_eq!(decide(&gate, drawing(ANN, 2)).await, "fallback overloaded");
    assert!(doors.iter().all(|door| !door.is_finished()));
}

#[apply(every_protocol)]
async fn a_caller_who_left_costs_nothing_but_its_attendance_completes(protocol: Protocol) {
    let building = Building::with(holding(64), protocol).await;
    let (node, gate) = (&building.node, building.gate());
    let mut events = Subscription::to(node).await;
    // This client cannot cancel an HTTP/3 request that it has sent whole, so it hangs up instead.
    let callers = [
        queue_up(node, &gate, "access").await,
        queue_up(node, &gate, "attendance").await,
    ];

    gate.close_quic();
    drop(callers);

    node.metric_reaches(WAITING, 0).await;
    for expected in ["pending queued", "allow ann"] {
        let event = events.next().await.data;
        assert_eq!(gist(&event), expected);
        assert_eq!(event["purpose"], "attendance");
    }
}

#[tokio::test]
async fn what_cannot_meet_its_deadline_is_refused_unless_the_order_is_arrival() {
    let refused = ["fallback deadline", "fallback deadline", "pending queued"];
    let served = ["allow ann"; 3];
    for (setting, query, expected) in [
        ("", "deadline_ms=0", refused),
        (
            "access_deadline = \"1ms\"\nvisitor_deadline = \"1ms\"",
            "deadline_ms=60000",
            refused,
        ),
        ("order = \"arrival\"", "deadline_ms=0", served),
    ] {
        let building = Building::with(
            Node::with_models(Models::Synthetic).recognition(setting),
            Protocol::H2,
        )
        .await;
        for (purpose, expected) in ["access", "visitor", "attendance"]
            .into_iter()
            .zip(expected)
        {
            let query = format!("purpose={purpose}&{query}");
            let answer = decide_with(&building.gate(), &query, drawing(ANN, 2)).await;
            assert_eq!(answer, expected, "{setting}");
        }
    }
}

#[tokio::test]
async fn a_batch_that_never_fills_goes_before_its_deadline() {
    let setup = holding(64).recognition("access_deadline = \"6s\"");
    let building = Building::with(setup, Protocol::H2).await;

    let sent = std::time::Instant::now();
    let answer = decide(&building.gate(), drawing(ANN, 2)).await;

    assert_eq!(answer, "allow ann");
    assert!(sent.elapsed() > Duration::from_secs(2));
}

#[apply(every_protocol)]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn the_proxy_and_the_engine_wait_for_each_other_in_neither_direction(protocol: Protocol) {
    let mut origin = Origin::start().await;
    let setup = Node::with_gates()
        .route(&origin.route("/"))
        .recognition("repeat_cache = \"0s\"");
    let building = Building::with(setup, protocol).await;
    let (node, gate) = (&building.node, building.gate());

    let mut downloads = Vec::new();
    for _ in 0..4 {
        let response = gate.start_get("/bulk");
        let endless = origin.next().await.stream("application/octet-stream");
        let piece = noise(64 << 10);
        let mut body = response.await.unwrap().into_body();
        downloads.push(AbortOnDropHandle::new(tokio::spawn(async move {
            let send = async { while endless.send(piece.clone()).await {} };
            tokio::join!(send, async { while body.frame().await.is_some() {} });
        })));
    }
    assert_eq!(soon(decide(&gate, photo(ANN, 2))).await, "allow ann");
    assert!(downloads.drain(..).all(|download| !download.is_finished()));

    // Slow to decide and quick to send.
    let (gate, slow) = form(&building.gate(), "cut", &[&scene(&[]); 16]);
    let rush = join_all((0..30).map(|_| recognize(&gate, slow.clone())));
    let proxied = async {
        while node.metric(WAITING).await < 20 {}
        let response = gate.start_get("/page");
        origin.next().await.respond_ok("a page");
        assert_eq!(response.await.unwrap().status(), 200);
        assert!(node.metric(WAITING).await > 0);
    };
    tokio::select! {
        _ = rush => panic!("the page waited for the engine"),
        () = proxied => {}
    }
}

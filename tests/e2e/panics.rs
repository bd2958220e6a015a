//! How far the effects of a panic reach. Only a debug build can trigger one on request.
#![cfg(debug_assertions)]

use crate::harness::*;
use crate::recognition::photos::*;
use crate::recognition::support::*;

fn ask_for_a_panic(node: &Node, place: &str) {
    node.write(place, "");
}

#[apply(every_protocol)]
async fn one_in_a_request_costs_no_other_client_anything(protocol: Protocol) {
    let (mut origin, node) = proxy_with(|it| it.env("MENSHEN_FAULTS", ".")).await;
    let (stream, mut events) = origin.open_events(&node.client(protocol)).await;

    ask_for_a_panic(&node, "request");
    assert!(soon(node.client(protocol).fails("/")).await);

    stream.send("data: on\n\n").await;
    assert_eq!(next_chunk(&mut events).await, "data: on\n\n");
    let _origin = origin.echoing();
    assert_eq!(node.client(protocol).get("/").await.status, 200);
}

#[tokio::test]
async fn one_that_would_leave_a_worker_deaf_ends_the_process() {
    let (origin, mut node) = proxy_with(|it| it.env("MENSHEN_FAULTS", ".")).await;
    let _origin = origin.echoing();

    ask_for_a_panic(&node, "accept");
    let _ = node.client(Protocol::H1).connect_tcp().await;

    assert_eq!(node.exit_status().await.code(), Some(1));
    node.restart().await;
    assert_eq!(node.client(Protocol::H1).get("/").await.status, 200);
}

#[tokio::test]
async fn one_in_the_engine_opens_no_door_and_loses_no_attendance() {
    let building = Building::with(
        Node::with_models(Models::Synthetic).env("MENSHEN_FAULTS", "."),
        Protocol::H3,
    )
    .await;
    let gate = building.gate();
    let mut events = Subscription::open(&building.node.admin(), "?decision=allow", "").await;

    ask_for_a_panic(&building.node, "engine");
    assert_eq!(
        recognize(&gate, drawing(ANN, 2)).await.json()["decision"],
        "fallback"
    );
    ask_for_a_panic(&building.node, "engine");
    assert_eq!(
        ask(&gate, "purpose=attendance", drawing(ANN, 2))
            .await
            .json()["decision"],
        "pending"
    );

    assert_eq!(events.next().await.data["attendance"], true);
    assert_eq!(decide(&gate, drawing(ANN, 3)).await, "allow ann");
}

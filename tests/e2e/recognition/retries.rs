//! Decisions survive a restart, and a retried request never records a second event.

use futures_util::future::join_all;
use serde_json::json;

use super::photos::*;
use super::support::*;
use crate::harness::*;

#[apply(every_protocol)]
async fn a_retry_gets_the_first_answer_even_at_once_or_after_a_kill(protocol: Protocol) {
    let mut building = Building::synthetic(protocol).await;
    let gate = building.gate().with_header("idempotency-key", "one");

    let replies = join_all((0..4).map(|_| recognize(&gate, drawing(ANN, 2)))).await;
    building.node.restart().await;

    let first = replies[0].json();
    assert_eq!(gist(&first), "allow ann");
    assert!(replies.iter().all(|reply| reply.json() == first));
    let gate = building.gate().with_header("idempotency-key", "one");
    let (gate, rewrapped) = form(&gate, "another-boundary", &[&drawing(ANN, 2)]);
    assert_eq!(recognize(&gate, rewrapped).await.json(), first);
    let events = journal(&building).await;
    assert_eq!(events.len(), 1);
    assert_eq!(events[0]["trace_id"], first["trace_id"]);
}

#[apply(every_protocol)]
async fn a_key_serves_one_request_of_one_gate_while_its_allow_holds(protocol: Protocol) {
    let building = Building::synthetic(protocol).await;
    let node = &building.node;
    let gate = building.gate().with_header("idempotency-key", "one");
    let dock = building.another_gate(json!({ "id": "dock" })).await;
    let dock = dock.with_header("idempotency-key", "one");
    assert_eq!(recognize(&gate, "not an image").await.status, 400);
    assert_eq!(decide(&gate, drawing(ANN, 2)).await, "allow ann");

    let other_frame = recognize(&gate, drawing(ANN, 3)).await;
    let other_purpose = gate.post("/v1/recognize?purpose=attendance", drawing(ANN, 2));
    for reply in [other_frame, other_purpose.await] {
        assert_eq!(reply.problem(), "422 idempotency_key_reused");
    }
    let long = building
        .gate()
        .with_header("idempotency-key", &"k".repeat(256));
    assert_eq!(recognize(&long, drawing(ANN, 2)).await.status, 400);
    assert_eq!(decide(&dock, drawing(STRANGER, 1)).await, "deny unknown");

    put(&node.admin(), "/v1/people/ann", json!({ "consent": false })).await;
    assert_eq!(decide(&gate, drawing(ANN, 2)).await, "deny revoked");
    assert_eq!(journal(&building).await.len(), 2);
}

#[tokio::test]
async fn a_kill_amid_traffic_loses_no_allow_that_was_sent() {
    let mut building = Building::synthetic(Protocol::H2).await;
    let gate = building.gate();
    let (answers, mut answered) = tokio::sync::mpsc::channel(64);
    for _ in 0..4 {
        let (gate, answers) = (gate.clone(), answers.clone());
        tokio::spawn(async move {
            let send = || gate.try_call(http::Method::POST, "/v1/recognize", full(drawing(ANN, 2)));
            while let Ok(reply) = send().await {
                answers.send(reply.json()).await.unwrap();
            }
        });
    }
    drop(answers);
    let mut sent = Vec::new();
    while sent.len() < 8 {
        sent.extend(answered.recv().await);
    }

    building.node.restart().await;

    while answered.recv_many(&mut sent, 64).await > 0 {}
    let events = journal(&building).await;
    for answer in sent {
        assert_eq!(gist(&answer), "allow ann");
        assert!(
            events
                .iter()
                .any(|event| event["trace_id"] == answer["trace_id"])
        );
    }
}

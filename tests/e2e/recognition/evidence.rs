//! What a gate may send besides whole frames: a claimed identity, a crop or an embedding.

use http::Method;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::photos::*;
use super::support::*;
use crate::harness::*;

#[tokio::test]
async fn a_claim_is_answered_alone_and_a_mismatch_is_flagged_afterwards() {
    let building = Building::synthetic(Protocol::H2).await;
    enrol(&building.node, "bob", drawing(BOB, 1)).await;
    let mut events = Subscription::to(&building.node).await;

    for (query, face, answer, flag) in [
        ("claim=ann", ANN, "allow ann", None),
        ("claim=ann", STRANGER, "deny unknown", None),
        ("claim=ann", BOB, "deny unknown", Some("deny bob")),
        ("claim=nobody", ANN, "deny unknown", Some("deny ann")),
    ] {
        let reply = ask(&building.gate(), query, drawing(face, 2)).await.json();
        let event = events.next().await.data;
        assert_eq!(gist(&reply), answer);
        assert_eq!(event["trace_id"], reply["trace_id"]);
        assert_eq!(event["ran"]["search"], "claim");
        if let Some(flag) = flag {
            let event = events.next().await.data;
            assert_eq!(gist(&event), flag);
            assert_eq!(event["trace_id"], reply["trace_id"]);
            assert_eq!(
                json!([event["reason"], event["late"]]),
                json!(["claim_mismatch", true])
            );
        }
    }
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_crop_must_have_been_cut_from_the_gates_region() {
    let building = Building::new(Protocol::H2).await;
    let (gate, ann) = (building.gate(), photo(ANN, 2));
    let left = json!({ "x": 0.0, "y": 0.0, "width": 0.5, "height": 1.0 });
    let change = full(json!({ "region": left }).to_string());
    building
        .node
        .admin()
        .call(Method::PATCH, "/v1/gates/lobby", change)
        .await;

    for query in ["crop=true", "crop=true&region=0.5,0,0.5,1"] {
        let refused = ask(&gate, query, ann.clone()).await;
        assert_eq!(refused.problem(), "409 wrong_region");
        assert_eq!(refused.json()["region"], left);
    }
    let crop = scene(&[(&ann, 250, [380, 100])]);
    let answer = decide_with(&gate, "crop=true&region=0,0,0.5,1", crop).await;
    assert_eq!(answer, "allow ann");
}

#[apply(every_protocol)]
async fn a_vector_needs_the_right_the_model_and_a_fresh_nonce(protocol: Protocol) {
    let building = Building::synthetic(protocol).await;
    let gate = building
        .another_gate(json!({ "id": "smart", "rights": ["vectors"] }))
        .await;
    let (model, vector) = synthetic_embedding(&building.node, &drawing(ANN, 2));
    let body =
        |nonce: u8| json!({ "vector": vector, "model": model, "nonce": format!("{nonce:016}") });
    let with = |field: &str, value: Value| {
        let mut body = body(9);
        body[field] = value;
        body
    };
    let send = async |gate: &Client, age: i64, query: &str, body: Value| {
        let time = Timestamp::now() - SignedDuration::from_secs(age);
        ask(
            gate,
            &format!("captured_at={time}{query}"),
            body.to_string(),
        )
        .await
    };
    let mut events = Subscription::to(&building.node).await;

    let keyed = gate.with_header("idempotency-key", "one");
    let first = send(&keyed, 0, "", body(1)).await.json();
    assert_eq!(gist(&first), "allow ann");
    assert_eq!(send(&keyed, 0, "", body(1)).await.json(), first);
    assert_eq!(events.next().await.data["ran"]["input"], "vector");

    for (gate, age, body, status, code) in [
        (&building.gate(), 0, body(2), 403, "forbidden"),
        (&gate, 0, body(1), 409, "stale_vector"),
        (&gate, 60, body(3), 409, "stale_vector"),
        (&gate, -60, body(4), 409, "stale_vector"),
        (
            &gate,
            0,
            with("model", json!("another")),
            409,
            "wrong_model",
        ),
        (&gate, 0, with("nonce", json!("short")), 400, "bad_request"),
        (
            &gate,
            0,
            with("vector", json!([1.0, 0.0])),
            400,
            "bad_vector",
        ),
    ] {
        assert_eq!(
            send(gate, age, "", body).await.problem(),
            format!("{status} {code}")
        );
    }

    send(&gate, 0, "&purpose=attendance&deadline_ms=0", body(5)).await;
    for expected in ["pending queued", "allow ann"] {
        assert_eq!(gist(&events.next().await.data), expected);
    }
}

//! The feed, on the admin address and on a gates route.

use serde_json::json;

use super::photos::*;
use super::support::*;
use crate::harness::*;

async fn add_display(node: &Node) -> String {
    add_gate(node, json!({ "id": "display", "rights": ["events"] })).await
}

#[apply(every_protocol)]
async fn a_subscriber_resumes_across_a_restart_with_no_gap_or_repeat(protocol: Protocol) {
    let mut building = Building::synthetic(protocol).await;
    let token = add_display(&building.node).await;
    let display = |node: &Node| node.client(protocol).bearer(&token);
    let mut live = Subscription::open(&display(&building.node), "", "").await;

    let gate = building.gate();
    let reply = gate.post("/v1/recognize?purpose=attendance", drawing(ANN, 2));
    let (mut expected, first) = (reply.await.json(), live.next().await);
    expected["gate"] = "lobby".into();
    expected["offline"] = false.into();
    expected["remote"] = false.into();
    expected["direction"] = json!(null);
    expected["credential"] = json!(null);
    expected["late"] = false.into();
    expected["attendance"] = true.into();
    expected["zone"] = "default".into();
    expected["purpose"] = "attendance".into();
    expected["captured_at"] = first.data["captured_at"].as_str().unwrap().into();
    assert_eq!((first.kind.as_str(), &first.data), ("decision", &expected));

    decide(&gate, drawing(STRANGER, 1)).await;
    building.node.restart().await;
    let last_id = first.id.to_string();
    let mut resumed = Subscription::open(&display(&building.node), "", &last_id).await;
    decide(&building.gate(), scene(&[])).await;

    for (after, expected) in [(1, "deny unknown"), (2, "retry no_face")] {
        let event = resumed.next().await;
        assert_eq!(event.id - first.id, after);
        assert_eq!(gist(&event.data), expected);
    }
}

#[apply(every_protocol)]
async fn a_stream_needs_the_right_and_ends_with_revocation_or_a_drain(protocol: Protocol) {
    let mut building = Building::synthetic(protocol).await;
    let (admin, gate) = (building.node.admin(), building.gate());
    let token = add_display(&building.node).await;
    let display = building.node.client(protocol).bearer(&token);
    assert_eq!(gate.get("/v1/events").await.problem(), "403 forbidden");
    let mut denials = Subscription::open(&display, "?decision=deny&gate=lobby", "").await;
    put(&admin, "/v1/zones/elsewhere", json!({})).await;
    let mut owners = Subscription::open(&admin, "?zone=elsewhere", "").await;

    decide(&gate, drawing(ANN, 2)).await;
    decide(&gate, drawing(STRANGER, 1)).await;
    assert_eq!(gist(&denials.next().await.data), "deny unknown");

    delete(&admin, "/v1/gates/display").await;
    assert!(denials.next_or_end().await.is_none());
    building.node.terminate().await;
    assert!(owners.next_or_end().await.is_none());
    assert!(building.node.exit_status().await.success());
}

#[tokio::test]
async fn an_id_past_the_retention_gets_a_gap_event() {
    let setup = Node::with_models(Models::Synthetic).recognition("event_retention = \"1d\"");
    let building = Building::with(setup, Protocol::H3).await;
    for _ in 0..2 {
        decide(&building.gate(), drawing(ANN, 2)).await;
    }
    let store = building.node.store();
    let age = "UPDATE events SET recorded_at = recorded_at - 86400000";
    store.execute(age, []).unwrap();

    let gap = soon(poll(async || {
        let mut events = Subscription::open(&building.node.admin(), "", "1").await;
        Some(events.next().await).filter(|event| event.kind == "gap")
    }))
    .await;

    assert_eq!((gap.id, gap.data), (2, json!({ "reason": "expired" })));
}

#[tokio::test]
async fn a_name_stays_text_in_the_feed_and_leaves_it_on_erasure() {
    let building = Building::synthetic(Protocol::H3).await;
    let (admin, name) = (building.node.admin(), "张伟\n\nevent: gap\ndata: \"<b>\"");
    put(&admin, "/v1/people/ann", json!({ "name": name })).await;
    decide(&building.gate(), drawing(ANN, 2)).await;
    assert_eq!(journal(&building).await[0]["person"]["name"], name);

    delete(&admin, "/v1/people/ann").await;

    assert_eq!(gist(&journal(&building).await[0]), "allow matched");
}

/// Over HTTP/2, whose 64 KiB stream window is the one that a short test can fill.
#[tokio::test]
async fn a_subscriber_that_stops_reading_delays_nobody_and_misses_nothing() {
    const EVENTS: u64 = 300;
    let node = Node::with_models(Models::Synthetic).start().await;
    let bulky = json!({ "id": "🚪".repeat(128), "rights": ["events"] });
    let gate = new_gate(&node, Protocol::H2, bulky).await;
    let mut stalled = Subscription::open(&gate, "", "").await;
    let mut reading = Subscription::open(&gate, "", "").await;
    let speck = square(&scene(&[]), [0.0, 0.0], 8.0);

    for id in 1..=EVENTS {
        assert_eq!(soon(recognize(&gate, speck.clone())).await.status, 200);
        assert_eq!(reading.next().await.id, id);
    }

    for id in 1..=EVENTS {
        assert_eq!(stalled.next().await.id, id);
    }
}

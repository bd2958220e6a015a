//! Attendance always completes: at once, or from its stored capture.

use std::collections::HashMap;
use std::fs;

use futures_util::future::join_all;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::photos::*;
use super::support::*;
use crate::harness::*;

const PENDING: &str = "menshen_pending_captures";

fn time(event: &Value, field: &str) -> Timestamp {
    event[field].as_str().unwrap().parse().unwrap()
}

/// Kills the node, and starts it without its models.
async fn lose_models(node: &mut Node) {
    node.write("detector.onnx", "not a model");
    node.restart_unready().await;
}

async fn regain_models(node: &mut Node) {
    node.write("detector.onnx", synthetic::detector());
    node.restart().await;
}

#[apply(every_protocol)]
async fn a_pending_capture_outlives_a_kill_and_is_matched_once_under_its_time(protocol: Protocol) {
    let mut building = Building::synthetic(protocol).await;
    lose_models(&mut building.node).await;
    let earlier = Timestamp::from_second(Timestamp::now().as_second() - 600).unwrap();
    let query = format!("purpose=attendance&direction=in&captured_at={earlier}");
    let send = async |building: &Building| {
        let reply = ask(
            &building.gate().with_header("idempotency-key", "one"),
            &query,
            drawing(ANN, 2),
        )
        .await;
        assert_eq!(reply.status, 202);
        reply.json()
    };

    let [first, twin] = &join_all([send(&building), send(&building)]).await[..] else {
        unreachable!()
    };
    assert_eq!((&*gist(first), first), ("pending queued", twin));
    building.node.metric_reaches(PENDING, 1).await;
    let [stored] = &captures(&building.node)[..] else {
        panic!("not one file")
    };
    let (stored, pixels) = (fs::read(stored).unwrap(), drawing(ANN, 2).slice(1000..1032));
    assert!(stored.windows(32).all(|part| part != pixels));

    regain_models(&mut building.node).await;

    let mut events = Subscription::open(&building.node.admin(), "", "0").await;
    let (pending, last) = (events.next().await.data, events.next().await.data);
    assert_eq!(gist(&pending), "pending queued");
    assert_eq!(pending["attendance"], false);
    assert_eq!(gist(&last), "allow ann");
    assert_eq!(last["trace_id"], first["trace_id"]);
    assert_eq!(last["late"], true);
    assert_eq!(last["attendance"], true);
    assert_eq!(last["direction"], "in");
    assert_eq!(
        [time(&last, "captured_at"), time(&last, "expires_at")],
        [earlier; 2]
    );
    // The file goes after the transaction.
    soon(until(async || captures(&building.node).is_empty())).await;
    assert_eq!(send(&building).await, *first);
    assert_eq!(journal(&building).await.len(), 2);
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn kills_amid_a_rush_lose_no_attendance_and_double_none() {
    let setup = Node::with_gates().recognition("queue = 2\nrepeat_cache = \"0s\"");
    let mut building = Building::with(setup, Protocol::H2).await;
    let mut answers = Vec::new();
    for _ in 0..3 {
        let gate = building.gate();
        let send = async |_| ask(&gate, "purpose=attendance", photo(ANN, 2)).await.json();
        answers.extend(join_all((0..24).map(send)).await);
        building.node.restart().await;
    }
    assert!(answers.iter().any(|answer| answer["decision"] == "pending"));

    within(
        120,
        until(async || {
            captures(&building.node).is_empty() || building.node.metric(PENDING).await == 0
        }),
    )
    .await;
    let mut records = HashMap::new();
    for event in journal(&building)
        .await
        .iter()
        .filter(|event| event["attendance"] == true)
    {
        *records.entry(event["trace_id"].to_string()).or_insert(0) += 1;
    }
    assert_eq!(
        records,
        answers
            .iter()
            .map(|answer| (answer["trace_id"].to_string(), 1))
            .collect()
    );
}

#[tokio::test]
async fn stored_captures_are_bounded_and_an_unreadable_one_still_ends() {
    let setup = Node::with_models(Models::Synthetic).recognition("capture_storage = \"1MiB\"");
    let mut building = Building::with(setup, Protocol::H2).await;
    lose_models(&mut building.node).await;

    let large = [drawing(ANN, 2), vec![0; 400 << 10].into()].concat();
    for (body, status) in [
        (large.clone(), 202),
        (vec![0xff; 400 << 10], 202),
        (large, 503),
    ] {
        assert_eq!(
            ask(&building.gate(), "purpose=attendance", body)
                .await
                .status,
            status
        );
    }
    assert_eq!(captures(&building.node).len(), 2);
    building.node.wait_for_log("capture_storage is full").await;
    regain_models(&mut building.node).await;

    let mut events = Subscription::open(&building.node.admin(), "", "2").await;
    let mut ends = [events.next().await, events.next().await].map(|event| gist(&event.data));
    ends.sort();
    assert_eq!(ends, ["allow ann", "retry bad_image"]);
}

#[tokio::test]
async fn a_gate_has_a_purpose_and_a_direction_and_its_access_can_count() {
    let setup = Node::with_models(Models::Synthetic).recognition("time_zone = \"Asia/Shanghai\"");
    let building = Building::with(setup, Protocol::H2).await;
    let clock = json!({ "id": "clock", "purpose": "attendance", "direction": "in" });
    let turnstile = json!({ "id": "turnstile", "counts_attendance": true });
    let clock = building.another_gate(clock).await;
    let turnstile = building.another_gate(turnstile).await;
    let mut events = Subscription::to(&building.node).await;
    let tomorrow = format!(
        "captured_at={}",
        Timestamp::now() + SignedDuration::from_hours(24)
    );

    for (gate, query, face, expected) in [
        (&clock, "", ANN, json!(["attendance", "in", true])),
        (
            &clock,
            "purpose=access&direction=out",
            ANN,
            json!(["access", "out", false]),
        ),
        (&turnstile, &tomorrow, ANN, json!(["access", null, true])),
        (
            &turnstile,
            "purpose=visitor",
            ANN,
            json!(["visitor", null, false]),
        ),
        (&turnstile, "", STRANGER, json!(["access", null, false])),
    ] {
        ask(gate, query, drawing(face, 2)).await;
        let event = events.next().await.data;
        assert_eq!(
            json!([event["purpose"], event["direction"], event["attendance"]]),
            expected
        );
        assert!(time(&event, "captured_at") <= Timestamp::now());
        assert!(event["captured_at"].as_str().unwrap().ends_with("+08:00"));
    }
    let unset = ask(&clock, "captured_at=1970-01-01T00:00:00Z", drawing(ANN, 2)).await;
    assert_eq!(unset.problem(), "400 bad_request");
}

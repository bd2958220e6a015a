//! A gate's failover between nodes, and its fallback when UDP is blocked.

use rustix::process::Signal;

use super::*;
use crate::fleet::support::{Pair, archived_events, events, invite};

#[tokio::test]
async fn a_gate_learns_of_a_second_node_and_a_retry_there_is_one_record_at_the_centre() {
    let pair = Pair::new().await;
    let other = format!("other_nodes = [{:?}]", url(&pair.edge));
    let first = pair
        .nats
        .edge_with("default", &invite(&pair.centre, "two", "default").await)
        .recognition(&other)
        .start()
        .await;
    let token = add_gate(
        &pair.centre,
        json!({ "id": "door", "purpose": "attendance" }),
    )
    .await;
    pair.settle().await;
    let device = pair.device_at(&first, &token, "deadline_ms = 1500");
    let mut gate = device.run("--reader -").await;
    eventually(async || {
        health(&pair.edge).await.is_object() && health(&pair.centre).await.is_object()
    })
    .await;
    let used = if health(&first).await["is_here"] == true {
        &first
    } else {
        &pair.edge
    };

    used.signal(Signal::STOP);
    assert_eq!(told(&gate.swipe("7").await), "allow bob");
    used.signal(Signal::CONT);

    // The stopped node still handles the request, unless it reads the cancellation first.
    let recorded = archived_events(&pair.centre, &[&first, &pair.edge], &pair.token).await;
    assert_eq!(recorded.len(), 1);
}

#[tokio::test]
async fn a_revoked_edge_does_not_make_a_valid_gate_wipe_its_replica() {
    let pair = Pair::new().await;
    let token = add_gate(&pair.centre, json!({ "id": "door", "rights": ["offline"] })).await;
    pair.settle().await;
    let device = pair.device_at(&pair.edge, &token, "deadline_ms = 2500");
    device.sync().await;

    command(&pair.centre, "nodes revoke one").await;
    eventually(async || get(&pair.edge, "people").await["people"] == json!([])).await;

    let answer = device.command("--card 7").await.json();
    assert_eq!(answer["decision"], "allow");
    assert_eq!(answer["offline"], true);
    assert!(device.has_copy());
}

#[tokio::test]
async fn the_doctor_closes_its_connection() {
    let pair = Pair::new().await;
    let (mut edge, ca) = (pair.edge, pair.centre.ca());
    Device::new(&[url(&edge)], &ca, &pair.token, "")
        .command("doctor --json")
        .await
        .json();

    edge.terminate().await;
    assert!(soon(edge.exit_status()).await.success());
}

#[tokio::test]
async fn two_edges_that_both_record_an_attempt_make_one_event_at_the_centre() {
    let pair = Pair::new().await;
    let other = pair.nats.edge(&pair.centre, "two", "default").await;

    for (edge, trace) in [(&pair.edge, "a"), (&other, "a"), (&other, "b")] {
        let gate = pair.gate_at(edge).with_header(
            "traceparent",
            &format!("00-{}-{}-00", trace.repeat(32), "1".repeat(16)),
        );
        assert_eq!(
            present(&gate, "card=7&purpose=attendance", "").await,
            "matched bob"
        );
    }

    let recorded = archived_events(&pair.centre, &[&other, &pair.edge], &pair.token).await;
    assert_eq!(recorded, ["a".repeat(32), "b".repeat(32)]);
}

#[tokio::test]
async fn without_udp_everything_works_over_http2_and_the_doctor_says_so() {
    let mut node = office(Node::with_models(Models::Synthetic)).await;
    node.edit_config("quic = \"quinn\"", "quic = \"off\"");
    node.restart().await;
    let device = Device::at(&node, &["offline"], "relay = ['/bin/echo', '{action}']").await;
    device.write("film", [drawing(ANN, 1), drawing(ANN, 2)].concat());

    assert_eq!(device.sync().await["people"], 2);
    assert_eq!(told(&device.attempt(drawing(ANN, 2)).await), "allow ann");
    let report = device.command("doctor --json --frames film").await.json();
    assert_eq!(
        columns(&report["ways"], &["http3", "answered"]),
        ["false 200"]
    );
    for time in [
        &report["ways"][0]["dns_ms"],
        &report["ways"][0]["handshake_ms"],
        &report["capture"]["decode_ms"],
        &report["relay"]["test_ms"],
    ] {
        assert!(time.is_number(), "{report}");
    }
    let failed = device.command("doctor --link nowhere0").await;
    failed.assert_fails_with("on link nowhere0");
    assert_contains(&failed.stdout, "HANDSHAKE_MS");
    assert_eq!(events(&node).await.len(), 1);
}

//! Unary gRPC calls.

use jiff::Timestamp;
use serde_json::json;

use super::super::photos::*;
use super::super::support::{Building, Subscription, enrol, journal, recognize};
use super::proto::{Direction, Purpose, Region, Vector};
use super::*;
use crate::harness::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

#[apply(every_multiplexed_protocol)]
async fn a_call_is_decided_recorded_and_traced(protocol: Protocol) {
    let building = Building::synthetic(protocol).await;
    let gate = building.gate();
    let attempt = Attempt {
        frames: vec![scene(&[]), drawing(ANN, 2)],
        purpose: Purpose::Visitor.into(),
        direction: Direction::Out.into(),
        ..Default::default()
    };

    let traced = gate.with_header("traceparent", &format!("00-{TRACE}-00f067aa0ba902b7-01"));
    let answer = call(&traced, attempt).await.unwrap();

    assert_eq!((&*gist(&answer), &*answer.trace_id), ("Allow ann", TRACE));
    assert_eq!(answer.person.unwrap().name, "Name of ann");
    let stages = Vec::from_iter(answer.timings.iter().map(|timing| &*timing.stage));
    assert!(stages.contains(&"embed"), "{stages:?}");
    assert!(stages.ends_with(&["total"]), "{stages:?}");
    assert_eq!(
        decide(&gate, of(drawing(STRANGER, 1))).await,
        "Deny unknown"
    );
    assert_contains(&call(&gate, of(scene(&[]))).await.unwrap().hint, "camera");
    let event = journal(&building).await.remove(0);
    assert_eq!(
        json!([event["trace_id"], event["purpose"], event["direction"]]),
        json!([TRACE, "visitor", "out"])
    );
    let expiry: Timestamp = event["expires_at"].as_str().unwrap().parse().unwrap();
    assert_eq!(answer.expires_at.unwrap().seconds, expiry.as_second());
}

#[tokio::test]
async fn a_key_is_the_same_key_over_http_and_a_claim_is_checked() {
    let building = Building::synthetic(Protocol::H2).await;
    enrol(&building.node, "bob", drawing(BOB, 1)).await;
    let gate = building.gate();
    let keyed = |frame| Attempt {
        idempotency_key: "one".into(),
        ..of(frame)
    };
    let claiming = |claim: &str| Attempt {
        claim: claim.into(),
        ..of(drawing(ANN, 2))
    };

    let first = recognize(&gate.with_header("idempotency-key", "one"), drawing(ANN, 2))
        .await
        .json();
    let again = call(&gate, keyed(drawing(ANN, 2))).await.unwrap();

    assert_eq!(gist(&again), "Allow ann");
    assert_eq!(json!(again.trace_id), first["trace_id"]);
    assert_eq!(
        decide(&gate, keyed(drawing(BOB, 2))).await,
        "FailedPrecondition idempotency_key_reused"
    );
    assert_eq!(journal(&building).await.len(), 1);
    assert_eq!(decide(&gate, claiming("ann")).await, "Allow ann");
    assert_eq!(decide(&gate, claiming("bob")).await, "Deny unknown");
}

#[tokio::test]
async fn a_vector_or_a_crop_is_told_the_model_and_the_region_that_it_needs() {
    let building = Building::synthetic(Protocol::H3).await;
    let left = json!({ "x": 0.0, "y": 0.0, "width": 0.5, "height": 1.0 });
    let smart = building
        .another_gate(json!({ "id": "smart", "rights": ["vectors"], "region": left }))
        .await;
    let (model, values) = synthetic_embedding(&building.node, &drawing(ANN, 2));
    let vector = |model: &str, region| Attempt {
        vector: Some(Vector {
            liveness: Vec::new(),
            values: values.to_vec(),
            model: model.into(),
            nonce: format!("{model:>16}"),
        }),
        captured_at: Some(std::time::SystemTime::now().into()),
        region,
        ..Default::default()
    };
    let crop = |region| Attempt {
        crop: true,
        region,
        ..of(drawing(ANN, 2))
    };

    let region = problem(&call(&smart, crop(None)).await.unwrap_err()).region;
    let told = problem(&call(&smart, vector("another", region)).await.unwrap_err()).model;

    assert_eq!(
        region,
        Some(Region {
            x: 0.0,
            y: 0.0,
            width: 0.5,
            height: 1.0
        })
    );
    assert_eq!(told, model);
    assert_eq!(decide(&smart, crop(region)).await, "Allow ann");
    assert_eq!(decide(&smart, vector(&model, region)).await, "Allow ann");
    assert_eq!(
        decide(&smart, vector(&model, region)).await,
        "FailedPrecondition stale_vector"
    );
    assert_eq!(
        decide(&building.gate(), vector(&model, None)).await,
        "PermissionDenied forbidden"
    );
}

#[tokio::test]
async fn with_no_time_left_a_door_falls_back_and_attendance_is_matched_later() {
    let building = Building::synthetic(Protocol::H2).await;
    let mut events = Subscription::to(&building.node).await;
    let hurried = |purpose: Purpose| Attempt {
        purpose: purpose.into(),
        deadline: Some(Default::default()),
        ..of(drawing(ANN, 2))
    };

    assert_eq!(
        decide(&building.gate(), hurried(Purpose::Access)).await,
        "Fallback deadline"
    );
    assert_eq!(
        decide(&building.gate(), hurried(Purpose::Attendance)).await,
        "Pending queued"
    );

    assert_eq!(events.next().await.data["decision"], "pending");
    assert_eq!(events.next().await.data["person"]["id"], "ann");
}

#[apply(every_multiplexed_protocol)]
async fn a_bad_call_gets_a_status_that_names_its_cause(protocol: Protocol) {
    let setup = Node::with_models(Models::Synthetic).recognition("gate_image_size = \"256KiB\"");
    let building = Building::with(setup, protocol).await;
    let (gate, ann) = (building.gate(), of(drawing(ANN, 2)));
    let with = |change: fn(&mut Attempt)| {
        let mut attempt = ann.clone();
        change(&mut attempt);
        attempt
    };
    let (malformed, too_large) = ("InvalidArgument bad_request", "ResourceExhausted too_large");

    for (attempt, refusal) in [
        (of("not an image"), "InvalidArgument bad_image"),
        (Attempt::default(), malformed),
        (with(|it| it.purpose = 9), malformed),
        (with(|it| it.claim = "门".repeat(9999)), malformed),
        (with(|it| it.vector = Some(Vector::default())), malformed),
        (with(|it| it.frames = vec!["x".into(); 17]), too_large),
        (of(noise(300 << 10)), too_large),
        (of(noise(3 << 20)), too_large),
    ] {
        assert_eq!(decide(&gate, attempt).await, refusal);
    }
    assert_eq!(
        decide(&building.node.client(protocol), ann.clone()).await,
        "Unauthenticated unauthorized"
    );

    let raw = gate.with_header("content-type", "application/grpc");
    for (path, body, status) in [
        (RECOGNIZE, &b""[..], "3"),
        (RECOGNIZE, b"\0\0\0\0\x09cut", "3"),
        (RECOGNIZE, b"\0\0\0\0\x02\xff\xff", "3"),
        (RECOGNIZE, b"\0\0\0\0\0\0\0\0\0\0", "3"),
        (RECOGNIZE, b"\x01\0\0\0\0", "12"),
        ("/menshen.gate.v1.Gate/Open", b"", "12"),
    ] {
        assert_eq!(
            raw.post(path, body).await.header("grpc-status"),
            status,
            "{body:?}"
        );
    }
    assert_eq!(decide(&gate, ann).await, "Allow ann");
}

#[tokio::test]
async fn a_card_or_a_code_is_decided_alone_or_with_a_face() {
    let building = Building::synthetic(Protocol::H2).await;
    let (node, gate) = (&building.node, building.gate());
    try_command(node, "people set ann --cards 7").await;
    let code = json_of(node, "people qr ann").await;
    let qr = Attempt {
        qr: code["code"].as_str().unwrap().into(),
        ..Default::default()
    };
    let card = |frames| Attempt {
        card: "7".into(),
        frames,
        ..Default::default()
    };

    assert_eq!(decide(&gate, qr).await, "Allow ann");
    assert_eq!(decide(&gate, card(vec![])).await, "Allow ann");
    let stolen = card(vec![drawing(STRANGER, 1)]);
    assert_eq!(decide(&gate, stolen).await, "Deny unknown");
}

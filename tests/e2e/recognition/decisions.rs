//! Who is admitted, and who is not.

use std::fs;

use jiff::Timestamp;
use serde_json::json;

use super::photos::*;
use super::support::*;
use crate::harness::*;

#[apply(every_protocol)]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn staff_are_admitted_until_erased_and_strangers_never(protocol: Protocol) {
    let building = Building::new(protocol).await;
    let (gate, trace_id) = (building.gate(), "4bf92f3577b34da6a3ce929d0e0e4736");
    enrol(&building.node, "bob", photo(BOB, 1)).await;

    let sent = Timestamp::now();
    let traced = gate.with_header("traceparent", &format!("00-{trace_id}-00f067aa0ba902b7-01"));
    let reply = recognize(&traced, photo(ANN, 2)).await;

    let expiry = reply.json()["expires_at"].clone();
    let expected = json!({
        "decision": "allow",
        "reason": "matched",
        "person": { "id": "ann", "name": "Name of ann" },
        "trace_id": trace_id,
        "expires_at": expiry,
    });
    assert_eq!((reply.status.as_u16(), reply.json()), (200, expected));
    let expiry: Timestamp = expiry.as_str().unwrap().parse().unwrap();
    assert!(sent + ms(4000) <= expiry && expiry <= Timestamp::now() + ms(5000));
    assert_eq!(reply.header("cache-control"), "no-store");
    for stage in [
        "queue", "decode", "detect", "embed", "search", "journal", "total",
    ] {
        assert_contains(reply.header("server-timing"), &format!("{stage};dur="));
    }

    assert_eq!(decide(&gate, photo(STRANGER, 1)).await, "deny unknown");
    assert_eq!(decide(&gate, scene(&[])).await, "retry no_face");
    delete(&building.node.admin(), "/v1/people/ann").await;
    assert_eq!(decide(&gate, photo(ANN, 2)).await, "deny unknown");
    assert_eq!(decide(&gate, photo(BOB, 2)).await, "allow bob");
}

#[apply(every_protocol)]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn the_face_at_the_gate_decides_and_never_a_bystanders(protocol: Protocol) {
    let building = Building::new(protocol).await;
    let (gate, ann, stranger) = (building.gate(), photo(ANN, 2), photo(STRANGER, 1));
    let in_front = |one, other| scene(&[(one, 250, [195, 115]), (other, 160, [460, 40])]);
    let side_by_side = scene(&[(&ann, 250, [70, 115]), (&stranger, 250, [320, 115])]);
    let far_off = scene(&[(&ann, 64, [290, 200])]);

    assert_eq!(decide(&gate, in_front(&ann, &stranger)).await, "allow ann");
    assert_eq!(
        decide(&gate, in_front(&stranger, &ann)).await,
        "deny unknown"
    );
    assert_eq!(decide(&gate, side_by_side).await, "retry several_faces");
    assert_eq!(decide(&gate, far_off).await, "retry face_too_small");
}

#[apply(every_protocol)]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn of_several_frames_only_the_best_is_judged(protocol: Protocol) {
    let building = Building::new(protocol).await;
    let (ann, stranger) = (photo(ANN, 2), photo(STRANGER, 1));
    let ann_behind = scene(&[(&ann, 160, [460, 40])]);
    let two_strangers = scene(&[(&stranger, 250, [70, 115]), (&stranger, 250, [320, 115])]);

    for (frames, expected) in [
        (&[&scene(&[]), &ann, &two_strangers][..], "allow ann"),
        (&[&ann_behind], "allow ann"),
        (&[&ann_behind, &stranger], "deny unknown"),
        (&[&two_strangers, &ann_behind], "retry several_faces"),
    ] {
        let (gate, body) = form(&building.gate(), "cut", frames);
        assert_eq!(decide(&gate, body).await, expected);
    }
    assert_eq!(journal(&building).await.len(), 4);
}

#[apply(every_protocol)]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn liveness_passes_the_real_capture_and_denies_both_spoofs(protocol: Protocol) {
    let building = Building::new(protocol).await;
    let (node, gate) = (&building.node, building.gate());
    enrol(node, "real", read_data(REAL)).await;
    let tight = square(&read_data(REAL), [70.0, 100.0], 270.0);

    for tier in ["balanced", "strict"] {
        set_liveness(node, "default", tier).await;
        command(node, "gates clear-spoofs lobby").await;
        assert_eq!(decide(&gate, read_data(REAL)).await, "allow real");
        for spoof in SPOOFS {
            assert_eq!(decide(&gate, read_data(spoof)).await, "deny spoof");
        }
        let answer = recognize(&gate, tight.clone()).await.json();
        assert_eq!(gist(&answer), "retry frame_too_tight");
        assert!(answer["hint"].as_str().unwrap().starts_with("Step back"));
    }

    set_liveness(node, "yard", "off").await;
    let token = add_gate(node, json!({ "id": "dock", "zone": "yard" })).await;
    let dock = node.client(protocol).bearer(&token);
    assert_eq!(decide(&dock, tight).await, "allow real");
}

#[apply(every_protocol)]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn twins_are_too_close_to_call(protocol: Protocol) {
    let building = Building::new(protocol).await;
    add_person(&building.node, "twin").await;
    let admin = building.node.admin();
    let twin = admin.post("/v1/people/twin/photos?twin=true", photo(ANN, 1));
    assert_eq!(twin.await.status, 201);

    assert_eq!(
        decide(&building.gate(), photo(ANN, 2)).await,
        "retry near_tie"
    );
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_tighter_target_raises_the_threshold() {
    let building = Building::new(Protocol::H3).await;
    let gate = building.gate();
    enrol(&building.node, "faint", photo(FAINT, 1)).await;
    assert_eq!(decide(&gate, photo(FAINT, 3)).await, "allow faint");

    let tight = json!({ "false_accept_target": 0.000001 });
    put(&building.node.admin(), "/v1/zones/default", tight).await;

    assert_eq!(decide(&gate, photo(FAINT, 3)).await, "deny unknown");
    assert_eq!(decide(&gate, photo(FAINT, 1)).await, "allow faint");
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_photo_is_recognised_however_it_was_saved() {
    let building = Building::new(Protocol::H3).await;
    let gate = building.gate();
    let mut recognised = 0;

    for file in fs::read_dir(test_data("inputs/photos/same")).unwrap() {
        let file = file.unwrap().path();
        let reply = recognize(&gate, read_data(&file)).await;
        assert_eq!(gist(&reply.json()), "allow ann", "{file:?}");
        recognised += 1;
    }
    assert_eq!(recognised, 25);
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn another_embedder_makes_its_own_templates_and_going_back_loses_nothing() {
    let mut building = Building::new(Protocol::H2).await;
    let file = building.node.path("menshen.toml");
    let config = fs::read_to_string(&file).unwrap();
    let embedder = test_data("models/onnx/mobilefacenet_192.onnx");

    fs::write(&file, format!("{config}embedder.file = {embedder:?}\n")).unwrap();
    building.node.restart().await;
    building
        .node
        .wait_for_log("made new templates of 1 earlier photos")
        .await;
    assert_eq!(
        decide(&building.gate(), photo(BOB, 1)).await,
        "deny unknown"
    );
    enrol(&building.node, "bob", photo(BOB, 1)).await;
    assert_eq!(decide(&building.gate(), photo(ANN, 1)).await, "allow ann");
    assert_eq!(decide(&building.gate(), photo(BOB, 2)).await, "allow bob");

    fs::write(&file, config).unwrap();
    building.node.restart().await;
    assert_eq!(decide(&building.gate(), photo(ANN, 2)).await, "allow ann");
}

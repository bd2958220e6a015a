//! A gate's offline replica and outbox, tested one attempt at a time.

use super::*;

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_gate_decides_by_its_copy_and_its_events_arrive_once_under_their_own_times() {
    let mut node = office(Node::with_gates()).await;
    command(&node, "people add cy --name Cy --cards 8").await;
    command(&node, "people set cy --status suspended").await;
    let qr = format!(
        "--qr {}",
        json_of(&node, "people qr bob").await["code"]
            .as_str()
            .unwrap()
    );
    let device = Device::at(&node, &["offline"], "deadline_ms = 2500").await;
    assert_eq!(device.sync().await, json!({ "delivered": 0, "people": 3 }));
    assert_eq!(told(&device.attempt(photo(ANN, 2)).await), "allow ann");
    assert!(memchr::memmem::find(&device.state(), b"Robert").is_none());

    node.kill().await;
    let mut answers = vec![
        device.attempt(photo(ANN, 3)).await,
        device.attempt(photo(STRANGER, 1)).await,
    ];
    for line in ["--card 7 --purpose attendance", "--card 8", &qr] {
        answers.push(device.command(line).await.json());
    }
    let expected = [
        "allow ann",
        "deny unknown",
        "allow bob",
        "deny cy",
        "allow bob",
    ]
    .map(|it| format!("{it} offline"));
    assert_eq!(Vec::from_iter(answers.iter().map(told)), expected);

    let files = ["", "-wal", "-shm"].map(|end| device.path(&format!("state/outbox.db{end}")));
    let outbox = files
        .clone()
        .map(|file| std::fs::read(file).unwrap_or_default());
    let back_at = jiff::Timestamp::now();
    node.restart().await;
    assert_eq!(device.sync().await["delivered"], 5);
    // As if the node's confirmation had been lost.
    for (file, bytes) in files.iter().zip(outbox) {
        std::fs::write(file, bytes).unwrap();
    }
    assert_eq!(device.sync().await["delivered"], 5);
    let events = json_of(&node, "events").await;
    let offline = &events.as_array().unwrap()[1..];
    assert_eq!(Vec::from_iter(offline.iter().map(told)), expected);
    assert_eq!(
        columns(&json!(offline), &["trace_id"]),
        columns(&json!(answers), &["trace_id"])
    );
    assert_eq!(
        columns(&json!(offline), &["attendance"]),
        ["false", "false", "true", "false", "false"]
    );
    assert!(offline.iter().all(|it| {
        it["captured_at"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
            < back_at
    }));
}

#[tokio::test]
async fn a_copy_goes_when_it_expires_when_the_right_does_and_when_the_gate_does() {
    let mut node = office(Node::with_models(Models::None)).await;
    let device = Device::at(&node, &["offline"], "deadline_ms = 1000").await;
    command(
        &node,
        "zones set default --max-stale-seconds 2 --when-stale carry_on",
    )
    .await;
    device.sync().await;
    node.kill().await;
    let_expire(2100).await;
    assert_eq!(
        told(&device.command("--card 7").await.json()),
        "fallback unavailable"
    );
    assert!(!device.has_copy());

    node.restart().await;
    command(&node, "zones set default --max-stale-seconds 600").await;
    for (line, has_copy) in [
        ("gates set door --rights offline", true),
        ("gates set door --rights events", false),
        ("gates set door --rights offline", true),
    ] {
        command(&node, line).await;
        device.sync().await;
        assert_eq!(device.has_copy(), has_copy, "{line}");
    }
    command(&node, "gates revoke door").await;
    let output = device.command("--card 7").await;
    output.assert_fails_with("unauthorized");
    assert!(!device.has_copy());
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_part_of_the_campus_admits_no_look_alike_from_the_rest() {
    let mut node = office(Node::with_gates()).await;
    enrol(&node, "di", photo(BOB, 1)).await;
    for line in [
        "people set ann --groups lab",
        "people set di --groups lab",
        "zones set default --groups lab",
    ] {
        command(&node, line).await;
    }
    let device = Device::at(&node, &["offline"], "deadline_ms = 2500").await;
    assert_eq!(device.sync().await["people"], 2);
    add_person(&node, "twin").await;
    assert_eq!(
        node.admin()
            .post("/v1/people/twin/photos?twin=true", photo(ANN, 2))
            .await
            .status,
        201
    );
    let online = device.attempt(photo(BOB, 1)).await;
    device.sync().await;

    node.kill().await;
    assert_eq!(
        told(&device.attempt(photo(ANN, 2)).await),
        "deny unknown offline"
    );
    assert_eq!(
        told(&device.attempt(photo(BOB, 1)).await),
        "allow di offline"
    );
    assert_eq!(
        told(&device.command("--card 7").await.json()),
        "deny unknown_card offline"
    );

    node.restart().await;
    device.sync().await;
    let events = json_of(&node, "events --person di").await;
    let [at_node, at_gate] = [0, 1].map(|it| events[it]["ran"]["threshold"].as_f64().unwrap());
    assert!(online["offline"] == false, "{events}");
    assert!(at_gate > at_node + 0.04, "{events}");
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_zone_may_have_the_gate_pass_first_and_the_node_has_the_last_word_on_the_rest() {
    let node = office(Node::with_gates()).await;
    command(&node, "zones set default --pass-first").await;
    let device = Device::at(&node, &["offline"], "").await;
    device.sync().await;
    command(&node, "people add cy --name Cy --cards 8").await;

    assert_eq!(
        told(&device.attempt(photo(ANN, 2)).await),
        "allow ann offline"
    );
    assert_eq!(told(&device.command("--card 8").await.json()), "allow cy");
    device.sync().await;
    let events = json_of(&node, "events").await;
    assert_eq!(
        Vec::from_iter(events.as_array().unwrap().iter().map(told)),
        ["allow ann offline", "allow cy"]
    );
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_gate_with_the_right_sends_only_vectors_with_their_liveness() {
    let node = office(Node::with_gates()).await;
    enrol(&node, "real", read_data(REAL)).await;
    set_liveness(&node, "default", "balanced").await;
    let device = Device::at(&node, &["vectors"], "").await;
    assert_eq!(device.sync().await["people"], Value::Null);

    assert_eq!(told(&device.attempt(read_data(REAL)).await), "allow real");
    assert_eq!(
        told(&device.attempt(read_data(SPOOFS[0])).await),
        "deny spoof"
    );
    device.sync().await;
    let events = json_of(&node, "events").await;
    assert_eq!(events[0]["ran"]["input"], "vector");
    assert_eq!(events[1]["ran"]["input"], "vector");

    let forged = json!([{
        "trace_id": vec![1; 16], "key": vec![1; 32], "captured_at": "2026-01-01T00:00:00Z", "purpose": "access",
        "input": "frames", "reason": "matched", "attendance": true,
    }]);
    let gate = node
        .h3()
        .bearer(&std::fs::read_to_string(device.path("token")).unwrap());
    assert_eq!(
        gate.post("/v1/outbox", forged.to_string()).await.status,
        403
    );
}

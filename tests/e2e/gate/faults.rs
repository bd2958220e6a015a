//! What a gate confirms, reports as failed, and stores while no decision is possible.

use std::fs;

use super::*;

/// A relay command that succeeds while the file `works` exists.
const RELAY: &str = "relay = ['/bin/sh', '-c', 'test -e works', '{action}']";

async fn shown(node: &Node) -> String {
    let gate = get(node, "gates/door").await;
    columns(&json!([gate]), &["door", "order"]).remove(0)
}

#[tokio::test]
async fn an_order_is_done_only_when_the_gate_says_so() {
    let node = office(Node::with_models(Models::None)).await;
    let device = Device::at(&node, &["offline"], RELAY).await;
    device.write("works", "");
    let mut gate = device.run("--reader -").await;
    eventually(async || shown(&node).await == "normal null").await;
    let mut events = Subscription::to(&node).await;

    command(&node, "gates hold door --minutes 5").await;
    assert_eq!(shown(&node).await, "held confirmed");
    command(&node, "gates release door").await;

    fs::remove_file(device.path("works")).unwrap();
    for line in ["gates open door", "gates hold door --minutes 5"] {
        refuses(&node, line, "the relay did not").await;
    }
    assert_eq!(shown(&node).await, "null failed");
    assert_eq!(events.next().await.kind, "relay_failed");
    prints(&node, "doctor --json", "relay_failed").await;
    device.write("works", "");
    command(&node, "gates hold door --minutes 5").await;
    assert_eq!(health(&node).await["faults"], json!({}));

    fs::remove_file(device.path("works")).unwrap();
    assert!(!try_command(&node, "gates release door").await.success);
    device.write("works", "");
    eventually(async || shown(&node).await == "normal confirmed").await;
    command(&node, "gates hold door --minutes 5").await;

    gate.process.kill().await.unwrap();
    node.admin()
        .post("/v1/gates/door/door", r#"{"action": "lockdown"}"#)
        .await;
    assert_eq!(shown(&node).await, "held unconfirmed");
    let _gate = device.run("--reader -").await;
    eventually(async || shown(&node).await == "locked_down confirmed").await;
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_camera_that_wants_a_password_and_a_missing_reader_are_events_and_findings() {
    let node = office(Node::with_gates()).await;
    let device = Device::at(&node, &[], "").await;
    let mut events = Subscription::to(&node).await;

    let _gate = device
        .run(&format!(
            "--frames http://{}/v1/people --reader unplugged",
            node.admin_address()
        ))
        .await;

    let mut kinds = [events.next().await.kind, events.next().await.kind];
    kinds.sort();
    assert_eq!(kinds, ["camera_failed", "reader_failed"]);
    let findings = columns(
        &json_of(&node, "doctor").await["findings"],
        &["rule", "detail"],
    );
    assert!(
        findings
            .iter()
            .any(|it| it.starts_with("camera_failed") && it.contains("401")),
        "{findings:?}"
    );
    assert!(
        findings
            .iter()
            .any(|it| it.starts_with("reader_failed") && it.contains("unplugged")),
        "{findings:?}"
    );
}

#[tokio::test]
async fn a_scanner_gives_no_card_and_a_reader_no_code() {
    let node = office(Node::with_models(Models::None)).await;
    let device = Device::at(&node, &[], "").await;
    let code = json_of(&node, "people qr bob").await;

    for (flags, reasons) in [
        ("--scanner -", ["matched", "bad_code"]),
        ("--reader -", ["unknown_card", "matched"]),
        ("--reader - --scanner -", ["matched", "matched"]),
    ] {
        let mut gate = device.run(flags).await;
        let answers = [
            gate.swipe(code["code"].as_str().unwrap()).await,
            gate.swipe("7").await,
        ];
        assert_eq!(answers.map(|it| it["reason"].clone()), reasons, "{flags}");
    }
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn frames_are_deleted_where_the_config_says_so_and_nothing_else_is() {
    let node = office(Node::with_gates()).await;
    let device = Device::at(&node, &[], "delete_frames = true").await;
    device.show(&photo(STRANGER, 1));
    device.write("frames/notes.txt", "mine");
    let mut gate = device.run("--frames frames").await;
    let count = || fs::read_dir(device.path("frames")).unwrap().count();
    eventually(async || count() == 1).await;

    device.show(&photo(ANN, 2));

    assert_eq!(told(&gate.next().await), "allow ann");
    assert!(count() == 1 && device.path("frames/notes.txt").exists());
}

#[tokio::test]
async fn attendance_outlasts_an_outage_without_the_right_offline() {
    let mut node = office(Node::with_models(Models::Synthetic)).await;
    let device = Device::at(&node, &[], "deadline_ms = 1500").await;
    command(&node, "people set bob --cards 4512345").await;
    command(&node, "gates set door --purpose attendance").await;
    device.sync().await;
    node.kill().await;

    let answers = [
        device.attempt(drawing(ANN, 2)).await,
        device.command("--card 4512345").await.json(),
    ];
    let outage_ends = jiff::Timestamp::now();
    assert_eq!(answers.map(|it| told(&it)), ["pending queued offline"; 2]);
    for plain in [&b"4512345"[..], b"JFIF"] {
        assert!(memchr::memmem::find(&device.state(), plain).is_none());
    }
    node.restart().await;
    for _ in 0..2 {
        device.sync().await;
    }

    let events = json_of(&node, "events").await;
    let kept = events.as_array().unwrap().iter().map(|it| {
        let captured_at: jiff::Timestamp = it["captured_at"].as_str().unwrap().parse().unwrap();
        (
            gist(it),
            it["attendance"] == true,
            captured_at < outage_ends,
        )
    });
    assert_eq!(
        Vec::from_iter(kept),
        ["allow ann", "allow bob"].map(|it| (it.to_owned(), true, true))
    );
}

#[tokio::test]
async fn a_punch_is_kept_by_a_gate_that_is_too_slow_for_its_deadline() {
    let mut node = office(Node::with_models(Models::Synthetic)).await;
    let device = Device::at(&node, &[], "").await;
    command(&node, "gates set door --purpose attendance").await;
    device.sync().await;
    // Decoding 24 megapixels of noise takes longer than the deadline.
    let mut noise = vec![0; 6000 * 4000 * 3];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let huge = models::Image::from_rgb(6000, 4000, noise).unwrap();
    device.write("frame.jpg", huge.encode_jpeg(80).unwrap());

    node.kill().await;
    let answer = device.command("--deadline-ms 100 frame.jpg").await.json();
    node.restart().await;

    assert_eq!(told(&answer), "pending queued offline");
    eventually(async || {
        device.sync().await;
        json_of(&node, "events").await.as_array().unwrap().len() == 1
    })
    .await;
}

#[tokio::test]
async fn a_copy_loses_whoever_has_left() {
    let mut node = office(Node::with_models(Models::None)).await;
    let device = Device::at(&node, &["offline"], "deadline_ms = 1500").await;
    let soon_over = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(86_400 - 3);
    command(
        &node,
        &format!(
            "people add cy --name Cy --cards 8 --valid-until {}",
            crate::building::day(-300)
        ),
    )
    .await;
    command(&node, &format!("people set bob --valid-until {soon_over}")).await;
    assert_eq!(device.sync().await["people"], 2);

    // As if the day had passed since that was set.
    let store = node.store();
    store
        .execute(
            "UPDATE people SET ends_at = ? WHERE ends_at IS NOT NULL",
            [soon_over.as_millisecond()],
        )
        .unwrap();

    eventually(async || device.sync().await["people"] == 1).await;
    node.kill().await;
    assert_eq!(
        told(&device.command("--card 7").await.json()),
        "deny unknown_card offline"
    );
}

#[tokio::test]
async fn one_gates_unfinished_uploads_hold_up_no_other_gate_and_no_card() {
    use tokio::io::AsyncWriteExt;
    let building = Building::synthetic(Protocol::H3).await;
    let (node, mut sockets) = (&building.node, Vec::new());
    command(node, "people set ann --cards 7").await;
    let token = add_gate(node, json!({ "id": "stuck" })).await;
    for size in [[8 << 20; 33].as_slice(), &[1 << 20; 9], &[64 << 10; 20]].concat() {
        let mut socket = tokio::net::TcpStream::connect(node.admin_address())
            .await
            .unwrap();
        let head = format!(
            "POST /v1/recognize HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\nContent-Length: {size}\r\n\r\n"
        );
        let _ = soon(socket.write_all(&[head.as_bytes(), &vec![0xff; size - 1]].concat())).await;
        sockets.push(socket);
    }
    let stuck = node.h3().bearer(&token);

    assert_eq!(present(&stuck, "", vec![0xff; 2 << 20]).await, "overloaded");
    assert_eq!(present(&stuck, "card=7", "").await, "matched ann");
    assert_eq!(decide(&building.gate(), drawing(ANN, 2)).await, "allow ann");
}

#[tokio::test]
async fn an_offline_gate_follows_daylight_saving() {
    let start = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(12);
    let at = jiff::tz::TimeZone::UTC.to_datetime(start);
    let day = at.day_of_year() - 1;
    // A zone with no name, whose clocks go forward by an hour at `start`.
    let zone = format!(
        "AAA0BBB,{day}/{},{}/0",
        at.strftime("%T"),
        (day + 100) % 365
    );
    let mut node = office(Node::with_models(Models::None).env("TZ", &zone)).await;
    let [opens, closes] = [-180, 20].map(|it| {
        (at + jiff::SignedDuration::from_mins(it))
            .strftime("%R")
            .to_string()
    });
    command(
        &node,
        &format!("schedules set day --hours {opens}-{closes}"),
    )
    .await;
    command(&node, "zones set default --schedule day").await;
    let device = Device::at(&node, &["offline"], "deadline_ms = 500").await;
    device.sync().await;
    node.kill().await;

    eventually(async || jiff::Timestamp::now() > start).await;

    let answer = device.command("--card 7").await.json();
    assert_eq!(
        columns(&json!([answer]), &["reason", "offline"]),
        ["outside_schedule true"]
    );
}

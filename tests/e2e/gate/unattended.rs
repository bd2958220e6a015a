//! `menshen gate run`: cameras, readers, the relay, orders and health.

use std::os::unix::fs::MetadataExt;

use http::Method;
use rustix::process::Signal;

use super::*;

/// Logs each call's action to a file, whose name a shell would read as two commands.
const RELAY: &str =
    "relay = ['/bin/sh', '-c', 'echo \"$0\" >> \"$1\"', '{action}', 'pulses; true']";

async fn pulses(device: &Device, expected: &str) {
    eventually(async || {
        std::fs::read_to_string(device.path("pulses; true"))
            .is_ok_and(|it| it.replace('\n', " ").trim() == expected)
    })
    .await;
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn someone_who_stands_at_a_camera_opens_the_door_once() {
    let node = office(Node::with_gates()).await;
    enrol(&node, "di", photo(BOB, 1)).await;
    let (device, mut camera) = (Device::at(&node, &[], RELAY).await, Origin::start().await);
    let mut gate = device
        .run(&format!("--frames http://{}/video", camera.address))
        .await;
    let film = async |feed: &BodySender, frame: bytes::Bytes, count| {
        for _ in 0..count {
            feed.send(
                [
                    &b"--b\r\nContent-Type: image/jpeg\r\n\r\n"[..],
                    &frame,
                    b"\r\n",
                ]
                .concat(),
            )
            .await;
            pace(100).await;
        }
    };
    let feed = camera
        .next()
        .await
        .stream("multipart/x-mixed-replace; boundary=b");

    film(&feed, scene(&[]), 3).await;
    film(&feed, photo(ANN, 1), 40).await;
    // The camera disconnects, and the gate reconnects.
    feed.abort().await;
    let feed = camera
        .next()
        .await
        .stream("multipart/x-mixed-replace; boundary=b");
    film(&feed, photo(BOB, 1), 10).await;

    assert_eq!(told(&gate.next().await), "allow ann");
    assert_eq!(told(&gate.next().await), "allow di");
    // Nothing more is decided until someone else comes.
    film(&feed, photo(STRANGER, 1), 10).await;
    assert_eq!(told(&gate.next().await), "deny unknown");
    pulses(&device, "open open").await;
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_pipe_of_frames_and_a_reader_together_meet_a_zone_that_wants_both() {
    let node = office(Node::with_gates()).await;
    command(&node, "people set ann --cards 9").await;
    command(&node, "zones set default --card-and-face").await;
    let (device, mut relay) = (Device::at(&node, &[], "").await, Origin::start().await);
    assert!(
        std::process::Command::new("mkfifo")
            .arg(device.path("reader"))
            .status()
            .unwrap()
            .success()
    );
    device.sync().await;
    let mut gate = device
        .run(&format!(
            "--frames - --reader reader --relay-url http://{}/pulse",
            relay.address
        ))
        .await;

    for (card, expected) in [("7", "deny unknown"), ("9", "allow ann")] {
        gate.write(&photo(ANN, 2)).await;
        pace(200).await;
        device.write("reader", format!("\x02{card}\r\n{card}\r\n"));
        assert_eq!(told(&gate.next().await), expected);
    }

    let mut visit = relay.next().await;
    assert_eq!(
        told(&serde_json::from_slice(&visit.read().await.unwrap()).unwrap()),
        "allow ann"
    );
    assert_eq!(visit.head.method, Method::POST);
    // The next answer is for the next card, so the repeated line got none.
    device.write("reader", "404\r\n");
    assert_eq!(gate.next().await["reason"], "unknown_card");
    visit.respond(302, &[("location", "/login")], empty());
    eventually(async || device.log().contains("did not open: it answered 302")).await;
}

#[tokio::test]
async fn an_allow_that_has_expired_opens_nothing() {
    let mut node = Origin::start_with(ServerProtocol::H3).await;
    let device = Device::new(
        &[format!("https://{}", node.address)],
        &node.ca(),
        "token",
        RELAY,
    );

    for seconds in [-1, 4] {
        let answering = async {
            let visit = node.next().await;
            let expires_at = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(seconds);
            visit.respond_ok(json!({ "decision": "allow", "expires_at": expires_at }).to_string());
        };
        let (output, ()) = tokio::join!(device.command("--card 7"), answering);
        assert_eq!(
            output.stderr.contains("had expired"),
            seconds < 0,
            "{output:?}"
        );
    }

    pulses(&device, "open").await;
}

#[tokio::test]
async fn changes_and_orders_reach_a_running_gate_and_hold_when_the_node_has_gone() {
    let mut node = office(Node::with_models(Models::None)).await;
    let device = Device::at(&node, &["offline"], &format!("{RELAY}\ndeadline_ms = 1500")).await;
    refuses(&node, "gates open door", "gate_quiet").await;
    let mut gate = device.run("--reader -").await;
    eventually(async || health(&node).await["sync_age_seconds"].is_number()).await;

    command(&node, "people add cy --name Cy --cards 8").await;
    command(&node, "people erase bob").await;
    for (line, order) in [
        ("open door", "open"),
        ("hold door --minutes 5", "hold"),
        ("release door", "release"),
        ("lockdown --zone default", "lockdown"),
    ] {
        command(&node, &format!("gates {line}")).await;
        assert_eq!(gate.next().await["order"], order);
    }
    assert_eq!(gate.swipe("8").await["reason"], "lockdown");
    refuses(&node, "gates open door", "lockdown").await;
    let audit = columns_of(&node, "audit list", &["action"]).await;
    // The lockdown is of both gates in the zone.
    assert_eq!(audit.iter().filter(|it| *it == "gate.door").count(), 5);

    node.kill().await;
    assert_eq!(told(&gate.swipe("7").await), "deny unknown_card offline");
    assert_eq!(gate.swipe("8").await["reason"], "lockdown");
    node.restart().await;
    eventually(async || health(&node).await["sync_age_seconds"].is_number()).await;
    command(&node, "gates release door").await;
    assert_eq!(gate.next().await["order"], "release");
    pulses(&device, "open hold release lockdown release").await;

    command(&node, "gates revoke door").await;
    eventually(async || !device.has_copy()).await;
}

#[tokio::test]
async fn a_program_that_is_stopped_leaves_no_door_held() {
    let node = office(Node::with_models(Models::None)).await;
    let device = Device::at(&node, &[], RELAY).await;
    refuses(&node, "gates hold door --minutes 5", "has not confirmed").await;
    let mut gate = device.run("--reader -").await;
    assert_eq!(gate.next().await["order"], "hold");

    let pid = rustix::process::Pid::from_raw(gate.process.id().unwrap() as i32);
    rustix::process::kill_process(pid.unwrap(), Signal::TERM).unwrap();

    assert!(soon(gate.process.wait()).await.unwrap().success());
    pulses(&device, "hold release").await;
}

#[tokio::test]
async fn the_doctor_misses_a_reader_and_a_relays_program() {
    let node = office(Node::with_models(Models::None)).await;
    let device = Device::at(&node, &[], "readers = ['tty9']\nrelay = ['./pulse']").await;

    let output = device.command("doctor").await;

    assert!(
        ["no reader at", "no program"]
            .iter()
            .all(|it| output.expect_failure().contains(it)),
        "{output:?}"
    );
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_gate_reports_its_health_and_its_silence_is_an_event() {
    let node = office(Node::with_gates().recognition("gate_quiet_after = '4s'")).await;
    let device = Device::at(&node, &["offline"], "").await;
    let mut gate = device.run("--frames frames").await;
    device.show(&photo(ANN, 2));
    assert_eq!(told(&gate.next().await), "allow ann");
    eventually(async || health(&node).await["retry_rate"] == 0.0).await;

    let reported = health(&node).await;
    assert!(reported["frame_quality"].as_f64() > Some(0.3), "{reported}");
    assert!(reported["http3"] == true, "{reported}");
    assert!(reported["quiet"] == false, "{reported}");
    prints(&node, "gates list", "ROUND_TRIP_MS").await;
    assert_eq!(get(&node, "usage?by=gate").await["total"]["requests"], 1);
    let mut feed = Subscription::to(&node).await;
    gate.process.kill().await.unwrap();

    let event = feed.next().await;
    assert_eq!(&*event.kind, "gate_quiet");
    assert_eq!(event.data["gate"], "door");
    let doctor = command(&node, "doctor").await.stdout;
    assert_contains(&doctor, "it last reported");
    assert_contains(&doctor, "SYNC_AGE_SECONDS");
}

#[tokio::test]
async fn an_attempt_that_both_the_node_and_the_gate_decide_is_one_event() {
    let node = office(Node::with_models(Models::None)).await;
    let device = Device::at(&node, &["offline"], "deadline_ms = 1500").await;
    command(&node, "gates set door --counts-attendance").await;
    let mut gate = device.run("--reader -").await;
    eventually(async || health(&node).await["sync_age_seconds"].is_number()).await;

    node.signal(Signal::STOP);
    assert_eq!(told(&gate.swipe("7").await), "allow bob offline");
    eventually(async || device.undelivered() == 1).await;
    node.signal(Signal::CONT);

    eventually(async || device.undelivered() == 0).await;
    eventually(async || health(&node).await["outbox"] == 0).await;
    assert_eq!(
        columns_of(&node, "events", &["decision", "attendance"]).await,
        ["allow true"]
    );
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn the_library_decides_and_hears_orders() {
    use menshen::gate::{Gate, Order, Request, Settings};
    let node = office(Node::with_gates()).await;
    let device = Device::at(&node, &[], "").await;
    try_command(&node, "gates hold door --minutes 1").await;
    let settings = Settings::load(device.path("gate.toml")).unwrap();

    let used = tokio::task::spawn_blocking(move || {
        let gate = Gate::start(&settings).unwrap();
        assert_eq!(gate.next_order(ms(15_000)), Some(Order::Hold));
        let answer = gate
            .decide(Request::card("7").entering(false).for_attendance())
            .unwrap();
        assert!(answer.opens_door() && answer.name() == Some("Robert") && !answer.is_offline());
        assert!(
            gate.decide(Request::frames([b"no image".to_vec()]))
                .unwrap_err()
                .to_string()
                .contains("bad_image")
        );
        [(); 2].map(|()| {
            gate.observe(photo(ANN, 2).into())
                .unwrap()
                .map(|it| it.person().unwrap().to_owned())
        })
    });

    assert_eq!(used.await.unwrap(), [Some("ann".to_owned()), None]);
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn an_old_file_in_the_folder_of_frames_admits_nobody_and_is_reported() {
    let node = office(Node::with_gates()).await;
    enrol(&node, "di", photo(BOB, 1)).await;
    let device = Device::at(&node, &[], "").await;
    let mut gate = device.run("--frames frames").await;
    device.write("old.jpg", photo(ANN, 1));
    let old = std::fs::File::open(device.path("old.jpg")).unwrap();
    old.set_modified(std::time::SystemTime::now() - ms(3_600_000))
        .unwrap();

    std::fs::rename(device.path("old.jpg"), device.path("frames/old.jpg")).unwrap();
    eventually(async || device.log().contains("its clock is wrong")).await;
    device.show(&photo(BOB, 1));

    assert_eq!(told(&gate.next().await), "allow di");
}

#[tokio::test]
async fn a_line_that_goes_to_the_journal_names_nobody() {
    let node = office(Node::with_models(Models::None)).await;
    command(&node, "people set ann --cards 9").await;
    let device = Device::at(&node, &[], "").await;
    device.write("reader", "9\n");
    let journal = std::fs::File::create(device.path("journal")).unwrap();
    let about = journal.metadata().unwrap();

    let mut gate = menshen(&device.path(""));
    gate.args(["gate", "run", "--config", "gate.toml", "--reader", "reader"]);
    gate.env("JOURNAL_STREAM", format!("{}:{}", about.dev(), about.ino()));
    assert!(gate.stdout(journal).status().await.unwrap().success());

    let line = std::fs::read_to_string(device.path("journal")).unwrap();
    assert!(line.contains("allow") && !line.contains("ann"), "{line}");
}

//! The door contact and the exit button, by command.

use super::*;

const WIRING: &str = "
    door_contact = ['tail', '-n+1', '-f', '-s0.05', '--pid', 'PID', 'contact']
    exit_button = ['cat', 'button']
    held_open_seconds = 1
    relay = ['/bin/sh', '-c', 'echo $0 >> pulses', '{action}']";

#[tokio::test]
async fn a_door_raises_its_alarms_without_a_node_and_they_arrive_after_a_restart() {
    let mut node = office(Node::with_models(Models::None)).await;
    let device = Device::at(
        &node,
        &[],
        &WIRING.replace("PID", &std::process::id().to_string()),
    )
    .await;
    let mut states = std::fs::File::create(device.path("contact")).unwrap();
    let mut set = |state| std::io::Write::write_all(&mut states, state).unwrap();
    set(b"closed\n");
    device.write("button", "released");
    let mut gate = device.run("--reader -").await;
    eventually(async || health(&node).await["is_open"] == false).await;

    set(b"OPEN\r\n\n");
    assert_eq!(gate.next().await["event"], "door_forced");
    eventually(async || health(&node).await["alarms"] == json!(["door_forced"])).await;
    prints(&node, "doctor --json", "door_forced").await;
    command(&node, "gates lockdown door").await;
    assert_eq!(gate.next().await["order"], "lockdown");
    node.kill().await;

    set(b"closed\n");
    assert_eq!(gate.next().await["event"], "door_closed");
    device.write("button", "pressed");
    assert_eq!(gate.next().await["event"], "exit_button");
    set(b"open  \n");
    assert_eq!(gate.next().await["event"], "door_held_open");
    eventually(async || {
        std::fs::read_to_string(device.path("pulses")).unwrap() == "lockdown\nopen\n"
    })
    .await;
    gate.process.kill().await.unwrap();

    node.restart().await;
    device.sync().await;
    let mut events = Subscription::open(&node.admin(), "", "0").await;
    for expected in [
        "door_forced",
        "door_closed",
        "exit_button",
        "door_held_open",
    ] {
        let event = events.next().await;
        assert_eq!(
            (&*event.kind, &event.data["decision"]),
            (expected, &json!("fallback"))
        );
    }
}

#[tokio::test]
async fn wiring_that_does_not_work_is_a_fault_and_a_wrong_config_shows_no_password() {
    let node = office(Node::with_models(Models::None)).await;
    let device = Device::at(
        &node,
        &[],
        "door_contact = ['echo', 'ajar']\nrelay_gpio = 'gpiochip99:1'",
    )
    .await;
    let mut gate = device.run("--reader -").await;

    eventually(async || {
        let faults = health(&node).await["faults"].take();
        faults["contact"].to_string().contains("ajar")
            && faults["relay"].to_string().contains("/dev/gpiochip99")
    })
    .await;
    assert_eq!(told(&gate.swipe("7").await), "allow bob");

    for line in [
        "frames = rtsp://a:hunter2@camera",
        "relay = 'http://a:hunter2@relay'",
        "frames = 'rtsp:/a:hunter2@camera'",
        "frames = 'rstp://a:hunter2@camera'",
    ] {
        device.write("gate.toml", line);
        assert!(
            !device
                .command("run")
                .await
                .expect_failure()
                .contains("hunter2"),
            "{line}"
        );
    }
}

//! `menshen gate doctor`. It opens no door, and records no event.

use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use menshen_devices::camera::Camera;
use menshen_devices::contact::{Contact, Role};
use menshen_devices::relay::Relay;
use menshen_devices::{line_reader, osdp};
use menshen_gate_client::api::Settings;
use menshen_gate_client::diagnostics::{Measurement, PROBES, measure, milliseconds};
use serde_json::{Value, json};

use super::camera_check;
use crate::cli::output::{cell, print_line, printable, table};

const CONTACT_TIMEOUT: Duration = Duration::from_secs(2);
const COLUMNS: [&str; 10] = [
    "node",
    "link",
    "http3",
    "dns_ms",
    "handshake_ms",
    "answered",
    "p50_ms",
    "p95_ms",
    "max_ms",
    "clock_skew_ms",
];

pub fn run(settings: &Settings, frame_file: &Path, as_json: bool) -> Result<()> {
    let urls = settings.urls()?;
    let link = settings.link()?;
    let relay = settings.relay()?;
    let paths = menshen_runtime::local_runtime()?.block_on(measure(&urls, &link));
    let mut problems = Vec::from_iter(paths.iter().filter_map(|it| {
        Some(format!(
            "{} on link {}: {}",
            it.node,
            it.link,
            it.problem.as_ref()?
        ))
    }));
    problems.extend(
        settings
            .line_readers()
            .keys()
            .flat_map(|it| line_reader::check(it).err())
            .map(|why| why.to_string()),
    );
    osdp::validate(&settings.osdp_reader, settings.osdp_controller.as_ref())?;
    let mut warnings = Vec::from_iter(paths.iter().flat_map(warnings));
    if !relay.exists() && settings.osdp_controller.is_none() {
        warnings
            .push("this gate opens no door; for a lock, set relay_gpio, relay or relay_url".into());
    }
    if settings.has_alarms() && settings.state_dir.is_none() {
        warnings
            .push("`gate run` will need state_dir, where a door's alarms wait for a node".into());
    }
    let mut checked = |what: &str, outcome: Option<Result<Value>>| {
        let outcome =
            outcome.map(|it| it.inspect_err(|error| problems.push(format!("{what}: {error:#}"))));
        outcome.and_then(Result::ok).unwrap_or_default()
    };
    // It must not delete a watched folder's frames.
    let camera = settings
        .frames
        .as_deref()
        .map(|it| Camera::new(it, settings.rotate, false));
    let capture = checked(
        "the camera",
        camera.map(|it| camera_check::run(it?, settings, frame_file, &mut warnings)),
    );
    let relay = checked("the relay", time_relay(&relay).transpose());
    let mut inputs = serde_json::Map::new();
    for (name, contact, role) in [
        ("door_contact", &settings.door_contact, Role::Door),
        ("exit_button", &settings.exit_button, Role::Button),
    ] {
        inputs.insert(
            name.into(),
            checked(name, contact.as_ref().map(|it| read_contact(it, role))),
        );
    }
    inputs.extend(
        settings
            .osdp_reader
            .iter()
            .map(|it| (it.name(), checked(&it.name(), Some(check_reader(it))))),
    );
    inputs.retain(|_, state| !state.is_null());
    let report = json!({ "ways": paths, "capture": capture, "relay": relay, "inputs": inputs, "warnings": warnings, "problems": problems });
    print_line(&if as_json {
        report.to_string()
    } else {
        text(&report)
    })?;
    ensure!(problems.is_empty(), problems.join("; "));
    Ok(())
}

fn warnings(path: &Measurement) -> Vec<String> {
    let rules = [
        (
            path.p50_ms > Some(20.0),
            "is over 20 ms away; use a nearer node if there is one",
        ),
        (
            path.http3 == Some(false),
            "is not reached over UDP, so a change of link costs a new connection",
        ),
        (
            path.problem.is_none() && path.answered < PROBES,
            "left some probes unanswered for 800 ms",
        ),
        (
            path.clock_skew_ms.is_some_and(|it| it.abs() > 2000),
            "has a clock over 2 s from this gate's; run NTP on both",
        ),
    ];
    let found = rules.into_iter().filter(|(applies, _)| *applies);
    found
        .map(|(_, what)| format!("{} on link {} {what}", path.node, path.link))
        .collect()
}

/// A relay that does not know the `test` action would open the door, so it is only connected to.
fn time_relay(relay: &Relay) -> Result<Option<Value>> {
    relay.check()?;
    let began = Instant::now();
    let tried = match relay.supports_actions() {
        true => relay.call("test", "{}").map(|()| Some("test_ms"))?,
        false => relay.connect()?.then_some("connect_ms"),
    };
    Ok(tried.map(|name| json!({ name: milliseconds(began.elapsed()) })))
}

/// Its present state, in words.
fn read_contact(contact: &Contact, role: Role) -> Result<Value> {
    let (contact, (sender, states)) = (contact.clone(), mpsc::channel());
    std::thread::spawn(move || {
        let mut state = None;
        let read = contact.watch(role, |it| state.replace(it).is_some());
        sender.send(read.map(|()| state))
    });
    let state = states.recv_timeout(CONTACT_TIMEOUT).unwrap_or(Ok(None))?;
    Ok(Value::from(match (role, state) {
        (_, None) => "not said yet",
        (Role::Door, Some(true)) => "open",
        (Role::Door, Some(false)) => "closed",
        (Role::Button, Some(true)) => "pressed",
        (Role::Button, Some(false)) => "released",
    }))
}

fn check_reader(reader: &osdp::Device) -> Result<Value> {
    ensure!(!osdp::check_reader(reader)?, "its tamper switch is open");
    Ok(if reader.key_file.is_some() {
        "answers over the secure channel"
    } else {
        "answers, without the secure channel"
    }
    .into())
}

fn text(report: &Value) -> String {
    let rows = report["ways"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|path| COLUMNS.iter().map(|it| cell(&path[it])).collect());
    let head = COLUMNS.map(str::to_uppercase);
    let mut lines = vec![
        table(&head.each_ref().map(String::as_str), rows),
        String::new(),
    ];
    for (name, part) in [("Camera", "capture"), ("Relay", "relay")] {
        let fields = report[part].as_object().map(|it| {
            Vec::from_iter(
                it.iter()
                    .map(|(name, value)| format!("{name} {}", cell(value))),
            )
            .join(", ")
        });
        lines.push(format!(
            "{name}: {}",
            fields.as_deref().unwrap_or("not timed")
        ));
    }
    let inputs = report["inputs"].as_object().into_iter().flatten();
    lines.extend(inputs.map(|(name, state)| format!("{}: {}", printable(name), cell(state))));
    lines.extend(
        report["warnings"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| format!("warning: {}", printable(it.as_str().unwrap_or_default()))),
    );
    lines.join("\n")
}

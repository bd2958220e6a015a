//! `menshen gate doctor`. It opens no door, and records no event.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use menshen_gate_client::api::Settings;
use menshen_gate_client::devices::camera::Source;
use menshen_gate_client::devices::relay::Relay;
use menshen_gate_client::diagnostics::{Measurement, PROBES, measure, milliseconds};
use menshen_recognition::{Image, ImageLimits};
use serde_json::{Value, json};

use crate::cli::output::{cell, print_line, printable, table};

const FRAMES: usize = 10;
const CAMERA_TIMEOUT: Duration = Duration::from_secs(5);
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

pub fn run(settings: &Settings, as_json: bool) -> Result<()> {
    let urls = settings.urls()?;
    let link = settings.link()?;
    let relay = Relay::from_settings(settings)?;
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
        menshen_gate_client::devices::readers::from_settings(settings)
            .keys()
            .flat_map(|it| menshen_gate_client::devices::readers::check(it).err())
            .map(|why| why.to_string()),
    );
    let mut checked = |what, outcome: Option<Result<Value>>| {
        let outcome =
            outcome.map(|it| it.inspect_err(|error| problems.push(format!("{what}: {error:#}"))));
        outcome.and_then(Result::ok).unwrap_or_default()
    };
    let capture = checked("the camera", settings.frames.as_deref().map(capture));
    let relay = checked("the relay", time_relay(&relay).transpose());
    let warnings = Vec::from_iter(paths.iter().flat_map(warnings));
    let report = json!({ "ways": paths, "capture": capture, "relay": relay, "warnings": warnings, "problems": problems });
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

fn capture(source: &str) -> Result<Value> {
    let source = Source::parse(source)?;
    let began = Instant::now();
    let (sender, frames) = mpsc::sync_channel(FRAMES);
    std::thread::spawn(move || {
        let read = source.read(false, |frame| {
            sender.send(frame.map(|it| (it, began.elapsed()))).is_ok()
        });
        let _ = read.map_err(|error| sender.send(Err(error)));
    });
    let received = std::iter::from_fn(|| {
        frames
            .recv_timeout(CAMERA_TIMEOUT.saturating_sub(began.elapsed()))
            .ok()
    });
    let received: Vec<_> = received.take(FRAMES).collect::<Result<_>>()?;
    let ((frame, first), (_, last)) = received
        .first()
        .zip(received.last())
        .context("no frame came within 5 s")?;
    let decoding = Instant::now();
    let image = Image::decode(
        frame,
        ImageLimits {
            max_bytes: usize::MAX,
            max_pixels: 64_000_000,
        },
    )?;
    Ok(json!({
        "first_frame_ms": milliseconds(*first),
        "between_frames_ms": (*last - *first).checked_div(received.len() as u32 - 1).map(milliseconds),
        "decode_ms": milliseconds(decoding.elapsed()),
        "width": image.width(),
        "height": image.height(),
    }))
}

/// A relay that does not know the `test` action would open the door, so it is only connected to.
fn time_relay(relay: &Relay) -> Result<Option<Value>> {
    relay.check()?;
    let began = Instant::now();
    let tried = match relay {
        _ if relay.supports_actions() => relay.call("test", "{}").map(|()| "test_ms")?,
        Relay::Url(url, _) => {
            let url: http::Uri = url.parse()?;
            let port = url
                .port_u16()
                .unwrap_or(if url.scheme_str() == Some("https") {
                    443
                } else {
                    80
                });
            let mut addresses = std::net::ToSocketAddrs::to_socket_addrs(&format!(
                "{}:{port}",
                url.host().unwrap_or_default()
            ))?;
            std::net::TcpStream::connect_timeout(
                &addresses.next().context("its name does not resolve")?,
                CAMERA_TIMEOUT,
            )
            .map(|_| "connect_ms")?
        }
        _ => return Ok(None),
    };
    Ok(Some(json!({ tried: milliseconds(began.elapsed()) })))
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
    lines.extend(
        report["warnings"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| format!("warning: {}", printable(it.as_str().unwrap_or_default()))),
    );
    lines.join("\n")
}

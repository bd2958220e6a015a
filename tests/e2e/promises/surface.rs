//! Each list in `tests/released` has one line for each item of a public interface. Lines are never
//! removed. With `MENSHEN_PIN=1`, these tests add the new ones.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use prost::Message;
use serde_json::Value;

use super::kept;
use crate::harness::*;
use crate::recognition::support::admin_only;

type Lines = BTreeSet<String>;

#[track_caller]
fn compare(list: &str, now: Lines) {
    let pinned = Lines::from_iter(
        fs::read_to_string(kept(list))
            .unwrap()
            .lines()
            .map(Into::into),
    );
    let (gone, new) = (&pinned - &now, &now - &pinned);
    assert!(gone.is_empty(), "a release had these: {gone:#?}");
    if std::env::var_os("MENSHEN_PIN").is_some() {
        return fs::write(kept(list), Vec::from_iter(now).join("\n") + "\n").unwrap();
    }
    assert!(
        new.is_empty(),
        "if these are to stay for good, set MENSHEN_PIN=1: {new:#?}"
    );
}

#[tokio::test]
async fn the_commands_and_their_flags_stay() {
    let (mut lines, mut commands) = (Lines::new(), vec!["menshen".to_owned()]);
    while let Some(command) = commands.pop() {
        let help = run(menshen(&kept(""))
            .args(command.split(' ').skip(1))
            .arg("-h"))
        .await
        .stdout;
        let mut heading = "";
        for line in help.lines() {
            let (text, indent) = (line.trim_start(), line.len() - line.trim_start().len());
            let name = text.split("  ").next().unwrap();
            match (indent, heading) {
                (0, _) => heading = text,
                (2, "Commands:") if name != "help" => commands.push(format!("{command} {name}")),
                (2, "Arguments:") => lines.extend([format!("{command} {name}")]),
                (2 | 6, _) if name.starts_with('-') && !name.contains("--help") => {
                    // A flag whose value is optional also stands alone.
                    let bare = name.split("[=").next().unwrap();
                    lines.extend([name, bare].map(|it| format!("{command} {it}")))
                }
                _ => {}
            }
        }
        lines.insert(command);
    }
    compare("commands.txt", lines);
}

/// Finds a config table's keys from the error that an unknown key causes.
#[test]
fn the_config_keys_stay() {
    let every_table = fs::read_to_string(kept("tables.toml")).unwrap();
    let mut lines = Lines::new();
    for mistake in proxy_config::Config::parse(&every_table, &kept(""))
        .err()
        .unwrap()
    {
        if let Some(keys) = mistake.suggestion.strip_prefix("the keys here are ") {
            let table = mistake.problem.rsplit("\" ").next().unwrap();
            lines.extend(keys.split(", ").map(|key| format!("{table}: {key}")));
        }
    }
    let of_a_gate = menshen::gate::Settings::load(kept("tables.toml"))
        .unwrap_err()
        .to_string();
    let keys = of_a_gate
        .split("expected one of")
        .nth(1)
        .unwrap()
        .split('`')
        .skip(1)
        .step_by(2);
    lines.extend(keys.map(|key| format!("on a gate: {key}")));
    compare("config.txt", lines);
}

/// Lists every leaf except descriptions, under its path. The order of lists is not guaranteed.
fn flatten(path: &str, value: &Value, lines: &mut Lines) {
    match value {
        Value::Object(fields) => {
            let is_prose = |name: &str, value: &Value| {
                value.is_string() && ["description", "summary", "operationId", "in"].contains(&name)
            };
            for (name, value) in fields
                .iter()
                .filter(|(name, value)| !is_prose(name, value) && *name != "tags")
            {
                match &**name {
                    // Its parts describe the same object.
                    "allOf" => flatten(path, value, lines),
                    _ => flatten(&format!("{path} {name}"), value, lines),
                }
            }
            if fields.iter().all(|(name, value)| is_prose(name, value)) {
                lines.insert(path.to_owned());
            }
        }
        Value::Array(items) => {
            for item in items {
                flatten(
                    &format!(
                        "{path}{}",
                        item["name"]
                            .as_str()
                            .map_or(String::new(), |name| format!(" {name}"))
                    ),
                    item,
                    lines,
                );
            }
        }
        leaf => lines.extend([format!("{path} {leaf}")]),
    }
}

#[tokio::test]
async fn the_routes_their_fields_and_the_metrics_stay() {
    let node = admin_only().await;
    let (document, mut lines) = (get(&node, "openapi.json").await, Lines::new());
    flatten("path", &document["paths"], &mut lines);
    flatten("schema", &document["components"]["schemas"], &mut lines);
    // The errors and the way to sign in are the same on each route.
    lines.retain(|line| !line.contains("problem+json") && !line.contains(" security "));
    compare("openapi.txt", lines);

    let metrics = node.admin().get("/metrics").await;
    compare(
        "metrics.txt",
        metrics
            .text()
            .lines()
            .filter_map(|line| Some(line.strip_prefix("# TYPE ")?.to_owned()))
            .collect(),
    );
}

#[test]
fn the_messages_and_calls_of_the_proto_stay() {
    let files = prost_types::FileDescriptorSet::decode(menshen_gate_protocol::grpc::DESCRIPTORS)
        .unwrap()
        .file;
    let mut lines = Lines::new();
    for file in files
        .iter()
        .filter(|file| file.package().starts_with("menshen"))
    {
        let package = file.package();
        for message in &file.message_type {
            assert!(message.nested_type.is_empty(), "pin those too");
            assert!(message.enum_type.is_empty(), "pin those too");
            lines.extend(message.field.iter().map(|it| {
                format!(
                    "{package}.{}.{} = {} {:?} {:?}{}",
                    message.name(),
                    it.name(),
                    it.number(),
                    it.label(),
                    it.r#type(),
                    it.type_name()
                )
            }));
        }
        for kind in &file.enum_type {
            lines.extend(
                kind.value
                    .iter()
                    .map(|it| format!("{package}.{}.{} = {}", kind.name(), it.name(), it.number())),
            );
        }
        for service in &file.service {
            lines.extend(service.method.iter().map(|it| {
                format!(
                    "{package}.{}/{} {} {} streams {:?}",
                    service.name(),
                    it.name(),
                    it.input_type(),
                    it.output_type(),
                    (it.client_streaming(), it.server_streaming())
                )
            }));
        }
    }
    compare("proto.txt", lines);
}

/// The library's public API is checked at compile time.
const _: () = {
    use menshen::gate::{Answer, Error, Gate, Order, Request, Settings};
    type Frames = Vec<Vec<u8>>;
    let _: fn(String) -> Result<Settings, Error> = Settings::load;
    let _: fn(&Settings) -> Result<Gate, Error> = Gate::start;
    let _: fn(&Gate, Request) -> Result<Answer, Error> = Gate::decide;
    let _: fn(&Gate, Vec<u8>) -> Result<Option<Answer>, Error> = Gate::observe;
    let _: fn(&Gate) -> bool = Gate::needs_both;
    let _: fn(&Gate, Duration) -> Option<Order> = Gate::next_order;
    let _: fn(Frames) -> Request = Request::frames;
    let _: fn(&str) -> Request = Request::credential;
    let _: fn(Request, Frames) -> Request = Request::with_frames;
    let _: fn(Request, bool) -> Request = Request::entering;
    let _: fn(Request) -> Request = Request::for_attendance;
    let _: [fn(&Answer) -> bool; 2] = [Answer::opens_door, Answer::is_offline];
    let _: [fn(&Answer) -> &str; 2] = [Answer::decision, Answer::reason];
    let _: [fn(&Answer) -> Option<&str>; 3] = [Answer::person, Answer::name, Answer::hint];
    let _ = [Order::Open, Order::Hold, Order::Lockdown, Order::Release];
};

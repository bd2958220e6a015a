//! Running a building: rosters, rules, attendance, roles, privacy and backups.

mod backups;
mod console;
mod doors;
mod edits;
mod importing;
mod leaving;
mod names;
mod nightly;
mod privacy;
mod restoring;
mod roles;
mod walk;

use std::io::{Cursor, Write};

use serde_json::Value;
use zip::write::SimpleFileOptions;

use crate::harness::*;
use crate::recognition::support::*;

/// A node with the gate API but no models, so its engine never starts.
pub async fn without_models() -> Node {
    Node::with_models(Models::None).start_unready().await
}

/// `line` is split at spaces. `~` stands for a space inside an argument.
pub async fn try_command(node: &Node, line: &str) -> Output {
    let words: Vec<_> = line.split(' ').map(|word| word.replace('~', " ")).collect();
    node.run(&Vec::from_iter(words.iter().map(String::as_str)))
        .await
}

pub async fn command(node: &Node, line: &str) -> Output {
    let output = try_command(node, line).await;
    assert!(output.success, "{line}: {output:?}");
    output
}

pub async fn json_of(node: &Node, line: &str) -> Value {
    command(node, &format!("{line} --json")).await.json()
}

/// Adds a gate with these command-line flags.
async fn gate(node: &Node, flags: &str) -> Client {
    let gate = json_of(node, &format!("gates add {flags}")).await;
    node.client(Protocol::H3)
        .bearer(gate["token"].as_str().unwrap())
}

/// The reason, and the person's id if there is one.
pub async fn present(gate: &Client, query: &str, body: impl Into<bytes::Bytes>) -> String {
    let reply = ask(gate, query, body).await.json();
    let words = [&reply["reason"], &reply["person"]["id"], &reply["code"]];
    Vec::from_iter(words.into_iter().filter_map(Value::as_str)).join(" ")
}

/// Each field of each object, joined by spaces.
pub fn columns(list: &Value, fields: &[&str]) -> Vec<String> {
    let cell = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
    let row = |row: &Value| Vec::from_iter(fields.iter().map(|it| cell(&row[it]))).join(" ");
    list.as_array().unwrap().iter().map(row).collect()
}

/// The day that is this many from today.
pub fn day(from_today: i64) -> jiff::civil::Date {
    let then = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24 * from_today);
    jiff::tz::TimeZone::UTC.to_datetime(then).date()
}

/// A command that needs no running node.
pub async fn offline(node: &Node, line: &str) -> Output {
    run(menshen(&node.path("")).args(line.split(' '))).await
}

async fn stop(node: &mut Node) {
    node.terminate().await;
    assert!(node.exit_status().await.success());
}

fn zip_of(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        let options = SimpleFileOptions::default().compression_level(Some(1));
        zip.start_file(*name, options).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

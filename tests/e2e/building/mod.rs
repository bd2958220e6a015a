//! Running a building: rosters, rules, attendance, roles, privacy and backups.

mod backups;
mod cards;
mod console;
mod doors;
mod edits;
mod guards;
mod import_jobs;
mod importing;
mod kept_backups;
mod leaving;
mod muster;
mod names;
mod nightly;
mod privacy;
mod restoring;
mod roles;
mod walk;
pub mod webhooks;

use std::io::{Cursor, Write};

use serde_json::Value;
use zip::write::SimpleFileOptions;

use crate::harness::*;
use crate::recognition::support::*;

/// A node with the gate API but no models, so its engine never starts.
pub async fn without_models() -> Node {
    Node::with_models(Models::None).start_unready().await
}

/// Adds a gate with these command-line flags.
async fn gate(node: &Node, flags: &str) -> Client {
    let gate = json_of(node, &format!("gates add {flags}")).await;
    node.h3().bearer(gate["token"].as_str().unwrap())
}

/// The query with which a gate presents this person's QR code.
async fn code_of(node: &Node, id: &str) -> String {
    let issued = json_of(node, &format!("people qr {id}")).await;
    format!("qr={}", issued["code"].as_str().unwrap())
}

/// The time that is this many seconds from now.
fn ahead(seconds: i64) -> jiff::Timestamp {
    jiff::Timestamp::now() + jiff::SignedDuration::from_secs(seconds)
}

/// The reason, and the person's id if there is one.
pub async fn present(gate: &Client, query: &str, body: impl Into<bytes::Bytes>) -> String {
    let reply = ask(gate, query, body).await.json();
    let words = [&reply["reason"], &reply["person"]["id"], &reply["code"]];
    Vec::from_iter(words.into_iter().filter_map(Value::as_str)).join(" ")
}

/// The day that is this many from today.
pub fn day(from_today: i64) -> jiff::civil::Date {
    let then = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24 * from_today);
    jiff::tz::TimeZone::UTC.to_datetime(then).date()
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

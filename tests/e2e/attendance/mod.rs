//! Attendance, as HR and payroll use it.

mod changes;
mod closing;
mod imports;
mod october;
mod unknowns;

use serde_json::{Value, json};

use crate::building::*;
use crate::harness::*;
use crate::recognition::support::*;

/// A node in UTC, the time clock `clock`, a shift of 09:00 to 18:00 each day, and "ann", whose card is 7.
struct Office {
    node: Node,
    clock: Client,
}

impl Office {
    async fn new() -> Self {
        let node = gates_in("UTC").start_unready().await;
        command(&node, "shifts set default --hours 09:00-18:00").await;
        command(
            &node,
            &format!(
                "people add ann --name Ann --cards 7 --groups sales --valid-from {}",
                day(-6)
            ),
        )
        .await;
        let token = add_gate(&node, json!({ "id": "clock", "purpose": "attendance" })).await;
        Self {
            clock: node.h2().bearer(&token),
            node,
        }
    }

    async fn works(&self, from_today: i64) {
        for time in ["08:55", "18:05"] {
            let query = format!("card=7&captured_at={}T{time}:00Z", day(from_today));
            assert_eq!(present(&self.clock, &query, "").await, "matched ann");
        }
    }

    /// Ann's attendance from six days ago to two days ago.
    async fn week(&self, fields: &[&str]) -> Vec<String> {
        let report = json_of(
            &self.node,
            &format!(
                "attendance --person ann --from {} --to {}",
                day(-6),
                day(-2)
            ),
        )
        .await;
        columns(&report["people"][0]["days"], fields)
    }
}

fn gates_in(time_zone: &str) -> NodeBuilder {
    Node::with_models(Models::None)
        .recognition("event_retention = '3650d'")
        .env("TZ", time_zone)
}

/// Writes punches directly into the node's store, since a gate can report only the last month's.
/// Each is a local time with `>` for in, `<` for out, or neither for a time clock.
fn record(node: &Node, person: &[u8], (zone, time_zone): (&str, &str), punches: &str) {
    let store = node.store();
    let sql = "
        INSERT INTO events (
            id, captured_at, recorded_at, expires_at, trace_id, gate, zone, purpose, direction, decision, reason,
            person, attendance, late, input, as_of, peak, cached
        ) VALUES (
            randomblob(16), ?1, unixepoch() * 1000, ?1, lower(hex(randomblob(16))), ?2, ?2, 'attendance', ?3, 'allow', 'matched',
            ?4, 1, 0, 'credential', 0, 0, 0
        )";
    for punch in punches.split_whitespace() {
        let clock: jiff::civil::DateTime = format!("2026-{}", punch.trim_end_matches(['>', '<']))
            .parse()
            .unwrap();
        let at = jiff::tz::TimeZone::get(time_zone)
            .unwrap()
            .to_timestamp(clock)
            .unwrap();
        let direction = [('>', "in"), ('<', "out")]
            .into_iter()
            .find_map(|(mark, it)| punch.ends_with(mark).then_some(it));
        store
            .execute(sql, (at.as_millisecond(), zone, direction, person))
            .unwrap();
    }
}

/// In the order in which they were added.
fn keys(node: &Node) -> Vec<Vec<u8>> {
    let store = node.store();
    let mut all = store
        .prepare("SELECT key FROM people ORDER BY number")
        .unwrap();
    all.query_map([], |row| row.get(0))
        .unwrap()
        .map(Result::unwrap)
        .collect()
}

async fn commands(node: &Node, lines: &str) {
    for line in lines.trim().lines() {
        command(node, line.trim()).await;
    }
}

async fn month(node: &Node, flags: &str) -> Value {
    json_of(node, &format!("attendance --month {flags}")).await
}

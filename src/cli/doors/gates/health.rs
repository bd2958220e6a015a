//! Prints the health that gates report, as a table.

use serde_json::Value;

use crate::cli::admin_client::AdminClient;
use crate::cli::output::print_line;

const FIELDS: [&str; 14] = [
    "gate",
    "quiet",
    "door",
    "is_open",
    "alarms",
    "failed",
    "link",
    "http3",
    "round_trip_ms",
    "retry_rate",
    "frame_quality",
    "clock_skew_ms",
    "sync_age_seconds",
    "outbox",
];

/// Prints nothing under `--json`, or if no gate has reported.
pub fn print(node: &AdminClient, gates: &Value) -> anyhow::Result<()> {
    let reporting = gates
        .as_array()
        .into_iter()
        .flatten()
        .filter(|gate| gate["health"].is_object());
    let rows = Vec::from_iter(reporting.map(|gate| {
        let mut row = gate["health"].clone();
        row["gate"] = gate["id"].clone();
        row["door"] = gate["door"].clone();
        row["failed"] = row["faults"]
            .as_object()
            .into_iter()
            .flat_map(|it| it.keys().cloned())
            .collect();
        row
    }));
    if node.json || rows.is_empty() {
        return Ok(());
    }
    print_line("")?;
    node.print_table(&rows.into(), &FIELDS)
}

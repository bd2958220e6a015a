//! What `menshen doctor` adds about recognition and gates.

use anyhow::Result;
use serde_json::Value;

use crate::cli::admin_client::AdminClient;
use crate::cli::output::{cell, print_line, table};

pub fn print(node: &AdminClient) -> Result<()> {
    if !node.json {
        false_accepts(&node.get("recognition")?)?;
    }
    super::gates::health::print(node, &node.get("gates")?["gates"])
}

fn false_accepts(recognition: &Value) -> Result<()> {
    let one_in = |rate: &Value| match rate.as_f64().unwrap_or(1.0).recip() {
        rare if rare > 1e7 => "under 1 in 10000000".to_owned(),
        count => format!("1 in {count:.0}"),
    };
    let zones = recognition["zones"].as_array().into_iter().flatten();
    let rows = Vec::from_iter(zones.map(|zone| {
        let threshold = format!("{:.3}", zone["threshold"].as_f64().unwrap_or_default());
        let rates =
            ["false_accept_target", "expected_false_accepts"].map(|name| one_in(&zone[name]));
        let start = [cell(&zone["zone"]), cell(&zone["people"]), threshold];
        Vec::from_iter(start.into_iter().chain(rates))
    }));
    if !rows.is_empty() {
        let table = table(
            &["ZONE", "FACES", "THRESHOLD", "TARGET", "EXPECTED"],
            rows.into_iter(),
        );
        print_line(&format!(
            "\nStrangers who would be admitted: an estimate, which counts no spoofs or twins\n{table}"
        ))?;
    }
    match recognition["unchecked"].as_u64() {
        Some(left @ 1..) => print_line(&format!(
            "{left} people are still being compared for look-alikes. Ask again soon."
        )),
        _ => Ok(()),
    }
}

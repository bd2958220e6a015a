//! The commands that report on a running node.

pub mod doctor;
pub mod tail;
mod tokens;
pub mod trace;
pub mod usage;

use anyhow::{Context, Result};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::admin_client::query;

#[derive(clap::Args)]
struct PeriodArgs {
    /// The start: a duration ago (90m, 7d), a time today (8:30) or a date (2026-12-01,
    /// 2026-12-01T08:30)
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// The end, in the same forms; a date alone means the start of that day [default: now]
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
}

impl PeriodArgs {
    /// The route, with `since`, `until` and `more` as its query.
    fn path(&self, route: &str, more: &[(&str, &Option<String>)]) -> String {
        let mut fields = json!({ "since": self.since, "until": self.until });
        for (name, value) in more {
            fields[name] = json!(value);
        }
        query(route, fields)
    }
}

fn parse<T: DeserializeOwned>(reply: &Value) -> Result<T> {
    T::deserialize(reply).context("the node's answer is not one that this release understands")
}

fn format_local(time: Timestamp, format: &str) -> String {
    time.to_zoned_datetime(TimeZone::system())
        .strftime(format)
        .to_string()
}

fn format_period(since: Timestamp, until: Timestamp) -> String {
    format!(
        "{} to {}",
        format_local(since, "%F %R"),
        format_local(until, "%F %R %:z")
    )
}

/// Formats milliseconds to about three significant digits.
fn time(millis: f64) -> String {
    match millis {
        ..10.0 => format!("{millis:.2} ms"),
        ..100.0 => format!("{millis:.1} ms"),
        ..1000.0 => format!("{millis:.0} ms"),
        _ => format!("{:.2} s", millis / 1e3),
    }
}

/// In powers of 1000, as carriers bill.
fn format_si(count: u64, unit: &str) -> String {
    let power = count.checked_ilog10().unwrap_or(0) as usize / 3;
    let scaled = count as f64 / 1e3f64.powi(power as i32);
    match ["", "k", "M", "G", "T", "P", "E"][power] {
        "" => format!("{count} {unit}"),
        prefix => format!("{scaled:.2} {prefix}{unit}"),
    }
}

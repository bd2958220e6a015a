//! `menshen usage`: totals, tokens and 95th-percentile bandwidth.

use anyhow::Result;
use menshen_diagnostics::Usage;
use menshen_text::escape_formula;
use serde_json::Value;

use super::tokens::token_table;
use super::{PeriodArgs, format_period, format_si, parse};
use crate::cli::admin_client::{AdminArgs, AdminClient};
use crate::cli::output::{print_line, printable, table};

#[derive(clap::Args)]
#[command(after_help = "Without --since, it covers this calendar month.")]
pub struct Args {
    #[command(flatten)]
    when: PeriodArgs,
    /// Show one row per site, gate, API key, model or origin [default: site]
    #[arg(long, value_parser = ["site", "gate", "key", "model", "origin"], group = "rows")]
    by: Option<String>,
    /// Only this site; give any of its hosts
    #[arg(long, value_name = "HOST", group = "rows")]
    site: Option<String>,
    /// Only this gate
    #[arg(long, value_name = "ID", group = "rows")]
    gate: Option<String>,
    /// Show tokens for each site, key, model and origin together, as a bill needs
    #[arg(long, conflicts_with_all = ["by", "gate"])]
    tokens: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    target: AdminArgs,
}

pub fn run(args: Args) -> Result<()> {
    let node = AdminClient::new(&args.target)?;
    let rows = [("by", &args.by), ("site", &args.site), ("gate", &args.gate)];
    let reply = node.get(&args.when.path("usage", &rows))?;
    match (args.csv, args.tokens) {
        (true, true) => print_line(csv(&reply["tokens"], &LABEL_COLUMNS)?.trim_end()),
        (true, false) => print_line(csv(&reply["usage"], &TRAFFIC_COLUMNS)?.trim_end()),
        (false, true) => node.print(&reply, &tokens_text(&parse(&reply)?)),
        (false, false) => node.print(&reply, &text(&parse(&reply)?, args.site.or(args.gate))),
    }
}

fn tokens_text(usage: &Usage) -> String {
    let period = format_period(usage.since, usage.until);
    let rows = usage.tokens.iter().map(|row| {
        let it = &row.labels;
        (
            [
                &*it.site,
                if it.key.is_empty() { "-" } else { &it.key },
                &it.model,
                &it.origin,
            ],
            &row.usage,
        )
    });
    match usage.tokens.is_empty() {
        true => format!("No tokens from {period}."),
        false => format!(
            "{period}\n\n{}",
            token_table(["SITE", "KEY", "MODEL", "ORIGIN"], rows)
        ),
    }
}

/// The columns of the API's rows, in its order. Later ones go at the end, since scripts count them.
const TRAFFIC_COLUMNS: [&str; 12] = [
    "name",
    "requests",
    "bytes_in",
    "bytes_out",
    "origin_bytes",
    "cache_hits",
    "cache_stale",
    "cache_misses",
    "cache_bypasses",
    "stream_seconds",
    "p95_in_bits_per_second",
    "p95_out_bits_per_second",
];
const LABEL_COLUMNS: [&str; 4] = ["site", "key", "model", "origin"];
const TOKEN_COLUMNS: [&str; 12] = [
    "input_tokens",
    "output_tokens",
    "cached_tokens",
    "cache_write_tokens",
    "estimated_tokens",
    "generations",
    "completed",
    "failed",
    "resumed",
    "failed_over",
    "first_token_ms",
    "tokens_per_second",
];

fn csv(rows: &Value, first_columns: &[&str]) -> Result<String> {
    let columns = [first_columns, &TOKEN_COLUMNS].concat();
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(&columns)?;
    for row in parse::<Vec<Value>>(rows)? {
        writer.write_record(columns.iter().map(|column| match &row[column] {
            Value::String(text) => escape_formula(text).into_owned(),
            Value::Null => String::new(),
            number => number.to_string(),
        }))?;
    }
    let text = String::from_utf8(writer.into_inner()?)?;
    // Excel needs a BOM to read UTF-8, but a BOM confuses some programs.
    Ok(if text.is_ascii() {
        text
    } else {
        format!("\u{feff}{text}")
    })
}

fn text(usage: &Usage, only: Option<String>) -> String {
    let period = format_period(usage.since, usage.until);
    if usage.usage.is_empty() {
        let by = usage.by.name();
        return match only {
            Some(name) => format!(
                "No usage by a {by} named {name:?} from {period}. `--by {by}` lists those that have some."
            ),
            None => format!("No usage from {period}."),
        };
    }
    let by = usage.by.name().to_uppercase();
    let head = [
        &by,
        "REQUESTS",
        "IN",
        "OUT",
        "FROM ORIGIN",
        "CACHED",
        "STREAM TIME",
        "P95 IN",
        "P95 OUT",
    ];
    let total = (usage.usage.len() > 1).then_some(&usage.total);
    let rows = usage.usage.iter().chain(total).map(|row| {
        let served = row.cache_hits + row.cache_stale;
        let cached = (served * 100).checked_div(served + row.cache_misses + row.cache_bypasses);
        let seconds = row.stream_seconds as u64;
        vec![
            printable(&row.name),
            row.requests.to_string(),
            format_si(row.bytes_in, "B"),
            format_si(row.bytes_out, "B"),
            format_si(row.origin_bytes, "B"),
            cached.map_or("-".into(), |percent| format!("{percent}%")),
            format!(
                "{}:{:02}:{:02}",
                seconds / 3600,
                seconds / 60 % 60,
                seconds % 60
            ),
            format_si(row.p95_in_bits_per_second, "bit/s"),
            format_si(row.p95_out_bits_per_second, "bit/s"),
        ]
    });
    let with_tokens = usage
        .usage
        .iter()
        .chain(total)
        .filter(|row| row.tokens != Default::default());
    let tokens = token_table([&by], with_tokens.map(|row| ([&*row.name], &row.tokens)));
    let parts = [
        Some(period),
        usage.by.kind().map(|_| table(&head, rows)),
        (!usage.tokens.is_empty()).then_some(tokens),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join("\n\n")
}

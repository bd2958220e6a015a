//! `menshen usage`: totals and 95th-percentile bandwidth.

use anyhow::Result;
use menshen_diagnostics::{Usage, UsageRow};
use menshen_text::escape_formula;

use super::{PeriodArgs, format_period, format_si, parse};
use crate::cli::admin_client::{AdminArgs, AdminClient};
use crate::cli::output::{print_line, printable, table};

#[derive(clap::Args)]
#[command(after_help = "Without --since, it covers this calendar month.")]
pub struct Args {
    #[command(flatten)]
    when: PeriodArgs,
    /// Show one row per site, gate or API key [default: site]
    #[arg(long, value_parser = ["site", "gate", "key"], group = "rows")]
    by: Option<String>,
    /// Only this site; give any of its hosts
    #[arg(long, value_name = "HOST", group = "rows")]
    site: Option<String>,
    /// Only this gate
    #[arg(long, value_name = "ID", group = "rows")]
    gate: Option<String>,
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
    match args.csv {
        true => print_line(csv(parse(&reply)?)?.trim_end()),
        false => node.print(&reply, &text(&parse(&reply)?, args.site.or(args.gate))),
    }
}

fn csv(usage: Usage) -> Result<String> {
    // The header is written with the first row, so an empty report needs a dummy row.
    let is_empty = usage.usage.is_empty();
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in usage
        .usage
        .into_iter()
        .chain(is_empty.then(UsageRow::default))
    {
        let name = escape_formula(&row.name).into_owned();
        writer.serialize(UsageRow { name, ..row })?;
    }
    let mut text = String::from_utf8(writer.into_inner()?)?;
    if is_empty {
        text.truncate(text.find('\n').unwrap_or(0));
    }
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
    format!("{period}\n\n{}", table(&head, rows))
}

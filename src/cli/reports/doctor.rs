//! `menshen doctor`: where a node's time goes, and what to change.

use anyhow::Result;
use menshen_diagnostics::{Breakdown, Checkup, Finding};

use super::{PeriodArgs, format_period, parse, time};
use crate::cli::admin_client::{AdminArgs, AdminClient};
use crate::cli::output::{printable, table};

/// Per piece of advice. `--json` shows them all.
const SUBJECTS_SHOWN: usize = 5;
const LINE_WIDTH: usize = 92;

#[derive(clap::Args)]
#[command(after_help = "Without --since, it looks at the last hour. The node keeps 14 days.")]
pub struct Args {
    #[command(flatten)]
    when: PeriodArgs,
    #[command(flatten)]
    target: AdminArgs,
}

pub fn run(args: Args) -> Result<()> {
    let node = AdminClient::new(&args.target)?;
    let reply = node.get(&args.when.path("doctor", &[]))?;
    node.print(&reply, &text(&parse(&reply)?))?;
    #[cfg(feature = "faces")]
    crate::cli::doors::doctor::print(&node)?;
    Ok(())
}

fn text(checkup: &Checkup) -> String {
    let mut parts = vec![format!(
        "Where the time went, {}",
        format_period(checkup.since, checkup.until)
    )];
    parts.extend(checkup.time.iter().map(breakdown));
    if checkup.time.is_empty() {
        parts.push("There were no requests.".into());
    }
    if !checkup.models.is_empty() {
        let rows = checkup
            .models
            .iter()
            .map(|it| ([&*it.model, &it.origin], &it.usage));
        parts.push(super::tokens::token_table(["MODEL", "ORIGIN"], rows));
    }
    parts.push(match checkup.findings.is_empty() {
        true => "Nothing to change.".into(),
        false => "What to change".into(),
    });
    parts.extend(
        checkup
            .findings
            .chunk_by(|a, b| a.advice == b.advice)
            .map(findings),
    );
    parts.join("\n\n")
}

fn breakdown(of: &Breakdown) -> String {
    let (subject, latency) = (printable(&of.subject), &of.latency);
    let [p50, p95, p99] = [latency.p50_ms, latency.p95_ms, latency.p99_ms].map(time);
    let rows = of.stages.iter().map(|stage| {
        let share = format!("{:.0}%", stage.share * 100.0);
        let times = [stage.times.p50_ms, stage.times.p95_ms, stage.times.p99_ms].map(time);
        let start = [
            format!("  {}", printable(&stage.name)),
            share,
            stage.times.count.to_string(),
        ];
        start.into_iter().chain(times).collect()
    });
    let (count, failed) = (latency.count, of.failed);
    let head =
        format!("{subject}: {count} requests, {failed} failed; P50 {p50}, P95 {p95}, P99 {p99}");
    match of.stages.is_empty() {
        true => head,
        false => format!(
            "{head}\n{}",
            table(&["  STAGE", "SHARE", "RAN", "P50", "P95", "P99"], rows)
        ),
    }
}

/// Formats findings that share the same advice.
fn findings(alike: &[Finding]) -> String {
    let seen = |each: &Finding| {
        printable(&format!(
            "! {}: {} [{}]",
            each.subject, each.detail, each.rule
        ))
    };
    let mut lines: Vec<_> = alike.iter().take(SUBJECTS_SHOWN).map(seen).collect();
    if alike.len() > SUBJECTS_SHOWN {
        lines.push(format!("! and {} more", alike.len() - SUBJECTS_SHOWN));
    }
    let mut line = " ".to_owned();
    for word in printable(&alike[0].advice).split(' ') {
        if line.len() + word.len() > LINE_WIDTH {
            lines.push(std::mem::replace(&mut line, " ".to_owned()));
        }
        line.extend([" ", word]);
    }
    lines.push(line);
    lines.join("\n")
}

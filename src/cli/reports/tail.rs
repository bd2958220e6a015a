//! `menshen tail`: follow a running node's requests.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use menshen_diagnostics::{Tail, Trace};
use serde_json::json;

use super::trace::{request, result};
use super::{format_local, parse, time};
use crate::cli::admin_client::{AdminArgs, AdminClient, query};
use crate::cli::output::{print_line, printable, warn};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// Only this site's requests; give any of its hosts
    #[arg(long, value_name = "HOST")]
    site: Option<String>,
    /// Only routes whose names begin with this
    #[arg(long, value_name = "PATH")]
    route: Option<String>,
    /// Only origins whose URLs contain this
    #[arg(long, value_name = "TEXT")]
    origin: Option<String>,
    /// Only this key or user
    #[arg(long, value_name = "NAME")]
    key: Option<String>,
    /// Only this client
    #[arg(long, value_name = "ADDR")]
    client: Option<IpAddr>,
    /// Only paths that begin with this
    #[arg(long)]
    path: Option<String>,
    /// Only these statuses, like 404 or 429,5xx
    #[arg(long)]
    status: Option<String>,
    /// Only requests that took at least this long, like 500ms
    #[arg(long, value_name = "TIME")]
    slower_than: Option<jiff::SignedDuration>,
    /// Only requests that got 5xx or broke off
    #[arg(long)]
    failed: bool,
    /// Stop after this many requests
    #[arg(long, value_name = "N")]
    count: Option<usize>,
    #[command(flatten)]
    target: AdminArgs,
}

fn line(trace: &Trace) -> String {
    let words = [
        Some(format_local(trace.started_at, "%T%.3f")),
        Some(trace.trace_id.clone()),
        Some(trace.client.clone()),
        Some(format!("{} → {}", request(trace), result(trace))),
        Some(time(trace.latency_ms)),
        trace.key.as_ref().map(|key| format!("key {key}")),
        trace
            .origin
            .clone()
            .filter(|_| trace.origin_failures.is_empty()),
    ];
    let words = words
        .into_iter()
        .flatten()
        .chain(trace.origin_failures.iter().cloned());
    printable(&Vec::from_iter(words).join("  "))
}

pub fn run(args: Args) -> Result<()> {
    let node = AdminClient::new(&args.target)?;
    let mut filter = json!({
        "site": args.site, "route": args.route, "origin": args.origin, "key": args.key, "client": args.client,
        "path": args.path, "status": args.status, "failed": args.failed,
        "slower_than_ms": args.slower_than.map(|it| it.unsigned_abs().as_millis() as u64),
    });
    filter["after"] = node.get(&query("tail", filter.clone()))?["next"].take();
    eprintln!("Following requests; press Ctrl-C to stop.");
    let mut left = args.count.unwrap_or(usize::MAX);
    while left > 0 {
        std::thread::sleep(POLL_INTERVAL);
        let tail: Tail = parse(&node.get(&query("tail", filter.clone()))?)?;
        if tail.missed > 0 {
            warn(&format!("{} requests came too fast to follow", tail.missed));
        }
        for trace in tail.requests.iter().take(left) {
            print_line(&if node.json {
                serde_json::to_string(trace)?
            } else {
                line(trace)
            })?;
            left -= 1;
        }
        filter["after"] = tail.next.into();
    }
    Ok(())
}

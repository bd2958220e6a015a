//! `menshen rollout`: start and follow, show, or stop a rollout.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use http::Method;
use jiff::SignedDuration;
use menshen_access::CampusId;
use proxy_config::{Config, ConfigError, read_text};
use serde_json::{Value, json};

use crate::cli::admin_client::{AdminArgs, AdminClient, ApiError, query};
use crate::cli::output::{cell, print_line, warn};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// A file with only the [[site]] tables for the edges; without it, show the latest rollout
    file: Option<PathBuf>,
    /// Only this campus's edges
    #[arg(long, requires = "file")]
    campus: Option<CampusId>,
    /// The percentage of edges in the second stage [default: 25]
    #[arg(long, requires = "file", value_name = "PERCENT")]
    share: Option<u8>,
    /// How long to watch each stage, such as 30s or 5m [default: 2m]
    #[arg(long, requires = "file", value_name = "TIME")]
    soak: Option<SignedDuration>,
    /// Return as soon as the rollout has started
    #[arg(long, requires = "file")]
    no_wait: bool,
    /// Roll back the rollout in progress
    #[arg(long, conflicts_with = "file")]
    stop: bool,
    #[command(flatten)]
    target: AdminArgs,
}

pub fn run(args: Args) -> Result<()> {
    let node = AdminClient::new(&args.target)?;
    let Some(file) = args.file else {
        let (_, rollout) = node.call(
            if args.stop {
                Method::DELETE
            } else {
                Method::GET
            },
            "rollout",
            &[],
        )?;
        return node.print(&rollout, &describe(&rollout));
    };
    let text = read_text(&file).with_context(|| format!("cannot read {}", file.display()))?;
    Config::check_sites(&text).map_err(|mistakes| ConfigError::Mistakes { file, mistakes })?;
    let params = json!({ "campus": args.campus, "share": args.share, "soak_seconds": args.soak.map(|it| it.as_secs()) });
    let (_, mut rollout) = node.call(Method::POST, &query("rollout", params), text.as_bytes())?;
    let (mut shown, mut is_lost) = (String::new(), false);
    while rollout["state"] == "running" && !args.no_wait {
        if !node.json && std::mem::replace(&mut shown, describe(&rollout)) != shown {
            print_line(&shown)?;
        }
        std::thread::sleep(POLL_INTERVAL);
        match node.get("rollout") {
            Ok(now) => (rollout, is_lost) = (now, false),
            Err(error) if error.is::<ApiError>() => return Err(error),
            Err(_) if std::mem::replace(&mut is_lost, true) => {}
            Err(_) => warn("the centre does not answer; the rollout goes on when it is back"),
        }
    }
    node.print(&rollout, &describe(&rollout))?;
    if rollout["state"] == "rolled_back" {
        bail!("the edges go back to the sites that they had");
    }
    Ok(())
}

fn describe(rollout: &Value) -> String {
    let [sites, stage, nodes, reason] =
        ["sites", "stage", "nodes", "reason"].map(|it| cell(&rollout[it]));
    match rollout["state"].as_str() {
        Some("done") => format!(
            "Sites {sites} are rolled out. An edge that is away takes them when it is back."
        ),
        Some("rolled_back") => format!("Sites {sites} were rolled back in stage {stage}: {reason}"),
        _ if nodes.is_empty() => format!("Sites {sites} wait for a first edge."),
        _ => format!("Sites {sites} are in stage {stage}, on {nodes}."),
    }
}

//! `menshen log-level`.

use anyhow::Result;
use http::Method;
use serde_json::json;

use super::admin_client::{AdminArgs, AdminClient};
use super::output::cell;

#[derive(clap::Args)]
pub struct Args {
    /// The new level, until the node restarts or is upgraded; without it, show the current level
    #[arg(value_parser = ["error", "warn", "info", "debug"], ignore_case = true)]
    level: Option<String>,
    #[command(flatten)]
    target: AdminArgs,
}

pub fn run(args: Args) -> Result<()> {
    let node = AdminClient::new(&args.target)?;
    let reply = match args.level {
        Some(level) => {
            node.send_json(
                Method::PUT,
                "log-level",
                &json!({ "level": level.to_lowercase() }),
            )?
            .1
        }
        None => node.get("log-level")?,
    };
    node.print(&reply, &cell(&reply["level"]))
}

//! `menshen reload` and `menshen upgrade`.

use anyhow::{Result, anyhow};
use http::Method;
use serde_json::Value;

use super::admin_client::{AdminArgs, AdminClient, ApiError};
use super::output::{cell, printable, warn};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: AdminArgs,
}

pub fn reload(args: Args) -> Result<()> {
    let node = AdminClient::new(&args.target)?;
    let reply = send_command(&node, "reload", "the old config serves on")?;
    let list =
        |field: &str| Vec::from_iter(reply[field].as_array().into_iter().flatten().map(cell));
    list("warnings").iter().for_each(|warning| warn(warning));
    let text = match list("changes").join("\n  ") {
        none if none.is_empty() => "Reloaded. Nothing changed.".to_owned(),
        changes => format!("Reloaded:\n  {changes}"),
    };
    node.print(&reply, &text)
}

pub fn upgrade(args: Args) -> Result<()> {
    let node = AdminClient::new(&args.target)?;
    let reply = send_command(&node, "upgrade", "the old process serves on")?;
    let [version, pid] = ["version", "pid"].map(|field| cell(&reply[field]));
    let text =
        format!("Menshen {version} serves as process {pid}. The old one finishes its streams.");
    node.print(&reply, &text)
}

/// Prints each config error on its own line.
fn send_command(node: &AdminClient, route: &str, meanwhile: &str) -> Result<Value> {
    let refused = |error: anyhow::Error| match error.downcast_ref() {
        Some(ApiError {
            status: 409,
            detail,
            ..
        }) => {
            let lines = Vec::from_iter(detail.lines().map(printable));
            anyhow!("{meanwhile}: {}", lines.join("\n"))
        }
        _ => error,
    };
    Ok(node.call(Method::POST, route, &[]).map_err(refused)?.1)
}

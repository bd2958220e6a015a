//! `menshen zones`: set and list.

use http::Method;
use serde_json::json;

use super::admin_client::{AdminClient, Target, cell, segment};
use crate::store::{FalseAcceptTarget, Liveness, LivenessCut, ZoneId};

const SETTINGS: [&str; 3] = ["liveness", "liveness_cut", "false_accept_target"];

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Create a zone or change one; settings left out keep their values
    Set {
        id: ZoneId,
        /// How hard to look for a print or a screen: off, balanced or strict
        #[arg(long, value_name = "TIER")]
        liveness: Option<Liveness>,
        /// The liveness score that a face must reach; 0.5 at first
        #[arg(long, value_name = "FRACTION", value_parser = fraction::<LivenessCut>)]
        liveness_cut: Option<LivenessCut>,
        /// The share of strangers' attempts that may be admitted; 0.002 at first
        #[arg(long, value_name = "FRACTION", value_parser = fraction::<FalseAcceptTarget>)]
        false_accept_target: Option<FalseAcceptTarget>,
    },
    /// List the zones
    List,
}

fn fraction<T: TryFrom<f64, Error = String>>(text: &str) -> Result<T, String> {
    let number: f64 = text.parse().map_err(|_| "write a fraction, like 0.05")?;
    number.try_into()
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let node = AdminClient::new(&args.target)?;
    match args.command {
        Command::Set {
            id,
            liveness,
            liveness_cut,
            false_accept_target,
        } => {
            let update = json!({
                "liveness": liveness,
                "liveness_cut": liveness_cut,
                "false_accept_target": false_accept_target,
            });
            let path = format!("zones/{}", segment(id.as_str()));
            let (status, zone) = node.call(Method::PUT, &path, update.to_string().as_bytes())?;
            let done = if status == 201 { "Created" } else { "Changed" };
            let settings = SETTINGS.map(|name| format!("{name} {}", cell(&zone[name])));
            node.print(
                &zone,
                &format!("{done} zone {id}: {}.", settings.join(", ")),
            )
        }
        Command::List => {
            let columns = [&["id"], &SETTINGS[..]].concat();
            node.print_table(&node.get("zones")?["zones"], &columns)
        }
    }
}

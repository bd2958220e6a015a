//! `menshen deliveries`: the webhooks and the MQTT broker.

use http::Method;
use serde_json::json;

use super::records_client::path_segment;
use crate::cli::admin_client::{AdminArgs, AdminClient};

const COLUMNS: [&str; 6] = [
    "name",
    "after",
    "waiting",
    "lag_seconds",
    "delivered_at",
    "failure",
];

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    target: AdminArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the destinations, with the events that wait for each (the default)
    List,
    /// Send a destination the events after this one: again, or leaving out one that it refuses
    Resend {
        /// The destination's name
        name: String,
        /// An event's id, or 0 for all that are stored
        #[arg(long, value_name = "ID")]
        after: u64,
    },
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let node = AdminClient::new(&args.target)?;
    let list = match args.command {
        Some(Command::Resend { name, after }) => {
            let path = format!("deliveries/{}", path_segment(&name));
            node.send_json(Method::PUT, &path, &json!({ "after": after.to_string() }))?
                .1
        }
        Some(Command::List) | None => node.get("deliveries")?,
    };
    node.print_table(&list["deliveries"], &COLUMNS)
}

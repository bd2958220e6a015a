//! `menshen attempts`: list, save and delete retained attempts.

use std::path::PathBuf;

use http::Method;
use serde_json::json;

use crate::cli::admin_client::{AdminArgs, AdminClient};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: AdminArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the retained attempts, oldest first
    List,
    /// Save a frame of an attempt to a new file, as the gate sent it
    Save {
        /// The attempt's id
        id: u64,
        /// The file to create
        file: PathBuf,
        /// The number of the frame to save
        #[arg(long, default_value_t = 1)]
        frame: u8,
    },
    /// Permanently delete an attempt's frames; its event is kept
    Delete {
        /// The attempt's id
        id: u64,
    },
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let node = AdminClient::new(&args.target)?;
    match args.command {
        Command::List => {
            let mut attempts = node.get_all("attempts?", "attempts")?;
            if !args.target.json {
                for attempt in &mut attempts {
                    attempt["resembles"] = attempt["resembles"]["id"].clone();
                }
            }
            let columns = ["id", "captured_at", "gate", "reason", "looked", "resembles"];
            node.print_table(&attempts.into(), &columns)
        }
        Command::Save { id, file, frame } => {
            let path = format!("attempts/{id}/image?frame={frame}");
            let bytes = node.download(Method::GET, &path, &file)?;
            let saved = json!({ "id": id.to_string(), "bytes": bytes });
            node.print(
                &saved,
                &format!("Saved frame {frame} of attempt {id} as {file:?}."),
            )
        }
        Command::Delete { id } => {
            node.call(Method::DELETE, &format!("attempts/{id}"), &[])?;
            node.print(
                &json!({ "id": id.to_string() }),
                &format!("Deleted attempt {id}."),
            )
        }
    }
}

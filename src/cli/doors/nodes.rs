//! `menshen nodes`: a centre's edges.

use std::path::PathBuf;

use http::Method;
use menshen_access::{CampusId, NodeId};
use serde::Serialize;
use serde_json::json;

use crate::cli::admin_client::{AdminArgs, AdminClient};
use crate::cli::doors::files::add_with_token;
use crate::cli::doors::records_client::path_segment;
use crate::cli::output::cell;

const FIELDS: [&str; 8] = [
    "id",
    "campus",
    "state",
    "lag_seconds",
    "unarchived_events",
    "has_purged",
    "sites",
    "problem",
];

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: AdminArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Invite an edge and show its join token once
    Add(Add),
    /// Let an edge get certificates for more names, whoever else has them
    Allow {
        /// The edge's id
        id: NodeId,
        /// Host names, wildcards or addresses, as its sites list them
        #[arg(required = true, value_name = "NAME", value_delimiter = ',')]
        names: Vec<String>,
    },
    /// List the edges and their status
    List,
    /// List recent changes that may remove access, and which edges have applied each
    Changes {
        /// The maximum number of changes to list
        #[arg(long, default_value_t = 20)]
        limit: u16,
    },
    /// Revoke an edge; it deletes its people when it learns of this
    Revoke {
        /// The edge's id
        id: NodeId,
        /// Confirm erasing its faces; required for a pinned campus, whose faces exist nowhere else
        #[arg(long)]
        erase_faces: bool,
    },
}

#[derive(clap::Args, Serialize)]
struct Add {
    /// The new edge's id
    id: NodeId,
    /// The campus that the edge serves [default: default]
    #[arg(long)]
    campus: Option<CampusId>,
    /// The host names and addresses that it may get certificates for [default: those that it asks for on its first day, and later any that no other campus has]
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    names: Vec<String>,
    /// Write the token to this new file instead of showing it
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    token_file: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let node = AdminClient::new(&args.target)?;
    match args.command {
        Command::Add(new) => {
            let add = || Ok(node.send_json(Method::POST, "nodes", &new)?.1);
            let (added, token) = add_with_token(new.token_file.as_deref(), add)?;
            let campus = cell(&added["campus"]);
            node.print(
                &added,
                &format!(
                    "{} may join campus {campus}, once, within a day. {token}",
                    new.id
                ),
            )
        }
        Command::Allow { id, names } => {
            let path = format!("nodes/{}/names", path_segment(id.as_str()));
            let allowed = json!({ "names": names });
            node.send_json(Method::POST, &path, &allowed)?;
            let text = format!("Edge {id} may have {}.", names.join(", "));
            node.print(&allowed, &text)
        }
        Command::List => node.print_table(&node.get("nodes")?["nodes"], &FIELDS),
        Command::Changes { limit } => {
            let changes = &node.get(&format!("changes?limit={limit}"))?["changes"];
            node.print_table(
                changes,
                &[
                    "at", "campus", "kind", "id", "state", "applied", "pending", "revoked",
                ],
            )
        }
        Command::Revoke { id, erase_faces } => {
            node.call(
                Method::DELETE,
                &format!(
                    "nodes/{}?erase_faces={erase_faces}",
                    path_segment(id.as_str())
                ),
                &[],
            )?;
            let text = format!(
                "Revoked edge {id}. If it was stolen, change its campus's NATS password too."
            );
            node.print(&json!({ "id": id }), &text)
        }
    }
}

//! `menshen tokens`: add, list and revoke.

use std::path::PathBuf;

use http::Method;
use menshen_access::{Moment, Role, TokenId, ZoneId};
use serde::Serialize;
use serde_json::json;

use super::setting_flags::{List, describe};
use crate::cli::admin_client::{AdminArgs, AdminClient};
use crate::cli::doors::files::add_with_token;
use crate::cli::doors::records_client::path_segment;

const FIELDS: [&str; 4] = ["id", "role", "zones", "expires_at"];

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: AdminArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Create a token and show it once
    Add(Add),
    /// List the tokens
    List,
    /// Revoke a token immediately and close its streams
    Revoke {
        /// The token's id
        id: TokenId,
    },
}

#[derive(clap::Args, Serialize)]
struct Add {
    /// The token's id, which identifies its holder in the audit log
    id: TokenId,
    /// The role: owner, operator, enroller, guard, auditor, subscriber or monitor
    #[arg(long)]
    role: Role,
    /// Limit the token to these zones
    #[arg(long, value_name = "ID,…")]
    zones: Option<List<ZoneId>>,
    /// The token's last day, or a time such as 2026-12-31T18:00 [default: in 90 days]
    #[arg(long, value_name = "DATE")]
    valid_until: Option<Moment>,
    /// Write the token to this new file instead of showing it
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    token_file: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let node = AdminClient::new(&args.target)?;
    match args.command {
        Command::Add(new) => {
            let add = || Ok(node.send_json(Method::POST, "tokens", &new)?.1);
            let (added, token) = add_with_token(new.token_file.as_deref(), add)?;
            let settings = describe(&added, &FIELDS[1..]).replace("zones none", "every zone");
            node.print(&added, &format!("Added {}: {settings}. {token}", new.id))
        }
        Command::List => node.print_table(&node.get("tokens")?["tokens"], &FIELDS),
        Command::Revoke { id } => {
            node.call(
                Method::DELETE,
                &format!("tokens/{}", path_segment(id.as_str())),
                &[],
            )?;
            node.print(&json!({ "id": id }), &format!("Revoked token {id}."))
        }
    }
}

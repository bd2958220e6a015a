//! `menshen gates`: add, list and revoke.

use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use http::Method;
use serde_json::{Value, json};

use super::admin_client::{AdminClient, Target, cell, segment};
use crate::store::{GateId, Right, ZoneId};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Add a gate, and show its token once
    Add {
        id: GateId,
        /// The zone whose settings it follows
        #[arg(long, default_value = "default")]
        zone: ZoneId,
        /// What else it may do: events, offline, vectors
        #[arg(long, value_delimiter = ',')]
        rights: Vec<Right>,
        /// Write the token to this new file instead of showing it
        #[arg(long, value_name = "FILE")]
        token_file: Option<PathBuf>,
    },
    /// List the gates
    List,
    /// Revoke a gate's token, at once
    Revoke { id: GateId },
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let node = AdminClient::new(&args.target)?;
    match args.command {
        Command::Add {
            id,
            zone,
            rights,
            token_file,
        } => {
            let new = json!({ "id": id, "zone": zone, "rights": rights }).to_string();
            let add = || Ok(node.call(Method::POST, "gates", new.as_bytes())?.1);
            let (gate, token) = match token_file {
                Some(file) => (saving_token(&file, add)?, format!("is in {file:?}.")),
                None => {
                    let gate = add()?;
                    let token = format!("is shown only this once:\n{}", cell(&gate["token"]));
                    (gate, token)
                }
            };
            let text = format!("Added gate {id} to zone {zone}. Its token {token}");
            node.print(&gate, &text)
        }
        Command::List => node.print_table(&node.get("gates")?["gates"], &["id", "zone", "rights"]),
        Command::Revoke { id } => {
            let path = format!("gates/{}", segment(id.as_str()));
            node.call(Method::DELETE, &path, &[])?;
            node.print(&json!({ "id": id }), &format!("Revoked gate {id}."))
        }
    }
}

/// The file is made first, so that a token which is given only once has somewhere to go.
fn saving_token(file: &Path, add: impl FnOnce() -> anyhow::Result<Value>) -> anyhow::Result<Value> {
    let mut private = OpenOptions::new();
    let created = private.write(true).create_new(true).mode(0o600).open(file);
    let mut out = created.map_err(|cause| match cause.kind() {
        ErrorKind::AlreadyExists => {
            anyhow!("{file:?} exists and may hold another gate's token; remove it or name another")
        }
        _ => anyhow!("cannot write {file:?}: {cause}"),
    })?;
    let mut gate = add().inspect_err(|_| drop(fs::remove_file(file)))?;
    let token = gate.as_object_mut().and_then(|gate| gate.remove("token"));
    writeln!(out, "{}", cell(&token.unwrap_or_default()))
        .and_then(|()| out.sync_all())
        .map_err(|cause| {
            anyhow!("cannot write {file:?}: {cause}; revoke the gate and add it again")
        })?;
    Ok(gate)
}

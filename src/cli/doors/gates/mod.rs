//! `menshen gates`.

mod code;
mod doors;
pub mod health;
mod provision;

use std::io::Write;
use std::path::PathBuf;

use http::Method;
use menshen_access::{Direction, GateId, Purpose, Region, Right, ZoneId};
use serde::Serialize;
use serde_json::json;

use crate::cli::admin_client::{AdminArgs, AdminClient, query};
use crate::cli::doors::files::{PendingFile, add_with_token};
use crate::cli::doors::records_client::path_segment;
use crate::cli::doors::setting_flags::{List, OrNone, describe};
use crate::cli::output::cell;

const FIELDS: [&str; 7] = [
    "id",
    "zone",
    "rights",
    "purpose",
    "direction",
    "counts_attendance",
    "region",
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
    /// Add a gate and show its token once
    Add {
        /// The new gate's id
        id: GateId,
        #[command(flatten)]
        settings: Settings,
        /// Write the token to this new file instead of showing it
        #[arg(long, value_name = "FILE")]
        token_file: Option<PathBuf>,
    },
    /// Change a gate; omitted settings keep their values
    Set {
        /// The gate's id
        id: GateId,
        #[command(flatten)]
        settings: Settings,
    },
    /// Add gates from a CSV or xlsx file, and write a setup folder for each
    Provision(provision::Args),
    /// List the gates and their reported health
    List,
    #[command(flatten)]
    Door(doors::Command),
    /// Issue a client certificate for a gate, replacing any earlier one
    Certify {
        /// The gate's id
        id: GateId,
        /// The file to create for the certificate and its key
        #[arg(long, value_name = "FILE")]
        file: PathBuf,
        /// The certificate's lifetime in days [default: 365]
        #[arg(long)]
        days: Option<u16>,
    },
    /// Revoke a gate's certificate immediately; its token stays valid
    Decertify {
        /// The gate's id
        id: GateId,
    },
    /// Revoke a gate's token and certificate immediately
    Revoke {
        /// The gate's id
        id: GateId,
    },
}

#[derive(clap::Args, Serialize)]
struct Settings {
    /// The gate's zone; by default the zone named `default`
    #[arg(long, value_name = "ID")]
    #[serde(skip_serializing_if = "Option::is_none")]
    zone: Option<ZoneId>,
    /// Extra rights: events, offline, vectors, cards
    #[arg(long, value_name = "RIGHT,…")]
    #[serde(skip_serializing_if = "Option::is_none")]
    rights: Option<List<Right>>,
    /// The purpose of attempts that name none: access (the default), attendance or visitor
    #[arg(long, value_name = "PURPOSE")]
    #[serde(skip_serializing_if = "Option::is_none")]
    purpose: Option<Purpose>,
    /// The direction in which people pass: in, out or `none` (the default)
    #[arg(long, value_name = "WAY")]
    #[serde(skip_serializing_if = "Option::is_none")]
    direction: Option<OrNone<Direction>>,
    /// Also count allowed access attempts as attendance
    #[arg(long, value_name = "true|false", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[serde(skip_serializing_if = "Option::is_none")]
    counts_attendance: Option<bool>,
    /// The part of the frame where the person stands, as fractions, or `none` (the default)
    #[arg(long, value_name = "X,Y,WIDTH,HEIGHT")]
    #[serde(skip_serializing_if = "Option::is_none")]
    region: Option<OrNone<Region>>,
}

fn path(id: &GateId) -> String {
    format!("gates/{}", path_segment(id.as_str()))
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let node = AdminClient::new(&args.target)?;
    match args.command {
        Command::Add {
            id,
            settings,
            token_file,
        } => {
            let mut new = json!(settings);
            new["id"] = json!(id);
            let new = new.to_string();
            let add = || Ok(node.call(Method::POST, "gates", new.as_bytes())?.1);
            let (gate, token) = add_with_token(token_file.as_deref(), add)?;
            let zone = cell(&gate["zone"]);
            let text = format!("Added gate {id} to zone \"{zone}\". {token}");
            node.print(&gate, &text)
        }
        Command::Set { id, settings } => {
            let (_, gate) =
                node.call(Method::PATCH, &path(&id), &serde_json::to_vec(&settings)?)?;
            let settings = describe(&gate, &FIELDS[1..]);
            node.print(&gate, &format!("Changed gate {id}: {settings}."))
        }
        Command::Provision(args) => provision::run(&node, args),
        Command::Door(command) => doors::run(&node, command),
        Command::List => {
            let fields = [
                &FIELDS[..],
                &["certified_until", "lockdown", "held_until", "order"],
            ]
            .concat();
            let gates = node.get("gates")?["gates"].take();
            node.print_table(&gates, &fields)?;
            health::print(&node, &gates)
        }
        Command::Certify { id, file, days } => {
            let route = query(
                &format!("{}/certificate", path(&id)),
                json!({ "days": days }),
            );
            let mut draft = PendingFile::create(&file)?;
            let (_, issued) = node.call(Method::POST, &route, &[])?;
            draft.write_all(issued["pem"].as_str().unwrap_or_default().as_bytes())?;
            draft.persist()?;
            let text = format!(
                "The certificate of gate {id} is in {file:?}, and lasts until {}. \
                 It works on listeners with client_certificates = true.",
                cell(&issued["expires_at"])
            );
            node.print(
                &json!({ "id": id, "expires_at": issued["expires_at"] }),
                &text,
            )
        }
        Command::Decertify { id } => {
            node.call(Method::DELETE, &format!("{}/certificate", path(&id)), &[])?;
            node.print(
                &json!({ "id": id }),
                &format!("Gate {id} has no certificate now."),
            )
        }
        Command::Revoke { id } => {
            node.call(Method::DELETE, &path(&id), &[])?;
            node.print(&json!({ "id": id }), &format!("Revoked gate {id}."))
        }
    }
}

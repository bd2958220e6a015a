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

use crate::cli::admin_client::{AdminClient, Target, query, };
use crate::cli::doors::records_client::segment;
use crate::cli::doors::setting_flags::{List, OrNone, describe};
use crate::cli::doors::files::{Draft, with_token};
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
    target: Target,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Add a gate, and show its token once
    Add {
        id: GateId,
        #[command(flatten)]
        settings: Settings,
        /// Write the token to this new file instead of showing it
        #[arg(long, value_name = "FILE")]
        token_file: Option<PathBuf>,
    },
    /// Change a gate; settings left out keep their values
    Set {
        id: GateId,
        #[command(flatten)]
        settings: Settings,
    },
    /// Add the gates in a CSV or xlsx file, each with a folder to copy onto it
    Provision(provision::Args),
    /// List the gates, and the health that each reports
    List,
    #[command(flatten)]
    Door(doors::Command),
    /// Give a gate a client certificate, in place of any that it had
    Certify {
        id: GateId,
        /// The new file for the certificate and its key
        #[arg(long, value_name = "FILE")]
        file: PathBuf,
        /// How long it lasts [default: 365]
        #[arg(long)]
        days: Option<u16>,
    },
    /// Revoke a gate's certificate at once, and leave its token
    Decertify { id: GateId },
    /// Revoke a gate's token and certificate, at once
    Revoke { id: GateId },
}

#[derive(clap::Args, Serialize)]
struct Settings {
    /// The zone whose settings it follows; "default" at first
    #[arg(long, value_name = "ID")]
    #[serde(skip_serializing_if = "Option::is_none")]
    zone: Option<ZoneId>,
    /// What else it may do: events, offline, vectors
    #[arg(long, value_name = "RIGHT,…")]
    #[serde(skip_serializing_if = "Option::is_none")]
    rights: Option<List<Right>>,
    /// For an attempt that names none: access (at first), attendance or visitor
    #[arg(long, value_name = "PURPOSE")]
    #[serde(skip_serializing_if = "Option::is_none")]
    purpose: Option<Purpose>,
    /// Which way its people pass: in, out or none (at first)
    #[arg(long, value_name = "WAY")]
    #[serde(skip_serializing_if = "Option::is_none")]
    direction: Option<OrNone<Direction>>,
    /// Count an access allow as attendance too
    #[arg(long, value_name = "true|false", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[serde(skip_serializing_if = "Option::is_none")]
    counts_attendance: Option<bool>,
    /// Where its subject stands, in fractions of the frame, or none (at first)
    #[arg(long, value_name = "X,Y,WIDTH,HEIGHT")]
    #[serde(skip_serializing_if = "Option::is_none")]
    region: Option<OrNone<Region>>,
}

fn path(id: &GateId) -> String {
    format!("gates/{}", segment(id.as_str()))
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
            let (gate, token) = with_token(token_file.as_deref(), add)?;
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
            let (fields, gates) = (
                [
                    &FIELDS[..],
                    &["certified_until", "lockdown", "held_until", "order"],
                ]
                .concat(),
                node.get("gates")?["gates"].take(),
            );
            node.print_table(&gates, &fields)?;
            health::print(&node, &gates)
        }
        Command::Certify { id, file, days } => {
            let route = query(
                &format!("{}/certificate", path(&id)),
                json!({ "days": days }),
            );
            let mut draft = Draft::beside(&file)?;
            let (_, issued) = node.call(Method::POST, &route, &[])?;
            draft.write_all(issued["pem"].as_str().unwrap_or_default().as_bytes())?;
            draft.keep()?;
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

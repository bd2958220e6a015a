//! `menshen phones`: add, list and revoke.

use std::path::PathBuf;

use http::Method;
use menshen_access::{GateId, PersonId, ZoneId};
use serde::Serialize;
use serde_json::json;

use crate::cli::admin_client::{AdminArgs, AdminClient, query};
use crate::cli::doors::files::add_with_token;
use crate::cli::doors::records_client::path_segment;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: AdminArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Issue a token for a person's phone and show it once
    Add(Add),
    /// List the phones
    List {
        /// Only this person's phones
        #[arg(long, value_name = "ID")]
        person: Option<PersonId>,
    },
    /// Revoke a phone's token immediately
    Revoke {
        /// The phone's id
        id: GateId,
    },
}

#[derive(clap::Args, Serialize)]
struct Add {
    /// The id of the phone's owner
    person: PersonId,
    /// The zone whose rules apply [default: default]
    #[arg(long, value_name = "ID")]
    zone: Option<ZoneId>,
    /// Accept the phone only from these networks, such as 10.20.0.0/16
    #[arg(long, value_name = "RANGE,…", value_delimiter = ',')]
    networks: Vec<ipnet::IpNet>,
    /// Accept the phone only with the code shown at a door in its zone (`menshen gates code`)
    #[arg(long)]
    needs_door_code: bool,
    /// Accept the phone from anywhere, with neither check, and flag its punches
    #[arg(long)]
    remote: bool,
    /// Write the token to this new file instead of showing it
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    token_file: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let node = AdminClient::new(&args.target)?;
    match args.command {
        Command::Add(new) => {
            let (phone, token) = add_with_token(new.token_file.as_deref(), || {
                Ok(node.send_json(Method::POST, "phones", &new)?.1)
            })?;
            node.print(
                &phone,
                &format!("Added {} for {}. {token}", phone["id"], new.person),
            )
        }
        Command::List { person } => {
            let phones = node.get(&query("phones", json!({ "person": person })))?;
            node.print_table(
                &phones["phones"],
                &[
                    "id",
                    "person",
                    "zone",
                    "networks",
                    "needs_door_code",
                    "remote",
                ],
            )
        }
        Command::Revoke { id } => {
            node.call(
                Method::DELETE,
                &format!("phones/{}", path_segment(id.as_str())),
                &[],
            )?;
            node.print(&json!({ "id": id }), &format!("Revoked phone {id}."))
        }
    }
}

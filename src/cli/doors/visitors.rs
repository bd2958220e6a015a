//! `menshen visitors`: add and list. Everything else goes through `menshen people`.

use std::path::PathBuf;

use anyhow::ensure;
use http::Method;
use menshen_access::{Card, Moment, PersonId, ZoneId};
use menshen_gate_client::photo_file;
use serde::Serialize;

use super::people::{enrol, path};
use super::setting_flags::List;
use crate::cli::admin_client::{AdminArgs, AdminClient};
use crate::cli::output::cell;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: AdminArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Register a visitor, who is erased when the visit ends; `people qr` issues a code
    Add(Box<Add>),
    /// List the visitors
    List,
}

#[derive(clap::Args, Serialize)]
struct Add {
    /// The name shown at gates and in events
    #[arg(long)]
    name: String,
    /// The id of the person being visited
    #[arg(long, value_name = "ID")]
    host: PersonId,
    /// The first day, or a time such as 2026-12-31T14:00 [default: the start of the last day]
    #[arg(long, value_name = "DATE")]
    valid_from: Option<Moment>,
    /// The last day, or a time
    #[arg(long, value_name = "DATE")]
    valid_until: Moment,
    /// The zones that the visitor may enter [default: default]
    #[arg(long, value_name = "ID,…")]
    zones: Option<List<ZoneId>>,
    /// The numbers of cards lent to the visitor
    #[arg(long, value_name = "NUMBER,…")]
    cards: Option<List<Card>>,
    /// The visitor's id [default: generated]
    #[arg(long)]
    id: Option<PersonId>,
    /// Record the visitor's consent to face enrolment
    #[arg(long)]
    consent: bool,
    /// Photos of the visitor
    #[arg(value_name = "PHOTO", requires = "consent")]
    #[serde(skip)]
    photos: Vec<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let node = AdminClient::new(&args.target)?;
    let Command::Add(add) = args.command else {
        let mut visitors = node.get_all("people?visitors=true", "people")?;
        for visitor in visitors.iter_mut().filter(|_| !node.json) {
            visitor["host"] = visitor["visit"]["host"].take();
            visitor["zones"] = visitor["visit"]["zones"].take();
        }
        let columns = [
            "id",
            "name",
            "host",
            "zones",
            "valid_from",
            "valid_until",
            "photos",
        ];
        return node.print_table(&visitors.into(), &columns);
    };
    add.photos
        .iter()
        .try_for_each(|path| photo_file::check(path))?;
    let (_, mut visitor) = node.send_json(Method::POST, "visitors", &add)?;
    let id: PersonId = serde_json::from_value(visitor["id"].clone())?;
    let refused = enrol(&node, &path(&id), &add.photos, false, false, &mut visitor)?;
    let [name, from, until] = ["name", "valid_from", "valid_until"].map(|it| cell(&visitor[it]));
    node.print(
        &visitor,
        &format!("{name} is visitor {id}, from {from} until {until}."),
    )?;
    ensure!(refused.is_empty(), refused.join("; "));
    Ok(())
}

//! `menshen visitors`: add, end, list and the log. Everything else goes through `menshen people`.

use std::path::PathBuf;

use anyhow::ensure;
use http::Method;
use menshen_access::{Moment, PersonId, ZoneId};
use menshen_devices::photo_file;
use serde::Serialize;
use serde_json::json;

use super::people::{enrol, path};
use super::records_client::path_segment;
use super::setting_flags::{Cards, List};
use crate::cli::admin_client::{AdminArgs, AdminClient, query};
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
    /// End a visit now, or cancel one that has not begun
    End {
        /// The visitor's id
        id: PersonId,
    },
    /// List the visitors
    List,
    /// Show who came to see whom, and when, including past visitors
    Log(Log),
}

#[derive(clap::Args, Serialize)]
struct Log {
    /// The start: a date, a time, or a duration ago such as 30d [default: a week before --until]
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// The end, in the same forms [default: now]
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Save the log as a .csv or .xlsx file
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    out: Option<PathBuf>,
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
    cards: Option<Cards>,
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
    match args.command {
        Command::Add(visitor) => add(node, *visitor),
        Command::End { id } => {
            node.call(
                Method::POST,
                &format!("visitors/{}/end", path_segment(id.as_str())),
                &[],
            )?;
            node.print(
                &json!({ "id": id }),
                &format!("The visit of {id} has ended."),
            )
        }
        Command::List => list(node),
        Command::Log(period) => log(node, period),
    }
}

fn list(node: AdminClient) -> anyhow::Result<()> {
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
    node.print_table(&visitors.into(), &columns)
}

fn log(node: AdminClient, log: Log) -> anyhow::Result<()> {
    if let Some(file) = &log.out {
        return node.save_sheet("visits", json!(log), file, "the log");
    }
    let mut visits = node.get_all(&query("visits", json!(log)), "visits")?;
    for visit in visits.iter_mut().filter(|_| !node.json) {
        visit["host"] = visit["host"]["name"].take();
    }
    node.print_table(
        &visits.into(),
        &[
            "id",
            "name",
            "host",
            "zones",
            "valid_from",
            "arrived_at",
            "left_at",
        ],
    )
}

fn add(node: AdminClient, add: Add) -> anyhow::Result<()> {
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

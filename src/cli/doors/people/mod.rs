//! `menshen people`.

mod add;
mod doors;
mod erase;
mod import;
mod matching;
mod photo_source;
mod summary;

use std::path::PathBuf;

pub use add::enrol;
use anyhow::ensure;
use http::Method;
use menshen_access::{CampusId, Card, GroupId, Moment, PersonId, RuleId, Status};
use serde::Serialize;
use serde_json::{Value, json};

use super::effective_dates::Dating;
use super::setting_flags::{List, OrNone, describe};
use crate::cli::admin_client::{AdminClient, Target, query, };
use crate::cli::doors::records_client::segment;
use crate::cli::doors::files::sheet_format;
use crate::cli::output::cell;

/// What fits a table.
const MAIN: [&str; 8] = [
    "id",
    "name",
    "consent",
    "photos",
    "campuses",
    "groups",
    "status",
    "valid_until",
];
const OTHERS: [&str; 5] = [
    "valid_from",
    "cards",
    "lost_cards",
    "shift",
    "learning_consent",
];
const RECEIPT: [&str; 9] = [
    "receipt",
    "erased_at",
    "cause",
    "by",
    "photos",
    "cards",
    "corrections",
    "kept_attempts",
    "events",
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
    /// Add a person, or more photos of one
    Add(add::Add),
    /// Add and change many, from a spreadsheet and a folder or zip of photos
    Import(import::Import),
    /// Change a person, suspend or block them, or withdraw their consent
    Set(Set),
    /// Replace all of a person's photos, or erase their face
    Photos(add::Replace),
    /// Erase the photos that a person has gained at gates
    EraseLearned { id: PersonId },
    /// Show a person
    Show { id: PersonId },
    /// List a person's shifts, groups, campuses and employment by date
    History { id: PersonId },
    /// List everyone, or search
    List(Search),
    /// List the groups, or add or delete one
    Groups {
        /// Add this one, for a rule to name before anyone is in it
        #[arg(long, value_name = "NAME")]
        add: Vec<GroupId>,
        /// Delete this one, which has nobody in it
        #[arg(long, value_name = "NAME")]
        delete: Vec<GroupId>,
    },
    /// Mark a card as lost: it opens nothing, and no roster brings it back
    LostCard(doors::LostCard),
    /// Save all that is held on a person, photos included, as a new zip
    Archive {
        id: PersonId,
        /// The new file [default: person-ID.zip]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Save everyone as a new .xlsx or .csv file, which imports again
    Export { file: PathBuf },
    /// Say whether a person could pass a gate at some time, and why not
    Check(doors::Check),
    /// Issue a signed QR code that opens what their face would
    Qr(doors::Qr),
    /// Let in again someone whom anti-passback holds back
    ResetPassback { id: PersonId },
    /// Erase a person and their face, for good, and print the receipt
    Erase(erase::Erase),
    /// List the receipts for the erasure of whoever had this id
    Receipts { id: PersonId },
}

#[derive(clap::Args, Serialize)]
struct Set {
    #[serde(skip)]
    id: PersonId,
    /// The name that gates and events show
    #[arg(long)]
    name: Option<String>,
    /// Record their consent; --consent=false withdraws it, and erases their face
    #[arg(long, value_name = "true|false", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    consent: Option<bool>,
    /// Record their consent to gaining photos at gates; =false withdraws it, and erases those
    #[arg(long, value_name = "true|false", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    learning_consent: Option<bool>,
    /// active, suspended or blocked
    #[arg(long)]
    status: Option<Status>,
    #[command(flatten)]
    #[serde(flatten)]
    details: Details,
    #[command(flatten)]
    #[serde(skip)]
    dating: Dating,
}

#[derive(clap::Args, Serialize)]
struct Details {
    /// Where their face is searched for; "default" at first
    #[arg(long, value_name = "ID,…")]
    campuses: Option<List<CampusId>>,
    /// Their groups, which zones admit; "" for none, as at first
    #[arg(long, value_name = "ID,…")]
    groups: Option<List<GroupId>>,
    /// All their cards; "" for none, as at first
    #[arg(long, value_name = "NUMBER,…")]
    cards: Option<List<Card>>,
    /// Their first day, or a time such as 2026-12-31T14:00; none at first
    #[arg(long, value_name = "DATE")]
    #[serde(skip_serializing_if = "Option::is_none")]
    valid_from: Option<OrNone<Moment>>,
    /// Their last day, or a time; none at first
    #[arg(long, value_name = "DATE")]
    #[serde(skip_serializing_if = "Option::is_none")]
    valid_until: Option<OrNone<Moment>>,
    /// A shift of their own, in place of their group's; none at first
    #[arg(long, value_name = "ID")]
    #[serde(skip_serializing_if = "Option::is_none")]
    shift: Option<OrNone<RuleId>>,
}

#[derive(clap::Args, Serialize)]
struct Search {
    /// Part of an id, a name or a card's number
    search: Option<String>,
    /// Only this group
    #[arg(long, value_name = "ID")]
    group: Option<GroupId>,
    /// Only the active, the suspended or the blocked
    #[arg(long)]
    status: Option<Status>,
}

pub fn path(id: &PersonId) -> String {
    format!("people/{}", segment(id.as_str()))
}

fn described(person: &Value) -> String {
    describe(person, &[&MAIN[1..], &OTHERS].concat())
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let node = AdminClient::new(&args.target)?;
    match args.command {
        Command::Add(person) => add::add(&node, person),
        Command::Import(import) => import::run(&node, import),
        Command::Photos(replace) => add::replace(&node, replace),
        Command::Check(check) => doors::check(&node, check),
        Command::Qr(qr) => doors::qr(&node, qr),
        Command::Set(set) => {
            let (route, days) = (set.dating.route(&path(&set.id)), set.dating.days());
            let person = node.change(&route, &node.get(&path(&set.id))?, &set)?;
            let today = if days.is_empty() { "" } else { ". Today" };
            node.print(
                &person,
                &format!("Changed {}{days}{today}: {}.", set.id, described(&person)),
            )
        }
        Command::History { id } => node.print_table(
            &node.get(&format!("{}/history", path(&id)))?["history"],
            &[
                "from",
                "shift",
                "groups",
                "campuses",
                "valid_from",
                "valid_until",
            ],
        ),
        Command::Show { id } => {
            let person = node.get(&path(&id))?;
            let learned = person["learned"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|photo| {
                    let [gate, time] = ["gate", "added_at"].map(|name| cell(&photo[name]));
                    format!("\nOne photo was gained at gate {gate}, at {time}.")
                });
            node.print(
                &person,
                &format!(
                    "{id}: {}.{}",
                    described(&person),
                    String::from_iter(learned)
                ),
            )
        }
        Command::EraseLearned { id } => {
            let (_, person) = node.call(Method::DELETE, &format!("{}/learned", path(&id)), &[])?;
            node.print(&person, &format!("{id} has only their enrolled photos."))
        }
        Command::List(search) => {
            let mut people = node.get_all(&query("people", json!(search)), "people")?;
            people.sort_by(|a, b| a["id"].as_str().cmp(&b["id"].as_str()));
            node.print_table(&people.into(), &MAIN)
        }
        Command::Groups { add, delete } => {
            for (method, groups) in [(Method::PUT, add), (Method::DELETE, delete)] {
                for group in groups {
                    node.call(
                        method.clone(),
                        &format!("groups/{}", segment(group.as_str())),
                        &[],
                    )?;
                }
            }
            node.print_table(&node.get("groups")?["groups"], &["id", "people"])
        }
        Command::LostCard(lost) => doors::lost_card(&node, lost),
        Command::Archive { id, out } => {
            let usual = id
                .as_str()
                .replace(|c: char| !c.is_alphanumeric() && c != '-', "_");
            let file = out.unwrap_or_else(|| format!("person-{usual}.zip").into());
            let bytes = node.download(Method::GET, &format!("{}/archive", path(&id)), &file)?;
            let text = format!("Saved all that this node holds on {id} as {file:?}.");
            node.print(
                &json!({ "file": file.to_string_lossy(), "bytes": bytes }),
                &text,
            )
        }
        Command::Export { file } => {
            let path = format!("roster?format={}", sheet_format(&file)?);
            let bytes = node.download(Method::GET, &path, &file)?;
            node.print(
                &json!({ "bytes": bytes }),
                &format!("Saved the roster as {file:?}."),
            )
        }
        Command::ResetPassback { id } => {
            node.call(Method::DELETE, &format!("{}/passback", path(&id)), &[])?;
            node.print(&json!({ "id": id }), &format!("{id} may enter again."))
        }
        Command::Erase(erase) => erase::run(&node, &erase),
        Command::Receipts { id } => {
            let receipts = &node.get(&format!("{}/receipts", path(&id)))?["receipts"];
            ensure!(receipts[0].is_object(), "there is no receipt for {id}");
            node.print_table(receipts, &RECEIPT)
        }
    }
}

//! `menshen people`.

mod add;
mod doors;
mod erase;
mod import;
mod photo_source;
mod summary;

use std::path::PathBuf;

pub use add::enrol;
use anyhow::ensure;
use http::Method;
use menshen_access::{CampusId, GroupId, Moment, PersonId, RuleId, Status};
use serde::Serialize;
use serde_json::{Value, json};

use super::effective_dates::EffectiveDates;
use super::setting_flags::{List, OrNone, describe};
use crate::cli::admin_client::{AdminArgs, AdminClient, query};
use crate::cli::doors::files::sheet_format;
use crate::cli::doors::records_client::path_segment;
use crate::cli::output::cell;

const TABLE_FIELDS: [&str; 8] = [
    "id",
    "name",
    "consent",
    "photos",
    "campuses",
    "groups",
    "status",
    "valid_until",
];
const OTHER_FIELDS: [&str; 6] = [
    "valid_from",
    "cards",
    "lost_cards",
    "has_pin",
    "shift",
    "learning_consent",
];
const RECEIPT_FIELDS: [&str; 9] = [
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
    target: AdminArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Add a person, or add photos to an existing one
    Add(add::Add),
    /// Add and update people from a spreadsheet and a folder or zip of photos
    Import(import::Import),
    /// Change a person, suspend or block them, or withdraw their consent
    Set(Set),
    /// Replace all of a person's photos, or erase their face
    Photos(add::Replace),
    /// Erase the photos learned from a person's attempts at gates
    EraseLearned {
        /// The person's id
        id: PersonId,
    },
    /// Show a person
    Show {
        /// The person's id
        id: PersonId,
    },
    /// List a person's shifts, groups, campuses and employment by date
    History {
        /// The person's id
        id: PersonId,
    },
    /// List or search people
    List(Search),
    /// List the groups, or add or delete one
    Groups {
        /// Add this group, so that rules can use it before it has members
        #[arg(long, value_name = "NAME")]
        add: Vec<GroupId>,
        /// Delete this empty group
        #[arg(long, value_name = "NAME")]
        delete: Vec<GroupId>,
    },
    /// Mark a card as lost; it stops working, and no roster import restores it
    LostCard(doors::LostCard),
    /// Export all data held on a person, including photos, to a new zip file
    Archive {
        /// The person's id
        id: PersonId,
        /// The file to create [default: person-ID.zip]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Export everyone to a roster that can be imported again
    Export {
        /// The .xlsx or .csv file to create
        file: PathBuf,
    },
    /// Check whether a person could pass a gate at a given time, and if not, why
    Check(doors::Check),
    /// Issue a signed QR code with the same access as the person's face
    Qr(doors::Qr),
    /// Reset a person's anti-passback state, so that they can enter again
    ResetPassback {
        /// The person's id
        id: PersonId,
    },
    /// Permanently erase a person and their face, and print the receipt
    Erase(erase::Erase),
    /// List the erasure receipts for an id
    Receipts {
        /// The erased person's id
        id: PersonId,
    },
}

#[derive(clap::Args, Serialize)]
struct Set {
    /// The person's id
    #[serde(skip)]
    id: PersonId,
    /// The name shown at gates and in events
    #[arg(long)]
    name: Option<String>,
    /// Record consent to face enrolment; --consent=false withdraws it and erases the face
    #[arg(long, value_name = "true|false", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    consent: Option<bool>,
    /// Record consent to learning photos at gates; =false withdraws it and erases those photos
    #[arg(long, value_name = "true|false", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    learning_consent: Option<bool>,
    /// The status: active, suspended or blocked
    #[arg(long)]
    status: Option<Status>,
    #[command(flatten)]
    #[serde(flatten)]
    details: Details,
    #[command(flatten)]
    #[serde(skip)]
    dating: EffectiveDates,
}

#[derive(clap::Args, Serialize)]
struct Details {
    /// The campuses where the person is recognised; by default the campus named `default`
    #[arg(long, value_name = "ID,…")]
    campuses: Option<List<CampusId>>,
    /// The person's groups, or "" (the default) for none
    #[arg(long, value_name = "ID,…")]
    groups: Option<List<GroupId>>,
    /// All of the person's card numbers, or "" (the default) for none; 068,55881 is one card
    #[arg(long, value_name = "NUMBER,…")]
    cards: Option<super::setting_flags::Cards>,
    /// 4 to 12 digits, for zones that ask for a PIN, or `none` (the default)
    #[arg(long, value_name = "DIGITS")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pin: Option<OrNone<menshen_access::Pin>>,
    /// The first day of access, a time such as 2026-12-31T14:00, or `none` (the default)
    #[arg(long, value_name = "DATE")]
    #[serde(skip_serializing_if = "Option::is_none")]
    valid_from: Option<OrNone<Moment>>,
    /// The last day of access, a time, or `none` (the default)
    #[arg(long, value_name = "DATE")]
    #[serde(skip_serializing_if = "Option::is_none")]
    valid_until: Option<OrNone<Moment>>,
    /// A shift that overrides the group's, or `none` (the default)
    #[arg(long, value_name = "ID")]
    #[serde(skip_serializing_if = "Option::is_none")]
    shift: Option<OrNone<RuleId>>,
}

#[derive(clap::Args, Serialize)]
struct Search {
    /// Part of an id, name or card number
    search: Option<String>,
    /// Only this group
    #[arg(long, value_name = "ID")]
    group: Option<GroupId>,
    /// Only this status: active, suspended or blocked
    #[arg(long)]
    status: Option<Status>,
}

pub fn path(id: &PersonId) -> String {
    format!("people/{}", path_segment(id.as_str()))
}

fn describe_person(person: &Value) -> String {
    describe(person, &[&TABLE_FIELDS[1..], &OTHER_FIELDS].concat())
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
            let (route, days) = (set.dating.route(&path(&set.id)), set.dating.describe());
            let person = node.update_if_unchanged(&route, &node.get(&path(&set.id))?, &set)?;
            let today = if days.is_empty() { "" } else { ". Today" };
            node.print(
                &person,
                &format!(
                    "Changed {}{days}{today}: {}.",
                    set.id,
                    describe_person(&person)
                ),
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
                    describe_person(&person),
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
            node.print_table(&people.into(), &TABLE_FIELDS)
        }
        Command::Groups { add, delete } => {
            for (method, groups) in [(Method::PUT, add), (Method::DELETE, delete)] {
                for group in groups {
                    node.call(
                        method.clone(),
                        &format!("groups/{}", path_segment(group.as_str())),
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
            node.print_table(receipts, &RECEIPT_FIELDS)
        }
    }
}

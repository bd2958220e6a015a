//! `menshen attendance`: the report, and corrections.

use std::path::PathBuf;

use http::Method;
use jiff::civil::Date;
use serde::Serialize;
use serde_json::{Value, json};

use super::admin_client::{AdminClient, Target, query};
use super::files::sheet_format;
use super::output::warn;
use super::people::path;
use super::setting::describe;
use crate::store::{GroupId, PersonId};

const DAYS: [&str; 10] = [
    "id",
    "name",
    "date",
    "status",
    "first_in",
    "last_out",
    "late_minutes",
    "early_minutes",
    "worked_minutes",
    "correction",
];
const TOTALS: [&str; 10] = [
    "id",
    "name",
    "days_due",
    "days_present",
    "days_absent",
    "days_excused",
    "days_missing_punch",
    "days_late",
    "days_early",
    "worked_minutes",
];
const CORRECTIONS: [&str; 7] = [
    "date", "first_in", "last_out", "excused", "note", "by", "made_at",
];

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    scope: Scope,
    /// Save the report as this new .xlsx or .csv file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args, Serialize)]
struct Scope {
    /// Such as 2026-12 [default: this month]
    #[arg(long, conflicts_with_all = ["from", "to"])]
    month: Option<String>,
    /// The first day
    #[arg(long, value_name = "DATE", value_parser = crate::dates::day)]
    from: Option<Date>,
    /// The last day [default: today]
    #[arg(long, value_name = "DATE", requires = "from", value_parser = crate::dates::day)]
    to: Option<Date>,
    /// Only this person
    #[arg(long, value_name = "ID")]
    person: Option<PersonId>,
    /// Only this group
    #[arg(long, value_name = "ID")]
    group: Option<GroupId>,
    /// A row for each person, and not for each day
    #[arg(long)]
    totals: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Correct a person's day, in place of any earlier correction of it
    Correct(Correct),
    /// List every correction of a person's attendance
    Corrections { id: PersonId },
}

#[derive(clap::Args, Serialize)]
struct Correct {
    #[serde(skip)]
    id: PersonId,
    /// The day on which the shift starts
    #[arg(value_parser = crate::dates::day)]
    date: Date,
    /// When they came, such as 08:55
    #[arg(long = "in", value_name = "TIME")]
    first_in: Option<String>,
    /// When they left; on a night shift, 06:00 is the next morning
    #[arg(long = "out", value_name = "TIME")]
    last_out: Option<String>,
    /// They were away with leave
    #[arg(long)]
    excused: bool,
    /// Why
    #[arg(long)]
    note: String,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (node, mut scope) = (AdminClient::new(&args.target)?, json!(args.scope));
    match (args.command, args.out) {
        (Some(Command::Correct(correct)), _) => {
            let route = format!("{}/corrections", path(&correct.id));
            let (_, made) = node.send_json(Method::POST, &route, &correct)?;
            let what = describe(&made, &CORRECTIONS[..4]);
            node.print(
                &made,
                &format!(
                    "Corrected {}: {what}. It replaces any earlier correction of that day.",
                    correct.id
                ),
            )
        }
        (Some(Command::Corrections { id }), _) => {
            let all = node.get(&format!("{}/corrections", path(&id)))?;
            node.print_table(&all["corrections"], &CORRECTIONS)
        }
        (None, Some(file)) => {
            warn_of_pending(&node.get(&query("attendance", scope.clone()))?);
            scope["format"] = sheet_format(&file)?.into();
            let bytes = node.download(Method::GET, &query("attendance", scope), &file)?;
            node.print(
                &json!({ "bytes": bytes }),
                &format!("Saved the report as {file:?}."),
            )
        }
        (None, None) => {
            let (mut report, mut people) = (Value::Null, Vec::new());
            node.each_page(&query("attendance", scope), |mut page| {
                people.extend(
                    page["people"]
                        .as_array_mut()
                        .into_iter()
                        .flat_map(std::mem::take),
                );
                report = page;
            })?;
            people.sort_by(|a, b| a["id"].as_str().cmp(&b["id"].as_str()));
            warn_of_pending(&report);
            if node.json {
                report["people"] = people.into();
                return node.print(&report, "");
            }
            let rows = people
                .iter()
                .flat_map(|person| rows(person, args.scope.totals));
            node.print_table(
                &rows.collect(),
                if args.scope.totals { &TOTALS } else { &DAYS },
            )
        }
    }
}

fn warn_of_pending(report: &Value) {
    if let Some(count @ 1..) = report["pending"].as_u64() {
        warn(&format!(
            "{count} captures still wait for their match, and are not in this report"
        ));
    }
}

fn rows(person: &Value, totals: bool) -> Vec<Value> {
    let mut rows = match person["days"].as_array() {
        Some(days) if !totals => days.clone(),
        _ => vec![person["totals"].clone()],
    };
    for row in &mut rows {
        (row["id"], row["name"]) = (person["id"].clone(), person["name"].clone());
        for end in ["first_in", "last_out"] {
            row[end] = json!(row[end].as_str().and_then(|time| time.get(11..16)));
        }
    }
    rows
}

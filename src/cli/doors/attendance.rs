//! `menshen attendance`: the report, corrections, and closing a month.

use std::path::PathBuf;

use http::Method;
use jiff::civil::Date;
use menshen_access::{CampusId, GroupId, Month, PersonId};
use serde::Serialize;
use serde_json::{Value, json};

use super::people::path;
use super::setting_flags::describe;
use crate::cli::admin_client::{AdminArgs, AdminClient, query};
use crate::cli::output::cell;

const DAY_COLUMNS: [&str; 14] = [
    "id",
    "name",
    "date",
    "status",
    "first_in",
    "last_out",
    "late_minutes",
    "early_minutes",
    "worked_minutes",
    "due",
    "on_site",
    "overtime",
    "leave",
    "correction",
];
const TOTAL_COLUMNS: [&str; 17] = [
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
    "days_unknown",
    "days_to_check",
    "due",
    "overtime",
    "leave",
    "adjusted",
    "remark",
];
const CORRECTION_COLUMNS: [&str; 8] = [
    "date",
    "first_in",
    "last_out",
    "excused",
    "note",
    "by",
    "made_at",
    "throughout",
];

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    scope: ReportFilter,
    /// Show one row per person instead of one per day
    #[arg(long)]
    totals: bool,
    /// Save the report to this new .xlsx or .csv file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    target: AdminArgs,
}

#[derive(clap::Args, Serialize)]
pub struct ReportFilter {
    /// The month, such as 2026-12 [default: this month]
    #[arg(long, conflicts_with_all = ["from", "to"])]
    month: Option<String>,
    /// The first day
    #[arg(long, value_name = "DATE", value_parser = menshen_text::dates::day)]
    from: Option<Date>,
    /// The last day [default: today, or the end of the month of a later --from]
    #[arg(long, value_name = "DATE", requires = "from", value_parser = menshen_text::dates::day)]
    to: Option<Date>,
    /// Only this person
    #[arg(long, value_name = "ID")]
    person: Option<PersonId>,
    /// Only this group
    #[arg(long, value_name = "ID")]
    group: Option<GroupId>,
    /// Only this campus
    #[arg(long, value_name = "ID")]
    campus: Option<CampusId>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Correct a person's day; with only --note, undo that day's corrections
    Correct(Correct),
    /// List a person's attendance corrections
    Corrections {
        /// The person's id
        id: PersonId,
    },
    /// Close a month for payroll; later changes become adjustments in the next month
    Close {
        /// The month, such as 2026-12
        month: Month,
        /// Close it even if it is not over or punches may still arrive
        #[arg(long)]
        force: bool,
    },
    /// Reopen a closed month
    Reopen {
        /// The month, such as 2026-12
        month: Month,
        /// The reason, for the audit log
        #[arg(long)]
        note: String,
    },
    /// List the closed months
    Months,
}

#[derive(clap::Args, Serialize)]
struct Correct {
    /// The person's id
    #[serde(skip)]
    id: PersonId,
    /// The day on which the shift starts
    #[arg(value_parser = menshen_text::dates::day)]
    date: Date,
    /// The arrival time, such as 08:55, or `none` to restore the punch
    #[arg(long = "in", value_name = "TIME")]
    first_in: Option<String>,
    /// The departure time, or `none`; on a night shift, 06:00 is the next morning
    #[arg(long = "out", value_name = "TIME")]
    last_out: Option<String>,
    /// Excuse the time not worked
    #[arg(long, value_name = "true|false", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    excused: Option<bool>,
    /// Ignore the punches between the first entry and the last exit
    #[arg(long, value_name = "true|false", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    throughout: Option<bool>,
    /// The reason for the correction
    #[arg(long)]
    note: String,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (node, mut scope) = (AdminClient::new(&args.target)?, json!(args.scope));
    scope["totals"] = args.totals.into();
    match (args.command, args.out) {
        (Some(Command::Correct(correct)), _) => {
            let route = format!("{}/corrections", path(&correct.id));
            let (_, made) = node.send_json(Method::POST, &route, &correct)?;
            let what = describe(&made, &CORRECTION_COLUMNS[..4]);
            node.print(
                &made,
                &format!(
                    "Corrected {}: {what}.\nThe day is now {}.",
                    correct.id,
                    cell(&made["becomes"])
                ),
            )
        }
        (Some(Command::Corrections { id }), _) => {
            let all = node.get(&format!("{}/corrections", path(&id)))?;
            node.print_table(&all["corrections"], &CORRECTION_COLUMNS)
        }
        (Some(Command::Close { month, force }), _) => {
            let (_, closed) = node.send_json(
                Method::POST,
                &format!("months/{month}/close"),
                &json!({ "force": force }),
            )?;
            node.print(&closed, &format!("Closed {month}."))
        }
        (Some(Command::Reopen { month, note }), _) => {
            node.send_json(
                Method::POST,
                &format!("months/{month}/reopen"),
                &json!({ "note": note }),
            )?;
            node.print(
                &json!({ "month": month }),
                &format!("{month} is open again."),
            )
        }
        (Some(Command::Months), _) => node.print_table(
            &node.get("months")?["months"],
            &["month", "closed_at", "closed_by", "unknown"],
        ),
        (None, Some(file)) => {
            // Called only to print the report's notices.
            node.get(&query("attendance", scope.clone()))?;
            node.save_sheet("attendance", scope, &file, "the report")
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
                if report.is_null() {
                    report = page;
                }
            })?;
            people.sort_by(|a, b| a["id"].as_str().cmp(&b["id"].as_str()));
            if node.json {
                (report["people"], report["next"]) = (people.into(), Value::Null);
                return node.print(&report, "");
            }
            let rows = people.iter().flat_map(|person| rows(person, args.totals));
            node.print_table(
                &rows.collect(),
                if args.totals {
                    &TOTAL_COLUMNS
                } else {
                    &DAY_COLUMNS
                },
            )
        }
    }
}

/// An exported file has a column per figure. Here some are combined to fit a terminal.
fn rows(person: &Value, totals: bool) -> Vec<Value> {
    let list = |name: &str| person[name].as_array().into_iter().flatten().cloned();
    let mut rows = match totals {
        true => vec![person["totals"].clone()],
        false => list("adjustments").chain(list("days")).collect(),
    };
    for row in &mut rows {
        for name in ["id", "name", "remark"] {
            row[name] = person[name].clone();
        }
        for end in ["first_in", "last_out"] {
            let clock = |time: &str| {
                let date = time.get(..10).filter(|date| row["date"] != *date);
                Some(format!(
                    "{}{}",
                    time.get(11..16)?,
                    date.map_or(String::new(), |it| format!(" on {}", &it[5..]))
                ))
            };
            row[end] = json!(row[end].as_str().and_then(clock));
        }
        if let Some(doubt) = row["doubt"].as_str() {
            row["status"] = format!("unknown ({doubt})").into();
        } else if let Some(check) = row["check"].as_str() {
            row["status"] = format!("present (check: {check})").into();
        } else if !totals && row["status"].is_null() {
            (row["status"], row["correction"]) = (
                "adjustment".into(),
                format!("was {}, is {}", cell(&row["was"]), cell(&row["is"])).into(),
            );
        }
        let kinds = [
            ("", "overtime_minutes"),
            (" rest day", "rest_day_overtime_minutes"),
            (" holiday", "holiday_overtime_minutes"),
        ];
        let overtime = kinds
            .iter()
            .filter(|(_, name)| row[name] != 0)
            .map(|(kind, name)| format!("{}{kind}", row[name]));
        let leave = row["leave"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(kind, it)| format!("{kind} {}", it["days"].as_f64().unwrap_or(0.0)));
        (row["overtime"], row["leave"]) = (overtime.collect(), leave.collect());
        (row["due"], row["on_site"]) = (row["due_minutes"].clone(), row["on_site_minutes"].clone());
        row["adjusted"] = person["adjusted"]["worked_minutes"].clone();
    }
    rows
}

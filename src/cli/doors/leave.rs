//! `menshen leave`.

use http::Method;
use jiff::civil::Date;
use menshen_access::PersonId;
use menshen_attendance::Half;
use serde::Serialize;
use serde_json::json;

use super::attendance::ReportFilter;
use super::import::Import;
use super::people::path;
use crate::cli::admin_client::{AdminArgs, AdminClient, query};

const FIELDS: [&str; 8] = [
    "id",
    "name",
    "type",
    "from",
    "to",
    "starts_midday",
    "ends_midday",
    "note",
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
    /// Record past or future leave
    Add(Add),
    /// Cancel all of a person's leave in a range of days
    Cancel(Days),
    /// List leave, by default from the start of this month onward
    List(ReportFilter),
    /// Import leave from a CSV or xlsx file with the columns id, type, from and to
    Import(Import),
}

#[derive(clap::Args, Serialize)]
struct Days {
    /// The person's id
    #[serde(skip)]
    id: PersonId,
    /// The first day
    #[arg(value_parser = menshen_text::dates::day)]
    from: Date,
    /// The last day [default: the first day]
    #[arg(value_parser = menshen_text::dates::day)]
    to: Option<Date>,
}

#[derive(clap::Args, Serialize)]
struct Add {
    #[command(flatten)]
    #[serde(flatten)]
    days: Days,
    /// The type of leave: any word, such as annual or sick
    #[arg(long = "type", value_name = "TYPE")]
    #[serde(rename = "type")]
    kind: String,
    /// Only this half of each day
    #[arg(long, value_enum)]
    half: Option<Half>,
    /// The leave starts with the second half of the first day
    #[arg(long)]
    starts_midday: bool,
    /// The leave ends with the first half of the last day
    #[arg(long)]
    ends_midday: bool,
    /// The reason for the leave
    #[arg(long)]
    note: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let node = AdminClient::new(&args.target)?;
    let route = |days: &Days| format!("{}/leave", path(&days.id));
    match args.command {
        Command::Add(add) => {
            let (_, made) = node.send_json(Method::POST, &route(&add.days), &add)?;
            node.print_table(&made["leave"], &FIELDS[2..])
        }
        Command::Cancel(days) => {
            node.call(Method::DELETE, &query(&route(&days), json!(days)), &[])?;
            node.print(
                &json!({ "id": days.id }),
                &format!("{} has no leave on those days now.", days.id),
            )
        }
        Command::List(scope) => node.print_table(
            &node.get_all(&query("leave", json!(scope)), "leave")?.into(),
            &FIELDS,
        ),
        Command::Import(import) => import.send(&node, "leave", false, None),
    }
}

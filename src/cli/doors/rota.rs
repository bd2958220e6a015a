//! `menshen rota`.

use http::Method;
use jiff::civil::Date;
use menshen_access::{Month, PersonId};
use serde::Serialize;
use serde_json::{Value, json};

use super::attendance::ReportFilter;
use super::import::Import;
use super::people::path;
use crate::cli::admin_client::{AdminArgs, AdminClient, query};

const FIELDS: [&str; 7] = ["id", "name", "date", "kind", "shift", "hours", "assigned"];

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: AdminArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List everyone's working hours by day
    List(ReportFilter),
    /// Override a person's hours on some days
    Set(Set),
    /// Swap a day with a colleague or with another day
    Swap(Swap),
    /// Import a rota from a CSV or xlsx file with the columns id, date and shift, or one column per
    /// day
    Import {
        #[command(flatten)]
        import: Import,
        /// The month, such as 2027-01, if the columns are days of the month
        #[arg(long)]
        month: Option<Month>,
        /// Import even if it alters past days; otherwise those are only previewed
        #[arg(long)]
        confirm: bool,
    },
}

#[derive(clap::Args, Serialize)]
struct Set {
    /// The person's id
    #[serde(skip)]
    id: PersonId,
    /// The first day
    #[arg(value_name = "DATE", value_parser = menshen_text::dates::day)]
    from: Date,
    /// A shift's id, hours such as 07:00-15:00, `off`, or `usual` to remove the override
    work: String,
    /// The last day [default: the first day]
    #[arg(long, value_name = "DATE", value_parser = menshen_text::dates::day)]
    to: Option<Date>,
    /// Apply the change even if it alters past days; otherwise those are only previewed
    #[arg(long)]
    confirm: bool,
}

#[derive(clap::Args, Serialize)]
struct Swap {
    /// The person's id
    #[serde(skip)]
    id: PersonId,
    /// The day to swap
    #[arg(value_parser = menshen_text::dates::day)]
    date: Date,
    /// The colleague to exchange hours with on that day, and on the --for day if given
    #[arg(long, value_name = "ID")]
    with: Option<PersonId>,
    /// The other day; without --with, the person's own hours on the two days are exchanged
    #[arg(long = "for", value_name = "DATE", value_parser = menshen_text::dates::day)]
    #[serde(rename = "for")]
    other_date: Option<Date>,
    /// Apply the change even if it alters past days; otherwise those are only previewed
    #[arg(long)]
    confirm: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let node = AdminClient::new(&args.target)?;
    let list = |scope: Value| node.get_all(&query("rota", scope), "days");
    let days = match args.command {
        Command::Import {
            import,
            month,
            confirm,
        } => return import.send(&node, "rota", confirm, month),
        Command::List(scope) => list(json!(scope))?,
        Command::Set(set) => {
            node.send_json(Method::POST, &format!("{}/rota", path(&set.id)), &set)?;
            let month_later = set.from.saturating_add(jiff::Span::new().days(30));
            list(
                json!({ "person": set.id, "from": set.from, "to": set.to.unwrap_or(set.from).min(month_later) }),
            )?
        }
        Command::Swap(swap) => {
            node.send_json(Method::POST, &format!("{}/swap", path(&swap.id)), &swap)?;
            let mut days = Vec::new();
            for person in [&swap.id].into_iter().chain(&swap.with) {
                for date in [swap.date].into_iter().chain(swap.other_date) {
                    days.extend(list(json!({ "person": person, "from": date, "to": date }))?);
                }
            }
            days
        }
    };
    node.print_table(&days.into(), &FIELDS)
}

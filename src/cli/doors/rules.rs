//! `menshen schedules`, `calendars` and `shifts`: set, list and delete.

use http::Method;
use menshen_access::{Holiday, Hours, RuleId, Workday};
use serde::Serialize;
use serde_json::{Value, json};

use super::effective_dates::EffectiveDates;
use super::import::Import;
use super::setting_flags::{List, OrNone, describe};
use crate::cli::admin_client::{AdminArgs, AdminClient};
use crate::cli::doors::records_client::path_segment;

pub trait Settings: clap::Args + Serialize {
    const FIELDS: &[&str];
    /// The subcommands that only this kind of rule has.
    type More: clap::Subcommand;

    fn effective_dates(&self) -> Option<&EffectiveDates> {
        None
    }

    fn run_extra_command(node: &AdminClient, more: Self::More) -> anyhow::Result<()>;

    fn describe(rule: &Value) -> String {
        describe(rule, &Self::FIELDS[1..])
    }
}

#[derive(clap::Args)]
pub struct Args<S: Settings> {
    #[command(subcommand)]
    command: Command<S>,
    #[command(flatten)]
    target: AdminArgs,
}

#[derive(clap::Subcommand)]
enum Command<S: Settings> {
    /// Create or change an entry; omitted settings keep their values
    Set {
        /// The entry's id
        id: RuleId,
        #[command(flatten)]
        settings: S,
    },
    /// List all entries
    List,
    /// Delete an entry that is not in use
    Delete {
        /// The entry's id
        id: RuleId,
    },
    #[command(flatten)]
    More(S::More),
}

#[derive(clap::Args, Serialize)]
pub struct ScheduleSettings {
    /// Opening hours, such as "mon-fri 08:00-19:00" or "sat,sun 22:00-06:00"; may be repeated
    #[arg(long, value_name = "DAYS TIMES")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hours: Vec<Hours>,
    /// The holiday calendar, or `none`; by default the calendar named `default`
    #[arg(long, value_name = "ID")]
    #[serde(skip_serializing_if = "Option::is_none")]
    calendar: Option<OrNone<RuleId>>,
}

#[derive(clap::Args, Serialize)]
pub struct CalendarSettings {
    /// All holidays from today on, such as 2027-01-01,2027-02-05..2027-02-12
    #[arg(long, value_name = "DATE,…")]
    #[serde(skip_serializing_if = "Option::is_none")]
    holidays: Option<List<Holiday>>,
    /// All make-up workdays; each has Monday's hours unless written like 2027-02-20=fri
    #[arg(long, value_name = "DATE,…")]
    #[serde(skip_serializing_if = "Option::is_none")]
    workdays: Option<List<Workday>>,
    #[command(flatten)]
    #[serde(skip)]
    dating: EffectiveDates,
}

#[derive(clap::Subcommand)]
pub enum NoExtraCommands {}

#[derive(clap::Subcommand)]
pub enum CalendarCommand {
    /// Add holidays and make-up workdays from a CSV, xlsx or iCalendar file
    Import {
        /// The calendar's id
        id: RuleId,
        #[command(flatten)]
        import: Import,
        /// Import even if it alters past days; otherwise those are only previewed
        #[arg(long)]
        confirm: bool,
    },
}

impl Settings for ScheduleSettings {
    const FIELDS: &[&str] = &["id", "hours", "calendar"];
    type More = NoExtraCommands;

    fn run_extra_command(_: &AdminClient, more: NoExtraCommands) -> anyhow::Result<()> {
        match more {}
    }
}

impl Settings for CalendarSettings {
    const FIELDS: &[&str] = &["id", "holidays", "workdays"];
    type More = CalendarCommand;

    fn effective_dates(&self) -> Option<&EffectiveDates> {
        Some(&self.dating)
    }

    fn run_extra_command(node: &AdminClient, more: CalendarCommand) -> anyhow::Result<()> {
        let CalendarCommand::Import {
            id,
            import,
            confirm,
        } = more;
        import.send(
            node,
            &format!("calendars/{}/import", path_segment(id.as_str())),
            confirm,
            None,
        )
    }
}

pub fn run<S: Settings>(route: &str, args: Args<S>) -> anyhow::Result<()> {
    let (node, kind) = (AdminClient::new(&args.target)?, route.trim_end_matches('s'));
    let path = |id: &RuleId| format!("{route}/{}", path_segment(id.as_str()));
    match args.command {
        Command::Set { id, settings } => {
            let undated = EffectiveDates::default();
            let dating = settings.effective_dates().unwrap_or(&undated);
            let (status, rule) =
                node.send_json(Method::PUT, &dating.route(&path(&id)), &settings)?;
            let done = if status == 201 { "Created" } else { "Changed" };
            node.print(
                &rule,
                &format!(
                    "{done} {kind} {id}{}: {}.",
                    dating.describe(),
                    S::describe(&rule)
                ),
            )
        }
        Command::More(more) => S::run_extra_command(&node, more),
        Command::List => node.print_table(&node.get(route)?[route], S::FIELDS),
        Command::Delete { id } => {
            node.call(Method::DELETE, &path(&id), &[])?;
            node.print(&json!({ "id": id }), &format!("Deleted {kind} {id}."))
        }
    }
}

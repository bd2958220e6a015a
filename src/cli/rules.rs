//! `menshen schedules`, `calendars` and `shifts`: set, list and delete.

use http::Method;
use serde::Serialize;
use serde_json::json;

use super::admin_client::{AdminClient, Target, segment};
use super::setting::{List, OrNone, describe};
use crate::store::{GroupId, Holiday, Hours, RuleId, Workday};

pub trait Settings: clap::Args + Serialize {
    const FIELDS: &[&str];
}

#[derive(clap::Args)]
pub struct Args<S: Settings> {
    #[command(subcommand)]
    command: Command<S>,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Command<S: Settings> {
    /// Create one or change it; settings left out keep their values
    Set {
        id: RuleId,
        #[command(flatten)]
        settings: S,
    },
    /// List them
    List,
    /// Delete one that nothing uses
    Delete { id: RuleId },
}

#[derive(clap::Args, Serialize)]
pub struct ScheduleSettings {
    /// Such as "mon-fri 08:00-19:00", or "sat,sun 22:00-06:00" overnight; repeat it for more
    #[arg(long, value_name = "DAYS TIMES")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hours: Vec<Hours>,
    /// Whose holidays it keeps: "default" at first, or none
    #[arg(long, value_name = "ID")]
    #[serde(skip_serializing_if = "Option::is_none")]
    calendar: Option<OrNone<RuleId>>,
}

#[derive(clap::Args, Serialize)]
pub struct CalendarSettings {
    /// All its holidays, such as 2027-01-01,2027-02-05..2027-02-12
    #[arg(long, value_name = "DATE,…")]
    #[serde(skip_serializing_if = "Option::is_none")]
    holidays: Option<List<Holiday>>,
    /// All its make-up workdays; each has Monday's hours, or as in 2027-02-20=fri
    #[arg(long, value_name = "DATE,…")]
    #[serde(skip_serializing_if = "Option::is_none")]
    workdays: Option<List<Workday>>,
}

#[derive(clap::Args, Serialize)]
pub struct ShiftSettings {
    #[command(flatten)]
    #[serde(flatten)]
    schedule: ScheduleSettings,
    /// Whose shift it is; the shift called "default" is for everyone else
    #[arg(long, value_name = "ID,…")]
    #[serde(skip_serializing_if = "Option::is_none")]
    groups: Option<List<GroupId>>,
    /// Coming late or leaving early by no more than this is not counted; 0 at first
    #[arg(long, value_name = "MINUTES")]
    #[serde(skip_serializing_if = "Option::is_none")]
    grace_minutes: Option<u8>,
}

impl Settings for ScheduleSettings {
    const FIELDS: &[&str] = &["id", "hours", "calendar"];
}

impl Settings for CalendarSettings {
    const FIELDS: &[&str] = &["id", "holidays", "workdays"];
}

impl Settings for ShiftSettings {
    const FIELDS: &[&str] = &["id", "hours", "calendar", "groups", "grace_minutes"];
}

pub fn run<S: Settings>(route: &str, args: Args<S>) -> anyhow::Result<()> {
    let (node, kind) = (AdminClient::new(&args.target)?, route.trim_end_matches('s'));
    let path = |id: &RuleId| format!("{route}/{}", segment(id.as_str()));
    match args.command {
        Command::Set { id, settings } => {
            let (status, rule) = node.send_json(Method::PUT, &path(&id), &settings)?;
            let done = if status == 201 { "Created" } else { "Changed" };
            let settings = describe(&rule, &S::FIELDS[1..]);
            node.print(&rule, &format!("{done} {kind} {id}: {settings}."))
        }
        Command::List => node.print_table(&node.get(route)?[route], S::FIELDS),
        Command::Delete { id } => {
            node.call(Method::DELETE, &path(&id), &[])?;
            node.print(&json!({ "id": id }), &format!("Deleted {kind} {id}."))
        }
    }
}

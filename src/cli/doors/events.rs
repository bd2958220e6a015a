//! `menshen events`: search or export events by person, gate and time.

use menshen_access::{Decision, GateId, PersonId, ZoneId};
use serde::Serialize;
use serde_json::json;

use crate::cli::admin_client::{AdminArgs, AdminClient, query};

const COLUMNS: [&str; 8] = [
    "captured_at",
    "gate",
    "direction",
    "purpose",
    "credential",
    "decision",
    "reason",
    "person",
];

#[derive(clap::Args, Serialize)]
pub struct Args {
    /// Only this person
    #[arg(long, value_name = "ID")]
    person: Option<PersonId>,
    /// Only this gate
    #[arg(long, value_name = "ID")]
    gate: Option<GateId>,
    /// Only this zone
    #[arg(long, value_name = "ID")]
    zone: Option<ZoneId>,
    /// Only this decision: allow, deny, retry, fallback or pending
    #[arg(long)]
    decision: Option<Decision>,
    /// Only this type: decision, or a door's event or a gate's fault such as door_forced
    #[arg(long)]
    r#type: Option<String>,
    /// Only this minute, in local time: 8:41 (today) or 2026-12-25T08:41
    #[arg(long, value_name = "TIME", conflicts_with_all = ["since", "until"])]
    at: Option<String>,
    /// The start: a time as for --at, a duration ago (90m, 7d) or a date
    /// [default: a day before --until]
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// The end, in the same forms [default: now]
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Save the events as a .csv or .xlsx file
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    out: Option<std::path::PathBuf>,
    #[command(flatten)]
    #[serde(skip)]
    target: AdminArgs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let node = AdminClient::new(&args.target)?;
    if let Some(file) = &args.out {
        return node.save_sheet("events/export", json!(args), file, "the events");
    }
    let mut events = node.get_all(&query("events/search", json!(args)), "events")?;
    for event in events
        .iter_mut()
        .filter(|it| !node.json && it["type"] != "decision")
    {
        event["decision"].take();
    }
    node.print_table(&events.into(), &COLUMNS)
}

//! `menshen zones`: set, list and delete.

use std::collections::BTreeMap;

use http::Method;
use menshen_access::{
    CampusId, FalseAcceptTarget, GroupId, KeepDays, Liveness, LivenessCut, PassbackMinutes,
    Retries, RuleId, SecondLook, ZoneId,
};
use serde::Serialize;
use serde_json::json;

use super::setting_flags::{List, OrNone, describe};
use crate::cli::admin_client::{AdminArgs, AdminClient, query};
use crate::cli::doors::records_client::path_segment;

const TABLE_FIELDS: [&str; 7] = [
    "id",
    "campus",
    "groups",
    "schedule",
    "anti_passback_minutes",
    "card_and_face",
    "liveness",
];
const OTHER_FIELDS: [&str; 14] = [
    "card_and_pin",
    "screen_name",
    "show_faces",
    "group_schedules",
    "false_accept_target",
    "second_look",
    "liveness_cut",
    "retries",
    "peak_liveness",
    "peak_false_accept_target",
    "keep_attempts_days",
    "max_stale_seconds",
    "when_stale",
    "pass_first",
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
    /// Create or change a zone; omitted settings keep their values
    Set {
        /// The zone's id
        id: ZoneId,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the zones; --json shows every setting
    List,
    /// Delete a zone that has no gates
    Delete {
        /// The zone's id
        id: ZoneId,
    },
}

#[derive(clap::Args, Serialize)]
struct Settings {
    /// How long an edge or a gate's offline copy may go without syncing; 72 hours by default
    #[arg(long, value_name = "SECONDS")]
    #[serde(skip_serializing_if = "Option::is_none")]
    max_stale_seconds: Option<std::num::NonZeroU32>,
    /// What happens after that time: refuse, exit_only (the default) or carry_on
    #[arg(long, value_name = "RULE")]
    #[serde(skip_serializing_if = "Option::is_none")]
    when_stale: Option<menshen_access::WhenStale>,
    /// Let gates admit from their offline copy first, and report to the node afterwards
    #[arg(long, value_name = "true|false", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pass_first: Option<bool>,
    /// The campus whose people are searched; by default the campus named `default`
    #[arg(long, value_name = "ID")]
    #[serde(skip_serializing_if = "Option::is_none")]
    campus: Option<CampusId>,
    /// The groups that are admitted, or "" (the default) for everyone
    #[arg(long, value_name = "ID,…")]
    #[serde(skip_serializing_if = "Option::is_none")]
    groups: Option<List<GroupId>>,
    /// The schedule during which they are admitted; `always` by default
    #[arg(long, value_name = "ID")]
    #[serde(skip_serializing_if = "Option::is_none")]
    schedule: Option<RuleId>,
    /// Schedules that override it for particular groups, or "" (the default) for none
    #[arg(long, value_name = "GROUP=SCHEDULE,…", value_parser = parse_group_schedules)]
    #[serde(skip_serializing_if = "Option::is_none")]
    group_schedules: Option<BTreeMap<GroupId, RuleId>>,
    /// Refuse re-entry without an exit for this long; 0 (the default) turns it off
    #[arg(long, value_name = "MINUTES", value_parser = parse_count::<PassbackMinutes>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    anti_passback_minutes: Option<PassbackMinutes>,
    /// Require both a card or QR code and its holder's face
    #[arg(long, value_name = "true|false", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[serde(skip_serializing_if = "Option::is_none")]
    card_and_face: Option<bool>,
    /// To enter, require a card or QR code and its holder's PIN
    #[arg(long, value_name = "true|false", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[serde(skip_serializing_if = "Option::is_none")]
    card_and_pin: Option<bool>,
    /// How much of an admitted person's name a gate's screen shows: hidden, initials (the default)
    /// or full
    #[arg(long, value_name = "HOW")]
    #[serde(skip_serializing_if = "Option::is_none")]
    screen_name: Option<menshen_access::ScreenName>,
    /// Show guards and operators the enrolled face beside each decision
    #[arg(long, value_name = "true|false", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[serde(skip_serializing_if = "Option::is_none")]
    show_faces: Option<bool>,
    /// How strictly to check for prints and screens: off, balanced (the default), strict or
    /// challenge
    #[arg(long, value_name = "TIER")]
    #[serde(skip_serializing_if = "Option::is_none")]
    liveness: Option<Liveness>,
    /// The liveness score that a face must reach; 0.5 by default
    #[arg(long, value_name = "FRACTION", value_parser = parse_fraction::<LivenessCut>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    liveness_cut: Option<LivenessCut>,
    /// The acceptable share of strangers' attempts that are admitted; 0.0001 by default
    #[arg(long, value_name = "FRACTION", value_parser = parse_fraction::<FalseAcceptTarget>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    false_accept_target: Option<FalseAcceptTarget>,
    /// Which faces get a slower second check: never, doubtful (the default), attendance or always
    #[arg(long, value_name = "WHEN")]
    #[serde(skip_serializing_if = "Option::is_none")]
    second_look: Option<SecondLook>,
    /// The number of retries in a row before the decision is fallback; 3 by default
    #[arg(long, value_name = "COUNT", value_parser = parse_count::<Retries>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    retries: Option<Retries>,
    /// The lowest liveness tier that the peak profile may use, or `none` (the default) for no
    /// change
    #[arg(long, value_name = "TIER")]
    #[serde(skip_serializing_if = "Option::is_none")]
    peak_liveness: Option<OrNone<Liveness>>,
    /// The highest false-accept target that the peak profile may use, or `none` (the default) for
    /// no change
    #[arg(long, value_name = "FRACTION", value_parser = target_or_none)]
    #[serde(skip_serializing_if = "Option::is_none")]
    peak_false_accept_target: Option<OrNone<FalseAcceptTarget>>,
    /// How long to retain the frames of doubtful and failed attempts; 0 by default
    #[arg(long, value_name = "DAYS", value_parser = parse_count::<KeepDays>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    keep_attempts_days: Option<KeepDays>,
}

fn parse_group_schedules(text: &str) -> anyhow::Result<BTreeMap<GroupId, RuleId>> {
    let pair = |pair: &str| match pair.rsplit_once('=') {
        Some((group, schedule)) => Ok((group.trim().parse()?, schedule.trim().parse()?)),
        None => anyhow::bail!("write each like guards=always"),
    };
    text.split_terminator(',').map(pair).collect()
}

fn parse_fraction<T: TryFrom<f64, Error = String>>(text: &str) -> Result<T, String> {
    let number: f64 = text.parse().map_err(|_| "write a fraction, like 0.05")?;
    number.try_into()
}

fn parse_count<T: TryFrom<i64, Error = String>>(text: &str) -> Result<T, String> {
    let number: i64 = text.parse().map_err(|_| "write a whole number")?;
    number.try_into()
}

fn target_or_none(text: &str) -> Result<OrNone<FalseAcceptTarget>, String> {
    OrNone::parse(text, parse_fraction)
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let node = AdminClient::new(&args.target)?;
    match args.command {
        Command::Set { id, settings } => {
            let path = format!("zones/{}", path_segment(id.as_str()));
            let (status, zone) = node.call(Method::PUT, &path, &serde_json::to_vec(&settings)?)?;
            let done = if status == 201 { "Created" } else { "Changed" };
            warn_of_empty_groups(&node, &zone);
            if settings.max_stale_seconds.is_some_and(|it| it.get() < 10) {
                crate::cli::output::warn(
                    "a copy is confirmed every few seconds, so under 10 it will often be stale",
                );
            }
            let settings = describe(&zone, &[&TABLE_FIELDS[1..], &OTHER_FIELDS].concat());
            node.print(&zone, &format!("{done} zone {id}: {settings}."))
        }
        Command::List => node.print_table(&node.get("zones")?["zones"], &TABLE_FIELDS),
        Command::Delete { id } => {
            node.call(
                Method::DELETE,
                &format!("zones/{}", path_segment(id.as_str())),
                &[],
            )?;
            node.print(&json!({ "id": id }), &format!("Deleted zone {id}."))
        }
    }
}

/// A mistyped group locks its people out.
fn warn_of_empty_groups(node: &AdminClient, zone: &serde_json::Value) {
    let named = zone["groups"].as_array().into_iter().flatten().take(16);
    for group in named {
        let found = node.get(&query("people", json!({ "group": group, "limit": 1 })));
        if found.is_ok_and(|page| page["people"] == json!([]) && page["next"].is_null()) {
            crate::cli::output::warn(&format!(
                "nobody is in the group {group}; `menshen people groups` lists them"
            ));
        }
    }
}

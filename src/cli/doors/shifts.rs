//! The settings of `menshen shifts`.

use jiff::civil::Date;
use menshen_access::{Break, GroupId, Rota, RuleId, Shift, ShiftHours};
use serde::Serialize;
use serde_json::{Value, json};

use super::effective_dates::EffectiveDates;
use super::rules::Settings;
use super::setting_flags::{List, OrNone, describe};
use crate::cli::admin_client::AdminClient;
use crate::cli::doors::records_client::path_segment;

const OPTIONAL: [&str; 8] = [
    "default",
    "breaks",
    "daily_minutes",
    "core",
    "rota",
    "rota_start",
    "works_holidays",
    "overtime_after_minutes",
];

#[derive(clap::Args, Serialize)]
pub struct ShiftSettings {
    /// Working hours, such as "mon-fri 09:00-18:00", "22:00-06:00" or "08:00-12:00, 13:30-17:30";
    /// may be repeated
    #[arg(long, value_name = "DAYS TIMES")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hours: Vec<ShiftHours>,
    /// The holiday calendar, or `none`; by default the calendar named `default`
    #[arg(long, value_name = "ID")]
    #[serde(skip_serializing_if = "Option::is_none")]
    calendar: Option<OrNone<RuleId>>,
    /// The groups that work this shift
    #[arg(long, value_name = "ID,…")]
    #[serde(skip_serializing_if = "Option::is_none")]
    groups: Option<List<GroupId>>,
    /// Use this shift for everyone who has no other, instead of the shift named `default`
    #[arg(long, value_name = "true|false", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[serde(skip_serializing_if = "Option::is_none")]
    default: Option<bool>,
    /// Ignore arriving late or leaving early by up to this many minutes; 0 by default
    #[arg(long, value_name = "MINUTES")]
    #[serde(skip_serializing_if = "Option::is_none")]
    grace_minutes: Option<u8>,
    /// Ignore overtime of up to this many minutes; 0 by default
    #[arg(long, value_name = "MINUTES")]
    #[serde(skip_serializing_if = "Option::is_none")]
    overtime_after_minutes: Option<u16>,
    /// A break, such as 12:00-13:00, "15:00-15:15 paid" or "30m after 6h", or `none`; may be
    /// repeated
    #[arg(long = "break", value_name = "BREAK", alias = "breaks")]
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "without_none")]
    breaks: Vec<OrNone<Break>>,
    /// Make the hours flexible, with this many minutes due each workday, or `none`
    #[arg(long, value_name = "MINUTES")]
    #[serde(skip_serializing_if = "Option::is_none")]
    daily_minutes: Option<OrNone<u16>>,
    /// The core hours of a flexible shift, such as 10:00-16:00, or `none`
    #[arg(long, value_name = "DAYS TIMES")]
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "without_none")]
    core: Vec<OrNone<ShiftHours>>,
    /// A cycle instead of a week: "4 on, 4 off" with --hours,
    /// "2x 07:00-19:00, 2x 19:00-07:00, 4 off", or `none`
    #[arg(long, value_name = "DAYS")]
    #[serde(skip_serializing_if = "Option::is_none")]
    rota: Option<OrNone<Rota>>,
    /// A date on which the --rota cycle starts
    #[arg(long, value_name = "DATE", value_parser = menshen_text::dates::day)]
    #[serde(skip_serializing_if = "Option::is_none")]
    rota_start: Option<Date>,
    /// Work is also due on holidays; by default true only with --rota
    #[arg(long, value_name = "true|false", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[serde(skip_serializing_if = "Option::is_none")]
    works_holidays: Option<bool>,
    #[command(flatten)]
    #[serde(skip)]
    dating: EffectiveDates,
}

fn without_none<S: serde::Serializer>(
    list: &[OrNone<impl Serialize>],
    to: S,
) -> Result<S::Ok, S::Error> {
    to.collect_seq(list.iter().map(|it| json!(it)).filter(|it| !it.is_null()))
}

#[derive(clap::Subcommand)]
pub enum ShiftCommand {
    /// List a shift's past, current and planned versions
    History {
        /// The shift's id
        id: RuleId,
    },
}

impl Settings for ShiftSettings {
    const FIELDS: &[&str] = &[
        "id",
        "hours",
        "calendar",
        "groups",
        "grace_minutes",
        "default",
        "breaks",
        "rota",
    ];
    type More = ShiftCommand;

    fn effective_dates(&self) -> Option<&EffectiveDates> {
        Some(&self.dating)
    }

    fn run_extra_command(
        node: &AdminClient,
        ShiftCommand::History { id }: ShiftCommand,
    ) -> anyhow::Result<()> {
        let history =
            node.get(&format!("shifts/{}/history", path_segment(id.as_str())))?["history"].take();
        let lines = history.as_array().into_iter().flatten().map(|it| {
            let from = it["from"]
                .as_str()
                .map_or("At first".to_owned(), |from| format!("From {from}"));
            format!(
                "{from}: {}.",
                if it["shift"].is_null() {
                    "deleted".to_owned()
                } else {
                    Self::describe(&it["shift"])
                }
            )
        });
        node.print(&history, &Vec::from_iter(lines).join("\n"))
    }

    fn describe(shift: &Value) -> String {
        let blank = json!(Shift::default());
        let set = OPTIONAL
            .iter()
            .filter(|name| shift[**name] != blank[**name]);
        describe(
            shift,
            &Vec::from_iter(Self::FIELDS[1..5].iter().chain(set).copied()),
        )
    }
}

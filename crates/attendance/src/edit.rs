//! Edits one person's planned days: leave, and hours that override their shift.

use std::ops::RangeInclusive;

use jiff::civil::Date;
use menshen_access::{Assignment, DayRecords, Leave, Names, RuleId, ShiftHours, format_ranges};
use menshen_text::{loose_key, normalize_name};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::amendment::MAX_NOTE_CHARS;
use crate::{add_days, each_day};

/// Parental leave can be three years.
const MAX_DAYS: i64 = 1100;
const MAX_TYPE_CHARS: usize = 64;
const DAYS_OFF: [&str; 7] = ["off", "dayoff", "rest", "restday", "休", "休息", "公休"];

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Half {
    #[serde(alias = "am", alias = "morning")]
    #[value(alias = "am", alias = "morning")]
    First,
    #[serde(alias = "pm", alias = "afternoon")]
    #[value(alias = "pm", alias = "afternoon")]
    Second,
}

#[derive(Debug, Clone, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LeaveOrder {
    /// Any word, such as annual or sick. Case is ignored.
    #[serde(rename = "type")]
    pub kind: String,
    pub from: Date,
    /// The last day. By default, `from`.
    pub to: Option<Date>,
    /// Only this half of each day.
    pub half: Option<Half>,
    /// The leave begins with the second half of `from`.
    #[serde(default)]
    pub starts_midday: bool,
    /// The leave ends with the first half of `to`.
    #[serde(default)]
    pub ends_midday: bool,
    pub note: Option<String>,
}

impl LeaveOrder {
    pub fn normalized_kind(&self) -> String {
        normalize_name(&self.kind)
            .trim_end_matches(['.', '。'])
            .to_lowercase()
    }
}

/// Consecutive half days of one type of leave.
#[derive(Debug, PartialEq, Serialize, ToSchema)]
pub struct LeaveSpan {
    #[serde(rename = "type")]
    kind: String,
    from: Date,
    to: Date,
    starts_midday: bool,
    ends_midday: bool,
    note: Option<String>,
}

#[derive(Debug, Clone)]
pub enum Edit {
    Leave(LeaveOrder),
    CancelLeave(RangeInclusive<Date>),
    /// `None` reverts to their shift.
    Assign(RangeInclusive<Date>, Option<Assignment>),
}

impl Edit {
    pub fn dates(&self) -> RangeInclusive<Date> {
        match self {
            Self::Leave(order) => order.from..=order.to.unwrap_or(order.from),
            Self::CancelLeave(dates) | Self::Assign(dates, _) => dates.clone(),
        }
    }

    pub fn check(&self) -> Result<(), String> {
        let (from, to) = self.dates().into_inner();
        if to < from {
            return Err(format!("it ends on {to}, before it begins on {from}"));
        } else if from.year() < 1970 || to.year() > 8000 || to >= add_days(from, MAX_DAYS) {
            return Err(format!("a range has at most {MAX_DAYS} days, from 1970 on"));
        }
        let Self::Leave(order) = self else {
            return Ok(());
        };
        if !(1..=MAX_TYPE_CHARS).contains(&order.normalized_kind().chars().count()) {
            Err(format!(
                "leave needs a type, such as annual, of up to {MAX_TYPE_CHARS} characters"
            ))
        } else if order
            .note
            .as_ref()
            .is_some_and(|it| it.chars().count() > MAX_NOTE_CHARS)
        {
            Err(format!("a note has at most {MAX_NOTE_CHARS} characters"))
        } else if (order.starts_midday || order.ends_midday) && order.half.is_some() {
            Err("give a half of each day, or ends at midday, and not both".to_owned())
        } else if order.starts_midday && order.ends_midday && from == to {
            Err("it ends at the midday at which it begins".to_owned())
        } else {
            Ok(())
        }
    }

    /// `records` must cover the edit's dates. After an error they may be partly changed.
    pub fn apply(&self, records: &mut DayRecords) -> Result<(), String> {
        self.check()?;
        let dates = self.dates();
        for date in each_day(&dates) {
            let record = records.entry(date).or_default();
            match self {
                Self::CancelLeave(_) => record.leave = [None, None],
                Self::Assign(_, assignment) => record.assignment = assignment.clone(),
                Self::Leave(order) => {
                    let kind = order.normalized_kind();
                    let skipped = [
                        order.half == Some(Half::Second)
                            || order.starts_midday && date == *dates.start(),
                        order.half == Some(Half::First)
                            || order.ends_midday && date == *dates.end(),
                    ];
                    for (half, _) in record
                        .leave
                        .iter_mut()
                        .zip(skipped)
                        .filter(|(_, is_skipped)| !is_skipped)
                    {
                        let own = half.get_or_insert_with(|| Leave {
                            kind: kind.clone(),
                            note: order.note.clone(),
                        });
                        if own.kind != kind {
                            return Err(format!(
                                "they have {:?} leave on {date}; cancel that first",
                                own.kind
                            ));
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

impl std::fmt::Display for Edit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (from, to) = self.dates().into_inner();
        let dates = if from == to {
            from.to_string()
        } else {
            format!("{from}..{to}")
        };
        match self {
            Self::Leave(order) => {
                let halves = [
                    (order.half == Some(Half::First), ", first half"),
                    (order.half == Some(Half::Second), ", second half"),
                    (order.starts_midday, ", from midday"),
                    (order.ends_midday, ", until midday"),
                ];
                let halves = String::from_iter(halves.iter().filter(|it| it.0).map(|it| it.1));
                write!(f, "{dates} {}{halves}", order.normalized_kind())
            }
            Self::CancelLeave(_) => write!(f, "{dates} no leave"),
            Self::Assign(_, None) => write!(f, "{dates} usual"),
            Self::Assign(_, Some(Assignment { shift, parts })) => match (parts.as_deref(), shift) {
                (None, Some(shift)) => write!(f, "{dates} {}", shift.as_str()),
                (None | Some([]), _) => write!(f, "{dates} off"),
                (Some(parts), _) => write!(f, "{dates} {}", format_ranges(parts)),
            },
        }
    }
}

/// Parses a shift's id, hours or `off`. `usual` gives `None`.
pub fn parse_assignment(text: &str, shifts: &Names<RuleId>) -> Result<Option<Assignment>, String> {
    let id = normalize_name(text)
        .parse::<RuleId>()
        .map_err(|it| it.to_string())?;
    let word = loose_key(text);
    let (shift, parts) = match shifts.find_in_any_case(&id) {
        Some(shift) => (Some(shift), None),
        None if word == "usual" => return Ok(None),
        None if word.is_empty() || DAYS_OFF.iter().any(|it| loose_key(it) == word) => {
            (None, Some(Vec::new()))
        }
        None if text.contains(char::is_numeric) && !text.starts_with(char::is_alphabetic) => {
            let hours = text.parse::<ShiftHours>()?;
            if hours.is_ambiguous {
                return Err(format!(
                    "in {text:?}, {}",
                    menshen_access::AMBIGUOUS_HOUR_ERROR
                ));
            }
            (None, Some(ShiftHours::typical(&[hours])))
        }
        None => (
            Some(shifts.require(&id).map_err(|it| it.to_string())?),
            None,
        ),
    };
    Ok(Some(Assignment { shift, parts }))
}

pub fn leave_spans(records: &DayRecords) -> Vec<LeaveSpan> {
    let mut all = Vec::<LeaveSpan>::new();
    for (date, record) in records {
        for (half, is_second) in record.leave.iter().zip([false, true]) {
            let Some(Leave { kind, note }) = half else {
                continue;
            };
            let continues = |it: &&mut LeaveSpan| {
                (&it.kind, &it.note, it.ends_midday) == (kind, note, is_second)
                    && it.to == add_days(*date, i64::from(is_second) - 1)
            };
            match all.last_mut().filter(continues) {
                Some(span) => (span.to, span.ends_midday) = (*date, !is_second),
                None => all.push(LeaveSpan {
                    kind: kind.clone(),
                    from: *date,
                    to: *date,
                    starts_midday: is_second,
                    ends_midday: !is_second,
                    note: note.clone(),
                }),
            }
        }
    }
    all
}

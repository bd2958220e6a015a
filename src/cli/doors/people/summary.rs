//! Formats an import's report as text.

use menshen_access::PersonId;
use menshen_people::roster::{Effect, Outcome, Report, RowReport};

use super::import::PhotoReport;

const MAX_LISTED: usize = 10;

pub fn count(report: &Report, outcome: Outcome) -> usize {
    report
        .rows
        .iter()
        .filter(|row| row.outcome == outcome)
        .count()
}

fn abbreviated_list(items: &[impl AsRef<str>]) -> String {
    let named = items
        .iter()
        .take(MAX_LISTED)
        .map(|item| format!("{:?}", item.as_ref()));
    let more = (items.len() > MAX_LISTED).then(|| format!("and {} more", items.len() - MAX_LISTED));
    Vec::from_iter(named.chain(more)).join(", ")
}

/// Counts the rows with a change that needs `--allow-widening`.
pub fn count_held(report: &Report) -> usize {
    let is_held = |row: &&RowReport| row.changes.iter().any(|it| it.effect == Effect::Held);
    report.rows.iter().filter(is_held).count()
}

fn remarks(row: &RowReport, dry_run: bool) -> Vec<String> {
    let id = row
        .id
        .as_ref()
        .map_or(String::new(), |id| format!(", {id}"));
    let cell = (row.cell.as_ref()).map_or(String::new(), |cell| format!(", cell {cell}"));
    let value = |text: &str| {
        if text.is_empty() {
            "none".to_owned()
        } else {
            format!("{text:?}")
        }
    };
    let mut lines = Vec::from_iter(match (&row.problem, row.outcome) {
        (Some(problem), Outcome::Rejected) => Some(format!("{cell}: rejected: {problem}")),
        (Some(problem), _) => Some(format!("{cell}: {problem}")),
        (None, Outcome::Hidden) => Some(format!("{id}: hidden, and so skipped")),
        _ => None,
    });
    if row.outcome == Outcome::Added {
        let values = row
            .changes
            .iter()
            .map(|it| format!("{} {}", it.field, value(&it.new)));
        let verb = if dry_run { "would add" } else { "added" };
        lines.push(format!(
            "{id}: {verb}, with {}",
            Vec::from_iter(values).join(", ")
        ));
    }
    for change in row.changes.iter().filter(|_| row.outcome != Outcome::Added) {
        let (field, old, new) = (&change.field, value(&change.old), value(&change.new));
        lines.push(match change.effect {
            Effect::Applied if dry_run => format!("{id}: would change {field} from {old} to {new}"),
            Effect::Applied => format!("{id}: changed {field} from {old} to {new}"),
            Effect::Held => {
                format!("{id}: held back, as it widens access: {field} from {old} to {new}")
            }
            Effect::Kept => {
                format!("{id}: kept {field} {old}, as set by hand; the roster would make it {new}")
            }
        });
    }
    Vec::from_iter(lines.iter().map(|line| format!("Row {}{line}", row.row)))
}

fn missing(report: &Report) -> impl Iterator<Item = String> {
    report.missing.iter().map(|it| {
        let fate = match (it.was_listed, it.ended, report.dry_run) {
            (false, ..) => "no roster has had them, so only `people set` ends their access",
            (_, false, _) => "they still have access, which --end-missing ends",
            (.., true) => "their access would end",
            _ => "their access has ended",
        };
        format!("Missing from the roster: {} {:?}; {fate}", it.id, it.name)
    })
}

pub fn summary(report: &Report, photos: Option<&PhotoReport>) -> Vec<String> {
    let remarks = report
        .rows
        .iter()
        .flat_map(|row| remarks(row, report.dry_run));
    let mut lines = Vec::from_iter(remarks.chain(missing(report)));
    if !report.ignored_columns.is_empty() {
        lines.push(format!(
            "Columns that were not read: {}. To read one, add --column \"HEADING=FIELD\".",
            abbreviated_list(&report.ignored_columns)
        ));
    }
    if let Some(photos) = photos {
        let refusals = photos.refused.iter();
        lines.extend(
            refusals.map(|it| format!("Row {}, photo of {}: {}", it.row, it.id, it.problem)),
        );
        let without: Vec<_> = photos.people_without.iter().map(PersonId::as_str).collect();
        if !without.is_empty() {
            lines.push(format!(
                "People who consent and have no photo: {}.",
                abbreviated_list(&without)
            ));
        }
        if !photos.unused.is_empty() {
            lines.push(format!(
                "Photos of nobody in the roster who consents: {}. A photo is named ID.jpg, ID_2.jpg or ID/any.jpg.",
                abbreviated_list(&photos.unused)
            ));
        }
    }
    let [added, changed, unchanged, rejected] = [
        Outcome::Added,
        Outcome::Changed,
        Outcome::Unchanged,
        Outcome::Rejected,
    ]
    .map(|it| count(report, it));
    let others = [
        (count(report, Outcome::Hidden), "hidden"),
        (count_held(report), "held back"),
        (report.missing.len(), "missing"),
    ];
    let others = others
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!(", {count} {what}"));
    lines.push(format!(
        "People: {added} added, {changed} changed, {unchanged} unchanged, {rejected} rejected{}.",
        String::from_iter(others)
    ));
    lines.extend(photos.map(
        |PhotoReport {
             found,
             added,
             refused,
             ..
         }| match report.dry_run {
            true => format!("Photos: {found} found; their faces are not looked at in a dry run."),
            false => format!(
                "Photos: {found} found, {added} added, {} refused.",
                refused.len()
            ),
        },
    ));
    lines.extend(
        report
            .dry_run
            .then(|| "This was a dry run, and nothing was changed.".to_owned()),
    );
    lines
}

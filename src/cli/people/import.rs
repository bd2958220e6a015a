//! `menshen people import`: the roster goes to the node whole, and then each person's photos.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use http::Method;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use serde_json::json;

use super::add::{is_about_the_photo, refusal};
use super::album::Album;
use super::matching::Matcher;
use super::path;
use crate::cli::admin_client::{AdminClient, query};
use crate::cli::output::printable;
use crate::cli::photo;
use crate::people::roster::{DateOrder, Outcome, Report, RowReport};
use crate::store::PersonId;

/// Of a list that may be long, the text names this many.
const NAMED: usize = 10;

#[derive(clap::Args)]
pub struct Import {
    /// A CSV, TSV or xlsx file with the columns id and name
    roster: PathBuf,
    /// Photos named ID.jpg, ID_2.jpg or ID/any.jpg, or as the column photo says
    #[arg(long, value_name = "DIR_OR_ZIP")]
    photos: Option<PathBuf>,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Which of a workbook's sheets, if several have a roster
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// How to read 03/04/2099
    #[arg(long, value_enum, value_name = "ORDER")]
    date_order: Option<DateOrder>,
}

#[derive(Default, Serialize)]
struct Photos {
    /// Of people who have consented.
    found: usize,
    added: u64,
    refused: Vec<Refusal>,
    /// They have consented, and have no face enrolled or found.
    people_without: Vec<PersonId>,
    /// They are nobody's, or of someone who has not consented.
    unused: Vec<String>,
}

#[derive(Serialize)]
struct Refusal {
    row: usize,
    id: PersonId,
    code: String,
    problem: String,
}

pub fn run(node: &AdminClient, args: Import) -> Result<()> {
    ensure!(
        !args.roster.is_dir(),
        "{:?} is a folder; name the roster first",
        args.roster
    );
    let is_zip = args
        .roster
        .extension()
        .is_some_and(|it| it.eq_ignore_ascii_case("zip"));
    ensure!(
        !is_zip,
        "{:?} is a zip; name the roster first, and the zip with --photos",
        args.roster
    );
    let roster = photo::read(&args.roster)?;
    let album = args.photos.as_deref().map(Album::open).transpose()?;
    let options =
        json!({ "dry_run": args.dry_run, "sheet": args.sheet, "date_order": args.date_order });
    let waiting = ProgressBar::new_spinner().with_message("Reading the roster");
    waiting.enable_steady_tick(std::time::Duration::from_millis(100));
    let reply = node.call(Method::POST, &query("roster", options), &roster);
    waiting.finish_and_clear();
    let report: Report = serde_json::from_value(reply?.1)?;

    let mut photos = Photos::default();
    let sent = album.map(|album| photos.send(node, &report, album));
    let rejected = count(&report, Outcome::Rejected);
    let mut value = json!(report);
    value["photos"] = json!(sent.as_ref().map(|_| &photos));
    let lines = summary(&report, sent.as_ref().map(|_| &photos));
    node.print(
        &value,
        &Vec::from_iter(lines.iter().map(|it| printable(it))).join("\n"),
    )?;
    (sent.transpose()).context("the import stopped; run it again, and it goes on from there")?;
    let refused = photos.refused.len();
    ensure!(
        rejected + refused == 0,
        "{rejected} of the rows and {refused} of the photos were refused; mend them, and run it again"
    );
    Ok(())
}

impl Photos {
    fn send(&mut self, node: &AdminClient, report: &Report, mut album: Album) -> Result<()> {
        let ids = report.rows.iter().filter_map(|row| row.id.as_ref());
        let matcher = Matcher::new(&album.names, &ids.map(PersonId::as_str).collect());
        let mut work = Vec::new();
        for row in report.rows.iter().filter(|row| row.consent) {
            let Some(id) = &row.id else { continue };
            let photos = matcher.photos(id.as_str(), &row.photo_files);
            if photos.is_empty() && row.photos == 0 {
                self.people_without.push(id.clone());
            }
            work.push((row, id, photos));
        }
        let used: HashSet<_> = work
            .iter()
            .flat_map(|(.., it)| it.iter().flatten())
            .collect();
        let unused = album
            .names
            .iter()
            .enumerate()
            .filter(|(it, _)| !used.contains(it));
        (self.found, self.unused) = (used.len(), unused.map(|(_, name)| name.clone()).collect());

        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} people, {eta} left")?;
        let progress = ProgressBar::new(work.len() as u64).with_style(style);
        for (row, id, photos) in progress.wrap_iter(work.into_iter()) {
            let mut enrolled = u64::from(row.photos);
            for photo in photos {
                let (code, problem) = match photo {
                    Err(problem) => ("no_match".to_owned(), problem),
                    Ok(_) if report.dry_run => continue,
                    Ok(photo) => match upload(node, id, &mut album, photo)? {
                        Err(refused) => refused,
                        Ok(now) => {
                            self.added += now.saturating_sub(std::mem::replace(&mut enrolled, now));
                            continue;
                        }
                    },
                };
                let (row, id) = (row.row, id.clone());
                self.refused.push(Refusal {
                    row,
                    id,
                    code,
                    problem,
                });
            }
        }
        progress.finish_and_clear();
        Ok(())
    }
}

/// How many photos they then have, or the code and the cause of its refusal.
fn upload(
    node: &AdminClient,
    id: &PersonId,
    album: &mut Album,
    photo: usize,
) -> Result<Result<u64, (String, String)>> {
    let name = album.names[photo].clone();
    let bytes = match album.read(photo) {
        Ok(bytes) => bytes,
        Err(error) => return Ok(Err(("unreadable".to_owned(), format!("{name:?}: {error}")))),
    };
    match node.call(Method::POST, &format!("{}/photos", path(id)), &bytes) {
        Ok((_, person)) => Ok(Ok(person["photos"].as_u64().unwrap_or(0))),
        Err(error) => match refusal(&error).filter(|_| is_about_the_photo(&error)) {
            Some(refused) => Ok(Err((refused.code.clone(), format!("{name:?}: {error}")))),
            None => Err(error),
        },
    }
}

fn count(report: &Report, outcome: Outcome) -> usize {
    report
        .rows
        .iter()
        .filter(|row| row.outcome == outcome)
        .count()
}

fn some_of(items: &[impl AsRef<str>]) -> String {
    let named = items
        .iter()
        .take(NAMED)
        .map(|item| format!("{:?}", item.as_ref()));
    let more = (items.len() > NAMED).then(|| format!("and {} more", items.len() - NAMED));
    Vec::from_iter(named.chain(more)).join(", ")
}

fn remark(row: &RowReport, dry_run: bool) -> Option<String> {
    let cell = (row.cell.as_ref()).map_or(String::new(), |cell| format!(", cell {cell}"));
    let what = match (&row.problem, row.outcome) {
        (Some(problem), Outcome::Rejected) => format!("rejected: {problem}"),
        (Some(problem), _) => problem.clone(),
        (None, Outcome::Changed) if dry_run => {
            format!(
                "would change {} of {}",
                row.fields.join(", "),
                row.id.as_ref()?
            )
        }
        _ => return None,
    };
    Some(format!("Row {}{cell}: {what}", row.row))
}

fn summary(report: &Report, photos: Option<&Photos>) -> Vec<String> {
    let remarks = report
        .rows
        .iter()
        .filter_map(|row| remark(row, report.dry_run));
    let mut lines: Vec<_> = remarks.collect();
    if !report.ignored_columns.is_empty() {
        lines.push(format!(
            "Columns that were not read: {}.{}",
            some_of(&report.ignored_columns),
            if report
                .ignored_columns
                .iter()
                .any(|it| it.eq_ignore_ascii_case("status"))
            {
                " To suspend or block people, head one access_status."
            } else {
                ""
            }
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
                some_of(&without)
            ));
        }
        if !photos.unused.is_empty() {
            lines.push(format!(
                "Photos of nobody in the roster who consents: {}. A photo is named ID.jpg, ID_2.jpg or ID/any.jpg.",
                some_of(&photos.unused)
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
    lines.push(format!(
        "People: {added} added, {changed} changed, {unchanged} unchanged, {rejected} rejected."
    ));
    lines.extend(photos.map(
        |Photos {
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

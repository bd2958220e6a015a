//! `menshen people import`: uploads the whole roster, and then each person's photos.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use http::Method;
use indicatif::{ProgressBar, ProgressStyle};
use menshen_access::{CampusId, PersonId};
use menshen_devices::photo_file;
use menshen_people::roster::{Outcome, Report, match_photos};
use menshen_spreadsheet::{Encoding, Encodings};
use serde::Serialize;
use serde_json::json;

use super::add::{as_api_error, is_photo_error};
use super::path;
use super::photo_source::PhotoSource;
use super::summary::{count, count_held, summary};
use crate::cli::admin_client::{AdminClient, query};
use crate::cli::doors::campuses::campus_encoding;
use crate::cli::doors::import::SheetFlags;
use crate::cli::output::printable;

#[derive(clap::Args)]
pub struct Import {
    /// A CSV, TSV or xlsx file with the columns id and name
    roster: PathBuf,
    /// A folder or zip of photos named ID.jpg, ID_2.jpg or ID/any.jpg, or as in the column photo
    #[arg(long, value_name = "DIR_OR_ZIP")]
    photos: Option<PathBuf>,
    /// Preview the import without changing anything
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    reading: SheetFlags,
    /// The encoding of photo names that are not UTF-8 [default: --encoding, or the campus's]
    #[arg(long, value_name = "LABEL", requires = "photos")]
    photos_encoding: Option<Encoding>,
    /// Map a heading to a field, such as "Badge=card" or "Notes=ignore"; may be repeated
    #[arg(long = "column", value_name = "HEADING=FIELD")]
    columns: Vec<String>,
    /// The campus that new people join, and whose people can count as missing [default: default]
    #[arg(long, value_name = "ID")]
    campus: Option<CampusId>,
    /// Also apply changes that widen someone's access
    #[arg(long)]
    allow_widening: bool,
    /// Also apply changes that widen access or undo manual edits; lost cards stay lost
    #[arg(long)]
    overwrite: bool,
    /// End the access of people who were in an earlier roster but are not in this one
    #[arg(long)]
    end_missing: bool,
    /// The most people that --end-missing may affect [default: 10, or a tenth of the rows if more]
    #[arg(long, value_name = "COUNT", requires = "end_missing")]
    most_missing: Option<usize>,
}

#[derive(Default, Serialize)]
pub struct PhotoReport {
    /// Counts only photos of people who have consented.
    pub found: usize,
    pub added: u64,
    pub refused: Vec<RejectedPhoto>,
    /// People who have consented, but have no enrolled face and no photo in the source.
    pub people_without: Vec<PersonId>,
    /// Photos that match nobody, or someone who has not consented.
    pub unused: Vec<String>,
}

#[derive(Serialize)]
pub struct RejectedPhoto {
    pub row: usize,
    pub id: PersonId,
    code: String,
    pub problem: String,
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
    let roster = photo_file::read(&args.roster)?;
    let source = args.photos.as_deref().map(|photos| {
        let named = args.photos_encoding.or(args.reading.encoding);
        let usual = named.map_or_else(
            || campus_encoding(node, args.campus.as_ref()),
            |it| Ok(Some(it)),
        )?;
        PhotoSource::open(
            photos,
            Encodings {
                explicit: args.photos_encoding,
                fallback: usual,
            },
        )
    });
    let source = source.transpose()?;
    let options = json!({
        "sheet": args.reading.sheet, "date_order": args.reading.date_order,
        "encoding": args.reading.encoding, "columns": args.columns.join("\n"),
        "dry_run": args.dry_run, "campus": args.campus,
        "allow_widening": args.allow_widening, "overwrite": args.overwrite,
        "end_missing": args.end_missing, "most_missing": args.most_missing,
    });
    let waiting = ProgressBar::new_spinner().with_message("Reading the roster");
    waiting.enable_steady_tick(std::time::Duration::from_millis(100));
    let reply = node.call(Method::POST, &query("roster", options), &roster);
    waiting.finish_and_clear();
    let report: Report = serde_json::from_value(reply?.1)?;

    let mut photos = PhotoReport::default();
    let sent = source.map(|source| photos.send(node, &report, source, args.overwrite));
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
    ensure!(
        report.missing_problem.is_none(),
        report.missing_problem.unwrap_or_default()
    );
    ensure!(
        count_held(&report) == 0,
        "{} of the rows would widen someone's access; to agree, run it again with --allow-widening",
        count_held(&report)
    );
    Ok(())
}

impl PhotoReport {
    fn send(
        &mut self,
        node: &AdminClient,
        report: &Report,
        mut source: PhotoSource,
        overwrite: bool,
    ) -> Result<()> {
        let mut work = Vec::new();
        for (row, photos) in report
            .rows
            .iter()
            .zip(match_photos(&report.rows, &source.names))
        {
            let Some(id) = row.id.as_ref().filter(|_| row.consent) else {
                continue;
            };
            if photos.is_empty() && row.photos == 0 {
                self.people_without.push(id.clone());
            }
            work.push((row, id, photos));
        }
        let used: HashSet<_> = work
            .iter()
            .flat_map(|(.., it)| it.iter().flatten())
            .collect();
        let unused = source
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
                    Ok(photo) => match upload(node, id, (&mut source, photo), overwrite)? {
                        Err(refused) => refused,
                        Ok(now) => {
                            self.added += now.saturating_sub(std::mem::replace(&mut enrolled, now));
                            continue;
                        }
                    },
                };
                let (row, id) = (row.row, id.clone());
                self.refused.push(RejectedPhoto {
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

/// Returns the person's new photo count, or the rejection's code and message.
fn upload(
    node: &AdminClient,
    id: &PersonId,
    (source, photo): (&mut PhotoSource, usize),
    overwrite: bool,
) -> Result<Result<u64, (String, String)>> {
    let name = source.names[photo].clone();
    let bytes = match source.read(photo) {
        Ok(bytes) => bytes,
        Err(error) => return Ok(Err(("unreadable".to_owned(), format!("{name:?}: {error}")))),
    };
    match node.call(
        Method::POST,
        &format!("{}/photos?unless_erased={}", path(id), !overwrite),
        &bytes,
    ) {
        Ok((_, person)) => Ok(Ok(person["photos"].as_u64().unwrap_or(0))),
        Err(error) => match as_api_error(&error).filter(|_| is_photo_error(&error)) {
            Some(refused) => Ok(Err((refused.code.clone(), format!("{name:?}: {error}")))),
            None => Err(error),
        },
    }
}

//! Imports leave, rotas and holidays from files. Each import is previewed and then applied.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::{Extension, Json};
use http::StatusCode;
use menshen_access::{Calendar, CampusId, Grant, Month, PersonId, RuleId, ShiftRecord};
use menshen_admin::input;
use menshen_admin::input::Params;
use menshen_attendance::Edit;
use menshen_exchange::Problem;
use menshen_exchange::problem::internal;
use menshen_people::timesheets::import::{
    Outcome, PersonRow, ReadOptions, RowError, read_holidays, read_leave, read_rota,
};
use menshen_people::timesheets::{Alteration, Reporter};
use menshen_people::{PeopleError, TokenScope};
use menshen_spreadsheet::{Encoding, Encodings};
use menshen_store::{Db, StoreError, StoredName};
use menshen_text::dates::DateOrder;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use super::effective_dates::{MAX_PREVIEW_DAYS, reject_if_past_altered};
use super::planning::PlannedDaysChange;
use crate::path_id::Id;
use crate::{Admin, AdminState, CallerGrant};

/// Both are kept small, because a gate's write may have to wait for the transaction.
const PEOPLE_PER_WRITE: usize = 16;
const DAYS_PER_WRITE: i64 = 1000;
/// The total over all rows of a file.
const MAX_DAYS: i64 = 500_000;

#[derive(Clone, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ImportQuery {
    /// Report what would happen, and change nothing.
    dry_run: Option<bool>,
    /// Import a rota or holidays even if past days are altered.
    confirm: Option<bool>,
    /// The sheet to read, if several in the workbook match.
    sheet: Option<String>,
    date_order: Option<DateOrder>,
    /// Default: UTF-8, or else the default campus's encoding.
    encoding: Option<Encoding>,
    /// The month of a rota whose columns are days of the month.
    #[param(value_type = Option<String>)]
    month: Option<Month>,
}

#[derive(Serialize, ToSchema)]
pub struct ImportedRow {
    /// The row number, starting at 1. In iCalendar, the event number.
    row: usize,
    id: Option<PersonId>,
    outcome: Outcome,
    /// How the row was interpreted, or why it was not imported.
    detail: String,
}

#[derive(Serialize, ToSchema)]
pub struct Imported {
    dry_run: bool,
    rows: Vec<ImportedRow>,
    /// The first 200 past days that the import alters.
    days: Vec<Alteration>,
}

impl ImportedRow {
    fn new(
        row: usize,
        id: Option<PersonId>,
        result: Result<(bool, &[impl ToString]), RowError>,
    ) -> Self {
        let (outcome, detail) = match result {
            Err(RowError(outcome, why)) => (outcome, why),
            Ok((is_changed, read)) => (
                if is_changed {
                    Outcome::Changed
                } else {
                    Outcome::Unchanged
                },
                Vec::from_iter(read.iter().map(ToString::to_string)).join("; "),
            ),
        };
        Self {
            row,
            id,
            outcome,
            detail,
        }
    }
}

/// One person's edits, by row number.
type PersonEdits = (PersonId, Vec<(usize, Vec<Edit>)>);

impl Admin {
    async fn read_file<T: Send + 'static>(
        &self,
        (options, request): (&ImportQuery, Request),
        read: impl FnOnce(&[u8], &ReadOptions) -> Result<T, String> + Send + 'static,
    ) -> Result<T, Problem> {
        let file =
            input::read_limited_body(request, menshen_spreadsheet::MAX_BYTES, "a file").await?;
        let campus = self
            .store
            .read_bulk(|db| {
                db.check_writable()
                    .and(db.campus_settings(&CampusId::default()))
            })
            .await?;
        let read_options = ReadOptions {
            sheet: options.sheet.clone(),
            date_order: options.date_order,
            encodings: Encodings {
                explicit: options.encoding,
                fallback: campus.encoding.and_then(|it| it.parse().ok()),
            },
            month: options.month,
        };
        let read = tokio::task::spawn_blocking(move || read(&file, &read_options))
            .await
            .map_err(internal)?;
        read.map_err(|why| bad_file(format!("the file cannot be used: {why}")))
    }

    async fn import(
        &self,
        by: Grant,
        action: &'static str,
        read: Vec<PersonRow>,
        dry_run: bool,
        may_alter: bool,
    ) -> Result<Imported, Problem> {
        let edits = read
            .iter()
            .flat_map(|it| &it.parsed)
            .flat_map(|(_, edits)| edits);
        if count_days(edits) > MAX_DAYS {
            return Err(bad_file(format!(
                "a file has at most {MAX_DAYS} days of people; split it"
            )));
        }
        // Audited even in a dry run, because the report contains personal data.
        self.write_audit(
            by.clone(),
            "attendance.import",
            None,
            json!({ "rows": read.len(), "dry_run": dry_run }),
        )
        .await?;
        let (people, refused) = self
            .store
            .read_bulk(move |db| group_by_person(db, read))
            .await?;
        let batches = into_batches(people);
        let (mut rows, mut days) = (Vec::new(), Vec::new());
        for batch in &batches {
            let (by, batch, wants_days) =
                (by.clone(), batch.clone(), days.len() < MAX_PREVIEW_DAYS);
            let preview = self.store.read_bulk(move |db| {
                let ((changes, rows), reporter, mut days) =
                    (plan(db, &by, &batch)?, Reporter::new(db, &[])?, Vec::new());
                for change in changes.iter().filter(|_| wants_days) {
                    days.extend(change.alterations(&reporter)?);
                }
                Ok::<_, Problem>((rows, days))
            });
            let (more_rows, more_days) = preview.await?;
            rows.extend(more_rows);
            days.extend(more_days);
        }
        days.truncate(MAX_PREVIEW_DAYS);
        if !(dry_run || may_alter) {
            reject_if_past_altered(std::mem::take(&mut days))?;
        }
        if !dry_run {
            rows.clear();
            for batch in batches {
                let by = by.clone();
                let made = self.store.write(move |db| {
                    let (changes, rows) = plan(db, &by, &batch)?;
                    changes
                        .into_iter()
                        .try_for_each(|it| it.commit(db, &by, action))?;
                    Ok::<_, Problem>(rows)
                });
                rows.extend(made.await?);
            }
        }
        rows.extend(refused);
        rows.sort_by_key(|it| it.row);
        Ok(Imported {
            dry_run,
            rows,
            days,
        })
    }
}

fn bad_file(detail: String) -> Problem {
    Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "bad_file", detail)
}

/// A range that ends before it starts counts as none, so that it cannot offset the others.
fn count_days<'a>(edits: impl Iterator<Item = &'a Edit>) -> i64 {
    let hours = edits
        .map(Edit::dates)
        .map(|it| it.end().duration_since(*it.start()).as_hours());
    hours.map(|it| (1 + it / 24).max(0)).sum()
}

/// One person's rows stay together, since a later one may undo an earlier.
fn into_batches(people: Vec<PersonEdits>) -> Vec<Arc<[PersonEdits]>> {
    let (mut batches, mut days) = (Vec::<Vec<PersonEdits>>::new(), 0);
    for person in people {
        let own = count_days(person.1.iter().flat_map(|(_, edits)| edits));
        days += own;
        match batches.last_mut() {
            Some(last) if last.len() < PEOPLE_PER_WRITE && days <= DAYS_PER_WRITE => {
                last.push(person)
            }
            _ => {
                batches.push(vec![person]);
                days = own;
            }
        }
    }
    batches.into_iter().map(Arc::from).collect()
}

/// Also returns the rows that could not be parsed.
fn group_by_person(
    db: &Db,
    read: Vec<PersonRow>,
) -> Result<(Vec<PersonEdits>, Vec<ImportedRow>), Problem> {
    let (mut people, mut refused) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for row in read {
        match row.parsed {
            Ok((id, edits)) => people
                .entry(id.as_stored(db)?)
                .or_default()
                .push((row.number, edits)),
            Err(fault) => refused.push(ImportedRow::new(
                row.number,
                row.person,
                Err::<(_, &[Edit]), _>(fault),
            )),
        }
    }
    Ok((people.into_iter().collect(), refused))
}

fn plan(
    db: &Db,
    by: &Grant,
    batch: &[PersonEdits],
) -> Result<(Vec<PlannedDaysChange>, Vec<ImportedRow>), Problem> {
    let (token_scope, mut changes, mut report) =
        (TokenScope::load(db, by)?, Vec::new(), Vec::new());
    for (id, rows) in batch {
        let mut change = match token_scope.get_for_update(db, id) {
            Ok(person) => Ok(PlannedDaysChange::new(person)),
            Err(PeopleError::Store(error)) => return Err(error.into()),
            Err(error) => Err(RowError::rejected(
                match find_zero_padded_id(db, &token_scope, id) {
                    Some(padded) => format!(
                        "{error}; a spreadsheet may have dropped the zeros of {padded}, so format the column as text"
                    ),
                    None => error.to_string(),
                },
            )),
        };
        for (number, edits) in rows {
            let result = match &mut change {
                Ok(change) => add_row(db, change, edits, rows)?,
                Err(fault) => Err(fault.clone()),
            };
            report.push(ImportedRow::new(
                *number,
                Some(id.clone()),
                result.map(|it| (it, &edits[..])),
            ));
        }
        changes.extend(change);
    }
    Ok((changes, report))
}

/// Returns whether the row changes anything. `rows` are all of that person's.
fn add_row(
    db: &Db,
    change: &mut PlannedDaysChange,
    edits: &[Edit],
    rows: &[(usize, Vec<Edit>)],
) -> Result<Result<bool, RowError>, StoreError> {
    for edit in edits {
        let all = rows.iter().flat_map(|(_, edits)| edits);
        if let Some(day) = change.leave_left_over(db, edit, all)? {
            let outcome = match PlannedDaysChange::new(change.person.clone()).add(db, edits)? {
                Ok(false) => Outcome::Skipped,
                _ => Outcome::Rejected,
            };
            let why = format!(
                "they also have this leave on {day}, and an import shortens none; cancel the days that no longer apply"
            );
            return Ok(Err(RowError(outcome, why)));
        }
    }
    Ok(change.add(db, edits)?.map_err(RowError::rejected))
}

fn find_zero_padded_id(db: &Db, token_scope: &TokenScope<'_>, id: &PersonId) -> Option<PersonId> {
    let mut padded = (id.as_str().len() + 1..=12)
        .filter_map(|width| format!("{:0>width$}", id.as_str()).parse().ok());
    padded.find(|it| token_scope.get_for_read(db, it).is_ok())
}

/// Record leave from a CSV, TSV or xlsx file
#[utoipa::path(post, path = "/v1/leave", params(ImportQuery),
    request_body(content_type = "application/octet-stream"), responses((status = 200, body = Imported)))]
pub async fn leave(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Params(options): Params<ImportQuery>,
    request: Request,
) -> Result<Json<Imported>, Problem> {
    let _permit = admin.file_permit.acquire().await;
    let rows = admin.read_file((&options, request), read_leave).await?;
    admin
        .import(by, "leave.add", rows, options.dry_run == Some(true), true)
        .await
        .map(Json)
}

/// Import a rota from a CSV, TSV or xlsx file
#[utoipa::path(post, path = "/v1/rota", params(ImportQuery),
    request_body(content_type = "application/octet-stream"), responses((status = 200, body = Imported)))]
pub async fn rota(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Params(options): Params<ImportQuery>,
    request: Request,
) -> Result<Json<Imported>, Problem> {
    let _permit = admin.file_permit.acquire().await;
    let shifts = admin.store.read_bulk(Db::rule_names::<ShiftRecord>).await?;
    let rows = admin
        .read_file((&options, request), move |file, read_options| {
            read_rota(file, read_options, &shifts)
        })
        .await?;
    admin
        .import(
            by,
            "rota.set",
            rows,
            options.dry_run == Some(true),
            options.confirm == Some(true),
        )
        .await
        .map(Json)
}

/// Add holidays and make-up workdays from a CSV, TSV, xlsx or iCalendar file
#[utoipa::path(post, path = "/v1/calendars/{id}/import", params(ImportQuery),
    request_body(content_type = "application/octet-stream"), responses((status = 200, body = Imported)))]
pub async fn holidays(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<RuleId>,
    Params(options): Params<ImportQuery>,
    request: Request,
) -> Result<Json<Imported>, Problem> {
    let _permit = admin.file_permit.acquire().await;
    let (old, today) = admin.calendar_and_today(&id).await?;
    let base = old.clone().unwrap_or(Calendar {
        id,
        ..Calendar::default()
    });
    let mut new = base.clone();
    let read = admin.read_file((&options, request), move |file, read_options| {
        let mut rows = Vec::new();
        for row in read_holidays(file, read_options, today)? {
            let before = new.clone();
            for entry in row.parsed.iter().flatten() {
                entry.add_to(&mut new);
                super::calendars::check_size(&new)?;
            }
            let is_changed = new != before && before.first_difference(&new).is_some();
            rows.push(ImportedRow::new(
                row.number,
                None,
                row.parsed
                    .as_deref()
                    .map(|it| (is_changed, it))
                    .map_err(RowError::clone),
            ));
        }
        Ok((new, rows))
    });
    let ((new, rows), dry_run) = (read.await?, options.dry_run == Some(true));
    let mut days = admin.preview_calendar_change(&base, &new).await?;
    days.truncate(MAX_PREVIEW_DAYS);
    if !dry_run {
        if options.confirm != Some(true) {
            reject_if_past_altered(std::mem::take(&mut days))?;
        }
        let set = json!({ "holidays": new.holidays, "workdays": new.workdays });
        admin.save_calendar(by, old, new, set).await?;
    }
    Ok(Json(Imported {
        dry_run,
        rows,
        days,
    }))
}

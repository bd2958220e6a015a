//! `/v1/months`: closing a month for payroll, and reopening it.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use http::StatusCode;
use jiff::Timestamp;
use jiff::civil::Date;
use menshen_access::{Grant, Month, Person};
use menshen_admin::input::JsonBody;
use menshen_attendance::{CoverageGap, DayStatus, Doubt, MAX_NOTE_CHARS};
use menshen_exchange::Problem;
use menshen_exchange::problem::{bad_request, in_use, not_found};
use menshen_people::timesheets::{Filter, Reporter};
use menshen_store::{ClosedMonth, Db, PeopleCursor, StoreError, pack_timesheet};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::effective_dates::today;
use crate::{Admin, AdminState, CallerGrant, write_audit};

/// Kept small, because a gate's write may have to wait for the transaction.
const PEOPLE_PER_WRITE: usize = 200;

#[derive(Serialize, ToSchema)]
pub struct Months {
    months: Vec<ClosedMonth>,
}

/// List the closed months
#[utoipa::path(get, path = "/v1/months", responses((status = 200, body = Months)))]
pub async fn list(State(admin): AdminState) -> Result<Json<Months>, Problem> {
    Ok(Json(Months {
        months: admin.store.read_bulk(Db::closed_months).await?,
    }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Closing {
    /// Close the month even if it is not over or punches may still arrive. Those become
    /// adjustments.
    #[serde(default)]
    force: bool,
}

fn incomplete(month: Month, why: &str) -> Problem {
    let detail = format!(
        "{month} was not closed: {why}; wait, or close it with --force, and what comes later is an adjustment"
    );
    Problem::new(StatusCode::CONFLICT, "month_incomplete", detail)
}

/// One person's monthly timesheet in its stored form.
struct PackedTimesheet {
    person: Person,
    totals: serde_json::Value,
    bytes: Vec<u8>,
    has_open_day: bool,
}

impl PackedTimesheet {
    fn build(reporter: &Reporter<'_>, person: Person, month: Month) -> Result<Self, StoreError> {
        let sheet = reporter
            .open_month(&person, month, month.last())?
            .with_totals();
        let mut totals = sheet.totals.clone();
        // Totals survive erasure, so they must not reveal why someone was away.
        totals.leave.clear();
        Ok(Self {
            has_open_day: sheet.days.iter().any(|it| it.status == DayStatus::Open),
            bytes: pack_timesheet(&sheet)?,
            totals: json!(totals),
            person,
        })
    }

    fn store(&self, db: &Db, month: Month) -> Result<(), StoreError> {
        db.put_timesheet(month, &self.person, &self.totals, &self.bytes)
    }
}

/// Close a month, which freezes its timesheets
#[utoipa::path(post, path = "/v1/months/{id}/close", request_body = Closing, responses((status = 200, body = ClosedMonth)))]
pub async fn close(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Path(month): Path<String>,
    JsonBody(Closing { force }): JsonBody<Closing>,
) -> Result<Json<ClosedMonth>, Problem> {
    let month = month.parse::<Month>().map_err(bad_request)?;
    let _permit = admin.file_permit.acquire().await;
    let unreported_gaps = Arc::<[CoverageGap]>::from(admin.unreported_gaps().await?);
    let gaps = unreported_gaps.clone();
    let begun = admin.store.write(move |db| {
        db.check_writable()?;
        let (reporter, today) = (Reporter::new(db, &gaps)?, today(db)?);
        if reporter.is_closed(month) {
            return Err(in_use(format!("{month} is closed already")));
        } else if month.first() > today {
            return Err(bad_request(format!("{month} has not begun")));
        }
        let gaps = reporter.gaps(&Filter {
            dates: month.dates(),
            group: None,
            campus: None,
        });
        let notices = |is_temporary| {
            gaps.iter()
                .filter(move |it| it.is_temporary() == is_temporary)
                .filter_map(|it| it.notice.clone())
        };
        let mut awaited =
            Vec::from_iter((month.last() >= today).then(|| "it was not over".to_owned()));
        awaited.extend(notices(true));
        if !(force || awaited.is_empty()) {
            return Err(incomplete(
                month,
                &awaited
                    .join(", and ")
                    .replace("was not over", "is not over"),
            ));
        }
        awaited.extend(notices(false));
        Ok((
            db.begin_closing(month)?,
            reporter.months_adjusted_in(month),
            awaited,
        ))
    });
    let (last_mark, settled, unknown) = begun.await?;
    if let Err(problem) = store_timesheets(&admin, month, &unreported_gaps, force).await {
        admin.store.write(move |db| db.reopen_month(month)).await?;
        return Err(problem);
    }
    let closed = ClosedMonth {
        month,
        closed_at: Timestamp::now(),
        closed_by: by.id.clone(),
        unknown,
    };
    let ended = admin.store.write(move |db| {
        db.end_closing(&closed, &settled, last_mark)?;
        if force {
            // An absence that becomes known later does not mark the month as revised by itself.
            db.mark_revised(None, month.dates())?;
        }
        write_audit(
            db,
            &by,
            "month.close",
            None,
            json!({ "month": month, "force": force }),
        )?;
        erase_leavers(db, &by, month)?;
        Ok(Json(closed))
    });
    ended.await
}

async fn store_timesheets(
    admin: &Admin,
    month: Month,
    unreported_gaps: &Arc<[CoverageGap]>,
    force: bool,
) -> Result<(), Problem> {
    let mut next = Some(PeopleCursor::default());
    while let Some(after) = next {
        let unreported_gaps = unreported_gaps.clone();
        let read = admin.store.read_bulk(move |db| {
            let reporter = Reporter::new(db, &unreported_gaps)?;
            let (people, next) = db.people(after, PEOPLE_PER_WRITE, |it| it.visit.is_none())?;
            let sheets = people
                .into_iter()
                .map(|it| PackedTimesheet::build(&reporter, it, month));
            Ok::<_, StoreError>((sheets.collect::<Result<Vec<_>, _>>()?, next))
        });
        let sheets;
        (sheets, next) = read.await?;
        if let Some(open) = sheets.iter().find(|it| it.has_open_day && !force) {
            return Err(incomplete(
                month,
                &format!(
                    "the last working day of {} is not over",
                    open.person.profile.id
                ),
            ));
        }
        admin
            .store
            .write(move |db| sheets.iter().try_for_each(|it| it.store(db, month)))
            .await?;
    }
    Ok(())
}

/// Erases people whose erasure was deferred until this month closed. Their timesheets for earlier
/// months that are still open are stored first.
fn erase_leavers(db: &Db, by: &Grant, month: Month) -> Result<(), StoreError> {
    let reporter = Reporter::new(db, &[])?;
    for person in db.take_due_erasures(month)? {
        let first = db
            .punch_span(person.key)?
            .map_or(month.first(), |(first, _)| {
                reporter.rules.date_at(&Default::default(), first)
            });
        for open in
            Month::overlapping(&(first..=month.last())).filter(|it| !reporter.is_closed(*it))
        {
            PackedTimesheet::build(&reporter, person.clone(), open)?.store(db, open)?;
        }
        db.erase_all_but_timesheets(person.key, menshen_access::ErasureCause::Request, &by.id)?;
    }
    Ok(())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Reopening {
    /// The reason, for the audit log.
    note: String,
}

/// Reopen a closed month; its adjustments move back into it
#[utoipa::path(post, path = "/v1/months/{id}/reopen", request_body = Reopening, responses((status = 204)))]
pub async fn reopen(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Path(month): Path<String>,
    JsonBody(Reopening { note }): JsonBody<Reopening>,
) -> Result<StatusCode, Problem> {
    let month = month.parse::<Month>().map_err(bad_request)?;
    let _permit = admin.file_permit.acquire().await;
    if note.trim().is_empty() || note.chars().count() > MAX_NOTE_CHARS {
        return Err(bad_request(format!(
            "reopening needs a note, of 1 to {MAX_NOTE_CHARS} characters"
        )));
    }
    let reopened = admin.store.write(move |db| {
        let reporter = Reporter::new(db, &[])?;
        let has_lost_events = |gap: &CoverageGap| {
            gap.doubt == Doubt::Expired
                && gap.time.end > menshen_attendance::MonthRecords::time_range(month).start
        };
        if !reporter.is_closed(month) {
            return Err(not_found(format!("{month} is not closed")));
        } else if let Some(next) = month.next().filter(|it| reporter.is_closed(*it)) {
            return Err(in_use(format!(
                "{next} may have adjustments of {month}; reopen that first"
            )));
        } else if reporter.rules.gaps.iter().any(has_lost_events) {
            return Err(in_use(format!(
                "the events of {month} have expired, so it could not be worked out again"
            )));
        }
        db.reopen_month(month)?;
        // The adjustments that this month held must be recomputed.
        let first = reporter
            .months_adjusted_in(month)
            .first()
            .map_or(Date::MAX, |it| it.first());
        db.mark_revised(None, first..=month.first())?;
        write_audit(
            db,
            &by,
            "month.reopen",
            None,
            json!({ "month": month, "note": note }),
        )?;
        Ok(StatusCode::NO_CONTENT)
    });
    reopened.await
}

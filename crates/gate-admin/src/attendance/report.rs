//! `/v1/attendance`: the attendance report, as pages of JSON or as a file.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use jiff::civil::Date;
use menshen_access::{CampusId, Grant, GroupId, Month, PersonId};
use menshen_admin::input::Params;
use menshen_attendance::{Attendance, CoverageGap};
use menshen_exchange::Problem;
use menshen_exchange::problem::bad_request;
use menshen_people::timesheets::{Reporter, sheets};
use menshen_store::{CaptureKind, Db, PeopleCursor};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use super::scope::{ScopeQuery, may_match};
use crate::files::Format;
use crate::{Admin, AdminState, CallerGrant};

/// All days are held in memory while the file is built.
const MAX_FILE_DAYS: usize = 400_000;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ReportQuery {
    /// Such as 2026-12. Default, unless `from` is given: this month.
    month: Option<String>,
    from: Option<Date>,
    /// The last day. Default: today.
    to: Option<Date>,
    person: Option<PersonId>,
    /// Only the days on which each person was in this group.
    group: Option<GroupId>,
    /// Only the days on which each person was on this campus.
    campus: Option<CampusId>,
    /// Return only the totals, without the days.
    totals: Option<bool>,
    /// Return a whole file instead of a page of JSON.
    format: Option<Format>,
    /// The `next` value of the previous page.
    #[param(value_type = Option<String>)]
    after: Option<PeopleCursor>,
}

#[derive(Serialize, ToSchema)]
pub struct AttendancePage {
    from: Date,
    to: Date,
    /// Captures that are waiting to be matched, and so are in no report yet.
    pending: i64,
    people: Vec<Attendance>,
    /// The months of the period that are closed.
    closed: Vec<Month>,
    /// Warnings about missing data. Only on the first page.
    notices: Vec<String>,
    /// The cursor of the next page; null on the last. Earlier pages may be short or empty.
    next: Option<String>,
}

#[derive(Clone)]
struct ReportRequest {
    by: Grant,
    scope: ScopeQuery,
    has_days: bool,
    unreported_gaps: Arc<[CoverageGap]>,
}

impl ReportRequest {
    fn page(&self, db: &Db) -> Result<(AttendancePage, Option<PeopleCursor>), Problem> {
        let filter = self.scope.filter(db)?;
        let reporter = Reporter::new(db, &self.unreported_gaps)?;
        let closed =
            Vec::from_iter(Month::overlapping(&filter.dates).filter(|it| reporter.is_closed(*it)));
        // A closed month may name a group that has since been removed from a person's history.
        let found = self.scope.people(db, &self.by, &filter, |it| {
            !closed.is_empty() || may_match(&filter, it)
        });
        let mut leavers = Vec::new();
        if self.by.zones.is_empty() && !found.as_ref().is_ok_and(|(_, next)| next.is_some()) {
            leavers = reporter.leavers(&filter)?;
            leavers.retain(|it| self.scope.person.as_ref().is_none_or(|id| it.id == *id));
        }
        // The requested person may exist only in closed months.
        let (found, next) = match found {
            Err(_) if self.scope.person.is_some() && !leavers.is_empty() => Default::default(),
            found => found?,
        };
        let mut people = Vec::new();
        for person in &found {
            people.extend(reporter.attendance(person, &filter)?);
        }
        people.append(&mut leavers);
        if !self.has_days {
            people.iter_mut().for_each(|it| it.days = Vec::new());
        }
        let page = AttendancePage {
            from: *filter.dates.start(),
            to: *filter.dates.end(),
            pending: db.capture_totals(CaptureKind::Pending)?.0,
            notices: if self.scope.after.is_none() {
                reporter.notices(&filter)
            } else {
                Vec::new()
            },
            next: next.map(|cursor| cursor.0.to_string()),
            closed,
            people,
        };
        Ok((page, next))
    }
}

/// Report attendance, as JSON, CSV or xlsx
#[utoipa::path(get, path = "/v1/attendance", params(ReportQuery), responses((status = 200, body = AttendancePage)))]
pub async fn report(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Params(query): Params<ReportQuery>,
) -> Result<Response, Problem> {
    let ReportQuery {
        month,
        from,
        to,
        person,
        group,
        campus,
        totals,
        format,
        after,
    } = query;
    let request = ReportRequest {
        scope: ScopeQuery {
            month,
            from,
            to,
            person,
            group,
            campus,
            after: after.filter(|_| format.is_none()),
        },
        has_days: totals != Some(true),
        unreported_gaps: admin.unreported_gaps().await?.into(),
        by,
    };
    if let Some(format) = format {
        return export(&admin, request, format).await;
    }
    admin.audit_read(&request.by, "attendance.report").await?;
    let (page, _) = admin.store.read_bulk(move |db| request.page(db)).await?;
    Ok(Json(page).into_response())
}

async fn export(
    admin: &Admin,
    mut request: ReportRequest,
    format: Format,
) -> Result<Response, Problem> {
    let _permit = admin.file_permit.acquire().await;
    let (mut people, mut notices, mut days) = (Vec::new(), Vec::new(), 0);
    let (from, to) = loop {
        let own = request.clone();
        let (page, next) = admin.store.read_bulk(move |db| own.page(db)).await?;
        days += page.people.iter().map(|it| it.days.len()).sum::<usize>();
        if days > MAX_FILE_DAYS {
            return Err(bad_request(format!(
                "a file has at most {MAX_FILE_DAYS} days of people; ask for a group, fewer days, or the totals"
            )));
        }
        people.extend(page.people);
        notices.extend(page.notices);
        request.scope.after = next;
        if next.is_none() {
            break (page.from, page.to);
        }
    };
    let detail = json!({ "from": from, "to": to, "format": format, "people": people.len() });
    admin
        .write_audit(request.by, "attendance.export", None, detail)
        .await?;
    people.sort_by(|a, b| a.id.cmp(&b.id));
    let name = format!("attendance-{from}-{to}");
    let content = (people, notices, request.has_days);
    let file = format.send(
        (&name, &admin.store),
        content,
        |(people, notices, has_days)| sheets(people, notices, *has_days),
    );
    file.await
}

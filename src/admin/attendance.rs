//! `/v1/attendance`.

use std::ops::RangeInclusive;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::StatusCode;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use super::files::Format;
use super::input::{Id, JsonBody, Params};
use super::problems::bad_request;
use super::{Admin, By, Shared, log};
use crate::attendance::{Amendment, Attendance, Reporter, days_sheet, totals_sheet};
use crate::exchange::Problem;
use crate::people::Reach;
use crate::store::{
    Correction, Db, Grant, GroupId, PeopleCursor, PersonId, Profile, Shelf, TokenId, local_time,
};

const MAX_DAYS: i32 = 366;
/// About as many days are worked out at a time.
const PAGE_DAYS: usize = 6000;
/// All of them are in memory while a file is made.
const MAX_FILE_DAYS: usize = 400_000;

#[derive(Clone, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Scope {
    /// Such as 2026-12. Left out, with `from`: this month.
    month: Option<String>,
    from: Option<Date>,
    /// The last day. Left out: today.
    to: Option<Date>,
    person: Option<PersonId>,
    group: Option<GroupId>,
    /// Leave out the days.
    totals: Option<bool>,
    /// A whole file, in place of a page of JSON.
    format: Option<Format>,
    /// The `next` of the page before.
    #[param(value_type = Option<String>)]
    after: Option<PeopleCursor>,
}

impl Scope {
    fn dates(&self, zone: &TimeZone) -> Result<RangeInclusive<Date>, Problem> {
        let today = zone.to_datetime(Timestamp::now()).date();
        let month = |day: Date| (day.first_of_month(), day.last_of_month());
        let (first, last) = match (&self.month, self.from, self.to) {
            (None, None, None) => month(today),
            (None, Some(from), to) => (from, to.unwrap_or(today)),
            (Some(name), None, None) => Date::strptime("%Y-%m-%d", format!("{name}-01"))
                .map(month)
                .map_err(|_| bad_request("write a month like 2026-12"))?,
            _ => return Err(bad_request("give month, or from and to")),
        };
        match (0..MAX_DAYS).contains(&(last - first).get_days()) && first.year() >= 1970 {
            true => Ok(first..=last),
            false => Err(bad_request(format!(
                "a report is of 1 to {MAX_DAYS} days, since 1970, and `from` is the first"
            ))),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct AttendancePage {
    from: Date,
    to: Date,
    /// Captures that still wait for their match, and so are in no report yet.
    pending: i64,
    people: Vec<Attendance>,
    /// Null at the end. A page before that may be short, or empty.
    next: Option<String>,
}

fn page(
    db: &Db,
    by: &Grant,
    scope: &Scope,
) -> Result<(AttendancePage, Option<PeopleCursor>), Problem> {
    let (dates, reach) = (scope.dates(db.time_zone())?, Reach::of(db, by)?);
    let (from, to) = dates.clone().into_inner();
    let groups = db.group_names()?;
    let group = scope
        .group
        .as_ref()
        .map(|it| groups.existing(it))
        .transpose()?;
    let is_wanted = |it: &Profile| {
        let in_group = group.as_ref().is_none_or(|group| it.groups.contains(group));
        it.visit.is_none() && in_group && reach.sees(it)
    };
    let size = PAGE_DAYS / ((to - from).get_days() as usize + 1);
    let (found, next) = match &scope.person {
        Some(id) => (vec![reach.to_see(db, id)?], None),
        None => db.people(scope.after.unwrap_or_default(), size, is_wanted)?,
    };
    let (reporter, mut people) = (Reporter::new(db, dates)?, Vec::new());
    for person in found {
        let mut attendance = reporter.attendance(person, Timestamp::now())?;
        if scope.totals == Some(true) {
            attendance.days = Vec::new();
        }
        people.push(attendance);
    }
    let page = AttendancePage {
        from,
        to,
        pending: db.shelf(Shelf::Pending)?.0,
        people,
        next: next.map(|cursor| cursor.0.to_string()),
    };
    Ok((page, next))
}

/// Report attendance, as JSON, CSV or xlsx
#[utoipa::path(get, path = "/v1/attendance", params(Scope), responses((status = 200, body = AttendancePage)))]
pub async fn report(
    State(admin): Shared,
    Extension(by): By,
    Params(scope): Params<Scope>,
) -> Result<Response, Problem> {
    match scope.format {
        Some(format) => export(&admin, by, scope, format).await,
        None => {
            admin.log_read(&by, "attendance.report").await?;
            let (page, _) = admin
                .store
                .read_bulk(move |db| page(db, &by, &scope))
                .await?;
            Ok(Json(page).into_response())
        }
    }
}

async fn export(
    admin: &Admin,
    by: Grant,
    scope: Scope,
    format: Format,
) -> Result<Response, Problem> {
    let (_turn, zone) = (
        admin.sheets.acquire().await,
        admin.store.time_zone().clone(),
    );
    let (from, to) = scope.dates(&zone)?.into_inner();
    let (mut people, mut days, mut after) = (Vec::new(), 0, Some(PeopleCursor::default()));
    while after.is_some() {
        let (by, scope) = (
            by.clone(),
            Scope {
                after,
                ..scope.clone()
            },
        );
        let (page, next) = admin
            .store
            .read_bulk(move |db| page(db, &by, &scope))
            .await?;
        days += page.people.iter().map(|it| it.days.len()).sum::<usize>();
        if days > MAX_FILE_DAYS {
            return Err(bad_request(format!(
                "a file has at most {MAX_FILE_DAYS} days of people; ask for a group, fewer days, or the totals"
            )));
        }
        people.extend(page.people);
        after = next;
    }
    let detail = json!({ "from": from, "to": to, "format": format, "people": people.len() });
    admin.log(by, "attendance.export", None, detail).await?;
    people.sort_by(|a, b| a.id.cmp(&b.id));
    let (name, has_days) = (
        format!("attendance-{from}-{to}"),
        scope.totals != Some(true),
    );
    let content = (people, zone, has_days);
    let file = format.send(
        (&name, &admin.store),
        content,
        |(people, zone, has_days)| {
            let days = has_days.then(|| days_sheet(people, zone));
            days.into_iter().chain([totals_sheet(people)]).collect()
        },
    );
    file.await
}

#[derive(Serialize, ToSchema)]
#[schema(as = Correction)]
pub struct Shown {
    date: Date,
    #[schema(format = DateTime)]
    first_in: Option<String>,
    #[schema(format = DateTime)]
    last_out: Option<String>,
    excused: bool,
    note: String,
    by: TokenId,
    #[schema(format = DateTime)]
    made_at: String,
}

pub fn show(correction: Correction) -> Shown {
    Shown {
        date: correction.date,
        first_in: correction.first_in.map(|time| local_time(time, 0)),
        last_out: correction.last_out.map(|time| local_time(time, 0)),
        excused: correction.excused,
        note: correction.note,
        by: correction.by,
        made_at: local_time(correction.made_at, 0),
    }
}

/// Correct a day, in place of any earlier correction of it; its events stay as they are
#[utoipa::path(post, path = "/v1/people/{id}/corrections", request_body = Amendment, responses((status = 201, body = Shown)))]
pub async fn correct(
    State(admin): Shared,
    Extension(by): By,
    Id(id): Id<PersonId>,
    JsonBody(amendment): JsonBody<Amendment>,
) -> Result<(StatusCode, Json<Shown>), Problem> {
    let corrected = admin.store.write(move |db| {
        let (person, date) = (Reach::of(db, &by)?.to_change(db, &id)?, amendment.date);
        if date > db.time_zone().to_datetime(jiff::Timestamp::now()).date() {
            return Err(bad_request("that day has not come yet"));
        }
        let reporter = Reporter::new(db, date..=date)?;
        let frame = reporter.shift_of(&person.profile).1.first();
        let frame = frame.ok_or_else(|| bad_request("there is no such day"))?;
        let correction = amendment.place(frame, db.time_zone(), by.id.clone());
        let correction = correction.map_err(bad_request)?;
        db.add_correction(person.key, &correction)?;
        // The note is free text, so it stays with the person.
        let shown = show(correction);
        let detail = json!({
            "date": date, "first_in": shown.first_in, "last_out": shown.last_out, "excused": shown.excused,
        });
        log(db, &by, "attendance.correct", Some(person.key), detail)?;
        Ok((StatusCode::CREATED, Json(shown)))
    });
    corrected.await
}

#[derive(Serialize, ToSchema)]
pub struct Corrections {
    corrections: Vec<Shown>,
}

/// List every correction of a person's attendance, oldest first
#[utoipa::path(get, path = "/v1/people/{id}/corrections", responses((status = 200, body = Corrections)))]
pub async fn corrections(
    State(admin): Shared,
    Extension(by): By,
    Id(id): Id<PersonId>,
) -> Result<Json<Corrections>, Problem> {
    let listed = admin.store.read_bulk(move |db| {
        let person = Reach::of(db, &by)?.to_see(db, &id)?;
        let all = db.corrections(person.key, &(Date::ZERO..=Date::MAX))?;
        let corrections = all.into_iter().map(show).collect();
        Ok(Json(Corrections { corrections }))
    });
    listed.await
}

//! Changes a calendar without affecting the days before the change.

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;
use jiff::civil::Date;
use menshen_access::{Calendar, Grant, RuleId};
use menshen_admin::input::{JsonBody, Params, merge_fields};
use menshen_attendance::AttendanceRules;
use menshen_exchange::Problem;
use menshen_exchange::problem::bad_request;
use menshen_people::timesheets::Alteration;
use menshen_store::{Db, StoreError};
use serde_json::{Map, Value, json};

use super::effective_dates::{EffectiveDates, WithNotices, count, reject_if_past_altered, today};
use crate::path_id::Id;
use crate::rules::check_rule_limit;
use crate::versions::{IfMatch, version};
use crate::{Admin, AdminState, CallerGrant, created_or_ok, write_audit};

const MAX_DATES: usize = 1000;

/// Create or change a calendar; omitted lists and days before the change are kept
#[utoipa::path(put, path = "/v1/calendars/{id}", params(EffectiveDates), request_body = Calendar,
    responses((status = 200, body = Calendar), (status = 201, body = Calendar)))]
pub async fn put(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<RuleId>,
    Params(effective_dates): Params<EffectiveDates>,
    condition: IfMatch,
    JsonBody(fields): JsonBody<Map<String, Value>>,
) -> Result<(StatusCode, Json<WithNotices<Calendar>>), Problem> {
    let (old, today) = admin.calendar_and_today(&id).await?;
    condition.check(old.as_ref().map(version))?;
    let mut new = merge_fields(
        &old.clone().unwrap_or_default(),
        id.as_str(),
        fields.clone(),
    )?;
    check_size(&new).map_err(bad_request)?;
    let mut notices = Vec::new();
    match (&old, effective_dates.period(today)?) {
        (None, _) => {}
        (Some(old), Some(period)) => {
            new = new.effective_from(period.from, old);
            if let Some(after) = period.until.and_then(|it| it.tomorrow().ok()) {
                new = old.effective_from(after, &new);
            }
            if !effective_dates.is_confirmed() {
                reject_if_past_altered(admin.preview_calendar_change(old, &new).await?)?;
            }
        }
        // Past days in the request are added only if that alters no report. None are removed.
        (Some(old), None) => {
            let mut with_past = old.within(Date::MIN, today);
            with_past.add(&new);
            let with_past = if with_past.first_difference(&new).is_none() {
                new.clone()
            } else {
                with_past
            };
            let altered = if effective_dates.is_confirmed() {
                Vec::new()
            } else {
                admin.preview_calendar_change(old, &with_past).await?
            };
            new = if altered.is_empty() {
                with_past
            } else {
                new.effective_from(today, old)
            };
            notices.extend((!altered.is_empty()).then(|| format!(
                "its days before today were left out, since they would alter {}; see those with --from DATE, and make the change with --confirm",
                count(&altered)
            )));
        }
    }
    let status = created_or_ok(old.is_none());
    admin
        .save_calendar(by, old, new.clone(), json!(fields))
        .await?;
    Ok((
        status,
        Json(WithNotices {
            record: new,
            notices,
        }),
    ))
}

pub(super) fn check_size(calendar: &Calendar) -> Result<(), String> {
    match calendar.holidays.len() + calendar.workdays.len() {
        0..=MAX_DATES => Ok(()),
        _ => Err(format!("a calendar has at most {MAX_DATES} entries")),
    }
}

impl Admin {
    pub(super) async fn calendar_and_today(
        &self,
        id: &RuleId,
    ) -> Result<(Option<Calendar>, Date), StoreError> {
        let id = id.clone();
        self.store
            .read_bulk(move |db| Ok((db.check_writable().and(db.rule(&id))?, today(db)?)))
            .await
    }

    pub(super) async fn preview_calendar_change(
        &self,
        old: &Calendar,
        new: &Calendar,
    ) -> Result<Vec<Alteration>, StoreError> {
        let today = self.store.read_bulk(today).await?;
        let Some(from) = old.first_difference(new).filter(|it| *it < today) else {
            return Ok(Vec::new());
        };
        let new = new.clone();
        self.preview_rule_change(from, move |rules: &mut AttendanceRules| {
            drop(rules.calendars.insert(new.id.clone(), new.clone()))
        })
        .await
    }

    /// Fails if the stored calendar is no longer `old`.
    pub(super) async fn save_calendar(
        &self,
        by: Grant,
        old: Option<Calendar>,
        new: Calendar,
        set: Value,
    ) -> Result<(), Problem> {
        check_size(&new).map_err(bad_request)?;
        let save = move |db: &Db| {
            if db.rule(&new.id)? != old {
                let detail = "it was changed at the same moment; try again";
                return Err(Problem::new(
                    StatusCode::PRECONDITION_FAILED,
                    "changed_meanwhile",
                    detail,
                ));
            }
            match old.as_ref().map(|it| it.first_difference(&new)) {
                _ if old.as_ref() == Some(&new) => return Ok(()),
                None => check_rule_limit::<Calendar>(db)?,
                Some(from) => {
                    from.map_or(Ok(()), |from| db.mark_revised(None, from..=Date::MAX))?
                }
            }
            db.put_rule(&new.id, &new)?;
            Ok(write_audit(
                db,
                &by,
                "calendar.set",
                None,
                json!({ "id": new.id, "set": set }),
            )?)
        };
        self.store.write(save).await
    }
}

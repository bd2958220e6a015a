//! `/v1/shifts`. Each change creates a new version, and earlier days keep the old one.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;
use jiff::civil::Date;
use menshen_access::{
    Calendar, Dated, Moment, Period, Profile, RuleId, Shift, ShiftRecord, home_campus,
};
use menshen_admin::input::{JsonBody, Params, merge_fields};
use menshen_exchange::Problem;
use menshen_exchange::problem::{bad_request, in_use, not_found};
use menshen_people::timesheets::Reporter;
use menshen_store::{Db, PeopleCursor, StoreError, name_problem};
use serde::Serialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use super::effective_dates::{EffectiveDates, WithNotices, count, reject_if_past_altered, today};
use crate::path_id::Id;
use crate::rules::check_rule_limit;
use crate::versions::{IfMatch, WithEtag, version};
use crate::{AdminState, CallerGrant, created_or_ok, write_audit};

type Fields = Map<String, Value>;

fn find(db: &Db, id: &RuleId) -> Result<ShiftRecord, Problem> {
    let found = db.rule::<ShiftRecord>(id)?.filter(|it| !it.retired);
    found.ok_or_else(|| not_found(format!("there is no shift {id}")))
}

#[derive(Serialize, ToSchema)]
pub struct Shifts {
    shifts: Vec<Shift>,
    /// The version of each, by id, for `If-Match`.
    versions: BTreeMap<RuleId, String>,
}

/// List the shifts as they are today
#[utoipa::path(get, path = "/v1/shifts", responses((status = 200, body = Shifts)))]
pub async fn list(State(admin): AdminState) -> Result<Json<Shifts>, Problem> {
    let read = |db: &Db| Ok::<_, StoreError>((db.rules::<ShiftRecord>()?, today(db)?));
    let (mut records, today) = admin.store.read_bulk(read).await?;
    records.retain(|it| !it.retired);
    Ok(Json(Shifts {
        shifts: records
            .iter()
            .map(|it| it.on_or_latest(today).clone())
            .collect(),
        versions: records
            .iter()
            .map(|it| (it.id().clone(), version(it)))
            .collect(),
    }))
}

/// Show a shift as it is today
#[utoipa::path(get, path = "/v1/shifts/{id}", responses((status = 200, body = Shift)))]
pub async fn get(State(admin): AdminState, Id(id): Id<RuleId>) -> Result<WithEtag<Shift>, Problem> {
    let read = move |db: &Db| {
        let record = find(db, &id)?;
        Ok(WithEtag(
            version(&record),
            record.on_or_latest(today(db)?).clone(),
        ))
    };
    admin.store.read_bulk(read).await
}

#[derive(Serialize, ToSchema)]
pub struct ShiftVersion {
    /// Null for the first version, which has no start date.
    from: Option<Date>,
    /// Null for a period in which the shift was deleted.
    shift: Option<Shift>,
}

#[derive(Serialize, ToSchema)]
pub struct ShiftHistory {
    history: Vec<ShiftVersion>,
}

/// List a shift's versions, including future ones
#[utoipa::path(get, path = "/v1/shifts/{id}/history", responses((status = 200, body = ShiftHistory)))]
pub async fn history(
    State(admin): AdminState,
    Id(id): Id<RuleId>,
) -> Result<Json<ShiftHistory>, Problem> {
    let read = move |db: &Db| {
        db.rule::<ShiftRecord>(&id)?
            .map_or_else(|| find(db, &id), Ok)
    };
    let versions = admin.store.read_bulk(read).await?.history();
    let history = versions.versions().map(|(from, shift)| ShiftVersion {
        from,
        shift: shift.clone(),
    });
    Ok(Json(ShiftHistory {
        history: history.collect(),
    }))
}

#[derive(Clone)]
struct ShiftChange {
    id: RuleId,
    fields: Fields,
    effective_dates: EffectiveDates,
}

struct Proposal {
    old: Option<ShiftRecord>,
    new: ShiftRecord,
    /// The first day of the change. `None` for a first version with no start date.
    from: Option<Date>,
    today: Date,
}

impl ShiftChange {
    fn propose(&self, db: &Db) -> Result<Proposal, Problem> {
        let (old, today) = (db.rule::<ShiftRecord>(&self.id)?, today(db)?);
        let period = self
            .effective_dates
            .period(today)?
            .or(old.as_ref().map(|_| Period::starting(today)));
        let (mut versions, made_after) = match &old {
            Some(old) => (old.history(), old.made_after),
            None => {
                let first = self.apply_to_version(db, &Shift::default(), None)?;
                let for_nobody = Shift {
                    groups: Default::default(),
                    default: false,
                    ..first.clone()
                };
                (
                    Dated::new(Some(period.map_or(first, |_| for_nobody))),
                    db.event_range()?.last.0,
                )
            }
        };
        if let Some(period) = period {
            versions.edit(period, today, |own, replaced| match (own, replaced) {
                (None, Some(_)) => Ok(None),
                _ => self
                    .apply_to_version(
                        db,
                        own.as_ref().unwrap_or(&Shift::default()),
                        replaced.and_then(Option::as_ref),
                    )
                    .map(Some),
            })?;
        }
        let new = ShiftRecord::new(versions, made_after);
        let from = period.map(|it| it.from);
        for other in db
            .rules::<ShiftRecord>()?
            .iter()
            .filter(|it| *it.id() != self.id)
        {
            check_no_overlap(&new, other, from.unwrap_or(today))?;
        }
        Ok(Proposal {
            old,
            new,
            from,
            today,
        })
    }

    /// A future version that follows `replaced` keeps the fields in which it differs from that one.
    fn apply_to_version(
        &self,
        db: &Db,
        old: &Shift,
        replaced: Option<&Shift>,
    ) -> Result<Shift, Problem> {
        let mut fields = self.fields.clone();
        if let Some(replaced) = replaced {
            let (planned, replaced) = (json!(old), json!(replaced));
            fields.retain(|name, _| planned[name] == replaced[name]);
        }
        let mut shift = merge_fields(old, self.id.as_str(), fields)?;
        shift.groups = db
            .group_names()?
            .require_all(&shift.groups, &old.groups)
            .map_err(name_problem)?;
        if let Some(id) = &mut shift.calendar {
            *id = db
                .rule_names::<Calendar>()?
                .require(id)
                .map_err(name_problem)?;
        }
        shift
            .validation_error()
            .map_or(Ok(shift), |flaw| Err(bad_request(flaw)))
    }
}

fn check_no_overlap(own: &ShiftRecord, other: &ShiftRecord, from: Date) -> Result<(), Problem> {
    for (date, _) in own
        .versions_since(from)
        .into_iter()
        .chain(other.versions_since(from))
    {
        let Some((own, other)) = own.on(date).zip(other.on(date)) else {
            continue;
        };
        if let Some(group) = other.groups.intersection(&own.groups).next() {
            return Err(in_use(format!(
                "group {group} has shift {} already",
                other.id
            )));
        } else if own.default && other.default {
            return Err(in_use(format!(
                "shift {} is the default already; give it --default=false first",
                other.id
            )));
        }
    }
    Ok(())
}

/// Whether this new shift, with no start date, would take over days worked under another shift.
fn displaces_another(db: &Db, new: &ShiftRecord, today: Date) -> Result<bool, StoreError> {
    let before = Reporter::new(db, &[])?.rules;
    let mut after = before.clone();
    after.shifts.insert(new.id().clone(), new.clone());
    let displaced = |person: &Profile| {
        let days = person
            .change_dates()
            .into_iter()
            .chain([today])
            .filter_map(|it| it.min(today).yesterday().ok());
        let moves = |day: &Date| {
            after
                .shift_of(person, *day)
                .is_some_and(|it| it.id == *new.id())
        };
        days.filter(moves)
            .find_map(|day| before.shifts.get(&before.shift_of(person, day)?.id))
    };
    let mut next = Some(PeopleCursor::default());
    while let Some(cursor) = next {
        let people;
        (people, next) = db.people(cursor, 100, |it| displaced(it).is_some())?;
        for person in people {
            let midnight = Moment::Day(today)
                .start(&before.time_zone(&home_campus(&person.profile.campuses), today));
            let made_after = displaced(&person.profile).map_or(0, |it| it.made_after);
            if db.has_punched_since(person.key, made_after, midnight)? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Create or change a shift; omitted fields keep their values
#[utoipa::path(put, path = "/v1/shifts/{id}", params(EffectiveDates), request_body = Shift,
    responses((status = 200, body = Shift), (status = 201, body = Shift)))]
pub async fn put(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<RuleId>,
    Params(effective_dates): Params<EffectiveDates>,
    condition: IfMatch,
    JsonBody(fields): JsonBody<Fields>,
) -> Result<(StatusCode, Json<WithNotices<Shift>>), Problem> {
    let mut change = ShiftChange {
        id,
        fields,
        effective_dates,
    };
    let read = admin.store.read_bulk(move |db| {
        db.check_writable()?;
        let (proposal, mut notices) = (change.propose(db)?, Vec::new());
        let shift = proposal.new.on_or_latest(proposal.today);
        let is_after_closing = (shift.default || !shift.groups.is_empty()) && !db.closed_months()?.is_empty();
        if proposal.from.is_none() && (is_after_closing || displaces_another(db, &proposal.new, proposal.today)?) {
            change.effective_dates.from = Some(proposal.today);
            notices.push("people have this shift from today, and earlier days stay as they were; --from names an earlier day".to_owned());
        }
        Ok::<_, Problem>((change, proposal, notices))
    });
    let (
        change,
        Proposal {
            new, from, today, ..
        },
        mut notices,
    ) = read.await?;
    let first = new.on_or_latest(today);
    let is_assigned = first.default || !first.groups.is_empty() || first.id == RuleId::default();
    let adopt = move |rules: &mut menshen_attendance::AttendanceRules| {
        drop(rules.shifts.insert(new.id().clone(), new.clone()))
    };
    match from {
        Some(from) if from < today && !effective_dates.is_confirmed() => {
            reject_if_past_altered(admin.preview_rule_change(from, adopt).await?)?
        }
        None if is_assigned => {
            let days = admin.preview_rule_change(Date::MIN, adopt).await?;
            let notice = || {
                format!(
                    "a shift's first version has always held, so it also judges {}",
                    count(&days)
                )
            };
            notices.extend((!days.is_empty()).then(notice));
        }
        _ => {}
    }
    let saved = admin.store.write(move |db| {
        let (Proposal { old, new, from, today }, id) = (change.propose(db)?, &change.id);
        let live = old.as_ref().filter(|it| !it.retired);
        condition.check(live.map(version))?;
        let shift = new.on_or_latest(from.unwrap_or(today)).clone();
        if live.is_none() {
            check_rule_limit::<ShiftRecord>(db)?;
        }
        if live.is_none() && shift.groups.is_empty() && !shift.default && *id != RuleId::default() {
            notices.push(format!(
                "shift {id} is nobody's yet; give it --groups, give it to people with `people set --shift`, \
                 or make it everyone else's with `menshen shifts set {id} --default`"
            ));
        }
        if old.as_ref() != Some(&new) {
            db.put_rule(id, &new)?;
            from.map_or(Ok(()), |from| db.mark_revised(None, from..=Date::MAX))?;
            let detail = json!({ "id": id, "set": change.fields, "from": from, "until": change.effective_dates.until });
            write_audit(db, &by, "shift.set", None, detail)?;
        }
        Ok((created_or_ok(live.is_none()), Json(WithNotices { record: shift, notices })))
    });
    saved.await
}

/// Delete a shift that is not assigned to any person; earlier days keep it
#[utoipa::path(delete, path = "/v1/shifts/{id}", responses((status = 204)))]
pub async fn delete(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<RuleId>,
) -> Result<StatusCode, Problem> {
    // The search may scan every person, so it runs outside the write that gates would wait for.
    let (wanted, today) = (id.clone(), admin.store.read_bulk(today).await?);
    let has_it = move |it: &Profile| {
        let mut days = it
            .change_dates()
            .into_iter()
            .filter(|day| *day > today)
            .chain([today]);
        days.any(|day| it.shift_on(day) == Some(&wanted))
    };
    if let Some(person) = admin.visible_people(&by, has_it).await?.first() {
        return Err(in_use(format!(
            "shift {id} is used by person {}",
            person.profile.id
        )));
    }
    let deleted = admin.store.write(move |db| {
        let record = find(db, &id)?;
        let mut versions = record.history();
        versions.edit(Period::starting(today), today, |_, _| {
            Ok::<_, Problem>(None)
        })?;
        db.put_rule(&id, &ShiftRecord::new(versions, record.made_after))?;
        write_audit(db, &by, "shift.delete", None, json!({ "id": id }))?;
        Ok(StatusCode::NO_CONTENT)
    });
    deleted.await
}

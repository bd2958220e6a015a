//! `/v1/rota`: planned working hours, and days that override a person's shift.

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;
use jiff::civil::Date;
use menshen_access::{Assignment, Month, Person, PersonId, RuleId, ShiftRecord, format_ranges};
use menshen_admin::input::{JsonBody, Params};
use menshen_attendance::{DayKind, Edit, parse_assignment};
use menshen_exchange::Problem;
use menshen_exchange::problem::bad_request;
use menshen_people::TokenScope;
use menshen_people::timesheets::Reporter;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::planning::apply_edits;
use super::scope::{ScopeQuery, may_match};
use crate::path_id::Id;
use crate::{AdminState, CallerGrant};

#[derive(Serialize, ToSchema)]
pub struct PlannedDay {
    id: PersonId,
    name: String,
    date: Date,
    kind: DayKind,
    shift: Option<RuleId>,
    /// Empty on a day off.
    hours: String,
    /// True if this day was assigned individually, overriding the shift.
    assigned: bool,
}

#[derive(Serialize, ToSchema)]
pub struct RotaPage {
    days: Vec<PlannedDay>,
    /// The cursor of the next page; null on the last. Earlier pages may be short or empty.
    next: Option<String>,
}

/// List everyone's hours, day by day
#[utoipa::path(get, path = "/v1/rota", params(ScopeQuery), responses((status = 200, body = RotaPage)))]
pub async fn list(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Params(scope): Params<ScopeQuery>,
) -> Result<Json<RotaPage>, Problem> {
    admin.audit_read(&by, "rota.list").await?;
    let listed = admin.store.read_bulk(move |db| {
        let (filter, reporter, mut days) = (scope.filter(db)?, Reporter::new(db, &[])?, Vec::new());
        let (people, next) = scope.people(db, &by, &filter, |it| may_match(&filter, it))?;
        for (person, month) in people
            .iter()
            .flat_map(|it| Month::overlapping(&filter.dates).map(move |month| (it, month)))
        {
            let facts = reporter.facts(person, month)?;
            let plans = facts.plans(&reporter.rules).into_iter().filter(|it| {
                let groups = Vec::from_iter(person.profile.groups_on(it.date).iter().cloned());
                Month::containing(it.date) == month
                    && filter.dates.contains(&it.date)
                    && filter.matches(&it.campus, &groups)
            });
            days.extend(plans.filter(|it| facts.is_employed(it, true)).map(|plan| {
                PlannedDay {
                    id: person.profile.id.clone(),
                    name: person.profile.name.clone(),
                    hours: format_ranges(&plan.parts),
                    assigned: facts
                        .records
                        .get(&plan.date)
                        .is_some_and(|it| it.assignment.is_some()),
                    date: plan.date,
                    kind: plan.kind,
                    shift: plan.shift,
                }
            }));
        }
        Ok(Json(RotaPage {
            days,
            next: next.map(|it| it.0.to_string()),
        }))
    });
    listed.await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RotaOrder {
    from: Date,
    /// The last day. Default: `from`.
    to: Option<Date>,
    /// A shift's id, hours such as 07:00-15:00, `off`, or `usual` to remove the override.
    work: String,
    /// Apply the change even if it alters past days.
    #[serde(default)]
    confirm: bool,
}

/// Assign a person different hours, or time off, on some days
#[utoipa::path(post, path = "/v1/people/{id}/rota", request_body = RotaOrder, responses((status = 204)))]
pub async fn set(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<PersonId>,
    JsonBody(order): JsonBody<RotaOrder>,
) -> Result<StatusCode, Problem> {
    let set = admin.store.write(move |db| {
        let person = TokenScope::load(db, &by)?.get_for_update(db, &id)?;
        let assignment =
            parse_assignment(&order.work, &db.rule_names::<ShiftRecord>()?).map_err(bad_request)?;
        let change = Edit::Assign(order.from..=order.to.unwrap_or(order.from), assignment);
        apply_edits(
            db,
            &by,
            "rota.set",
            vec![(person, vec![change])],
            order.confirm,
        )
    });
    set.await.map(|()| StatusCode::NO_CONTENT)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SwapOrder {
    date: Date,
    /// The colleague to swap hours with on `date`, and on `for` if it is given.
    with: Option<PersonId>,
    /// A second day. Without `with`, the person's own hours on the two days are swapped.
    #[serde(rename = "for")]
    other_date: Option<Date>,
    /// Apply the change even if it alters past days.
    #[serde(default)]
    confirm: bool,
}

/// Swap a day with a colleague, or for another day
#[utoipa::path(post, path = "/v1/people/{id}/swap", request_body = SwapOrder, responses((status = 204)))]
pub async fn swap(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<PersonId>,
    JsonBody(order): JsonBody<SwapOrder>,
) -> Result<StatusCode, Problem> {
    let swapped = admin.store.write(move |db| {
        let (token_scope, reporter) = (TokenScope::load(db, &by)?, Reporter::new(db, &[])?);
        let own = token_scope.get_for_update(db, &id)?;
        let other = order
            .with
            .map(|it| token_scope.get_for_update(db, &it))
            .transpose()?;
        // Builds an edit that assigns the hours `giver` has on `from` to the day `to`.
        let take = |giver: &Person, from: Date, to: Date| {
            Edit::CancelLeave(from..=from)
                .check()
                .map_err(bad_request)?;
            let plan = reporter
                .facts(giver, Month::containing(from))?
                .plans(&reporter.rules)
                .into_iter()
                .find(|it| it.date == from);
            let given = plan.map(|it| Assignment {
                shift: it.shift.filter(|_| !it.parts.is_empty()),
                parts: Some(it.parts),
            });
            Ok::<_, Problem>(Edit::Assign(to..=to, given))
        };
        let date = order.date;
        let dates = || [order.date].into_iter().chain(order.other_date);
        let edits = match (other, order.other_date) {
            (Some(other), _) if other.key != own.key => {
                let [theirs, ours] = [&other, &own].map(|giver| {
                    dates()
                        .map(|it| take(giver, it, it))
                        .collect::<Result<Vec<_>, _>>()
                });
                vec![(own, theirs?), (other, ours?)]
            }
            (None, Some(second)) if second != date => vec![(
                own.clone(),
                vec![take(&own, second, date)?, take(&own, date, second)?],
            )],
            _ => {
                return Err(bad_request(
                    "name a colleague to swap with, or another day to swap for",
                ));
            }
        };
        apply_edits(db, &by, "rota.swap", edits, order.confirm)
    });
    swapped.await.map(|()| StatusCode::NO_CONTENT)
}

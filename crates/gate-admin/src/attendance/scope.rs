//! The query parameters that select people and days.

use std::ops::RangeInclusive;

use jiff::civil::Date;
use menshen_access::{CampusId, Grant, GroupId, Month, Person, PersonId, Profile};
use menshen_exchange::Problem;
use menshen_exchange::problem::bad_request;
use menshen_people::TokenScope;
use menshen_people::timesheets::Filter;
use menshen_store::{Db, PeopleCursor, name_problem};
use serde::Deserialize;
use utoipa::IntoParams;

const MAX_DAYS: i32 = 366;
const PERSON_MONTHS_PER_PAGE: usize = 200;

#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ScopeQuery {
    /// Such as 2026-12. Default, unless `from` is given: this month.
    pub month: Option<String>,
    pub from: Option<Date>,
    /// The last day. Default: today, or the end of the month of a later `from`.
    pub to: Option<Date>,
    pub person: Option<PersonId>,
    /// Only the days on which each person was in this group.
    pub group: Option<GroupId>,
    /// Only the days on which each person was on this campus.
    pub campus: Option<CampusId>,
    /// The `next` value of the previous page.
    #[param(value_type = Option<String>)]
    pub after: Option<PeopleCursor>,
}

impl ScopeQuery {
    pub fn filter(&self, db: &Db) -> Result<Filter, Problem> {
        let campus = self
            .campus
            .as_ref()
            .map(|it| db.campus_names()?.require(it).map_err(name_problem))
            .transpose()?;
        let group = self
            .group
            .as_ref()
            .map(|it| db.group_names()?.require(it).map_err(name_problem))
            .transpose()?;
        let dates = self.dates(db.today_at(&campus.clone().unwrap_or_default())?)?;
        Ok(Filter {
            dates,
            group,
            campus,
        })
    }

    fn dates(&self, today: Date) -> Result<RangeInclusive<Date>, Problem> {
        let (first, last) = match (&self.month, self.from, self.to) {
            (None, None, None) => return Ok(Month::containing(today).dates()),
            (None, Some(from), None) if from > today => {
                (from, *Month::containing(from).dates().end())
            }
            (None, Some(from), to) => (from, to.unwrap_or(today)),
            (Some(name), None, None) => return name.parse().map(Month::dates).map_err(bad_request),
            _ => return Err(bad_request("give month, or from and to")),
        };
        match (0..MAX_DAYS).contains(&(last - first).get_days())
            && (1970..9000).contains(&first.year())
        {
            true => Ok(first..=last),
            false => Err(bad_request(format!(
                "a report is of 1 to {MAX_DAYS} days, since 1970, and `from` is the first"
            ))),
        }
    }

    /// The next page of staff who are visible to the caller and match `is_wanted`.
    pub fn people(
        &self,
        db: &Db,
        by: &Grant,
        filter: &Filter,
        is_wanted: impl Fn(&Profile) -> bool,
    ) -> Result<(Vec<Person>, Option<PeopleCursor>), Problem> {
        let token_scope = TokenScope::load(db, by)?;
        if let Some(id) = &self.person {
            return Ok((vec![token_scope.get_for_read(db, id)?], None));
        }
        let size = PERSON_MONTHS_PER_PAGE / Month::overlapping(&filter.dates).count();
        Ok(db.people(self.after.unwrap_or_default(), size, |it| {
            it.visit.is_none() && token_scope.can_see(it) && is_wanted(it)
        })?)
    }
}

/// Whether the person was ever in the filter's group and ever on its campus.
pub fn may_match(filter: &Filter, person: &Profile) -> bool {
    let days = || person.change_dates().into_iter().chain([Date::MIN]);
    (filter.group.as_ref())
        .is_none_or(|group| days().any(|day| person.groups_on(day).contains(group)))
        && (filter.campus.as_ref())
            .is_none_or(|campus| days().any(|day| person.campuses_on(day).contains(campus)))
}

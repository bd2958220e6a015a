//! The dates on which a change applies, and the preview required when it alters past days.

use http::StatusCode;
use jiff::civil::Date;
use menshen_access::Period;
use menshen_attendance::AttendanceRules;
use menshen_exchange::Problem;
use menshen_exchange::problem::bad_request;
use menshen_people::timesheets::{Alteration, Reporter};
use menshen_store::{Db, PeopleCursor, StoreError};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::IntoParams;

use crate::Admin;

pub const MAX_PREVIEW_DAYS: usize = 200;
const PEOPLE_PAGE_SIZE: usize = 100;

#[derive(Clone, Copy, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EffectiveDates {
    /// The first day on which the change applies. Default: today.
    pub from: Option<Date>,
    /// The last day on which it applies. Default: no end.
    pub until: Option<Date>,
    /// Apply the change even if it alters past days.
    pub confirm: Option<bool>,
}

impl EffectiveDates {
    /// `None` if neither date is given.
    pub fn period(&self, today: Date) -> Result<Option<Period>, Problem> {
        let period = Period {
            from: self.from.unwrap_or(today),
            until: self.until,
        };
        if [self.from, self.until]
            .into_iter()
            .flatten()
            .any(|it| !(1970..9000).contains(&it.year()))
        {
            Err(bad_request("a date is from 1970 on"))
        } else if period.until.is_some_and(|it| it < period.from) {
            Err(bad_request("`until` is before the first day of the change"))
        } else {
            Ok(self.from.or(self.until).map(|_| period))
        }
    }

    pub fn is_confirmed(&self) -> bool {
        self.confirm == Some(true)
    }
}

/// A record, with notices for the caller who changed it.
#[derive(Serialize)]
pub struct WithNotices<T> {
    #[serde(flatten)]
    pub record: T,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
}

/// The latest current date of any campus. Node-wide rules use it, since it is past on no campus.
pub fn today(db: &Db) -> Result<Date, StoreError> {
    (db.campus_names()?.iter()).try_fold(Date::MIN, |latest, campus| {
        Ok(latest.max(db.today_at(campus)?))
    })
}

pub fn count(days: &[Alteration]) -> String {
    match days.len() {
        1 => "1 past day".to_owned(),
        MAX_PREVIEW_DAYS.. => format!("at least {MAX_PREVIEW_DAYS} past days"),
        count => format!("{count} past days"),
    }
}

pub fn reject_if_past_altered(mut days: Vec<Alteration>) -> Result<(), Problem> {
    if days.is_empty() {
        return Ok(());
    }
    days.truncate(MAX_PREVIEW_DAYS);
    let detail = format!(
        "this would alter {}, so nothing was changed; repeat it with --confirm",
        count(&days)
    );
    Err(Problem::new(StatusCode::CONFLICT, "alters_the_past", detail).with("days", json!(days)))
}

impl Admin {
    /// Lists everyone's days, starting at `from`, that `change` would alter.
    pub(crate) async fn preview_rule_change(
        &self,
        from: Date,
        change: impl Fn(&mut AttendanceRules) + Clone + Send + 'static,
    ) -> Result<Vec<Alteration>, StoreError> {
        let (mut all, mut next) = (Vec::new(), Some(PeopleCursor::default()));
        while let Some(after) = next.filter(|_| all.len() < MAX_PREVIEW_DAYS) {
            let change = change.clone();
            let read = move |db: &Db| {
                let (people, next) = db.people(after, PEOPLE_PAGE_SIZE, |it| it.visit.is_none())?;
                let (reporter, mut days) = (Reporter::new(db, &[])?, Vec::new());
                let mut rules = reporter.rules.clone();
                change(&mut rules);
                for person in &people {
                    days.extend(reporter.alterations(person, from, &rules, |_| {})?);
                }
                Ok::<_, StoreError>((days, next))
            };
            let (days, more) = self.store.read_bulk(read).await?;
            all.extend(days);
            next = more;
        }
        Ok(all)
    }
}

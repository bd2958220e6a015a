//! The days on which a change holds, and the preview that one needs if it reaches into the past.

use http::StatusCode;
use jiff::civil::Date;
use menshen_access::Period;
use menshen_attendance::Rulebook;
use menshen_exchange::Problem;
use menshen_exchange::problem::bad_request;
use menshen_people::timesheets::{Alteration, Reporter};
use menshen_store::{Db, PeopleCursor, StoreError};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::IntoParams;

use crate::Admin;

/// A preview stops at this many days.
pub const MAX_SHOWN: usize = 200;
const PEOPLE_AT_ONCE: usize = 100;

#[derive(Clone, Copy, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Dating {
    /// The first day on which the change holds. Left out: today.
    pub from: Option<Date>,
    /// The last. Left out: it has no end.
    pub until: Option<Date>,
    /// Make it even though it alters past days.
    pub confirm: Option<bool>,
}

impl Dating {
    /// `None` if it names no day.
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

/// A record, with what its author should know.
#[derive(Serialize)]
pub struct Noted<T> {
    #[serde(flatten)]
    pub record: T,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
}

/// For a rule of the whole node: a day that is past on no campus.
pub fn today(db: &Db) -> Result<Date, StoreError> {
    (db.campus_names()?.iter()).try_fold(Date::MIN, |latest, campus| {
        Ok(latest.max(db.today_at(campus)?))
    })
}

pub fn count(days: &[Alteration]) -> String {
    match days.len() {
        1 => "1 past day".to_owned(),
        MAX_SHOWN.. => format!("at least {MAX_SHOWN} past days"),
        count => format!("{count} past days"),
    }
}

pub fn refuse_if_any(mut days: Vec<Alteration>) -> Result<(), Problem> {
    if days.is_empty() {
        return Ok(());
    }
    days.truncate(MAX_SHOWN);
    let detail = format!(
        "this would alter {}, so nothing was changed; repeat it with --confirm",
        count(&days)
    );
    Err(Problem::new(StatusCode::CONFLICT, "alters_the_past", detail).with("days", json!(days)))
}

impl Admin {
    /// Everyone's days from `from` on that this change of the rules would alter.
    pub(crate) async fn alterations(
        &self,
        from: Date,
        change: impl Fn(&mut Rulebook) + Clone + Send + 'static,
    ) -> Result<Vec<Alteration>, StoreError> {
        let (mut all, mut next) = (Vec::new(), Some(PeopleCursor::default()));
        while let Some(after) = next.filter(|_| all.len() < MAX_SHOWN) {
            let change = change.clone();
            let read = move |db: &Db| {
                let (people, next) = db.people(after, PEOPLE_AT_ONCE, |it| it.visit.is_none())?;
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

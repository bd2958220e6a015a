//! Applies a roster to the store, a few rows at a time, and says what became of each.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Roster;
use super::columns::Column;
use super::rows::{Entry, Fault, Row};
use crate::people::{PeopleError, Plan, Reach};
use crate::sheet::cell_name;
use crate::store::{Card, Db, ErasureCause, Grant, PersonId, PersonKey, Store, StoreError};

/// Rows in one write, behind which a door may have to wait.
const BATCH: usize = 32;
/// The longest id for which leading zeros are looked for.
const PADDED_UP_TO: usize = 12;

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = ImportReport)]
pub struct Report {
    pub dry_run: bool,
    /// The headings that mean nothing here.
    pub ignored_columns: Vec<String>,
    pub rows: Vec<RowReport>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = ImportOutcome)]
pub enum Outcome {
    Added,
    Changed,
    Unchanged,
    Rejected,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = ImportRow)]
pub struct RowReport {
    pub row: usize,
    pub id: Option<PersonId>,
    pub outcome: Outcome,
    /// The fields that it sets or changes.
    pub fields: Vec<String>,
    /// Such as D5.
    pub cell: Option<String>,
    /// Why it was rejected, what of it was left out, or that it erases a face.
    pub problem: Option<String>,
    /// Whether their photos may be added now.
    pub consent: bool,
    /// How many they have.
    pub photos: u32,
    /// What its photo column names.
    pub photo_files: Vec<String>,
}

struct Import {
    roster: Roster,
    /// The index of each id's first row.
    ids: HashMap<PersonId, usize>,
    by: Grant,
    dry_run: bool,
}

/// If its caller leaves, the rows so far stay, and the same roster takes it on from there.
pub async fn import(
    store: &Store,
    roster: Roster,
    by: Grant,
    dry_run: bool,
) -> Result<Report, StoreError> {
    let rows = roster.rows.iter().enumerate().rev();
    let ids = rows.filter_map(|(index, row)| Some((row.id.clone()?, index)));
    let import = Arc::new(Import {
        ids: ids.collect(),
        roster,
        by,
        dry_run,
    });
    let mut rows = Vec::new();
    for start in (0..import.roster.rows.len()).step_by(BATCH) {
        let import = import.clone();
        let batch = move |db: &Db| -> Result<Vec<_>, StoreError> {
            let reach = Reach::of(db, &import.by)?;
            let rows = import.roster.rows[start..].iter().take(BATCH);
            rows.map(|row| import.apply(db, &reach, row)).collect()
        };
        rows.extend(match dry_run {
            true => store.read_bulk(batch).await?,
            false => store.write(batch).await?,
        });
    }
    Ok(Report {
        dry_run,
        ignored_columns: import.roster.ignored.clone(),
        rows,
    })
}

impl Import {
    fn apply(&self, db: &Db, reach: &Reach<'_>, row: &Row) -> Result<RowReport, StoreError> {
        let mut report = RowReport {
            row: row.number,
            id: row.id.clone(),
            outcome: Outcome::Rejected,
            fields: Vec::new(),
            cell: None,
            problem: None,
            consent: false,
            photos: 0,
            photo_files: Vec::new(),
        };
        let fault = match (&row.entry, &row.id) {
            (Ok(entry), Some(id)) => self.take(db, reach, id, entry, &mut report)?,
            (entry, _) => entry.as_ref().err().cloned(),
        };
        if let Some(Fault { column, problem }) = fault {
            report.cell = column.map(|column| cell_name(row.number, column));
            report.problem = Some(problem);
        }
        Ok(report)
    }

    fn take(
        &self,
        db: &Db,
        reach: &Reach<'_>,
        id: &PersonId,
        entry: &Entry,
        report: &mut RowReport,
    ) -> Result<Option<Fault>, StoreError> {
        let (mut plan, mut remark) = (Plan::of(db, id, entry.update.clone())?, None);
        match plan.old.as_ref().map(|old| old.profile.withdrawn_at) {
            None if let Some(doubt) = self.doubt_of_newcomer(db, id)? => {
                return Ok(Some(self.roster.fault(Column::Id, doubt)));
            }
            // The roster may be older than their word.
            Some(Some(withdrawn)) if plan.new.consented_at.is_some() => {
                (plan.new.consented_at, plan.new.withdrawn_at) = (None, Some(withdrawn));
                let why = "they have withdrawn consent, which a roster does not give back";
                remark = Some(self.roster.fault(Column::Consent, why));
            }
            _ => {}
        }
        let checked = plan.check(db, reach, |card, holder| {
            self.gives_up(db, reach, card, holder)
        });
        if let Err(error) = checked {
            let column = match error {
                PeopleError::Store(error) => return Err(error),
                PeopleError::BadName => Column::Name,
                PeopleError::CardTaken(_) | PeopleError::TooManyCards => Column::Card,
                PeopleError::BadValidity | PeopleError::BadVisit => Column::ValidUntil,
                PeopleError::NoShift(_) => Column::Shift,
                PeopleError::NotForEnrollers => Column::Status,
                _ => Column::Group,
            };
            return Ok(Some(self.roster.fault(column, error)));
        }
        // HR may have given a leaver's id to a new hire, as whom the leaver's face would then pass.
        let letters = |name: &str| String::from_iter(name.to_lowercase().split_whitespace());
        if (plan.old.as_ref()).is_some_and(|old| {
            old.photos > 0 && letters(&old.profile.name) != letters(&plan.new.name)
        }) {
            let why = format!(
                "{id} has a face under another name; if this is the same person, rename them with \
                 `menshen people set`, and if not, erase the old one first"
            );
            return Ok(Some(self.roster.fault(Column::Name, why)));
        }
        report.fields = plan.changed().into_iter().map(str::to_owned).collect();
        report.outcome = match plan.old {
            None => Outcome::Added,
            Some(_) if report.fields.is_empty() => Outcome::Unchanged,
            Some(_) => Outcome::Changed,
        };
        report.consent = plan.new.consented_at.is_some();
        let kept = plan.old.as_ref().filter(|_| report.consent);
        report.photos = kept.map_or(0, |old| old.photos);
        report.photo_files = entry.photos.clone();
        let mut groups = plan.new.groups.iter().filter(|it| {
            plan.old
                .as_ref()
                .is_none_or(|old| !old.profile.groups.contains(it))
        });
        if let Some(group) = groups.find(|it| it.as_str().contains([',', '，'])) {
            remark.get_or_insert(self.roster.fault(
                Column::Group,
                format!("{group} is taken as one group; put ; between several"),
            ));
        }
        if !report.consent && plan.old.as_ref().is_some_and(|old| old.photos > 0) {
            let what = format!(
                "this withdraws the consent of {id} and erases their face, which no roster undoes"
            );
            remark = Some(self.roster.fault(Column::Consent, what));
        }
        if !self.dry_run {
            plan.commit(db, &self.by.id)?;
        }
        Ok(remark)
    }

    fn doubt_of_newcomer(&self, db: &Db, id: &PersonId) -> Result<Option<String>, StoreError> {
        let by_hand = "add them with `menshen people add`";
        if let Some(receipt) = db.receipts(id)?.pop()
            && receipt.cause != ErasureCause::VisitEnded
        {
            let day = db.time_zone().to_datetime(receipt.erased_at).date();
            return Ok(Some(format!(
                "they were erased on {day}; if they are back, {by_hand}"
            )));
        }
        let digits = id.as_str();
        if digits.bytes().all(|byte| byte.is_ascii_digit()) {
            let widths = digits.len() + 1..=PADDED_UP_TO;
            for padded in widths.flat_map(|width| format!("{digits:0>width$}").parse()) {
                if !self.ids.contains_key(&padded) && db.person_key(&padded)?.is_some() {
                    return Ok(Some(format!(
                        "it looks like {padded} without its zeros; if it is someone else, {by_hand}"
                    )));
                }
            }
        }
        Ok(None)
    }

    /// Whether the holder's own row takes the card from them, so that rows can come in any order.
    fn gives_up(
        &self,
        db: &Db,
        reach: &Reach<'_>,
        card: &Card,
        holder: PersonKey,
    ) -> Result<bool, StoreError> {
        let holder = db
            .person(holder)?
            .filter(|it| reach.check_change(&it.profile).is_ok());
        let row = holder.and_then(|holder| self.ids.get(&holder.profile.id));
        let entry = row.and_then(|index| self.roster.rows[*index].entry.as_ref().ok());
        let cards = entry.and_then(|entry| entry.update.cards.as_ref());
        Ok(cards.is_some_and(|cards| cards.iter().all(|own| own.plain() != card.plain())))
    }
}

//! Applies a roster to the store in small batches, and reports the outcome of each row.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use jiff::Timestamp;
use menshen_access::{
    CampusId, Card, Grant, GroupId, NameError, Names, Person, PersonId, PersonKey, Profile, Status,
    Zone,
};
use menshen_spreadsheet::cell_name;
use menshen_store::{Db, Store, StoreError, StoredName};
use menshen_text::loose_key;

use super::columns::Column;
use super::merge::{Merge, MergeMode, Merged, inherited_by_new_holder};
use super::report::{Effect, Outcome, Report, RowReport};
use super::rows::{Entry, Row, RowError};
use super::{Roster, missing, new_id};
use crate::{
    MAX_CAMPUSES, MAX_CARDS, MAX_GROUPS, PeopleError, PersonChange, PersonUpdate, TokenScope,
};

/// Kept small, because a gate's write may have to wait for the transaction.
const ROWS_PER_WRITE: usize = 32;
/// A roster may be truncated if it lacks more than this many people and more than one in this many.
const DEFAULT_MISSING_LIMIT: usize = 10;

#[derive(Debug, Clone, Default, serde::Serialize)]
pub struct ImportOptions {
    pub dry_run: bool,
    pub allow_widening: bool,
    pub overwrite: bool,
    pub end_missing: bool,
    /// Overrides the default limit on how many people `end_missing` may affect.
    pub most_missing: Option<usize>,
    /// The campus for rows that name none.
    pub campus: CampusId,
    /// Counts the rows as they are done.
    #[serde(skip)]
    pub progress: Arc<std::sync::atomic::AtomicUsize>,
}

impl ImportOptions {
    fn merge_mode(&self) -> MergeMode {
        match (self.overwrite, self.allow_widening) {
            (true, _) => MergeMode::Overwrite,
            (_, true) => MergeMode::AllowWidening,
            _ => MergeMode::NarrowOnly,
        }
    }
}

struct Import {
    roster: Roster,
    /// The index of each id's first row.
    ids: HashMap<PersonId, usize>,
    by: Grant,
    options: ImportOptions,
    /// Includes groups created by earlier rows, which a dry run does not store.
    groups: Mutex<Names<GroupId>>,
}

/// What a batch of rows is checked against.
struct BatchContext<'a> {
    db: &'a Db,
    token_scope: TokenScope<'a>,
    zones: Vec<Zone>,
    campuses: Names<CampusId>,
    groups: &'a mut Names<GroupId>,
    notices: Vec<String>,
}

/// If the request is cancelled, applied rows stay, and importing the same roster again resumes.
pub async fn import(
    store: &Store,
    mut roster: Roster,
    by: Grant,
    options: ImportOptions,
) -> Result<Report, StoreError> {
    let prepared = store.read_bulk(move |db| {
        for id in roster.rows.iter_mut().filter_map(|row| row.id.as_mut()) {
            *id = id.as_stored(db)?;
        }
        roster.reject_duplicates();
        let rows = roster
            .rows
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, row)| !row.is_hidden);
        Ok::<_, StoreError>(Import {
            ids: rows
                .filter_map(|(index, row)| Some((row.id.clone()?, index)))
                .collect(),
            groups: db.group_names()?.into(),
            roster,
            by,
            options,
        })
    });
    let import = Arc::new(prepared.await?);
    let mut report = Report {
        dry_run: import.options.dry_run,
        ignored_columns: import.roster.ignored.clone(),
        rows: Vec::new(),
        missing: Vec::new(),
        missing_problem: None,
        notices: Vec::new(),
    };
    for start in (0..import.roster.rows.len()).step_by(ROWS_PER_WRITE) {
        let (import, progress) = (import.clone(), &import.options.progress);
        let batch = move |db: &Db| import.apply_batch(db, start);
        let (rows, notices) = match report.dry_run {
            true => store.read_bulk(batch).await?,
            false => store.write(batch).await?,
        };
        report.rows.extend(rows);
        report.notices.extend(notices);
        progress.store(report.rows.len(), std::sync::atomic::Ordering::Relaxed);
    }
    import.report_missing(store, &mut report).await?;
    Ok(report)
}

impl Import {
    fn apply_batch(
        &self,
        db: &Db,
        start: usize,
    ) -> Result<(Vec<RowReport>, Vec<String>), StoreError> {
        let mut groups = self.groups.lock().unwrap_or_else(PoisonError::into_inner);
        let mut context = BatchContext {
            token_scope: TokenScope::load(db, &self.by)?,
            zones: db.zones()?,
            campuses: db.campus_names()?,
            groups: &mut groups,
            notices: Vec::new(),
            db,
        };
        let rows = self.roster.rows[start..].iter().take(ROWS_PER_WRITE);
        let rows = rows
            .map(|row| self.apply_row(&mut context, row))
            .collect::<Result<_, _>>()?;
        Ok((rows, context.notices))
    }

    async fn report_missing(&self, store: &Store, report: &mut Report) -> Result<(), StoreError> {
        let named = self.roster.rows.iter().flat_map(|row| &row.entry);
        // Someone who also works at another campus does not make this that campus's roster.
        let named = named
            .flat_map(|it| &it.update.campuses)
            .filter(|it| it.len() == 1);
        let mut campuses = BTreeSet::from_iter(named.flatten().cloned());
        let has_blanks = self
            .roster
            .rows
            .iter()
            .flat_map(|row| &row.entry)
            .any(|it| it.update.campuses.as_ref().is_none_or(BTreeSet::is_empty));
        if has_blanks || campuses.is_empty() {
            campuses.insert(self.options.campus.clone());
        }
        let known = store.read_bulk(Db::campus_names).await?;
        let campuses = campuses
            .iter()
            .filter_map(|it| known.find_in_any_case(it))
            .collect();
        let listed = self.ids.keys().cloned().collect();
        report.missing = missing::find(
            store,
            &self.by,
            (&self.roster, &listed),
            (&self.options.campus, campuses),
        )
        .await?;

        let leavers = report
            .missing
            .iter()
            .filter(|it| it.was_listed && self.options.end_missing);
        let leavers = Vec::from_iter(leavers.map(|it| it.id.clone()));
        let usual = DEFAULT_MISSING_LIMIT
            .max(listed.len() / DEFAULT_MISSING_LIMIT)
            .min(DEFAULT_MISSING_LIMIT * listed.len());
        let most = self.options.most_missing.unwrap_or(usual);
        if leavers.len() > most {
            report.missing_problem = Some(format!(
                "{0} are missing, so the file may be cut short, and nobody's access was ended; \
                 if they have all left, add --most-missing {0}",
                leavers.len()
            ));
        } else if self.options.end_missing {
            report
                .missing
                .iter_mut()
                .for_each(|it| it.ended = it.was_listed);
            if !report.dry_run {
                missing::end_access(store, &self.by, leavers).await?;
            }
        }
        Ok(())
    }

    fn apply_row(
        &self,
        context: &mut BatchContext<'_>,
        row: &Row,
    ) -> Result<RowReport, StoreError> {
        let mut report = RowReport {
            row: row.number,
            id: row.id.clone(),
            name: row
                .entry
                .as_ref()
                .ok()
                .and_then(|it| it.update.name.clone()),
            outcome: if row.is_hidden {
                Outcome::Hidden
            } else {
                Outcome::Rejected
            },
            fields: Vec::new(),
            changes: Vec::new(),
            cell: None,
            problem: None,
            consent: false,
            photos: 0,
            photo_files: Vec::new(),
        };
        let mut row_error = match (&row.entry, &row.id) {
            _ if row.is_hidden => None,
            (Ok(entry), Some(id)) => match self.apply_entry(context, id, entry, &mut report) {
                Ok(remark) => remark,
                Err(PeopleError::Store(error)) => return Err(error),
                Err(error) => Some(self.roster.row_error(column_of(&error), error)),
            },
            (entry, _) => entry.as_ref().err().cloned(),
        };
        let is_unapplied = matches!(report.outcome, Outcome::Rejected | Outcome::Hidden);
        if is_unapplied && let Some(id) = &row.id {
            match self.apply_departure(context, id, row, &mut report) {
                Ok(remark) => row_error = remark.or(row_error),
                Err(PeopleError::Store(error)) => return Err(error),
                Err(_) => {}
            }
        }
        if let Some(RowError { column, problem }) = row_error {
            report.cell = column.map(|column| cell_name(row.number, column));
            report.problem = Some(problem);
        }
        Ok(report)
    }

    /// Ends a leaver's access even if the rest of their row is rejected. A hidden row changes
    /// nothing, but is rejected if it would have ended someone's access.
    fn apply_departure(
        &self,
        context: &BatchContext<'_>,
        id: &PersonId,
        row: &Row,
        report: &mut RowReport,
    ) -> Result<Option<RowError>, PeopleError> {
        // Another row for this person may be more recent, as for someone who was rehired.
        let has_another =
            (self.ids.get(id)).is_some_and(|it| self.roster.rows[*it].number != row.number);
        let old = context.db.person_by_id(id)?;
        let Some(old) = old.filter(|it| !has_another && it.profile.visit.is_none()) else {
            return Ok(None);
        };
        let merged = self.merge(
            context,
            id,
            Some(&old),
            row.departure.clone(),
            MergeMode::NarrowOnly,
        )?;
        let mut changes = merged.differences;
        changes.retain(|it| it.effect == Effect::Applied);
        if changes.is_empty() {
            return Ok(None);
        } else if row.is_hidden {
            report.outcome = Outcome::Rejected;
            let why =
                format!("it would end the access of {id}, but is hidden; show it, or delete it");
            return Ok(Some(RowError {
                column: None,
                problem: why,
            }));
        }
        let mut plan = PersonChange::prepare(context.db, id, merged.update)?;
        plan.new.listing = Some(merged.listing.into());
        plan.check(context.db, &context.token_scope, |_, _| Ok(false))?;
        report.changes = changes;
        if !self.options.dry_run {
            plan.commit(context.db, &self.by.id)?;
        }
        Ok(None)
    }

    /// The row's update, with names normalised to their stored spelling.
    fn incoming(
        &self,
        context: &mut BatchContext<'_>,
        entry: &Entry,
        old: Option<&Person>,
    ) -> Result<PersonUpdate, PeopleError> {
        let mut incoming = entry.update.clone();
        if incoming.groups.iter().any(|it| it.len() > MAX_GROUPS)
            || incoming.campuses.iter().any(|it| it.len() > MAX_CAMPUSES)
        {
            return Err(PeopleError::BadMembership);
        } else if incoming.cards.iter().any(|it| it.len() > MAX_CARDS) {
            return Err(PeopleError::TooManyCards);
        }
        if let Some(groups) = &mut incoming.groups {
            let mut stored = BTreeSet::new();
            for group in &*groups {
                let known = context.groups.find_in_any_case(group);
                let (group, notice) = context
                    .groups
                    .find_or_add(known.as_ref().unwrap_or(group))?;
                context.notices.extend(notice);
                stored.insert(group);
            }
            *groups = stored;
        }
        let usual = || BTreeSet::from([self.options.campus.clone()]);
        incoming.campuses = match incoming.campuses {
            None => old.is_none().then(usual),
            Some(none) if none.is_empty() => Some(usual()),
            // An unknown campus is rejected later.
            Some(named) => Some(
                named
                    .iter()
                    .map(|it| context.campuses.find_in_any_case(it).unwrap_or(it.clone()))
                    .collect(),
            ),
        };
        if let Some(Some(shift)) = &mut incoming.shift {
            let known = context.db.rule_names::<menshen_access::ShiftRecord>()?;
            *shift = known.require(&known.find_in_any_case(shift).unwrap_or(shift.clone()))?;
        }
        let own = old
            .map(|it| it.profile.campuses.clone())
            .unwrap_or_default();
        incoming.campuses = incoming
            .campuses
            .map(|it| context.campuses.require_all(&it, &own))
            .transpose()?;
        Ok(incoming)
    }

    fn merge(
        &self,
        context: &BatchContext<'_>,
        id: &PersonId,
        old: Option<&Person>,
        incoming: PersonUpdate,
        merge_mode: MergeMode,
    ) -> Result<Merged, StoreError> {
        let unrecorded = old.filter(|it| it.profile.former_cards.is_empty());
        let merge = Merge {
            mode: old.map_or(MergeMode::Overwrite, |_| merge_mode),
            zones: &context.zones,
            now: context.db.earliest_plausible(Timestamp::now()),
            time_zone: context.db.time_zone(),
            has_unknown_recall: unrecorded
                .map_or(Ok(false), |it| context.db.has_revoked_credentials(it.key))?,
        };
        let blank = Profile::new(id.clone(), String::new());
        Ok(merge.merge(old.map_or(&blank, |it| &it.profile), incoming))
    }

    /// Returns a warning, or the reason why the row was not applied.
    fn apply_entry(
        &self,
        context: &mut BatchContext<'_>,
        id: &PersonId,
        entry: &Entry,
        report: &mut RowReport,
    ) -> Result<Option<RowError>, PeopleError> {
        let (db, mut remark) = (context.db, None);
        let old = db.person_by_id(id)?;
        let id_problem = match &old {
            None => new_id::objection(db, id, &self.ids)?,
            Some(old) => (old.profile.visit.as_ref()).map(|_| format!("{id} is a visitor's id")),
        };
        if let Some(id_problem) = id_problem {
            return Ok(Some(self.roster.row_error(Column::Id, id_problem)));
        }
        let mut incoming = self.incoming(context, entry, old.as_ref())?;
        // The roster may predate the withdrawal of consent.
        if incoming.consent == Some(true)
            && old
                .as_ref()
                .is_some_and(|it| it.profile.withdrawn_at.is_some())
        {
            incoming.consent = None;
            let why = "they have withdrawn consent, which a roster does not give back";
            remark = Some(self.roster.row_error(Column::Consent, why));
        }
        let Merged {
            update,
            mut listing,
            differences,
        } = self.merge(
            context,
            id,
            old.as_ref(),
            incoming.clone(),
            self.options.merge_mode(),
        )?;
        listing.imported_for = Some(self.options.campus.clone());
        let mut plan = PersonChange::prepare(db, id, update)?;
        plan.new.listing = Some(listing.into());
        plan.check(db, &context.token_scope, |card, holder| {
            self.releases_card(context, card, holder)
        })?;
        if let Some(old) = &old {
            let is_last = self
                .roster
                .rows
                .last()
                .is_some_and(|it| it.number == report.row);
            if let Some(card) = truncated_card(old, &plan.new).filter(|_| is_last) {
                let why =
                    format!("{card} is only the start of their card, so the file may be cut short");
                return Ok(Some(self.roster.row_error(Column::Card, why)));
            }
            let has_phone = !db.phones_of(old.key)?.is_empty();
            if let Some(what) = inherited_by_new_holder(old, has_phone, &plan.new, &incoming) {
                let why = format!(
                    "{id} has {what} under another name; if this is the same person, rename them with \
                     `menshen people set`, and if not, erase the old one first"
                );
                return Ok(Some(self.roster.row_error(Column::Name, why)));
            } else if loose_key(&old.profile.name) != loose_key(&plan.new.name) {
                // The id may have passed to a new person, so revoke the old QR codes.
                plan.new.code_serial = plan.new.code_serial.wrapping_add(1);
            }
        }
        report.fields = plan
            .changed_fields()
            .into_iter()
            .map(str::to_owned)
            .collect();
        report.changes = differences;
        report.outcome = match old {
            None => Outcome::Added,
            Some(_) if report.fields.is_empty() => Outcome::Unchanged,
            Some(_) => Outcome::Changed,
        };
        report.consent = plan.new.consented_at.is_some();
        report.photos = old
            .as_ref()
            .filter(|_| report.consent)
            .map_or(0, |old| old.photos);
        report.photo_files = entry.photos.clone();
        let mut joined = (plan.new.groups.iter()).filter(|it| {
            old.as_ref()
                .is_none_or(|old| !old.profile.groups.contains(it))
        });
        if let Some(group) = joined.find(|it| it.as_str().contains([',', '，'])) {
            let why = format!("{group} is taken as one group; put ; between several");
            remark.get_or_insert(self.roster.row_error(Column::Group, why));
        }
        let was_active = old
            .as_ref()
            .is_some_and(|it| it.profile.status == Status::Active);
        if was_active && plan.new.status == Status::Suspended && plan.new.valid_until.is_none() {
            let why = "if they have left, give their last day too; until then they count as absent";
            remark.get_or_insert(self.roster.row_error(Column::Status, why));
        }
        if !report.consent && old.is_some_and(|old| old.photos > 0) {
            let what = format!(
                "this withdraws the consent of {id} and erases their face, which no roster undoes"
            );
            remark = Some(self.roster.row_error(Column::Consent, what));
        }
        if !self.options.dry_run {
            plan.commit(db, &self.by.id)?;
        }
        Ok(remark)
    }

    /// Whether the holder's own row removes the card, so that the order of rows does not matter.
    fn releases_card(
        &self,
        context: &BatchContext<'_>,
        card: &Card,
        holder: PersonKey,
    ) -> Result<bool, StoreError> {
        let holder = context
            .db
            .person(holder)?
            .filter(|it| context.token_scope.check_change(&it.profile).is_ok());
        let row = holder.as_ref().and_then(|it| self.ids.get(&it.profile.id));
        let entry = row.and_then(|index| self.roster.rows[*index].entry.as_ref().ok());
        let Some((holder, entry)) = holder.zip(entry) else {
            return Ok(false);
        };
        let merged = self.merge(
            context,
            &holder.profile.id,
            Some(&holder),
            entry.update.clone(),
            self.options.merge_mode(),
        )?;
        Ok(merged
            .update
            .cards
            .is_some_and(|cards| !card.is_among(&cards)))
    }
}

/// Finds a new card whose number is a prefix of the card that it replaces.
fn truncated_card<'a>(old: &'a Person, new: &'a Profile) -> Option<&'a Card> {
    /// Shorter numbers share prefixes by chance.
    const MIN_LENGTH: usize = 5;
    let removed = Vec::from_iter(
        old.profile
            .cards
            .difference(&new.cards)
            .map(Card::to_string),
    );
    let mut added = new.cards.difference(&old.profile.cards);
    added.find(|card| {
        (removed.iter()).any(|it| it.len() >= MIN_LENGTH && it.starts_with(&card.to_string()))
    })
}

fn column_of(error: &PeopleError) -> Column {
    match error {
        PeopleError::BadName => Column::Name,
        PeopleError::CardTaken(_) | PeopleError::CardLost(_) | PeopleError::TooManyCards => {
            Column::Card
        }
        PeopleError::BadValidity => Column::ValidUntil,
        PeopleError::Name(NameError::Unknown { kind: "shift", .. }) => Column::Shift,
        PeopleError::Name(NameError::Unknown { kind: "campus", .. }) => Column::Campus,
        PeopleError::NotForEnrollers => Column::Status,
        _ => Column::Group,
    }
}

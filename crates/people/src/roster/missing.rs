//! Finds the people who have access but are missing from the roster, and ends their access.

use std::collections::BTreeSet;

use jiff::Timestamp;
use menshen_access::{CampusId, Grant, Moment, PersonId, Profile, Status};
use menshen_store::{Db, PeopleCursor, Store, StoreError};

use super::Roster;
use super::report::Missing;
use crate::{PersonChange, PersonUpdate, TokenScope};

const PAGE_SIZE: usize = 2000;
const PEOPLE_PER_WRITE: usize = 32;

/// `listed` holds the ids of the roster's rows, in their stored spelling. The roster is imported for
/// `campus`, and has rows for `campuses`.
pub async fn find(
    store: &Store,
    by: &Grant,
    (roster, listed): (&Roster, &BTreeSet<PersonId>),
    (campus, campuses): (&CampusId, BTreeSet<CampusId>),
) -> Result<Vec<Missing>, StoreError> {
    let now = Timestamp::now();
    let (mut missing, mut next) = (Vec::new(), Some(PeopleCursor::default()));
    while let Some(after) = next {
        let by = by.clone();
        let read = store.read_bulk(move |db| {
            let token_scope = TokenScope::load(db, &by)?;
            db.people(after, PAGE_SIZE, |it| {
                it.visit.is_none() && token_scope.check_change(it).is_ok()
            })
        });
        let people;
        (people, next) = read.await?;
        let is_another_rosters = |it: &Profile| {
            let last = it.listing.as_ref().and_then(|it| it.imported_for.as_ref());
            last.is_some_and(|it| it != campus) && it.campuses.iter().any(|it| it != campus)
        };
        let is_missing = |it: &Profile| {
            it.status == Status::Active
                && !is_another_rosters(it)
                && it
                    .valid_until
                    .is_none_or(|end| end.end(store.time_zone()) > now)
                && !it.campuses.is_disjoint(&campuses)
                && !listed.contains(&it.id)
                && !roster.may_mention(it)
        };
        let absent = people.into_iter().map(|it| it.profile).filter(is_missing);
        missing.extend(absent.map(|it| Missing {
            was_listed: it.listing.is_some(),
            id: it.id,
            name: it.name,
            ended: false,
        }));
    }
    Ok(missing)
}

pub async fn end_access(store: &Store, by: &Grant, ids: Vec<PersonId>) -> Result<(), StoreError> {
    for batch in ids.chunks(PEOPLE_PER_WRITE) {
        let (by, batch) = (by.clone(), batch.to_vec());
        store
            .write(move |db| batch.iter().try_for_each(|id| end(db, &by, id)))
            .await?;
    }
    Ok(())
}

fn end(db: &Db, by: &Grant, id: &PersonId) -> Result<(), StoreError> {
    let mut plan = PersonChange::prepare(db, id, PersonUpdate::default())?;
    let Some(listing) = plan.new.listing.as_mut() else {
        return Ok(());
    };
    let now = Timestamp::from_second(db.earliest_plausible(Timestamp::now()).as_second())
        .unwrap_or_default();
    let ended = Moment::Instant(now);
    listing.missed = Some((ended, plan.new.valid_until.replace(ended)));
    plan.commit(db, &by.id).map(drop)
}

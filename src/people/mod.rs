//! People's records, and their consent.

mod enrol;

use jiff::Timestamp;
use serde::Deserialize;

pub use enrol::Enroller;

use crate::decide::{NoModels, Unfit};
use crate::store::{Db, Person, PersonId, Profile, StoreError};

const MAX_NAME_CHARS: usize = 256;
const MAX_PHOTOS: u32 = 32;

#[derive(Debug, thiserror::Error)]
pub enum PeopleError {
    #[error("there is no person {0}")]
    NotFound(PersonId),
    #[error("a person needs a name, of 1 to {MAX_NAME_CHARS} characters")]
    BadName,
    #[error("{0} has not consented to a face being enrolled")]
    NoConsent(PersonId),
    #[error("{0} has {MAX_PHOTOS} photos, the most that a person may have")]
    TooManyPhotos(PersonId),
    #[error("this face is already enrolled as {0}")]
    DuplicateFace(PersonId),
    #[error("this is not the face in the other photos of {0}")]
    DifferentFace(PersonId),
    #[error(transparent)]
    Unfit(#[from] Unfit),
    #[error(transparent)]
    NoModels(#[from] NoModels),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Fields left out keep their values, so a change of name can never withdraw consent.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PersonUpdate {
    pub name: Option<String>,
    pub consent: Option<bool>,
}

/// Adds or updates a person, and says whether they are new.
pub fn put(
    db: &Db,
    id: PersonId,
    update: PersonUpdate,
    now: Timestamp,
) -> Result<(Person, bool), PeopleError> {
    let known = db.person_by_id(&id)?.map(|person| person.profile);
    let is_new = known.is_none();
    let since = known.as_ref().and_then(|profile| profile.consented_at);
    let name = (update.name.or(known.map(|profile| profile.name)))
        .filter(|name| !name.trim().is_empty() && name.chars().count() <= MAX_NAME_CHARS)
        .ok_or(PeopleError::BadName)?;
    let consented_at = match update.consent {
        Some(true) => since.or(Some(now)),
        Some(false) => None,
        None => since,
    };
    let person = db.put_person(Profile {
        id,
        name,
        consented_at,
    })?;
    Ok((person, is_new))
}

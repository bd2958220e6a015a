//! Why a person could not be changed.

use menshen_access::{Card, NameError, PersonId, Reason};
use menshen_recognition::{NoModels, UnusablePhoto};
use menshen_store::StoreError;

use crate::{
    MAX_CAMPUSES, MAX_CARDS, MAX_GROUPS, MAX_LOST_CARDS, MAX_NAME_CHARS, MAX_PHOTOS, MAX_VISIT_DAYS,
};

#[derive(Debug, thiserror::Error)]
pub enum PeopleError {
    #[error("there is no person {0}")]
    NotFound(PersonId),
    #[error("the id {0} is taken")]
    Exists(PersonId),
    #[error("a person needs a name, of 1 to {MAX_NAME_CHARS} characters")]
    BadName,
    #[error("a person is on 1 to {MAX_CAMPUSES} campuses, and in at most {MAX_GROUPS} groups")]
    BadMembership,
    #[error("a person has at most {MAX_CARDS} cards, and {MAX_LOST_CARDS} lost ones")]
    TooManyCards,
    #[error("the card belongs to {}", .0.as_ref().map_or("someone else".to_owned(), PersonId::to_string))]
    CardTaken(Option<PersonId>),
    #[error(
        "the card {0} is marked as lost; if it has been found, run `menshen people lost-card ID NUMBER --found`"
    )]
    CardLost(Card),
    #[error("they have not had the card {0}")]
    NotTheirCard(Card),
    #[error("valid_until must be after valid_from")]
    BadValidity,
    #[error("a visit needs a zone, a start, and a valid_until in the next {MAX_VISIT_DAYS} days")]
    BadVisit,
    #[error("{0} cannot be the host: {1}")]
    BadHost(PersonId, Reason),
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("this token is limited to some zones, and that person is not of those alone")]
    OutOfScope,
    #[error("an enroller cannot change a person's status")]
    NotForEnrollers,
    #[error("a guard can do that only for a visitor")]
    NotForGuards,
    #[error("{0} has not consented to a face being enrolled")]
    NoConsent(PersonId),
    #[error("the faces of {0}'s campus stay at its edges, so enrol them there")]
    Pinned(PersonId),
    #[error("{0} has {MAX_PHOTOS} photos, the most that a person may have")]
    TooManyPhotos(PersonId),
    #[error("this face is already enrolled as {}", .0.as_ref().map_or("someone else".to_owned(), PersonId::to_string))]
    DuplicateFace(Option<PersonId>),
    #[error("this face resembles that of {}, who is suspended or blocked", .0.as_ref().map_or("someone".to_owned(), PersonId::to_string))]
    BarredFace(Option<PersonId>),
    #[error("this is not the face in the other photos of {0}")]
    DifferentFace(PersonId),
    #[error(transparent)]
    Unfit(#[from] UnusablePhoto),
    #[error(transparent)]
    NoModels(#[from] NoModels),
    #[error(transparent)]
    Store(#[from] StoreError),
}

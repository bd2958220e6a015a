//! The status and stable code of each error that the admin API can give.

use std::fmt::Display;

use http::StatusCode;

use crate::decide::Unfit;
use crate::exchange::Problem;
use crate::gates::image_problem;
use crate::people::PeopleError;
use crate::store::{NameError, PersonId, StoreError};

pub fn bad_request(detail: impl Display) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, "bad_request", detail.to_string())
}

pub fn not_found(detail: impl Into<String>) -> Problem {
    Problem::new(StatusCode::NOT_FOUND, "not_found", detail)
}

pub fn forbidden(detail: impl Into<String>) -> Problem {
    Problem::new(StatusCode::FORBIDDEN, "forbidden", detail)
}

pub fn in_use(detail: impl Into<String>) -> Problem {
    Problem::new(StatusCode::CONFLICT, "in_use", detail)
}

pub fn internal(error: impl Display) -> Problem {
    tracing::error!("an admin request failed: {error}");
    let status = StatusCode::INTERNAL_SERVER_ERROR;
    Problem::new(status, "internal", error.to_string())
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Managed => {
                Self::new(StatusCode::CONFLICT, "managed_at_centre", error.to_string())
            }
            StoreError::Name(error) => error.into(),
            StoreError::DiskFull => Self::new(
                StatusCode::INSUFFICIENT_STORAGE,
                "disk_full",
                error.to_string(),
            ),
            _ => internal(error),
        }
    }
}

impl From<NameError> for Problem {
    fn from(error: NameError) -> Self {
        let (code, nearest) = match &error {
            NameError::TooMany(_) => return bad_request(error),
            NameError::Nearly { nearest, .. } => ("nearly_taken", Some(nearest)),
            NameError::Unknown { kind, nearest, .. } => {
                let code = match *kind {
                    "zone" => "unknown_zone",
                    "gate" => "unknown_gate",
                    "group" => "unknown_group",
                    "campus" => "unknown_campus",
                    "schedule" => "unknown_schedule",
                    "calendar" => "unknown_calendar",
                    _ => "unknown_shift",
                };
                (code, nearest.as_ref())
            }
        };
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, code, error.to_string())
            .with("nearest", nearest.map(String::as_str))
    }
}

impl From<PeopleError> for Problem {
    fn from(error: PeopleError) -> Self {
        let detail = error.to_string();
        let (conflict, unfit) = (StatusCode::CONFLICT, StatusCode::UNPROCESSABLE_ENTITY);
        let (status, code) = match error {
            PeopleError::NotFound(_) => return not_found(detail),
            PeopleError::BadName
            | PeopleError::BadMembership
            | PeopleError::TooManyCards
            | PeopleError::NotTheirCard(_)
            | PeopleError::BadValidity
            | PeopleError::BadVisit => return bad_request(detail),
            PeopleError::OutOfReach | PeopleError::NotForEnrollers => return forbidden(detail),
            PeopleError::Exists(_) => (conflict, "person_exists"),
            PeopleError::CardTaken(_) => (conflict, "card_taken"),
            PeopleError::BadHost(..) => (unfit, "bad_host"),
            PeopleError::CardLost(_) => (conflict, "card_lost"),
            PeopleError::Name(error) => return error.into(),
            PeopleError::NoConsent(_) => (conflict, "no_consent"),
            PeopleError::TooManyPhotos(_) => (conflict, "too_many_photos"),
            PeopleError::DifferentFace(_) => (conflict, "different_face"),
            PeopleError::DuplicateFace(other) | PeopleError::BarredFace(other) => {
                let detail = format!(
                    "{detail}; for someone else who looks so, add ?twin=true, or use `people add --twin`"
                );
                return Problem::new(conflict, "duplicate_face", detail)
                    .with("person", other.as_ref().map(PersonId::as_str));
            }
            PeopleError::Unfit(Unfit::Image(error)) => return image_problem(error),
            PeopleError::Unfit(Unfit::NoFace) => (unfit, "no_face"),
            PeopleError::Unfit(Unfit::SeveralFaces) => (unfit, "several_faces"),
            PeopleError::Unfit(Unfit::FaceTooSmall(_)) => (unfit, "low_quality"),
            PeopleError::NoModels(_) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
            PeopleError::Pinned(_) => (conflict, "campus_pinned"),
            PeopleError::Store(error) => return error.into(),
            PeopleError::Unfit(Unfit::Engine(_)) => {
                return internal(detail);
            }
        };
        Problem::new(status, code, detail)
    }
}

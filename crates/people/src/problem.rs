//! Maps `PeopleError` to an HTTP status and a stable error code.

use http::StatusCode;
use menshen_access::PersonId;
use menshen_exchange::problem::{Problem, forbidden, internal, not_found};
use menshen_recognition::{BadImage, UnusablePhoto};
use menshen_store::name_problem;

use crate::PeopleError;

impl From<PeopleError> for Problem {
    fn from(error: PeopleError) -> Self {
        let detail = error.to_string();
        let (conflict, unfit) = (StatusCode::CONFLICT, StatusCode::UNPROCESSABLE_ENTITY);
        let field = error.field();
        let (status, code) = match error {
            PeopleError::NotFound(_) => return not_found(detail),
            PeopleError::BadName
            | PeopleError::BadMembership
            | PeopleError::TooManyCards
            | PeopleError::NotTheirCard(_)
            | PeopleError::BadValidity
            | PeopleError::BadVisit => (StatusCode::BAD_REQUEST, "bad_request"),
            PeopleError::OutOfScope | PeopleError::NotForEnrollers | PeopleError::NotForGuards => {
                return forbidden(detail);
            }
            PeopleError::Exists(_) => (conflict, "person_exists"),
            PeopleError::CardTaken(_) => (conflict, "card_taken"),
            PeopleError::BadHost(..) => (unfit, "bad_host"),
            PeopleError::CardLost(_) => (conflict, "card_lost"),
            PeopleError::Name(error) => return name_problem(error),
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
            PeopleError::Unfit(UnusablePhoto::Image(error)) => return image_problem(error),
            PeopleError::Unfit(UnusablePhoto::NoFace) => (unfit, "no_face"),
            PeopleError::Unfit(UnusablePhoto::SeveralFaces) => (unfit, "several_faces"),
            PeopleError::Unfit(UnusablePhoto::FaceTooSmall(_)) => (unfit, "low_quality"),
            PeopleError::NoModels(_) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
            PeopleError::Pinned(_) => (conflict, "campus_pinned"),
            PeopleError::Store(error) => return error.into(),
            PeopleError::Unfit(UnusablePhoto::Engine(_)) => {
                return internal(detail);
            }
        };
        Problem::new(status, code, detail).about_field(field)
    }
}

impl PeopleError {
    fn field(&self) -> Option<&'static str> {
        Some(match self {
            Self::Exists(_) => "id",
            Self::BadName => "name",
            Self::TooManyCards | Self::CardTaken(_) | Self::CardLost(_) => "cards",
            Self::BadValidity | Self::BadVisit => "valid_until",
            Self::BadHost(..) => "host",
            _ => return None,
        })
    }
}

/// Used for both gate frames and enrolment photos.
pub fn image_problem(error: BadImage) -> Problem {
    match error {
        BadImage::TooLarge(cause) => {
            Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", cause)
        }
        BadImage::Unreadable(cause) => Problem::new(StatusCode::BAD_REQUEST, "bad_image", cause),
    }
}

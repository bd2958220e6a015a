//! The status and stable code of each error that the admin API can give.

use std::fmt::Display;

use http::StatusCode;

use crate::decide::Unfit;
use crate::exchange::Problem;
use crate::gates::image_problem;
use crate::people::PeopleError;
use crate::store::StoreError;

pub fn bad_request(detail: impl Display) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, "bad_request", detail.to_string())
}

pub fn not_found(detail: impl Into<String>) -> Problem {
    Problem::new(StatusCode::NOT_FOUND, "not_found", detail)
}

fn internal(error: impl Display) -> Problem {
    tracing::error!("an admin request failed: {error}");
    let status = StatusCode::INTERNAL_SERVER_ERROR;
    Problem::new(status, "internal", error.to_string())
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        internal(error)
    }
}

impl From<PeopleError> for Problem {
    fn from(error: PeopleError) -> Self {
        let detail = error.to_string();
        let (conflict, unfit) = (StatusCode::CONFLICT, StatusCode::UNPROCESSABLE_ENTITY);
        let (status, code) = match error {
            PeopleError::NotFound(_) => return not_found(detail),
            PeopleError::BadName => return bad_request(detail),
            PeopleError::NoConsent(_) => (conflict, "no_consent"),
            PeopleError::TooManyPhotos(_) => (conflict, "too_many_photos"),
            PeopleError::DifferentFace(_) => (conflict, "different_face"),
            PeopleError::DuplicateFace(other) => {
                let detail = format!("{detail}; for a twin, add ?twin=true, or --twin");
                return Problem::new(conflict, "duplicate_face", detail)
                    .with("person", other.as_str());
            }
            PeopleError::Unfit(Unfit::Image(error)) => return image_problem(error),
            PeopleError::Unfit(Unfit::NoFace) => (unfit, "no_face"),
            PeopleError::Unfit(Unfit::SeveralFaces) => (unfit, "several_faces"),
            PeopleError::Unfit(Unfit::FaceTooSmall(_)) => (unfit, "low_quality"),
            PeopleError::NoModels(_) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
            PeopleError::Unfit(Unfit::Engine(_)) | PeopleError::Store(_) => {
                return internal(detail);
            }
        };
        Problem::new(status, code, detail)
    }
}

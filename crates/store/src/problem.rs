//! The status and stable code of each of the store's errors, for the APIs.

use http::StatusCode;
use menshen_access::NameError;
use menshen_exchange::problem::{Problem, bad_request, internal};

use crate::StoreError;

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::ManagedByCentre => {
                Self::new(StatusCode::CONFLICT, "managed_at_centre", error.to_string())
            }
            StoreError::Name(error) => name_problem(error),
            StoreError::DiskFull => Self::new(
                StatusCode::INSUFFICIENT_STORAGE,
                "disk_full",
                error.to_string(),
            ),
            _ => internal(error),
        }
    }
}

pub fn name_problem(error: NameError) -> Problem {
    let (code, nearest) = match &error {
        NameError::TooMany(_) => return bad_request(error),
        NameError::TooSimilar { nearest, .. } => ("nearly_taken", Some(nearest)),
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
    Problem::new(StatusCode::UNPROCESSABLE_ENTITY, code, error.to_string())
        .with("nearest", nearest.map(String::as_str))
}

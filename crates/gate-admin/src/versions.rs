//! Conditional requests (RFC 9110 §13.1.1), so that an edit from a stale page cannot undo newer
//! ones.

use std::convert::Infallible;

use axum::Json;
use axum::extract::FromRequestParts;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{ETAG, IF_MATCH};
use http::request::Parts;
use menshen_access::{Digest, Person, Profile};
use menshen_exchange::Problem;
use serde::Serialize;

pub fn version(record: &impl Serialize) -> String {
    let json = serde_json::to_vec(record).unwrap_or_default();
    hex::encode(&Digest::of([&json[..]]).0[..12])
}

/// Photos, PINs and QR codes do not affect the version. A new person who reuses an erased person's id
/// gets a different one.
pub fn version_of_person(person: &Person) -> String {
    let profile = Profile {
        listing: None,
        code_serial: 0,
        // Otherwise whoever may read a person could search for their PIN.
        pin: None,
        ..person.profile.clone()
    };
    version(&(person.key, profile))
}

/// A record, with its version as its `ETag`.
pub struct WithEtag<T>(pub String, pub T);

impl<T: Serialize> IntoResponse for WithEtag<T> {
    fn into_response(self) -> Response {
        ([(ETAG, format!("\"{}\"", self.0))], Json(self.1)).into_response()
    }
}

/// Empty if the header is absent.
#[derive(Clone)]
pub struct IfMatch(Vec<String>);

impl<S: Sync + Send> FromRequestParts<S> for IfMatch {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let lines = parts.headers.get_all(IF_MATCH).iter();
        let tags = lines.flat_map(|line| line.to_str().unwrap_or_default().split(','));
        Ok(Self(
            tags.map(|tag| tag.trim().trim_matches('"').to_owned())
                .collect(),
        ))
    }
}

impl IfMatch {
    /// `current` is `None` where there is no such record.
    pub fn check(&self, current: Option<String>) -> Result<(), Problem> {
        let detail = match current {
            _ if self.0.is_empty() => return Ok(()),
            Some(current) if self.0.iter().any(|it| it == "*" || *it == current) => return Ok(()),
            Some(_) => "it has been changed since it was read; read it again",
            None => "it has been deleted since it was read",
        };
        Err(Problem::new(
            StatusCode::PRECONDITION_FAILED,
            "changed_meanwhile",
            detail,
        ))
    }
}

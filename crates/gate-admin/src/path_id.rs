//! The extractor for a path's `{id}`.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use http::request::Parts;
use menshen_access::InvalidId;
use menshen_exchange::problem::{Problem, bad_request};
use menshen_store::StoredName;

use crate::Admin;

/// An id, normalised to its stored spelling.
pub struct Id<T>(pub T);

impl<T: TryFrom<String, Error = InvalidId> + StoredName> FromRequestParts<Arc<Admin>> for Id<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, admin: &Arc<Admin>) -> Result<Self, Problem> {
        let path = Path::<String>::from_request_parts(parts, admin).await;
        let Path(id) = path.map_err(|_| bad_request("an id is UTF-8, percent-encoded"))?;
        let id = T::try_from(id).map_err(bad_request)?;
        Ok(Self(admin.store.read(move |db| id.as_stored(db)).await?))
    }
}

//! `/v1/purge`.

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::input::JsonBody;
use super::problems::bad_request;
use super::{By, Shared};
use crate::exchange::Problem;
use crate::fleet::Fleet;
use crate::proxy::cache::PurgeOrder;

#[derive(Serialize, ToSchema)]
pub struct Purged {
    /// At this node.
    purged: usize,
}

/// Drop objects from the cache, and on a centre from every edge's
#[utoipa::path(post, path = "/v1/purge", request_body = PurgeOrder, responses((status = 200, body = Purged)))]
pub async fn post(
    State(admin): Shared,
    Extension(by): By,
    JsonBody(order): JsonBody<PurgeOrder>,
) -> Result<Json<Purged>, Problem> {
    let purge = order.purge().map_err(bad_request)?;
    admin.log(by, "cache.purge", None, json!(order)).await?;
    if let Fleet::Centre(centre) = &admin.fleet {
        centre.purge(order).await?;
    }
    let purged = tokio::task::spawn_blocking(move || admin.cache.purge(&purge)).await;
    let failed = |_| {
        Problem::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "internal",
            "the purge did not finish",
        )
    };
    let purged = purged.map_err(failed)?.ok_or_else(super::changes::gone)?;
    Ok(Json(Purged { purged }))
}

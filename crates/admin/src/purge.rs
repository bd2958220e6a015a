//! `/v1/purge`.

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;
use menshen_exchange::Problem;
use menshen_exchange::problem::bad_request;
use menshen_proxy::cache::PurgeOrder;
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use crate::input::JsonBody;
use crate::{Actor, AdminState};

#[derive(Serialize, ToSchema)]
pub struct Purged {
    /// The number of objects purged on this node.
    purged: usize,
}

/// Purge objects from the cache; a centre also purges every edge
#[utoipa::path(post, path = "/v1/purge", request_body = PurgeOrder, responses((status = 200, body = Purged)))]
pub async fn post(
    State(admin): AdminState,
    Extension(actor): Extension<Actor>,
    JsonBody(order): JsonBody<PurgeOrder>,
) -> Result<Json<Purged>, Problem> {
    let purge = order.to_purge().map_err(bad_request)?;
    // First, so that a full disk cannot keep an object alive.
    let cache = admin.node.cache.clone();
    let purged = tokio::task::spawn_blocking(move || cache.purge(&purge)).await;
    let failed = |_| {
        Problem::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "internal",
            "the purge did not finish",
        )
    };
    let purged = purged
        .map_err(failed)?
        .ok_or_else(crate::reload::draining_problem)?;
    admin
        .hooks
        .audit(actor, "cache.purge", json!(order))
        .await?;
    admin.hooks.purge_edges(order).await?;
    Ok(Json(Purged { purged }))
}

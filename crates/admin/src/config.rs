//! `/v1/config`.

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use utoipa::ToSchema;

use crate::AdminState;

#[derive(Serialize, ToSchema)]
pub struct ConfigText {
    /// Null if the node was started with flags alone.
    text: Option<String>,
}

/// Show the config file as it was last loaded, without its comments and secrets
#[utoipa::path(get, path = "/v1/config", responses((status = 200, body = ConfigText)))]
pub async fn get(State(admin): AdminState) -> Result<Json<ConfigText>, menshen_exchange::Problem> {
    let read = move || {
        Ok(Ok(ConfigText {
            text: admin.node.explainer.config().source.redacted(),
        }))
    };
    crate::reports::run_blocking(read).await
}

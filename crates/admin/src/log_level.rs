//! `/v1/log-level`.

use axum::extract::State;
use axum::{Extension, Json};
use menshen_exchange::Problem;
use menshen_runtime::log;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tracing::level_filters::LevelFilter;
use utoipa::ToSchema;

use crate::input::JsonBody;
use crate::{Actor, AdminState};

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LogSettings {
    level: LogLevel,
}

/// Show the node's log level
#[utoipa::path(get, path = "/v1/log-level", responses((status = 200, body = LogSettings)))]
pub async fn get() -> Json<LogSettings> {
    let level = match log::level() {
        LevelFilter::ERROR => LogLevel::Error,
        LevelFilter::WARN => LogLevel::Warn,
        LevelFilter::INFO => LogLevel::Info,
        _ => LogLevel::Debug,
    };
    Json(LogSettings { level })
}

/// Set the log level until the node restarts or is upgraded
#[utoipa::path(put, path = "/v1/log-level", request_body = LogSettings, responses((status = 200, body = LogSettings)))]
pub async fn put(
    State(admin): AdminState,
    Extension(actor): Extension<Actor>,
    JsonBody(settings): JsonBody<LogSettings>,
) -> Result<Json<LogSettings>, Problem> {
    admin
        .hooks
        .audit(actor, "node.log_level", json!(settings))
        .await?;
    log::set_level(match settings.level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
    });
    Ok(get().await)
}

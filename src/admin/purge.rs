//! `/v1/purge`.

use std::time::SystemTime;

use axum::Json;
use axum::extract::State;
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Shared;
use super::input::JsonBody;
use super::problems::bad_request;
use crate::exchange::Problem;
use crate::proxy::cache::{Purge, Target};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Order {
    url: Option<String>,
    prefix: Option<String>,
    tag: Option<String>,
    #[serde(default)]
    soft: bool,
}

pub async fn post(
    State(admin): Shared,
    JsonBody(order): JsonBody<Order>,
) -> Result<Json<Value>, Problem> {
    let target = match (order.url, order.prefix, order.tag) {
        (Some(url), None, None) => Target::url(&url),
        (None, Some(prefix), None) => Target::prefix(&prefix),
        (None, None, Some(tag)) => Target::tag(&tag),
        _ => Err("give one of \"url\", \"prefix\" and \"tag\""),
    };
    let purge = Purge {
        target: target.map_err(bad_request)?,
        soft: order.soft.then(SystemTime::now),
    };
    let purged = tokio::task::spawn_blocking(move || admin.cache.purge(&purge)).await;
    let failed = |_| {
        Problem::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "internal",
            "the purge did not finish",
        )
    };
    Ok(Json(json!({ "purged": purged.map_err(failed)? })))
}

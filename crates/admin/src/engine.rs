//! `/v1/engine`.

use axum::Json;
use axum::extract::State;
use menshen_exchange::Problem;
use menshen_metrics::families::*;
use serde::Serialize;
use utoipa::ToSchema;

use crate::AdminState;
use crate::reports::run_blocking;

#[derive(Serialize, ToSchema)]
pub struct EngineLoad {
    threads: i64,
    /// Over all its threads, since the node started.
    busy_seconds: f64,
    /// Attempts in the queue.
    waiting: i64,
    /// Attempts that got no decision in time, since the node started.
    shed: i64,
    /// Attendance that is stored and not yet matched.
    pending_captures: i64,
    is_peak: bool,
}

/// Show the load on the recognition engine
#[utoipa::path(get, path = "/v1/engine", responses((status = 200, body = EngineLoad)))]
pub async fn get(State(admin): AdminState) -> Result<Json<EngineLoad>, Problem> {
    run_blocking(move || {
        let metrics = admin.node.telemetry.metrics();
        let sum = |family| metrics.read(family).iter().map(|it| it.1).sum::<i64>();
        let is_shed = |labels: &[String]| {
            matches!(
                labels.last().map(String::as_str),
                Some("overloaded" | "deadline" | "queued")
            )
        };
        Ok(Ok(EngineLoad {
            threads: sum(ENGINE_THREADS),
            busy_seconds: sum(ENGINE_BUSY) as f64 / 1e6,
            waiting: sum(ENGINE_WAITING),
            shed: metrics
                .read(DECISIONS)
                .iter()
                .filter(|it| is_shed(&it.0))
                .map(|it| it.1)
                .sum(),
            pending_captures: sum(PENDING_CAPTURES),
            is_peak: sum(PEAK_PROFILE) > 0,
        }))
    })
    .await
}

//! `/v1/reload` and `/v1/upgrade`.

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;
use menshen_exchange::Problem;
use serde::Serialize;
use serde_json::json;
use tokio::sync::oneshot;
use utoipa::ToSchema;

use crate::{Actor, AdminState, NodeAdmin};

/// A command for the node's main loop, which runs one at a time.
pub enum NodeCommand {
    Reload(oneshot::Sender<anyhow::Result<Reloaded>>),
    Upgrade(oneshot::Sender<anyhow::Result<Upgraded>>),
}

#[derive(Serialize, ToSchema)]
pub struct Reloaded {
    /// Human-readable descriptions of what changed.
    pub changes: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Upgraded {
    /// The id of the new process.
    pub pid: u32,
    pub version: String,
}

/// Reload the config file; the change applies entirely or not at all
#[utoipa::path(post, path = "/v1/reload", responses((status = 200, body = Reloaded)))]
pub async fn reload(
    State(admin): AdminState,
    Extension(actor): Extension<Actor>,
) -> Result<Json<Reloaded>, Problem> {
    let audit_warning = try_audit(&admin, actor, "node.reload").await?;
    let mut reloaded: Json<Reloaded> =
        send_command(&admin, NodeCommand::Reload, "reload_refused").await?;
    reloaded.warnings.extend(audit_warning);
    Ok(reloaded)
}

/// Start a new process from the node's binary path, and hand it the sockets
#[utoipa::path(post, path = "/v1/upgrade", responses((status = 200, body = Upgraded)))]
pub async fn upgrade(
    State(admin): AdminState,
    Extension(actor): Extension<Actor>,
) -> Result<Json<Upgraded>, Problem> {
    try_audit(&admin, actor, "node.upgrade").await?;
    send_command(&admin, NodeCommand::Upgrade, "upgrade_refused").await
}

/// A full disk must not block a reload or upgrade, so the entry then goes to the node's log.
async fn try_audit(
    admin: &NodeAdmin,
    actor: Actor,
    action: &'static str,
) -> Result<Option<String>, Problem> {
    let id = actor.0.clone();
    match admin.hooks.audit(actor, action, json!({})).await {
        Err(problem) if problem.status() == StatusCode::INSUFFICIENT_STORAGE => {
            let error = problem.detail();
            let warning =
                format!("{action} by {id:?} is not in the audit log: {error}; the proxy goes on");
            tracing::warn!("{warning}");
            Ok(Some(warning))
        }
        other => other.map(|()| None),
    }
}

async fn send_command<T>(
    admin: &NodeAdmin,
    command: fn(oneshot::Sender<anyhow::Result<T>>) -> NodeCommand,
    error_code: &'static str,
) -> Result<Json<T>, Problem> {
    let (reply, outcome) = oneshot::channel();
    let _ = admin.node.commands.send(command(reply)).await;
    let outcome = outcome.await.map_err(|_| draining_problem())?;
    let refusal = |error| Problem::new(StatusCode::CONFLICT, error_code, format!("{error:#}"));
    outcome.map(Json).map_err(refusal)
}

pub fn draining_problem() -> Problem {
    let detail = "this process is stopping or has been replaced; ask again";
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, "draining", detail)
}

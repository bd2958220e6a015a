//! The admin routes of every node: reload, upgrade, purge, explain, keys and reports. A node with a store
//! checks roles on them; a proxy-only build serves them [only to its owner](owner_only).

mod config;
mod engine;
mod explain;
pub mod input;
mod keys;
mod log_level;
mod owner;
mod purge;
mod reload;
mod reports;
mod traffic;

use std::sync::Arc;

use axum::extract::State;
use futures_util::future::BoxFuture;
use http::StatusCode;
pub use keys::KeyReport;
use menshen_diagnostics::{Checkup, Telemetry};
use menshen_exchange::{Problem, Request};
use menshen_keys::KeyStore;
use menshen_proxy::Explainer;
use menshen_proxy::cache::{PurgeOrder, Storage};
use menshen_proxy::resume::Relay;
pub use owner::{check_owner, owner_only};
pub use reload::{NodeCommand, Reloaded, Upgraded, draining_problem};
use serde_json::Value;
use tokio::sync::mpsc;
use utoipa_axum::router::UtoipaMethodRouter;
use utoipa_axum::routes;

/// The file in the data folder that lists the guarded routes.
pub const GUARDS_FILE: &str = "guards.json";

/// Marks a request that came over TLS.
#[derive(Clone, Copy)]
pub struct OverTls;

/// Request extension: the authenticated caller, for the audit log.
#[derive(Clone)]
pub struct Actor(pub String);

#[derive(Clone)]
pub struct NodeHandles {
    pub cache: Arc<Storage>,
    pub explainer: Explainer,
    pub telemetry: Telemetry,
    pub keys: KeyStore,
    pub relay: Arc<Relay>,
    pub commands: mpsc::Sender<NodeCommand>,
}

/// Brings the keys' budgets up to date with this node's other processes, and its fleet. Blocks.
pub fn update_spending(keys: &KeyStore, telemetry: &Telemetry) -> anyhow::Result<()> {
    let now = jiff::Timestamp::now();
    keys.update_spending(now, || telemetry.spending(now))
}

/// What the store, gates and fleet add to these routes. The defaults suit a proxy-only node.
pub trait Hooks: Send + Sync {
    /// Records an action in the audit log, before it is performed.
    fn audit(
        &self,
        actor: Actor,
        action: &'static str,
        _detail: Value,
    ) -> BoxFuture<'_, Result<(), Problem>> {
        tracing::info!("{action} by {}", actor.0);
        Box::pin(async { Ok(()) })
    }

    fn purge_edges(&self, _order: PurgeOrder) -> BoxFuture<'_, Result<(), Problem>> {
        Box::pin(async { Ok(()) })
    }

    /// The id under which limits would count this request.
    fn principal(&self, _request: &Request) -> Option<String> {
        None
    }

    fn add_findings<'a>(&'a self, _checkup: &'a mut Checkup) -> BoxFuture<'a, Result<(), Problem>> {
        Box::pin(async { Ok(()) })
    }
}

pub struct NodeAdmin {
    pub node: NodeHandles,
    pub hooks: Arc<dyn Hooks>,
}

type AdminState = State<Arc<NodeAdmin>>;
pub type Route = UtoipaMethodRouter<Arc<NodeAdmin>>;

pub fn report_routes() -> [Route; 9] {
    [
        routes!(traffic::get),
        routes!(engine::get),
        routes!(reports::usage),
        routes!(reports::stages),
        routes!(reports::timeline),
        routes!(reports::traces),
        routes!(reports::trace),
        routes!(reports::tail),
        routes!(reports::doctor),
    ]
}

pub fn operator_routes() -> [Route; 7] {
    [
        routes!(config::get),
        routes!(keys::list, keys::create),
        routes!(keys::get, keys::change, keys::revoke),
        routes!(log_level::get, log_level::put),
        routes!(purge::post),
        routes!(explain::post),
        routes!(reload::reload),
    ]
}

pub fn owner_routes() -> [Route; 1] {
    [routes!(reload::upgrade)]
}

pub async fn method_not_allowed() -> Problem {
    let detail = "this route does not take that method; see the Allow header";
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", detail)
}

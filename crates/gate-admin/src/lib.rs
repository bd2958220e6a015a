//! The admin API for people, gates, attendance and the fleet, and the console that uses it.
//! `routes.rs` lists every route with the roles that may call it.

mod access;
mod alarms;
mod archive;
mod attempts;
mod attendance;
mod audit;
mod auth;
mod backup;
mod campuses;
mod certificates;
mod changes;
mod console;
mod csrf;
mod deliveries;
mod disk_space;
mod doors;
mod embedder;
mod erasure;
mod events;
mod faces;
mod files;
mod gates;
mod groups;
mod history;
mod hooks;
mod imports;
mod muster;
mod nodes;
mod oidc;
mod openapi;
mod path_id;
mod people;
mod phones;
mod photos;
mod reads;
mod recognition;
mod rollout;
mod roster;
mod routes;
mod rules;
mod safeguards;
mod session;
mod tokens;
mod versions;
mod visits;
mod zones;

use std::sync::Arc;

use axum::extract::State;
use axum::routing::get;
use axum::{Extension, Json, Router, middleware};
use http::StatusCode;
use menshen_access::{Grant, PersonKey};
use menshen_admin::{NodeAdmin, NodeHandles, method_not_allowed};
use menshen_exchange::Problem;
use menshen_fleet::{Centre, Fleet};
use menshen_gate_server::Feed;
use menshen_gate_server::auth::Authenticator;
use menshen_net::tls::Authority;
use menshen_people::Enroller;
use menshen_people::migration::Migration;
use menshen_store::{AuditAction, Db, Store, StoreError};
use serde_json::Value;
use tokio::sync::Semaphore;

pub use self::auth::authorise_metrics;
pub use self::backup::Backups;

/// Bounds the photos held in memory. Further uploads wait with their bodies unread.
const MAX_CONCURRENT_UPLOADS: usize = 8;

/// The node's services that the routes use.
pub struct AdminServices {
    pub store: Store,
    pub enroller: Arc<Enroller>,
    /// `None` on a node that needs no models.
    pub recognizer: Option<menshen_recognition::ModelHandle>,
    pub snapshot: menshen_recognition::LiveSnapshot,
    pub feed: Feed,
    pub deliveries: menshen_delivery::Deliveries,
    pub backups: Backups,
    pub node: NodeHandles,
    pub auth: Authenticator,
    pub fleet: Fleet,
    pub monitor: menshen_gate_server::GateMonitor,
    pub migration: Arc<Migration>,
    pub authority: Arc<Authority>,
}

struct Admin {
    services: AdminServices,
    upload_permits: Semaphore,
    /// Only one roster, spreadsheet or other large file is in memory at a time.
    file_permit: Semaphore,
    oidc_permits: Arc<Semaphore>,
    imports: imports::Imports,
    audited_reads: reads::AuditedReads,
}

impl std::ops::Deref for Admin {
    type Target = AdminServices;

    fn deref(&self) -> &AdminServices {
        &self.services
    }
}

type AdminState = State<Arc<Admin>>;
type CallerGrant = Extension<Grant>;

pub fn routes(services: AdminServices) -> Router {
    let admin = Arc::new(Admin {
        services,
        upload_permits: Semaphore::new(MAX_CONCURRENT_UPLOADS),
        file_permit: Semaphore::new(1),
        audited_reads: Default::default(),
        oidc_permits: Arc::new(Semaphore::new(oidc::MAX_CALLS)),
        imports: Default::default(),
    });
    let node = Arc::new(NodeAdmin {
        node: admin.node.clone(),
        hooks: admin.clone(),
    });
    let all = routes::all(&node);
    let describe = async move || {
        Json(openapi::document(
            routes::all(&node).merge(routes::public()).into_openapi(),
        ))
    };
    let guard = middleware::from_fn_with_state(admin.clone(), auth::authenticate);
    Router::from(all)
        .method_not_allowed_fallback(method_not_allowed)
        .fallback(async || menshen_exchange::problem::not_found("the admin API has no such route"))
        .layer(guard)
        .merge(Router::from(routes::public()))
        .merge(console::routes())
        .route("/v1/openapi.json", get(describe))
        .method_not_allowed_fallback(method_not_allowed)
        .with_state(admin)
}

/// Adds an audit entry in the same transaction as the change that it describes.
fn write_audit(
    db: &Db,
    by: &Grant,
    action: &'static str,
    person: Option<PersonKey>,
    detail: Value,
) -> Result<(), StoreError> {
    let audited = AuditAction {
        action,
        person,
        detail,
    };
    db.audit(&by.id, audited)
}

impl Admin {
    fn centre(&self) -> Result<&Arc<Centre>, Problem> {
        match &self.fleet {
            Fleet::Centre(centre) => Ok(centre),
            _ => Err(Problem::new(
                StatusCode::CONFLICT,
                "not_a_centre",
                "only a node whose [fleet] has role = \"centre\" does that",
            )),
        }
    }

    /// Audits an action that writes nothing else to the store. Call it before the action.
    async fn write_audit(
        &self,
        by: Grant,
        action: &'static str,
        person: Option<PersonKey>,
        detail: Value,
    ) -> Result<(), StoreError> {
        (self
            .store
            .write(move |db| write_audit(db, &by, action, person, detail)))
        .await
    }
}

fn created_or_ok(is_new: bool) -> StatusCode {
    match is_new {
        true => StatusCode::CREATED,
        false => StatusCode::OK,
    }
}

//! The admin API. `routes.rs` lists every route with the roles that may call it.

mod access;
mod archive;
mod attempts;
mod attendance;
mod audit;
mod backup;
mod browser;
mod campuses;
mod certificates;
mod changes;
mod console;
mod doors;
mod embedder;
mod erasure;
mod events;
mod explain;
mod files;
mod gates;
mod groups;
mod guard;
mod history;
mod input;
mod nodes;
mod openapi;
mod people;
mod phones;
mod photos;
mod problems;
mod purge;
mod reads;
mod recognition;
mod reports;
mod rollout;
mod roster;
mod routes;
mod rules;
mod safeguards;
mod session;
mod tokens;
mod versions;
mod zones;

use std::sync::Arc;

use axum::extract::State;
use axum::routing::get;
use axum::{Extension, Json, Router, middleware};
use http::StatusCode;
use serde_json::Value;
use tokio::sync::{Semaphore, mpsc};

pub use self::browser::OverTls;
pub use self::changes::{Order, Reloaded, Upgraded};
pub use self::guard::may_scrape;
use crate::auth::Authenticator;
use crate::exchange::Problem;
use crate::fleet::{Centre, Fleet};
use crate::gates::Feed;
use crate::net::tls::Authority;
use crate::people::Enroller;
use crate::people::migration::Migration;
use crate::proxy::Explainer;
use crate::proxy::cache::Storage;
use crate::store::{Db, Deed, Grant, PersonKey, Store, StoreError};
use crate::telemetry::Telemetry;

/// Photos held in memory at once. Further uploads wait unread.
const UPLOADS: usize = 8;

/// What the routes work on.
pub struct Parts {
    pub store: Store,
    pub enroller: Arc<Enroller>,
    /// `None` on a node that needs no models.
    pub recognizer: Option<crate::decide::RecognizerSlot>,
    pub snapshot: crate::decide::LiveSnapshot,
    pub feed: Feed,
    pub cache: Arc<Storage>,
    pub explainer: Explainer,
    pub telemetry: Telemetry,
    pub auth: Authenticator,
    pub fleet: Fleet,
    pub monitor: crate::gates::Monitor,
    pub migration: Arc<Migration>,
    pub authority: Arc<Authority>,
    pub orders: mpsc::Sender<Order>,
}

struct Admin {
    parts: Parts,
    uploads: Semaphore,
    /// One roster or spreadsheet is in memory at a time.
    sheets: Semaphore,
    backups: Arc<Semaphore>,
    reads: reads::Reads,
}

impl std::ops::Deref for Admin {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.parts
    }
}

type Shared = State<Arc<Admin>>;
/// The caller.
type By = Extension<Grant>;

pub fn routes(parts: Parts) -> Router {
    let admin = Arc::new(Admin {
        parts,
        uploads: Semaphore::new(UPLOADS),
        sheets: Semaphore::new(1),
        reads: Default::default(),
        backups: Arc::new(Semaphore::new(1)),
    });
    let wrong_method = async || {
        let detail = "this route does not take that method; see the Allow header";
        Problem::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", detail)
    };
    let describe = async || {
        Json(openapi::document(
            routes::all().merge(routes::public()).into_openapi(),
        ))
    };
    let guard = middleware::from_fn_with_state(admin.clone(), guard::authenticate);
    Router::from(routes::all())
        .method_not_allowed_fallback(wrong_method)
        .fallback(async || problems::not_found("the admin API has no such route"))
        .layer(guard)
        .merge(Router::from(routes::public()))
        .merge(console::routes())
        .route("/v1/openapi.json", get(describe))
        .method_not_allowed_fallback(wrong_method)
        .with_state(admin)
}

/// Adds to the audit log, in the write that it describes.
fn log(
    db: &Db,
    by: &Grant,
    action: &'static str,
    person: Option<PersonKey>,
    detail: Value,
) -> Result<(), StoreError> {
    let deed = Deed {
        action,
        person,
        detail,
    };
    db.audit(&by.id, deed)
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

    /// For what changes nothing in the store. It is logged before it is done.
    async fn log(
        &self,
        by: Grant,
        action: &'static str,
        person: Option<PersonKey>,
        detail: Value,
    ) -> Result<(), StoreError> {
        (self
            .store
            .write(move |db| log(db, &by, action, person, detail)))
        .await
    }
}

fn created_or_ok(is_new: bool) -> StatusCode {
    match is_new {
        true => StatusCode::CREATED,
        false => StatusCode::OK,
    }
}

//! `/v1/rollout`, on a centre.

use std::time::Duration;

use axum::extract::{Request, State};
use axum::{Extension, Json};
use http::StatusCode;
use menshen_access::{CampusId, Digest, NodeId};
use menshen_admin::input::{Params, read_limited_body};
use menshen_exchange::Problem;
use menshen_exchange::problem::{bad_request, not_found};
use menshen_fleet::centre::{Rollout, RolloutOptions, RolloutState, Stage};
use menshen_store::{Db, local_time};
use proxy_config::{Config, ConfigError};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use crate::{AdminState, CallerGrant, write_audit};

/// Fits in one message at NATS's default size limit.
const MAX_SITES_BYTES: usize = 900 << 10;
const MAX_SOAK_SECONDS: u32 = 86_400;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RolloutQuery {
    /// Default: every campus.
    campus: Option<CampusId>,
    /// The percentage of edges in the second stage. Default: 25.
    share: Option<u8>,
    /// How long each stage is observed. Default: 120.
    soak_seconds: Option<u32>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Rollout)]
pub struct RolloutView {
    sites: String,
    campus: Option<CampusId>,
    #[schema(format = DateTime)]
    started_at: String,
    state: RolloutState,
    stage: Stage,
    /// The edges that have been given the sites, in order.
    nodes: Vec<NodeId>,
    /// Why it was rolled back.
    reason: Option<String>,
}

pub fn short_digest(sites: Digest) -> String {
    hex::encode(&sites.0[..6])
}

fn to_view(db: &Db, rollout: Rollout) -> Result<Json<RolloutView>, Problem> {
    let members = rollout
        .nodes
        .iter()
        .map(|serial| db.edge_node(*serial))
        .collect::<Result<Vec<_>, _>>()?;
    Ok(Json(RolloutView {
        sites: short_digest(rollout.sites),
        campus: rollout.terms.campus,
        started_at: local_time(rollout.started_at, 0),
        state: rollout.state,
        stage: rollout.stage,
        nodes: members.into_iter().flatten().map(|it| it.id).collect(),
        reason: rollout.reason,
    }))
}

/// Show the latest rollout
#[utoipa::path(get, path = "/v1/rollout", responses((status = 200, body = RolloutView)))]
pub async fn get(State(admin): AdminState) -> Result<Json<RolloutView>, Problem> {
    admin.centre()?;
    let none = || not_found("there has been no rollout");
    admin
        .store
        .read_bulk(move |db| to_view(db, Rollout::latest(db)?.ok_or_else(none)?))
        .await
}

/// Start a staged rollout of these `[[site]]` tables to the edges
#[utoipa::path(post, path = "/v1/rollout", params(RolloutQuery), request_body(content_type = "application/toml"), responses((status = 202, body = RolloutView)))]
pub async fn start(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Params(query): Params<RolloutQuery>,
    request: Request,
) -> Result<(StatusCode, Json<RolloutView>), Problem> {
    admin.centre()?;
    let (share, soak) = (query.share.unwrap_or(25), query.soak_seconds.unwrap_or(120));
    if !(1..=100).contains(&share) || !(1..=MAX_SOAK_SECONDS).contains(&soak) {
        return Err(bad_request(format!(
            "share is 1 to 100, and soak_seconds 1 to {MAX_SOAK_SECONDS}"
        )));
    }
    let body = read_limited_body(request, MAX_SITES_BYTES, "a rollout's sites").await?;
    let text =
        String::from_utf8(body.into()).map_err(|_| bad_request("the body is TOML, in UTF-8"))?;
    let text = text.trim_start_matches('\u{feff}').to_owned();
    let hosts = Config::check_sites(&text).map_err(|mistakes| {
        bad_request(ConfigError::Mistakes {
            file: "sites".into(),
            mistakes,
        })
    })?;
    let terms = RolloutOptions {
        campus: query.campus,
        share,
        soak: Duration::from_secs(soak.into()),
    };
    let started = admin.store.write(move |db| {
        let members = db
            .edge_nodes()?
            .into_iter()
            .filter(|it| it.public_key.is_some() && !it.revoked);
        if Rollout::latest(db)?.is_some_and(|it| it.is_running()) {
            return Err(Problem::new(
                StatusCode::CONFLICT,
                "rollout_running",
                "a rollout is under way; wait for it, or stop it",
            ));
        } else if !members.into_iter().any(|it| {
            terms
                .campus
                .as_ref()
                .is_none_or(|campus| *campus == it.campus)
        }) {
            return Err(Problem::new(
                StatusCode::CONFLICT,
                "no_nodes",
                "no edge has joined that could try it",
            ));
        }
        let rollout = Rollout::start(db, &text, &hosts, terms)?;
        write_audit(
            db,
            &by,
            "rollout.start",
            None,
            json!({ "sites": short_digest(rollout.sites), "campus": rollout.terms.campus }),
        )?;
        to_view(db, rollout)
    });
    Ok((StatusCode::ACCEPTED, started.await?))
}

/// Stop the rollout in progress, and roll it back
#[utoipa::path(delete, path = "/v1/rollout", responses((status = 200, body = RolloutView)))]
pub async fn stop(
    State(admin): AdminState,
    Extension(by): CallerGrant,
) -> Result<Json<RolloutView>, Problem> {
    admin.centre()?;
    let stopped = admin.store.write(move |db| {
        let running = Rollout::latest(db)?.filter(Rollout::is_running);
        let running = running.ok_or_else(|| not_found("no rollout is under way"))?;
        write_audit(
            db,
            &by,
            "rollout.stop",
            None,
            json!({ "sites": short_digest(running.sites) }),
        )?;
        to_view(db, running.roll_back(db, format!("{} stopped it", by.id))?)
    });
    stopped.await
}

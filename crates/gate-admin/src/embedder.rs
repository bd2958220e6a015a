//! `/v1/embedder`: changing the model that makes templates.

use axum::extract::{Request, State};
use axum::{Extension, Json};
use http::StatusCode;
use menshen_access::Grant;
use menshen_admin::input::{JsonBody, Params, read_limited_body};
use menshen_exchange::Problem;
use menshen_exchange::problem::{internal, not_found};
use menshen_fleet::Fleet;
use menshen_people::migration::{
    EmbedderChoice, MAX_MODEL_BYTES, MigrationPlan, Progress, Uploaded, sha256_hex,
};
use menshen_store::StoreError;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::task::spawn_blocking;
use utoipa::{IntoParams, ToSchema};

use crate::{Admin, AdminState, CallerGrant, write_audit};

#[derive(Serialize, ToSchema)]
pub struct Embedders {
    /// The embedder in use. Null means the one in the config.
    active: Option<Uploaded>,
    /// Equal to `active`, unless an upgrade is in progress.
    target: Option<Uploaded>,
    /// Null unless an upgrade is in progress.
    progress: Option<Progress>,
}

/// Show the active embedder and the progress of any upgrade
#[utoipa::path(get, path = "/v1/embedder", responses((status = 200, body = Embedders)))]
pub async fn get(State(admin): AdminState) -> Result<Json<Embedders>, Problem> {
    let MigrationPlan { active, target, .. } = admin.store.read_bulk(MigrationPlan::load).await?;
    let progress = (active != target).then(|| admin.migration.progress());
    Ok(Json(Embedders {
        active,
        target,
        progress,
    }))
}

#[derive(Serialize, ToSchema)]
pub struct EmbedderFile {
    sha256: String,
}

/// Upload an ONNX file, which the node stores under its hash
#[utoipa::path(post, path = "/v1/embedder/files", request_body(content_type = "application/octet-stream"), responses((status = 201, body = EmbedderFile)))]
pub async fn upload(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    request: Request,
) -> Result<(StatusCode, Json<EmbedderFile>), Problem> {
    refuse_on_edge(&admin)?;
    let _permit = admin.file_permit.acquire().await;
    let bytes = read_limited_body(request, MAX_MODEL_BYTES, "a model file").await?;
    let migration = admin.migration.clone();
    let kept = spawn_blocking(move || {
        let sha256 = sha256_hex(&bytes);
        migration.store_file(&sha256, &bytes).map(|()| sha256)
    });
    let sha256 = kept.await.map_err(internal)?.map_err(internal)?;
    admin
        .write_audit(by, "embedder.upload", None, json!({ "sha256": sha256 }))
        .await?;
    Ok((StatusCode::CREATED, Json(EmbedderFile { sha256 })))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ForceQuery {
    /// Switch even if some people have no new template. They will not be recognised.
    #[serde(default)]
    force: bool,
}

/// Build this embedder's templates in the background, and switch once everyone has one
#[utoipa::path(put, path = "/v1/embedder", params(ForceQuery), request_body = Uploaded, responses((status = 202, body = Embedders)))]
pub async fn upgrade(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Params(ForceQuery { force }): Params<ForceQuery>,
    JsonBody(uploaded): JsonBody<Uploaded>,
) -> Result<(StatusCode, Json<Embedders>), Problem> {
    set_target(&admin, by, Some(uploaded), force).await?;
    Ok((StatusCode::ACCEPTED, get(State(admin)).await?))
}

/// Cancel the upgrade in progress, or else return to the previous embedder
#[utoipa::path(post, path = "/v1/embedder/rollback", params(ForceQuery), responses((status = 202, body = Embedders)))]
pub async fn roll_back(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Params(ForceQuery { force }): Params<ForceQuery>,
) -> Result<(StatusCode, Json<Embedders>), Problem> {
    refuse_on_edge(&admin)?;
    let MigrationPlan {
        active,
        target,
        earlier,
        ..
    } = admin.store.read_bulk(MigrationPlan::load).await?;
    let back = if active != target {
        Some(active)
    } else {
        earlier.into_iter().next()
    };
    set_target(
        &admin,
        by,
        back.ok_or_else(|| not_found("no other embedder has been in use"))?,
        force,
    )
    .await?;
    Ok((StatusCode::ACCEPTED, get(State(admin)).await?))
}

fn refuse_on_edge(admin: &Admin) -> Result<(), StoreError> {
    (!matches!(admin.fleet, Fleet::Edge(_)))
        .then_some(())
        .ok_or(StoreError::ManagedByCentre)
}

async fn set_target(
    admin: &Admin,
    by: Grant,
    target: EmbedderChoice,
    force: bool,
) -> Result<(), Problem> {
    refuse_on_edge(admin)?;
    let (migration, tried) = (admin.migration.clone(), target.clone());
    let loaded = spawn_blocking(move || migration.load(&tried))
        .await
        .map_err(internal)?;
    loaded.map_err(|error| {
        Problem::new(
            StatusCode::UNPROCESSABLE_ENTITY,
            "bad_model",
            format!("{error:#}"),
        )
    })?;
    admin.migration.reset_progress();
    let aimed = admin.store.write(move |db| {
        write_audit(
            db,
            &by,
            "embedder.change",
            None,
            json!({ "to": target, "force": force }),
        )?;
        MigrationPlan::set_target(db, target, force)
    });
    Ok(aimed.await?)
}

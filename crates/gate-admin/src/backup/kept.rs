//! `/v1/backups`: the backups that the node keeps, and their schedule.

use std::fs::File;
use std::path::PathBuf;

use axum::extract::{Path, State};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use http::StatusCode;
use jiff::Timestamp;
use menshen_admin::input::JsonBody;
use menshen_exchange::Problem;
use menshen_exchange::problem::{bad_request, internal, not_found};
use serde::Serialize;
use serde_json::json;
use tokio::task::spawn_blocking;
use utoipa::ToSchema;

use super::folder::{BackupFile, BackupSchedule};
use crate::{Admin, AdminState, CallerGrant};

#[derive(Serialize, ToSchema)]
pub struct BackupList {
    folder: String,
    schedule: Option<BackupSchedule>,
    next_at: Option<Timestamp>,
    /// Why the latest backup failed.
    failure: Option<String>,
    is_running: bool,
    backups: Vec<BackupFile>,
}

impl Admin {
    async fn backup_files(&self) -> Result<Vec<BackupFile>, Problem> {
        let backups = self.backups.clone();
        spawn_blocking(move || backups.files())
            .await
            .map_err(internal)?
            .map_err(internal)
    }

    async fn backup_path(&self, id: &str) -> Result<PathBuf, Problem> {
        let file = self
            .backup_files()
            .await?
            .into_iter()
            .find(|it| it.id == id);
        Ok(self
            .backups
            .folder()
            .join(file.ok_or_else(|| not_found("there is no such backup"))?.id))
    }
}

/// List the backups that the node keeps, and show their schedule
#[utoipa::path(get, path = "/v1/backups", responses((status = 200, body = BackupList)))]
pub async fn list(State(admin): AdminState) -> Result<Json<BackupList>, Problem> {
    let (state, folder) = (admin.backups.state().await?, admin.backups.folder());
    Ok(Json(BackupList {
        folder: std::path::absolute(&folder)
            .unwrap_or(folder)
            .display()
            .to_string(),
        schedule: state.schedule,
        next_at: state.next_at,
        failure: state.failure,
        is_running: admin.backups.is_busy(),
        // The failure says what is wrong with a folder that cannot be read.
        backups: admin.backup_files().await.unwrap_or_default(),
    }))
}

/// Make a backup in the node's backup folder
#[utoipa::path(post, path = "/v1/backups", responses((status = 204)))]
pub async fn make(
    State(admin): AdminState,
    Extension(by): CallerGrant,
) -> Result<StatusCode, Problem> {
    admin
        .backups
        .make(by.id)
        .await
        .map(|()| StatusCode::NO_CONTENT)
}

/// Download a kept backup
#[utoipa::path(get, path = "/v1/backups/{id}", responses((status = 200, content_type = "application/octet-stream")))]
pub async fn download(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Path(id): Path<String>,
) -> Result<impl IntoResponse, Problem> {
    let path = admin.backup_path(&id).await?;
    admin
        .write_audit(by, "backup.download", None, json!({ "id": id }))
        .await?;
    Ok(super::stream(move |out| {
        std::io::copy(
            &mut std::io::BufReader::with_capacity(256 << 10, File::open(path)?),
            out,
        )
        .map(drop)
    }))
}

/// Delete a kept backup
#[utoipa::path(delete, path = "/v1/backups/{id}", responses((status = 204)))]
pub async fn delete(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Path(id): Path<String>,
) -> Result<StatusCode, Problem> {
    let path = admin.backup_path(&id).await?;
    admin
        .write_audit(by, "backup.delete", None, json!({ "id": id }))
        .await?;
    spawn_blocking(move || std::fs::remove_file(path))
        .await
        .map_err(internal)?
        .map_err(internal)?;
    Ok(StatusCode::NO_CONTENT)
}

/// Make backups on a schedule
#[utoipa::path(put, path = "/v1/backup/schedule", request_body = BackupSchedule, responses((status = 204)))]
pub async fn schedule(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    JsonBody(schedule): JsonBody<BackupSchedule>,
) -> Result<StatusCode, Problem> {
    if !(1..=31).contains(&schedule.every_days) || !(1..=365).contains(&schedule.keep) {
        return Err(bad_request("every_days is 1 to 31, and keep 1 to 365"));
    }
    admin
        .write_audit(by, "backup.schedule", None, json!(schedule))
        .await?;
    let next_at = schedule.next(Timestamp::now(), 0, admin.store.time_zone());
    admin
        .backups
        .change_state(move |it| (it.schedule, it.next_at) = (Some(schedule), next_at))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Stop making backups; those that are kept stay
#[utoipa::path(delete, path = "/v1/backup/schedule", responses((status = 204)))]
pub async fn unschedule(
    State(admin): AdminState,
    Extension(by): CallerGrant,
) -> Result<StatusCode, Problem> {
    admin
        .write_audit(by, "backup.unschedule", None, json!({}))
        .await?;
    admin
        .backups
        .change_state(|it| *it = Default::default())
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

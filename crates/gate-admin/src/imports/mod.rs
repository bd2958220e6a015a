//! `/v1/imports`: a roster and its photos as a job on the node, which outlives its client.

mod job;
mod photo_spool;

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::{Path, Request, State};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use menshen_access::{Grant, Role};
use menshen_admin::input::{Params, read_limited_body};
use menshen_exchange::Problem;
use menshen_exchange::problem::{bad_request, internal, not_found};
use menshen_store::{Db, random};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use utoipa::{IntoParams, ToSchema};

use self::job::{ImportDetails, ImportState, ImportSummary, Job, NOTES, lock};
use self::photo_spool::PhotoSpool;
use crate::roster::{ImportQuery, read_body};
use crate::{AdminState, CallerGrant};

const MAX_JOBS: usize = 4;
const KEPT_SUMMARIES: usize = 20;
const MAX_FILE_LIST_BYTES: usize = 32 << 20;
/// A job names people and may hold photos, so one that is not running is dropped after this.
const IDLE_LIMIT: SignedDuration = SignedDuration::from_hours(1);

#[derive(Default)]
pub struct Imports(Mutex<Vec<Arc<Job>>>);

fn may_see(by: &Grant, import: &ImportSummary) -> bool {
    by.id == import.by || by.role == Role::Owner
}

fn conflict(detail: impl Into<String>) -> Problem {
    Problem::new(StatusCode::CONFLICT, "busy", detail)
}

impl Imports {
    fn find(&self, by: &Grant, id: &str) -> Result<Arc<Job>, Problem> {
        let is_wanted =
            |job: &&Arc<Job>| Some(job.summary()).is_some_and(|it| it.id == id && may_see(by, &it));
        let found = lock(&self.0).iter().find(is_wanted).cloned();
        found.ok_or_else(|| {
            not_found(
                "the node no longer holds that import; it keeps one for an hour, until a restart",
            )
        })
    }

    fn draft(&self, by: &Grant, id: &str) -> Result<Arc<Job>, Problem> {
        Some(self.find(by, id)?)
            .filter(|it| it.summary().state == ImportState::Draft)
            .ok_or_else(has_begun)
    }

    /// At the limit, it replaces the job that has been idle for longest.
    fn add(&self, job: Arc<Job>) -> Result<(), Problem> {
        let mut jobs = lock(&self.0);
        if jobs.len() >= MAX_JOBS {
            let idle = jobs
                .iter()
                .map(|it| it.summary())
                .enumerate()
                .filter(|(_, it)| it.state != ImportState::Running);
            let oldest = idle.min_by_key(|(_, it)| it.changed_at);
            jobs.remove(
                oldest
                    .ok_or_else(|| {
                        conflict(format!("{MAX_JOBS} imports are running; wait for one"))
                    })?
                    .0,
            );
        }
        jobs.push(job);
        Ok(())
    }

    /// Returns whether any is left.
    fn drop_idle(&self) -> bool {
        let is_active = |it: ImportSummary| {
            it.state == ImportState::Running || Timestamp::now() < it.changed_at + IDLE_LIMIT
        };
        let mut jobs = lock(&self.0);
        jobs.retain(|it| is_active(it.summary()));
        !jobs.is_empty()
    }
}

fn has_begun() -> Problem {
    conflict("that import has begun already")
}

/// Upload a roster as a draft import
#[utoipa::path(post, path = "/v1/imports", params(ImportQuery),
    request_body(content_type = "application/octet-stream"), responses((status = 201, body = ImportSummary)))]
pub async fn create(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Params(options): Params<ImportQuery>,
    request: Request,
) -> Result<(StatusCode, Json<ImportSummary>), Problem> {
    if options.is_dry_run() {
        return Err(bad_request("a draft changes nothing, so leave out dry_run"));
    }
    admin.store.read(Db::check_writable).await?;
    let _permit = admin.file_permit.acquire().await;
    let summary = ImportSummary {
        id: hex::encode(random::<8>()?),
        by: by.id.clone(),
        state: ImportState::Draft,
        changed_at: Timestamp::now(),
        rows: 0,
        rows_done: 0,
        photos: 0,
        photos_enrolled: 0,
        photos_refused: 0,
        problem: None,
    };
    let job = Arc::new(Job {
        by,
        roster: read_body(request).await?,
        options,
        rows_done: Default::default(),
        must_stop: false.into(),
        summary: summary.clone().into(),
        files: Default::default(),
        details: None.into(),
        spool: None.into(),
    });
    let (held, own) = (Arc::downgrade(&job), admin.clone());
    admin.imports.add(job)?;
    tokio::spawn(async move {
        while own.imports.drop_idle() && held.strong_count() > 0 {
            tokio::time::sleep(Duration::from_secs(10)).await;
        }
    });
    Ok((StatusCode::CREATED, Json(summary)))
}

/// Preview a draft; the body lists the paths of its photos, one on each line
#[utoipa::path(post, path = "/v1/imports/{id}/preview",
    request_body(content_type = "text/plain"), responses((status = 200, body = ImportDetails)))]
pub async fn preview(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Path(id): Path<String>,
    request: Request,
) -> Result<Response, Problem> {
    let job = admin.imports.draft(&by, &id)?;
    let list = read_limited_body(request, MAX_FILE_LIST_BYTES, "a list of photos").await?;
    let files = str::from_utf8(&list)
        .map_err(bad_request)?
        .lines()
        .map(str::to_owned)
        .collect();
    // Uploaded photos go by their places in the list, so another list would give them to others.
    job.files
        .set(files)
        .map_err(|_| conflict("a draft is previewed once; upload the roster again"))?;
    job.import_rows(&admin, true).await?;
    details_of(job).await
}

async fn details_of(job: Arc<Job>) -> Result<Response, Problem> {
    let write = move || {
        lock(&job.details)
            .as_ref()
            .map(|it| Json(it).into_response())
    };
    spawn_blocking(write)
        .await
        .map_err(internal)?
        .ok_or_else(|| not_found("that import has no report yet"))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct UploadQuery {
    /// Its place in the preview's list, from 0.
    file: usize,
}

/// Upload one of a draft's photos
#[utoipa::path(put, path = "/v1/imports/{id}/photos", params(UploadQuery),
    request_body(content_type = "image/*"), responses((status = 204)))]
pub async fn upload(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Path(id): Path<String>,
    Params(UploadQuery { file }): Params<UploadQuery>,
    request: Request,
) -> Result<StatusCode, Problem> {
    let (job, _permit) = (
        admin.imports.draft(&by, &id)?,
        admin.upload_permits.acquire().await,
    );
    if file >= job.files.get().map_or(0, |it| it.len()) {
        return Err(bad_request("the preview's list has no such file"));
    }
    let photo = read_limited_body(
        request,
        admin.enroller.limit().bytes,
        crate::photos::PHOTO_LIMIT_LABEL,
    )
    .await?;
    let folder = admin.store.folder().to_owned();
    let write = move || {
        job.change(|_| {});
        match &mut *lock(&job.spool) {
            Some(spool) => spool.put(file, &photo),
            none => none.insert(PhotoSpool::new(folder)?).put(file, &photo),
        }
    };
    let written = spawn_blocking(write).await.map_err(internal)?;
    written.map_err(|error| {
        Problem::new(
            StatusCode::INSUFFICIENT_STORAGE,
            "disk_full",
            format!("{error:#}"),
        )
    })?;
    Ok(StatusCode::NO_CONTENT)
}

/// Start a draft
#[utoipa::path(post, path = "/v1/imports/{id}/start", responses((status = 202, body = ImportSummary)))]
pub async fn start(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Path(id): Path<String>,
) -> Result<(StatusCode, Json<ImportSummary>), Problem> {
    let (job, mut was) = (admin.imports.find(&by, &id)?, ImportState::Draft);
    job.files.get_or_init(Default::default);
    job.change(|it| {
        was = it.state;
        it.state = if was == ImportState::Draft {
            ImportState::Running
        } else {
            was
        };
    });
    if was != ImportState::Draft {
        return Err(has_begun());
    }
    let started = tokio::spawn(async move {
        job.save(&admin)
            .await
            .inspect_err(|_| job.change(|it| it.state = ImportState::Draft))?;
        tokio::spawn(job.clone().run(admin.clone()));
        admin
            .store
            .write(|db| {
                let kept = stored(db)?.into_iter().take(KEPT_SUMMARIES);
                db.kv_prune(
                    NOTES,
                    &Vec::from_iter(kept.map(|it| format!("{NOTES}/{}", it.id))),
                )
            })
            .await?;
        Ok((StatusCode::ACCEPTED, Json(job.summary())))
    });
    started.await.map_err(internal)?
}

/// The latest first.
fn stored(db: &Db) -> Result<Vec<ImportSummary>, menshen_store::StoreError> {
    let mut all = db.kv_list::<ImportSummary>(NOTES)?;
    all.sort_by_key(|it| std::cmp::Reverse(it.changed_at));
    Ok(all)
}

#[derive(Serialize, ToSchema)]
pub struct ImportList {
    imports: Vec<ImportSummary>,
}

/// List the caller's latest imports, with their progress; an owner gets everyone's
#[utoipa::path(get, path = "/v1/imports", responses((status = 200, body = ImportList)))]
pub async fn list(
    State(admin): AdminState,
    Extension(by): CallerGrant,
) -> Result<Json<ImportList>, Problem> {
    let mut imports = admin.store.read(stored).await?;
    imports.retain(|it| may_see(&by, it));
    for import in &mut imports {
        match admin.imports.find(&by, &import.id) {
            Ok(job) => *import = job.summary(),
            Err(_) if import.state == ImportState::Running => {
                (import.state, import.problem) =
                    (ImportState::Stopped, Some("the node restarted".to_owned()));
            }
            Err(_) => {}
        }
    }
    Ok(Json(ImportList { imports }))
}

/// Show what came of each row and photo
#[utoipa::path(get, path = "/v1/imports/{id}", responses((status = 200, body = ImportDetails)))]
pub async fn get(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Path(id): Path<String>,
) -> Result<Response, Problem> {
    details_of(admin.imports.find(&by, &id)?).await
}

/// Stop an import before its next photo, or forget one that is not running
#[utoipa::path(delete, path = "/v1/imports/{id}", responses((status = 204)))]
pub async fn stop(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Path(id): Path<String>,
) -> Result<StatusCode, Problem> {
    let job = admin.imports.find(&by, &id)?;
    job.must_stop.store(true, Ordering::Relaxed);
    if job.summary().state != ImportState::Running {
        lock(&admin.imports.0).retain(|it| !Arc::ptr_eq(it, &job));
    }
    Ok(StatusCode::NO_CONTENT)
}

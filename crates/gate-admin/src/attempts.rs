//! `/v1/attempts`: the uncertain and failed attempts that zones retain.

use axum::extract::{Path, State};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use http::StatusCode;
use http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use menshen_access::{GateId, Grant, Purpose, Reason, ZoneId};
use menshen_admin::input::Params;
use menshen_exchange::Problem;
use menshen_exchange::problem::{bad_request, not_found};
use menshen_store::{CaptureNumber, Identity, RetainedAttempt, Store, local_time};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use crate::{AdminState, CallerGrant, write_audit};

type IdSegment = Result<Path<String>, axum::extract::rejection::PathRejection>;

#[derive(Serialize, ToSchema)]
#[schema(as = KeptAttempt)]
pub struct AttemptView {
    id: String,
    #[schema(format = DateTime)]
    captured_at: String,
    gate: GateId,
    zone: ZoneId,
    purpose: Purpose,
    reason: Reason,
    trace_id: String,
    looked: bool,
    resembles: Option<Identity>,
    #[schema(format = DateTime)]
    kept_until: String,
    /// The number of frames. Omitted in lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    frames: Option<usize>,
}

pub fn image_type(image: &[u8]) -> &'static str {
    match image {
        [0xff, 0xd8, ..] => "image/jpeg",
        [0x89, b'P', b'N', b'G', ..] => "image/png",
        [b'R', b'I', b'F', b'F', ..] => "image/webp",
        [b'B', b'M', ..] => "image/bmp",
        [_, _, _, _, b'f', b't', b'y', b'p', ..] => "image/heic",
        _ => "application/octet-stream",
    }
}

pub fn to_view(kept: RetainedAttempt) -> AttemptView {
    let context = kept.capture.context;
    AttemptView {
        id: kept.number.0.to_string(),
        captured_at: local_time(context.captured_at, 3),
        gate: context.gate.id,
        zone: context.gate.zone,
        purpose: context.purpose,
        reason: kept.reason,
        trace_id: context.trace_id.to_string(),
        looked: kept.is_reviewed,
        resembles: kept.resembles,
        kept_until: local_time(kept.until, 0),
        frames: None,
    }
}

fn is_visible(by: &Grant, kept: &RetainedAttempt) -> bool {
    by.covers_zone(&kept.capture.context.gate.zone)
}

fn number(id: IdSegment) -> Result<CaptureNumber, Problem> {
    let number = id.ok().and_then(|Path(id)| id.parse().ok());
    number
        .map(CaptureNumber)
        .ok_or_else(|| bad_request("an attempt's id is a number"))
}

fn attempt_not_found(CaptureNumber(number): CaptureNumber) -> Problem {
    not_found(format!("no attempt {number} is kept"))
}

async fn find(store: &Store, by: &Grant, id: IdSegment) -> Result<RetainedAttempt, Problem> {
    let number = number(id)?;
    let kept = store
        .read_bulk(move |db| db.retained_attempt(number))
        .await?;
    (kept.filter(|kept| is_visible(by, kept))).ok_or_else(|| attempt_not_found(number))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    #[param(value_type = Option<String>)]
    after: Option<CaptureNumber>,
}

#[derive(Serialize, ToSchema)]
pub struct AttemptsPage {
    attempts: Vec<AttemptView>,
    next: Option<String>,
}

/// List the uncertain and failed attempts that zones retain
#[utoipa::path(get, path = "/v1/attempts", params(Paging), responses((status = 200, body = AttemptsPage)))]
pub async fn list(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Params(Paging { after }): Params<Paging>,
) -> Result<Json<AttemptsPage>, Problem> {
    admin.audit_read(&by, "attempts.list").await?;
    let page = (admin.store).read_bulk(move |db| db.retained_attempts(after.unwrap_or_default()));
    let (kept, next) = page.await?;
    Ok(Json(AttemptsPage {
        attempts: kept
            .into_iter()
            .filter(|it| is_visible(&by, it))
            .map(to_view)
            .collect(),
        next: next.map(|number| number.0.to_string()),
    }))
}

/// Show a retained attempt
#[utoipa::path(get, path = "/v1/attempts/{id}", responses((status = 200, body = AttemptView)))]
pub async fn get(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    id: IdSegment,
) -> Result<Json<AttemptView>, Problem> {
    let kept = find(&admin.store, &by, id).await?;
    let frames = admin
        .store
        .read_spooled(kept.capture.frames.clone())
        .await?;
    Ok(Json(AttemptView {
        frames: Some(frames.len()),
        ..to_view(kept)
    }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FrameQuery {
    /// The frame number, starting at 1.
    frame: Option<usize>,
}

/// Download a frame as the gate sent it
#[utoipa::path(get, path = "/v1/attempts/{id}/image", params(FrameQuery), responses((status = 200, description = "The image")))]
pub async fn image(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    id: IdSegment,
    Params(FrameQuery { frame }): Params<FrameQuery>,
) -> Result<impl IntoResponse, Problem> {
    let kept = find(&admin.store, &by, id).await?;
    let frames = admin.store.read_spooled(kept.capture.frames).await?;
    let image = frame
        .unwrap_or(1)
        .checked_sub(1)
        .and_then(|index| frames.get(index));
    let image = image.ok_or_else(|| not_found(format!("its frames are 1 to {}", frames.len())))?;
    let kind = image_type(image);
    let detail = json!({ "id": kept.number.0.to_string() });
    admin
        .write_audit(by, "attempt.export", None, detail)
        .await?;
    // The bytes come from a gate and are untrusted, so browsers must not execute them.
    let fields = [
        (CONTENT_TYPE, kind),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CONTENT_SECURITY_POLICY, "sandbox"),
    ];
    Ok((fields, image.clone()))
}

/// Delete an attempt's frames, and keep its event
#[utoipa::path(delete, path = "/v1/attempts/{id}", responses((status = 204)))]
pub async fn delete(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    id: IdSegment,
) -> Result<StatusCode, Problem> {
    let number = find(&admin.store, &by, id).await?.number;
    let deleted = admin.store.write(move |db| {
        if !db.delete_retained(number)? {
            return Err(attempt_not_found(number));
        }
        write_audit(
            db,
            &by,
            "attempt.delete",
            None,
            json!({ "id": number.0.to_string() }),
        )?;
        Ok(StatusCode::NO_CONTENT)
    });
    deleted.await
}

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
use menshen_store::{CaptureNumber, Identity, KeptAttempt, Store, local_time};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use crate::{By, Shared, log};

type Segment = Result<Path<String>, axum::extract::rejection::PathRejection>;

#[derive(Serialize, ToSchema)]
#[schema(as = KeptAttempt)]
pub struct Shown {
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

pub fn show(kept: KeptAttempt) -> Shown {
    let occasion = kept.capture.occasion;
    Shown {
        id: kept.number.0.to_string(),
        captured_at: local_time(occasion.captured_at, 3),
        gate: occasion.gate.id,
        zone: occasion.gate.zone,
        purpose: occasion.purpose,
        reason: kept.reason,
        trace_id: occasion.trace_id.to_string(),
        looked: kept.looked,
        resembles: kept.resembles,
        kept_until: local_time(kept.until, 0),
        frames: None,
    }
}

fn is_seen(by: &Grant, kept: &KeptAttempt) -> bool {
    by.reaches(&kept.capture.occasion.gate.zone)
}

fn number(id: Segment) -> Result<CaptureNumber, Problem> {
    let number = id.ok().and_then(|Path(id)| id.parse().ok());
    number
        .map(CaptureNumber)
        .ok_or_else(|| bad_request("an attempt's id is a number"))
}

fn missing(CaptureNumber(number): CaptureNumber) -> Problem {
    not_found(format!("no attempt {number} is kept"))
}

async fn find(store: &Store, by: &Grant, id: Segment) -> Result<KeptAttempt, Problem> {
    let number = number(id)?;
    let kept = store.read_bulk(move |db| db.kept_attempt(number)).await?;
    (kept.filter(|kept| is_seen(by, kept))).ok_or_else(|| missing(number))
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
    attempts: Vec<Shown>,
    next: Option<String>,
}

/// List the uncertain and failed attempts that zones retain
#[utoipa::path(get, path = "/v1/attempts", params(Paging), responses((status = 200, body = AttemptsPage)))]
pub async fn list(
    State(admin): Shared,
    Extension(by): By,
    Params(Paging { after }): Params<Paging>,
) -> Result<Json<AttemptsPage>, Problem> {
    admin.log_read(&by, "attempts.list").await?;
    let page = (admin.store).read_bulk(move |db| db.kept_attempts(after.unwrap_or_default()));
    let (kept, next) = page.await?;
    Ok(Json(AttemptsPage {
        attempts: kept
            .into_iter()
            .filter(|it| is_seen(&by, it))
            .map(show)
            .collect(),
        next: next.map(|number| number.0.to_string()),
    }))
}

/// Show a retained attempt
#[utoipa::path(get, path = "/v1/attempts/{id}", responses((status = 200, body = Shown)))]
pub async fn get(
    State(admin): Shared,
    Extension(by): By,
    id: Segment,
) -> Result<Json<Shown>, Problem> {
    let kept = find(&admin.store, &by, id).await?;
    let frames = admin.store.unspool(kept.capture.frames.clone()).await?;
    Ok(Json(Shown {
        frames: Some(frames.len()),
        ..show(kept)
    }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Which {
    /// The frame number, starting at 1.
    frame: Option<usize>,
}

/// Download a frame as the gate sent it
#[utoipa::path(get, path = "/v1/attempts/{id}/image", params(Which), responses((status = 200, description = "The image")))]
pub async fn image(
    State(admin): Shared,
    Extension(by): By,
    id: Segment,
    Params(Which { frame }): Params<Which>,
) -> Result<impl IntoResponse, Problem> {
    let kept = find(&admin.store, &by, id).await?;
    let frames = admin.store.unspool(kept.capture.frames).await?;
    let image = frame
        .unwrap_or(1)
        .checked_sub(1)
        .and_then(|index| frames.get(index));
    let image = image.ok_or_else(|| not_found(format!("its frames are 1 to {}", frames.len())))?;
    let kind = image_type(image);
    let detail = json!({ "id": kept.number.0.to_string() });
    admin.log(by, "attempt.export", None, detail).await?;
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
    State(admin): Shared,
    Extension(by): By,
    id: Segment,
) -> Result<StatusCode, Problem> {
    let number = find(&admin.store, &by, id).await?.number;
    let deleted = admin.store.write(move |db| {
        if !db.delete_kept(number)? {
            return Err(missing(number));
        }
        log(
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

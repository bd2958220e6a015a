//! `POST recognize`: parses an HTTP request into an [`AttemptRequest`].

use bytes::Bytes;
use menshen_access::Gate;
use menshen_exchange::headers::Name;
use menshen_exchange::headers::names::CONTENT_TYPE;
use menshen_exchange::{CollectError, Headers, Request, TraceId, collect};
use menshen_recognition::BadImage;
use menshen_runtime::memory_budget::Reservation;

use crate::query::Query;
use crate::response::DecisionResponse;
use crate::{AttemptRequest, Dispatcher, Evidence, GateError, body_parser};

/// A header, since queries end up in logs.
const PIN: Name = Name::from_static("menshen-pin");

pub fn openapi_document() -> utoipa::openapi::OpenApi {
    #[derive(utoipa::OpenApi)]
    #[openapi(paths(read))]
    struct GateApi;

    <GateApi as utoipa::OpenApi>::openapi()
}

#[utoipa::path(
    post,
    path = "/v1/recognize",
    operation_id = "recognize",
    tag = "gate",
    summary = "Decide one attempt",
    description = "On a listener's gates route, with a gate's token.",
    servers((url = "https://localhost:8443")),
    params(Query, ("Idempotency-Key" = Option<String>, Header), ("Menshen-Pin" = Option<String>, Header, description = "Typed after the card or code")),
    request_body(content_type = "application/octet-stream", description = "An image, or several as multipart or JSON. Empty for a card or QR code alone."),
    responses(
        (status = 200, body = DecisionResponse, description = "A decision"),
        (status = 202, body = DecisionResponse, description = "Pending"),
        (status = 503, body = DecisionResponse, description = "Fallback"),
    ),
)]
/// Returns the attempt, and the memory reserved for its body.
pub async fn read(
    dispatcher: &Dispatcher,
    gate: &Gate,
    (query, request): (Query, Request),
    trace_id: TraceId,
) -> Result<(AttemptRequest, Reservation), GateError> {
    let (head, body) = request.into_parts();
    let idempotency_key = idempotency_key(&head.headers)?;
    let kind = head.headers.get(CONTENT_TYPE);
    let kind = kind.and_then(|kind| kind.to_str()).map(str::to_owned);
    let limit = match kind.as_ref().is_some_and(|kind| kind.starts_with("image/")) {
        true => dispatcher.image_limit().bytes,
        false => dispatcher.image_limit().for_attempt().bytes,
    };

    let mut memory = dispatcher.reserve_memory(gate, query.purpose.unwrap_or(gate.purpose));
    let body = collect(body, limit, |more| memory.grow(more)).await;
    let body = body.map_err(|error| match error {
        CollectError::TooLarge => {
            let cause = format!("the body is over {limit} bytes; see recognition.gate_image_size");
            BadImage::TooLarge(cause).into()
        }
        CollectError::OutOfMemory => GateError::Overloaded,
        CollectError::Failed(failure) => GateError::Upload(failure),
    })?;
    let is_credential_only = body.is_empty() && (query.card.is_some() || query.qr.is_some());
    let unpacked = dispatcher.offload(body.len(), move || match is_credential_only {
        true => Ok(Evidence::Frames(Vec::new())),
        false => body_parser::parse_body(body, kind.as_deref()),
    });
    let evidence = match (unpacked.await??, query.crop) {
        (Evidence::Frames(crops), Some(true)) => Evidence::Crops(crops),
        (_, Some(true)) => {
            return Err(GateError::BadRequest(
                "a crop is an image, not a vector".to_owned(),
            ));
        }
        (evidence, _) => evidence,
    };
    let attempt_request = AttemptRequest {
        evidence,
        deadline: query.deadline(),
        purpose: query.purpose,
        direction: query.direction,
        claim: query.claim,
        card: query.card,
        qr: query.qr,
        pin: head
            .headers
            .get(PIN)
            .map(|it| String::from_utf8_lossy(it.as_bytes()).into_owned()),
        region: query.region,
        captured_at: query.captured_at,
        idempotency_key,
        trace_id,
    };
    Ok((attempt_request, memory))
}

fn idempotency_key(headers: &Headers) -> Result<Option<Bytes>, GateError> {
    let mut keys = headers.get_all(const { Name::from_static("idempotency-key") });
    match (keys.next(), keys.next()) {
        (key, None) => Ok(key.map(|key| Bytes::copy_from_slice(key.as_bytes()))),
        _ => Err(GateError::BadRequest("send one Idempotency-Key".to_owned())),
    }
}

//! An attempt as a gate sends it over any protocol, and its validation.

use std::time::Duration;

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use menshen_access::{
    Credential, CredentialKind, Digest, Direction, Fingerprint, Gate, InputKind, PersonId, Pin,
    Purpose, Region, Right, Template,
};
use menshen_exchange::TraceId;
use menshen_recognition::{BadImage, Input, LivenessSignals, Probe};
use menshen_store::AttemptContext;
use proxy_config::ImageLimit;

use crate::body_parser::MAX_FRAMES;
use crate::{GateError, body_parser};

/// How far a vector's capture time may be from the node's clock.
pub const MAX_VECTOR_AGE: SignedDuration = SignedDuration::from_secs(30);
const MAX_KEY_BYTES: usize = 255;
const NONCE_BYTES: std::ops::RangeInclusive<usize> = 16..=128;
const MAX_VECTOR: usize = 8192;
const MAX_CREDENTIAL_BYTES: usize = 4096;
const MAX_MODEL_BYTES: usize = 256;
/// Longer than any likely outage, and far shorter than an unset clock's error.
const MAX_AGE_DAYS: i64 = 31;
/// How far the region that a gate applied may differ from the configured one.
const REGION_TOLERANCE: f32 = 0.001;

pub struct AttemptRequest {
    pub evidence: Evidence,
    /// By default the gate's own, as is `direction`.
    pub purpose: Option<Purpose>,
    pub direction: Option<Direction>,
    /// Who the person claims to be.
    pub claim: Option<PersonId>,
    pub card: Option<String>,
    pub qr: Option<String>,
    pub pin: Option<String>,
    /// The region in which the gate found the face of a crop or a vector.
    pub region: Option<Region>,
    pub captured_at: Option<Timestamp>,
    /// How long the gate will wait, from the start of its `Timings`. It can only shorten the node's
    /// deadline.
    pub deadline: Option<Duration>,
    pub idempotency_key: Option<Bytes>,
    pub trace_id: TraceId,
}

pub enum Evidence {
    Frames(Vec<Bytes>),
    Crops(Vec<Bytes>),
    Vector {
        template: Template,
        nonce: String,
        /// The liveness log-odds of each frame that the gate checked. If empty, the gate vouches
        /// for the face.
        liveness: Vec<f32>,
    },
}

pub(super) struct ValidatedAttempt {
    pub context: AttemptContext,
    /// The evidence as it is hashed and stored.
    pub parts: Vec<Bytes>,
    pub claim: Option<PersonId>,
    pub credential: Option<Credential>,
    pub nonce: Option<Digest>,
    pub deadline: Option<Duration>,
    pub key: Option<Digest>,
}

fn bad_request(detail: impl Into<String>) -> GateError {
    GateError::BadRequest(detail.into())
}

impl AttemptRequest {
    pub(super) fn validate(
        self,
        gate: Gate,
        limit: ImageLimit,
        now: Timestamp,
    ) -> Result<ValidatedAttempt, GateError> {
        if gate.phone.is_some() {
            crate::phone::check(&self)?;
        }
        let key = self.idempotency_key.as_deref();
        if key.is_some_and(|key| !(1..=MAX_KEY_BYTES).contains(&key.len())) {
            return Err(bad_request(format!(
                "an Idempotency-Key has 1 to {MAX_KEY_BYTES} bytes"
            )));
        }
        let captured_at = self.captured_at.unwrap_or(now);
        if now.duration_since(captured_at) > SignedDuration::from_hours(24 * MAX_AGE_DAYS) {
            return Err(bad_request(format!(
                "captured_at is over {MAX_AGE_DAYS} days ago; set the gate's clock"
            )));
        }
        let credential = credential(self.card, self.qr, self.pin, self.claim.is_some())?;
        let (input, parts, nonce) = match self.evidence {
            Evidence::Frames(frames) if frames.is_empty() && credential.is_some() => {
                (InputKind::Credential, frames, None)
            }
            Evidence::Frames(frames) => {
                (InputKind::Frames, check_frame_limits(frames, limit)?, None)
            }
            Evidence::Crops(crops) => (InputKind::Crop, check_frame_limits(crops, limit)?, None),
            Evidence::Vector {
                template,
                nonce,
                liveness,
            } => {
                if liveness.len() > MAX_FRAMES || liveness.iter().any(|it| !it.is_finite()) {
                    return Err(bad_request(format!(
                        "liveness has at most {MAX_FRAMES} numbers, all finite"
                    )));
                }
                check_vector(&gate, &template, &nonce, self.captured_at, now)?;
                let mut parts = vec![f32s_to_bytes(&template.vector), template.model.0.into()];
                parts.extend((!liveness.is_empty()).then(|| f32s_to_bytes(&liveness)));
                let nonce = Digest::of([&gate.key.0[..], nonce.as_bytes()]);
                (InputKind::Vector, parts, Some(nonce))
            }
        };
        // Otherwise a passer-by outside the region, whom the node would ignore, could open the
        // door.
        if matches!(input, InputKind::Crop | InputKind::Vector)
            && !is_same_region(self.region, gate.region)
        {
            return Err(GateError::WrongRegion(gate.region));
        }
        Ok(ValidatedAttempt {
            context: AttemptContext {
                purpose: self.purpose.unwrap_or(gate.purpose),
                direction: self.direction.or(gate.direction),
                gate,
                input,
                credential: credential.as_ref().map(|it| it.kind),
                trace_id: self.trace_id,
                captured_at: captured_at.min(now),
            },
            parts,
            claim: self.claim,
            credential,
            nonce,
            deadline: self.deadline,
            key: key.map(|key| Digest::of([key])),
        })
    }
}

fn credential(
    card: Option<String>,
    qr: Option<String>,
    pin: Option<String>,
    claims: bool,
) -> Result<Option<Credential>, GateError> {
    let pin = pin.map(|it| it.parse().map_err(bad_request)).transpose()?;
    let (kind, text) = match (card, qr, claims) {
        (None, None, _) if pin.is_some() => return Err(bad_request("a PIN goes with card or qr")),
        (None, None, _) => return Ok(None),
        (Some(text), None, false) => (CredentialKind::Card, text),
        (None, Some(text), false) => (CredentialKind::Qr, text),
        _ => return Err(bad_request("give only one of card, qr and claim")),
    };
    match text.len() {
        1..=MAX_CREDENTIAL_BYTES => Ok(Some(Credential { kind, text, pin })),
        _ => Err(bad_request(format!(
            "{kind} has 1 to {MAX_CREDENTIAL_BYTES} bytes"
        ))),
    }
}

fn check_frame_limits(frames: Vec<Bytes>, limit: ImageLimit) -> Result<Vec<Bytes>, GateError> {
    let too_large = |what: &str, limit_bytes| {
        let cause = format!("{what} over {limit_bytes} bytes; see recognition.gate_image_size");
        Err(BadImage::TooLarge(cause).into())
    };
    let max_total = limit.for_attempt().bytes;
    if frames.is_empty() {
        Err(bad_request("an attempt needs a frame, a card or a QR code"))
    } else if frames.len() > MAX_FRAMES {
        Err(body_parser::too_many_frames())
    } else if let Some(index) = frames.iter().position(|frame| frame.len() > limit.bytes) {
        too_large(&format!("frame {}: the image has", index + 1), limit.bytes)
    } else if frames.iter().map(Bytes::len).sum::<usize>() > max_total {
        too_large("the frames have", max_total)
    } else {
        Ok(frames)
    }
}

fn check_vector(
    gate: &Gate,
    template: &Template,
    nonce: &str,
    captured_at: Option<Timestamp>,
    now: Timestamp,
) -> Result<(), GateError> {
    if !gate.rights.contains(&Right::Vectors) {
        Err(GateError::Forbidden(
            "this gate lacks the right \"vectors\"",
        ))
    } else if template.vector.len() > MAX_VECTOR || template.model.0.len() > MAX_MODEL_BYTES {
        Err(bad_request(format!(
            "a vector has at most {MAX_VECTOR} numbers, and its model {MAX_MODEL_BYTES} bytes"
        )))
    } else if !NONCE_BYTES.contains(&nonce.len()) {
        let (least, limit_bytes) = NONCE_BYTES.into_inner();
        Err(bad_request(format!(
            "a vector needs a random nonce of {least} to {limit_bytes} bytes"
        )))
    } else {
        match captured_at {
            None => Err(bad_request("a vector needs captured_at")),
            // A time far ahead would still be fresh when its nonce had been forgotten.
            Some(time) if time.duration_since(now) > MAX_VECTOR_AGE => Err(GateError::StaleVector),
            Some(_) => Ok(()),
        }
    }
}

fn is_same_region(applied: Option<Region>, set: Option<Region>) -> bool {
    let sides = |region: Option<Region>| {
        region.map_or([0.0, 0.0, 1.0, 1.0], |region| {
            [region.x, region.y, region.width, region.height]
        })
    };
    (sides(applied).iter().zip(sides(set))).all(|(a, b)| (a - b).abs() <= REGION_TOLERANCE)
}

impl ValidatedAttempt {
    pub fn bytes(&self) -> usize {
        self.parts.iter().map(Bytes::len).sum()
    }

    /// Hashes what an idempotent retry must repeat. It leaves out the encoding, the times and the
    /// nonce.
    pub fn digest(&self) -> impl FnOnce() -> Digest + Send + use<> {
        let AttemptContext {
            purpose,
            direction,
            input,
            ..
        } = self.context;
        let (parts, claim) = (self.parts.clone(), self.claim.clone());
        let credential = self.credential.clone();
        move || {
            let credential_fields = credential.iter().flat_map(|it| {
                [it.kind.as_str(), &it.text]
                    .into_iter()
                    .chain(it.pin.as_ref().map(Pin::as_str))
            });
            let claim = claim.as_ref().map_or("", PersonId::as_str);
            let fields = [
                purpose.as_str(),
                direction.map_or("", Direction::as_str),
                input.as_str(),
                claim,
            ];
            Digest::of(
                parts.iter().map(|part| &part[..]).chain(
                    fields
                        .into_iter()
                        .chain(credential_fields)
                        .map(str::as_bytes),
                ),
            )
        }
    }
}

fn f32s_to_bytes(numbers: &[f32]) -> Bytes {
    numbers
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect()
}

fn bytes_to_f32s(bytes: &Bytes) -> Vec<f32> {
    bytes
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(f32::from_le_bytes)
        .collect()
}

/// Rebuilds the recognizer's input from the stored parts.
pub(super) fn input(kind: InputKind, parts: &[Bytes]) -> Input {
    match (kind, parts) {
        (InputKind::Crop, _) => Input::Crops(parts.to_vec()),
        (InputKind::Vector, [values, model, liveness @ ..]) => Input::Vector(Probe {
            templates: vec![Template {
                model: Fingerprint(String::from_utf8_lossy(model).into_owned()),
                vector: bytes_to_f32s(values).into(),
            }],
            signs: liveness.first().map(|log_odds| LivenessSignals {
                log_odds: bytes_to_f32s(log_odds),
                movement: None,
            }),
        }),
        _ => Input::Frames(parts.to_vec()),
    }
}

//! An attempt as a gate sends it over any protocol, and its validation.

use std::time::Duration;

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use menshen_access::{
    Credential, CredentialKind, Digest, Direction, Fingerprint, Gate, InputKind, PersonId, Purpose,
    Region, Right, Template,
};
use menshen_exchange::TraceId;
use menshen_recognition::{BadImage, Input, Probe, Signs};
use menshen_store::Occasion;
use proxy_config::ImageLimit;

use crate::body_parser::MAX_FRAMES;
use crate::{Refusal, body_parser};

const MAX_KEY_BYTES: usize = 255;
const NONCE_BYTES: std::ops::RangeInclusive<usize> = 16..=128;
const MAX_VECTOR: usize = 8192;
const MAX_CREDENTIAL_BYTES: usize = 4096;
const MAX_MODEL_BYTES: usize = 256;
/// Longer than any likely outage, and far shorter than an unset clock's error.
const MAX_AGE_DAYS: i64 = 31;
/// How far the region that a gate applied may differ from the configured one.
const SAME_REGION: f32 = 0.001;

pub struct Ask {
    pub evidence: Evidence,
    /// By default the gate's own, as is `direction`.
    pub purpose: Option<Purpose>,
    pub direction: Option<Direction>,
    /// Who the person claims to be.
    pub claim: Option<PersonId>,
    pub card: Option<String>,
    pub qr: Option<String>,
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

pub(super) struct Checked {
    pub occasion: Occasion,
    /// The evidence as it is hashed and stored.
    pub parts: Vec<Bytes>,
    pub claim: Option<PersonId>,
    pub credential: Option<Credential>,
    pub nonce: Option<Digest>,
    pub deadline: Option<Duration>,
    pub key: Option<Digest>,
}

fn bad(detail: impl Into<String>) -> Refusal {
    Refusal::BadRequest(detail.into())
}

impl Ask {
    pub(super) fn check(
        self,
        gate: Gate,
        limit: ImageLimit,
        now: Timestamp,
    ) -> Result<Checked, Refusal> {
        if gate.phone.is_some() {
            crate::phone::check(&self)?;
        }
        let key = self.idempotency_key.as_deref();
        if key.is_some_and(|key| !(1..=MAX_KEY_BYTES).contains(&key.len())) {
            return Err(bad(format!(
                "an Idempotency-Key has 1 to {MAX_KEY_BYTES} bytes"
            )));
        }
        let captured_at = self.captured_at.unwrap_or(now);
        if now.duration_since(captured_at) > SignedDuration::from_hours(24 * MAX_AGE_DAYS) {
            return Err(bad(format!(
                "captured_at is over {MAX_AGE_DAYS} days ago; set the gate's clock"
            )));
        }
        let credential = credential(self.card, self.qr, self.claim.is_some())?;
        let (input, parts, nonce) = match self.evidence {
            Evidence::Frames(frames) if frames.is_empty() && credential.is_some() => {
                (InputKind::Credential, frames, None)
            }
            Evidence::Frames(frames) => (InputKind::Frames, within(frames, limit)?, None),
            Evidence::Crops(crops) => (InputKind::Crop, within(crops, limit)?, None),
            Evidence::Vector {
                template,
                nonce,
                liveness,
            } => {
                if liveness.len() > MAX_FRAMES || liveness.iter().any(|it| !it.is_finite()) {
                    return Err(bad(format!(
                        "liveness has at most {MAX_FRAMES} numbers, all finite"
                    )));
                }
                check_vector(&gate, &template, &nonce, self.captured_at, now)?;
                let mut parts = vec![packed(&template.vector), template.model.0.into()];
                parts.extend((!liveness.is_empty()).then(|| packed(&liveness)));
                let nonce = Digest::of([&gate.key.0[..], nonce.as_bytes()]);
                (InputKind::Vector, parts, Some(nonce))
            }
        };
        // Otherwise a passer-by outside the region, whom the node would ignore, could open the
        // door.
        if matches!(input, InputKind::Crop | InputKind::Vector) && !same(self.region, gate.region) {
            return Err(Refusal::WrongRegion(gate.region));
        }
        Ok(Checked {
            occasion: Occasion {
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
    claims: bool,
) -> Result<Option<Credential>, Refusal> {
    let (kind, text) = match (card, qr, claims) {
        (None, None, _) => return Ok(None),
        (Some(text), None, false) => (CredentialKind::Card, text),
        (None, Some(text), false) => (CredentialKind::Qr, text),
        _ => return Err(bad("give only one of card, qr and claim")),
    };
    match text.len() {
        1..=MAX_CREDENTIAL_BYTES => Ok(Some(Credential { kind, text })),
        _ => Err(bad(format!("{kind} has 1 to {MAX_CREDENTIAL_BYTES} bytes"))),
    }
}

fn within(frames: Vec<Bytes>, limit: ImageLimit) -> Result<Vec<Bytes>, Refusal> {
    let too_large = |what: &str, most| {
        let cause = format!("{what} over {most} bytes; see recognition.gate_image_size");
        Err(BadImage::TooLarge(cause).into())
    };
    let in_all = limit.for_attempt().bytes;
    if frames.is_empty() {
        Err(bad("an attempt needs a frame, a card or a QR code"))
    } else if frames.len() > MAX_FRAMES {
        Err(body_parser::too_many())
    } else if let Some(index) = frames.iter().position(|frame| frame.len() > limit.bytes) {
        too_large(&format!("frame {}: the image has", index + 1), limit.bytes)
    } else if frames.iter().map(Bytes::len).sum::<usize>() > in_all {
        too_large("the frames have", in_all)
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
) -> Result<(), Refusal> {
    if !gate.rights.contains(&Right::Vectors) {
        Err(Refusal::Forbidden("this gate lacks the right \"vectors\""))
    } else if template.vector.len() > MAX_VECTOR || template.model.0.len() > MAX_MODEL_BYTES {
        Err(bad(format!(
            "a vector has at most {MAX_VECTOR} numbers, and its model {MAX_MODEL_BYTES} bytes"
        )))
    } else if !NONCE_BYTES.contains(&nonce.len()) {
        let (least, most) = NONCE_BYTES.into_inner();
        Err(bad(format!(
            "a vector needs a random nonce of {least} to {most} bytes"
        )))
    } else {
        match captured_at {
            None => Err(bad("a vector needs captured_at")),
            // A time far ahead would still be fresh when its nonce had been forgotten.
            Some(time) if time.duration_since(now) > crate::dispatcher::FRESH => {
                Err(Refusal::StaleVector)
            }
            Some(_) => Ok(()),
        }
    }
}

fn same(applied: Option<Region>, set: Option<Region>) -> bool {
    let sides = |region: Option<Region>| {
        region.map_or([0.0, 0.0, 1.0, 1.0], |region| {
            [region.x, region.y, region.width, region.height]
        })
    };
    (sides(applied).iter().zip(sides(set))).all(|(a, b)| (a - b).abs() <= SAME_REGION)
}

impl Checked {
    pub fn bytes(&self) -> usize {
        self.parts.iter().map(Bytes::len).sum()
    }

    /// Hashes what an idempotent retry must repeat. It leaves out the encoding, the times and the
    /// nonce.
    pub fn digest(&self) -> impl FnOnce() -> Digest + Send + use<> {
        let Occasion {
            purpose,
            direction,
            input,
            ..
        } = self.occasion;
        let (parts, claim) = (self.parts.clone(), self.claim.clone());
        let credential = self.credential.clone();
        move || {
            let shown = credential
                .iter()
                .flat_map(|it| [it.kind.as_str(), &it.text]);
            let claim = claim.as_ref().map_or("", PersonId::as_str);
            let words = [
                purpose.as_str(),
                direction.map_or("", Direction::as_str),
                input.as_str(),
                claim,
            ];
            Digest::of(
                parts
                    .iter()
                    .map(|part| &part[..])
                    .chain(words.into_iter().chain(shown).map(str::as_bytes)),
            )
        }
    }
}

fn packed(numbers: &[f32]) -> Bytes {
    numbers
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect()
}

fn unpacked(bytes: &Bytes) -> Vec<f32> {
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
                vector: unpacked(values).into(),
            }],
            signs: liveness.first().map(|log_odds| Signs {
                log_odds: unpacked(log_odds),
                movement: None,
            }),
        }),
        _ => Input::Frames(parts.to_vec()),
    }
}

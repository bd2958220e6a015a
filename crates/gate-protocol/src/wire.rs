//! What `menshen gate` and a node say besides attempts. It is no public API, but releases must
//! understand each other: a later one may add a field that has a default, and nothing else.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::{SignedDuration, Timestamp};
use menshen_access::replica::{Body, CopyItem, Record};
use menshen_access::{CampusFit, Digest, Fingerprint, Gate, Template, Zone};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

/// The longest that a watch is silent.
pub const NEWS_EVERY: Duration = Duration::from_secs(5);
pub const MAX_EVENTS: usize = 200;

/// As a gate reports it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default)]
#[schema(as = GateReport)]
pub struct Report {
    /// Its interface or source address, or `default`.
    pub link: String,
    /// That is not its first choice.
    pub on_backup: bool,
    /// False where it has had to use HTTP/2.
    pub http3: bool,
    pub round_trip_ms: f32,
    /// Of its last 50 attempts with a face.
    pub retry_rate: Option<f32>,
    pub frame_quality: Option<f32>,
    /// How far its own clock is ahead of the node's.
    pub clock_skew_ms: i64,
    /// Of its offline copy.
    pub sync_age_seconds: Option<u64>,
    /// Events that it has yet to deliver.
    pub outbox: u64,
    /// It sends its attempts to this node.
    pub is_here: bool,
    /// What its relay has last been told, and has done.
    pub door: Option<DoorState>,
    pub order: Option<Obeyed>,
    /// Why each part that has failed did.
    pub faults: BTreeMap<Part, String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DoorState {
    Normal,
    Held,
    LockedDown,
}

/// The latest order that it has carried out, or tried to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = GateOrder)]
pub struct Obeyed {
    pub ordered_at: Timestamp,
    pub failure: Option<String>,
}

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    utoipa::ToSchema,
)]
#[serde(rename_all = "snake_case")]
#[schema(as = GatePart)]
pub enum Part {
    Camera,
    Reader,
    Relay,
}

/// The answer to a report.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub now: Timestamp,
    /// How far that is ahead of the store's own time, while the node's clock is in doubt.
    pub clock_step: Option<SignedDuration>,
    pub has_models: bool,
    pub other_nodes: Vec<String>,
}

/// All that a gate's own decisions depend on, but people and hours.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub gate: Gate,
    pub zone: Zone,
    pub model: Option<Fingerprint>,
    /// For people of whom `model` has no template yet, and for a second look.
    pub fallback_model: Option<Fingerprint>,
    pub campus_people: usize,
    pub campus_fit: Option<CampusFit>,
    pub time_zone: Option<String>,
    /// In seconds: now, and from each change in the years around it. The gate's own rules may be old, or missing.
    pub utc_offset: i32,
    #[serde(default)]
    pub offsets: Vec<(Timestamp, i32)>,
    pub code_key: Vec<u8>,
}

/// A line of a watch.
#[derive(Serialize, Deserialize)]
pub struct News {
    pub now: Timestamp,
    pub clock_step: Option<SignedDuration>,
    pub terms: Terms,
    pub page: Option<Page>,
}

#[derive(Serialize, Deserialize)]
pub struct Page {
    /// With another than the copy's, a new copy begins.
    pub epoch: String,
    pub through: i64,
    pub items: Vec<Item>,
    /// Once nothing is left to send: as of when the copy is then right.
    pub fresh_at: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
pub struct Item {
    record: Record,
    /// From [`Terms::model`]. A byte for each number, as a gallery holds it.
    face: Option<Zeroizing<String>>,
    /// The same from [`Terms::fallback_model`].
    fallback_face: Option<Zeroizing<String>>,
}

impl Item {
    pub fn new(CopyItem { record, faces }: CopyItem, terms: &Terms) -> Self {
        let [face, fallback_face] = [&terms.model, &terms.fallback_model].map(|model| {
            let vector = &faces
                .iter()
                .find(|it| Some(&it.model) == model.as_ref())?
                .vector;
            let scale = 127.0
                / vector
                    .iter()
                    .fold(f32::MIN_POSITIVE, |most, it| most.max(it.abs()));
            let bytes = Zeroizing::new(Vec::from_iter(
                vector.iter().map(|it| (it * scale).round() as i8 as u8),
            ));
            Some(STANDARD.encode(&bytes).into())
        });
        Self {
            record,
            face,
            fallback_face,
        }
    }

    pub fn into_record(self, terms: &Terms) -> Record {
        let Self {
            mut record,
            face,
            fallback_face,
        } = self;
        if let Some(Body::Person { photos, .. }) = &mut record.body {
            let faces = [
                (&face, &terms.model),
                (&fallback_face, &terms.fallback_model),
            ];
            let templates = Vec::from_iter(faces.into_iter().filter_map(|(text, model)| {
                let bytes = Zeroizing::new(STANDARD.decode(text.as_ref()?.as_bytes()).ok()?);
                Some(Template {
                    model: model.clone()?,
                    vector: Vec::from_iter(bytes.iter().map(|it| f32::from(*it as i8))).into(),
                })
            }));
            // Other templates are another photo, which takes the old one's place.
            let texts = [&face, &fallback_face]
                .into_iter()
                .flatten()
                .map(|it| it.as_bytes());
            let hash = Digest::of(texts.chain([&record.replica.subject[..]])).0;
            let photo =
                (!templates.is_empty()).then(|| (std::array::from_fn(|at| hash[at]), templates));
            *photos = Some(photo.into_iter().collect());
        }
        record
    }
}

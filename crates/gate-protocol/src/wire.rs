//! The messages of the `hello` and `watch` endpoints. They are not a public API, but releases must
//! interoperate: the only change allowed is a new field with a default.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::{SignedDuration, Timestamp};
use menshen_access::replica::{GateRecord, Record, RecordBody};
use menshen_access::{CampusFit, Digest, Fingerprint, Gate, Reason, Template, Zone};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

/// The longest that a `watch` stream stays silent.
pub const WATCH_HEARTBEAT: Duration = Duration::from_secs(5);
/// The query of `watch` from a gate that checks PINs. No other may decide for a zone with PINs.
pub const CHECKS_PINS: &str = "pins";
pub const MAX_EVENTS: usize = 200;

/// A gate's health, as it reports it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default)]
#[schema(as = GateReport)]
pub struct Report {
    /// The network interface or source address in use, or `default`.
    pub link: String,
    /// Whether that link is not the gate's first choice.
    pub on_backup: bool,
    /// False if the gate has fallen back to HTTP/2.
    pub http3: bool,
    pub round_trip_ms: f32,
    /// The share of its last 50 face attempts that got `retry`.
    pub retry_rate: Option<f32>,
    pub frame_quality: Option<f32>,
    /// How far its own clock is ahead of the node's.
    pub clock_skew_ms: i64,
    /// The age of its offline copy.
    pub sync_age_seconds: Option<u64>,
    /// Events that it has yet to deliver.
    pub outbox: u64,
    /// Whether the gate sends its attempts to this node.
    pub is_here: bool,
    /// The door's state, as last confirmed by the relay.
    pub door: Option<DoorState>,
    pub order: Option<OrderResult>,
    /// What the door contact says. Null without one.
    pub is_open: Option<bool>,
    /// Those that have not ended: `door_forced`, `door_held_open` and `reader_tampered`.
    pub alarms: BTreeSet<Reason>,
    /// The cause of each failed part's failure.
    pub faults: BTreeMap<Component, String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DoorState {
    Normal,
    Held,
    LockedDown,
}

/// The latest order that the gate has carried out, or tried to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = GateOrder)]
pub struct OrderResult {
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
pub enum Component {
    Camera,
    Reader,
    Relay,
    /// The door contact or the exit button.
    Contact,
}

#[derive(Serialize, Deserialize)]
pub struct HelloResponse {
    pub now: Timestamp,
    /// How far `now` is ahead of the store's own time, while a jump of the node's clock is in
    /// doubt.
    pub clock_step: Option<SignedDuration>,
    pub has_models: bool,
    pub other_nodes: Vec<String>,
}

/// All that a gate's offline decisions depend on, except people and schedules.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GateConfig {
    pub gate: Gate,
    pub zone: Zone,
    pub model: Option<Fingerprint>,
    /// For people of whom `model` has no template yet, and for a second look.
    pub fallback_model: Option<Fingerprint>,
    pub campus_people: usize,
    pub campus_fit: Option<CampusFit>,
    pub time_zone: Option<String>,
    /// In seconds. `offsets` lists each change in the surrounding years, since the gate's own time
    /// zone data may be old or missing.
    pub utc_offset: i32,
    #[serde(default)]
    pub offsets: Vec<(Timestamp, i32)>,
    pub code_key: Vec<u8>,
}

/// One line of the `watch` stream.
#[derive(Serialize, Deserialize)]
pub struct WatchUpdate {
    pub now: Timestamp,
    pub clock_step: Option<SignedDuration>,
    pub terms: GateConfig,
    pub page: Option<WatchPage>,
}

#[derive(Serialize, Deserialize)]
pub struct WatchPage {
    /// An epoch other than the replica's starts a new replica.
    pub epoch: String,
    pub through: i64,
    pub items: Vec<WatchItem>,
    /// Set once nothing is left to send: the time as of which the replica is current.
    pub fresh_at: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
pub struct WatchItem {
    record: Record,
    /// From [`GateConfig::model`], with one byte per dimension, as in a gallery.
    face: Option<Zeroizing<String>>,
    /// The same from [`GateConfig::fallback_model`].
    fallback_face: Option<Zeroizing<String>>,
}

impl WatchItem {
    pub fn new(GateRecord { record, faces }: GateRecord, terms: &GateConfig) -> Self {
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

    pub fn into_record(self, terms: &GateConfig) -> Record {
        let Self {
            mut record,
            face,
            fallback_face,
        } = self;
        if let Some(RecordBody::Person { photos, .. }) = &mut record.body {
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
            // The photo's id is a hash of its templates, so new ones replace the old photo.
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

//! The set-ups that are compared.

use std::time::Duration;

use crate::node::Tuning;
use crate::relay::Line;
use crate::shots::Sends;
use crate::wire::Protocol;

const TO_CENTRE: Line = Line {
    round_trip: Duration::from_millis(40),
    loss: 0.01,
    bits_per_second: 20e6,
};

/// A node on the campus, or in the same city.
const TO_NEAR_NODE: Line = Line {
    round_trip: Duration::from_millis(4),
    loss: 0.001,
    bits_per_second: 100e6,
};

#[derive(Clone, Copy)]
pub struct Scenario {
    /// For `--only`.
    pub key: &'static str,
    pub name: &'static str,
    /// `None` is a bare veth pair.
    pub line: Option<Line>,
    pub protocol: Protocol,
    pub sends: Sends,
    pub tuning: Tuning,
}

/// The baseline also uses the cascade, which is part of the engine.
pub const BASELINE: Scenario = Scenario {
    key: "baseline",
    name: "Baseline",
    line: Some(TO_CENTRE),
    protocol: Protocol::Http2,
    sends: Sends::FullFrame,
    tuning: Tuning {
        priorities: false,
        batching: false,
        quality: false,
        caches: false,
        peak: false,
        cascade: true,
    },
};

pub const NO_PENALTY: Scenario = Scenario {
    key: "no-penalty",
    name: "Baseline, no network penalty",
    line: None,
    ..BASELINE
};

pub const OURS: Scenario = Scenario {
    key: "ours",
    name: "Every measure on",
    line: Some(TO_NEAR_NODE),
    protocol: Protocol::Http3,
    sends: Sends::Crop,
    tuning: Tuning {
        priorities: true,
        batching: true,
        quality: true,
        caches: true,
        peak: true,
        cascade: true,
    },
};

/// Menshen with each optimisation off in turn.
pub fn ablations() -> [Scenario; 10] {
    let off = |key, name, change: fn(&mut Scenario)| {
        let mut scenario = Scenario { key, name, ..OURS };
        change(&mut scenario);
        scenario
    };
    [
        off("near", "No near node", |s| s.line = Some(TO_CENTRE)),
        off("http3", "No HTTP/3", |s| s.protocol = Protocol::Http2),
        off("crop", "No crop: 720p frames", |s| {
            s.sends = Sends::ScaledFrame
        }),
        off("scale", "No crop or scaling", |s| {
            s.sends = Sends::FullFrame
        }),
        off("priorities", "No priorities or deadlines", |s| {
            s.tuning.priorities = false
        }),
        off("batching", "No batching", |s| s.tuning.batching = false),
        off("quality", "No quality check on the node", |s| {
            s.tuning.quality = false
        }),
        off("caches", "No repeat cache or hot set", |s| {
            s.tuning.caches = false
        }),
        off("peak", "No peak profile", |s| s.tuning.peak = false),
        // The peak profile turns the cascade on.
        off("cascade", "No peak profile or cascade", |s| {
            (s.tuning.peak, s.tuning.cascade) = (false, false);
        }),
    ]
}

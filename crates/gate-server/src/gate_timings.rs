//! Reads a gate's own stage timings and clock from its request headers.

use std::time::{Duration, Instant, SystemTime};

use menshen_exchange::Headers;
use menshen_exchange::headers::names::DATE;
use menshen_exchange::headers::{Name, list_items};
use menshen_runtime::timings::{Span, Stage};

const GATE_TIMING: Name = Name::from_static("gate-timing");
const STAGES: [(&str, Stage); 4] = [
    ("decode", Stage::GateDecode),
    ("detect", Stage::GateDetect),
    ("quality", Stage::GateQuality),
    ("encode", Stage::GateEncode),
];
const MAX_STAGE_MS: f64 = 60_000.0;

/// The stages are placed back to back, ending at the request's arrival, since the gate's clock may
/// differ from ours. Malformed values are ignored: they must not keep a door shut.
pub fn stages(headers: &Headers, arrived: Instant) -> Vec<Span> {
    let duration = |name: &str| {
        let millis = list_items(headers, GATE_TIMING).find_map(|item| {
            let mut parts = str::from_utf8(item).ok()?.split(';').map(str::trim);
            parts.next().filter(|given| *given == name)?;
            parts.find_map(|part| part.strip_prefix("dur=")?.parse::<f64>().ok())
        });
        let millis = millis.filter(|millis| (0.0..=MAX_STAGE_MS).contains(millis))?;
        Some(Duration::from_secs_f64(millis / 1e3))
    };
    let mut began = arrived;
    let spans = STAGES.iter().rev().filter_map(|(name, stage)| {
        let spent = duration(name)?;
        began = began.checked_sub(spent)?;
        Some(Span {
            stage: *stage,
            began,
            spent,
        })
    });
    spans.collect()
}

/// How many seconds the gate's clock is ahead.
pub fn clock_skew(headers: &Headers, now: SystemTime) -> Option<i64> {
    let theirs = httpdate::parse_http_date(headers.get(DATE)?.to_str()?).ok()?;
    Some(match theirs.duration_since(now) {
        Ok(ahead) => ahead.as_secs() as i64 + 1,
        Err(behind) => -(behind.duration().as_secs() as i64),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_stages_with_a_sane_duration_are_taken() {
        let timing =
            "encode; desc=x; dur=2.5, decode;dur=NaN, detect;dur=4, quality;dur=-1, queue;dur=9";
        let headers = Headers::from_iter([(GATE_TIMING, timing)]);
        let arrived = Instant::now();

        let found = stages(&headers, arrived).into_iter();
        let found: Vec<_> = found
            .map(|span| (span.stage, (arrived - span.began).as_micros()))
            .collect();
        assert_eq!(
            found,
            [(Stage::GateEncode, 2500), (Stage::GateDetect, 6500)]
        );
    }
}

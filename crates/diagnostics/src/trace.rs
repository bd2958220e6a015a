//! A request record as it appears in the API, the access log and the history.

use std::time::{Duration, Instant};

use http::Version;
use jiff::Timestamp;
use menshen_exchange::{Generation, Phase};
use menshen_metrics::{Record, RecordKind};
use menshen_runtime::timings::Stage;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Trace {
    pub started_at: Timestamp,
    pub trace_id: String,
    pub span_id: String,
    pub site: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gate: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<String>,
    /// The last that was tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    pub client: String,
    pub protocol: String,
    pub method: String,
    pub host: String,
    pub path: String,
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grpc_status: Option<u8>,
    pub outcome: String,
    /// Each origin that failed, with the cause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub origin_failures: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub latency_ms: f64,
    pub duration_ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub round_trip_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<Generation>,
    pub slowest: Option<String>,
    pub stages: Vec<StageTime>,
}

#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub struct StageTime {
    pub name: String,
    /// Relative to the arrival of the request headers. A gate's own stages are negative.
    pub start_ms: f64,
    pub duration_ms: f64,
}

fn millis(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e3
}

pub(super) fn wall_time(instant: Instant) -> Timestamp {
    let now = Timestamp::now();
    now.checked_sub(instant.elapsed()).unwrap_or(now)
}

impl From<&Record> for Trace {
    fn from(record: &Record) -> Self {
        let extra = record.details.as_deref().cloned().unwrap_or_default();
        let stage = |stage: Stage, start_ms, duration_ms| StageTime {
            name: stage.name().into(),
            start_ms,
            duration_ms,
        };
        let phases =
            (Phase::STAGES.into_iter().zip(record.phases.0)).filter(|(_, (_, spent))| *spent > 0);
        let phases = phases
            .map(|(phase, (began, spent))| stage(phase, began as f64 / 1e3, spent as f64 / 1e3));
        let spans = extra.spans.iter().map(|span| {
            let start_ms =
                millis(span.began - record.started) - millis(record.started - span.began);
            stage(span.stage, start_ms, millis(span.spent))
        });
        let mut stages: Vec<_> = phases.chain(spans).collect();
        stages.sort_by(|a, b| a.start_ms.total_cmp(&b.start_ms));
        let slowest = stages
            .iter()
            .max_by(|a, b| a.duration_ms.total_cmp(&b.duration_ms));

        let target = String::from_utf8_lossy(&record.target);
        let (host, path) = target.split_at(target.find('/').unwrap_or(target.len()));
        // Strip the userinfo, which may contain a password.
        let host = host.rsplit_once('@').map_or(host, |(_, host)| host);
        let started_at = wall_time(record.started).as_microsecond();
        Self {
            started_at: Timestamp::from_microsecond(started_at).unwrap_or_default(),
            trace_id: record.trace.id.to_string(),
            span_id: format!("{:016x}", record.trace.span),
            site: record.site.name.clone(),
            gate: record.gate.map(|gate| gate.name.clone()),
            route: record.route.map(|it| it.0.clone()),
            origin: record.origin.map(|it| it.0.clone()),
            key: record.key.map(|it| it.name.clone()),
            grpc_status: record.grpc_status,
            origin_failures: extra.origin_failures,
            client: record.client.to_string(),
            protocol: match record.version {
                Version::HTTP_3 => "HTTP/3",
                Version::HTTP_2 => "HTTP/2",
                Version::HTTP_10 => "HTTP/1.0",
                _ => "HTTP/1.1",
            }
            .into(),
            method: record.method.as_str().chars().take(32).collect(),
            host: host.into(),
            path: path.into(),
            status: record.status.map(u16::from),
            outcome: match record.kind {
                RecordKind::StreamStart => "open",
                _ => record.outcome.name(),
            }
            .into(),
            error: record.error.map(Into::into),
            cache: record.cache.map(|outcome| outcome.name().into()),
            decision: extra.decision.map(|(decision, _)| decision.into()),
            reason: extra.decision.map(|(_, reason)| reason.into()),
            bytes_in: record.bytes_in,
            bytes_out: record.bytes_out,
            latency_ms: record.latency as f64 / 1e3,
            duration_ms: record.duration as f64 / 1e3,
            round_trip_ms: extra.connection.map(|link| millis(link.round_trip)),
            generation: extra.generation.map(|it| *it),
            slowest: slowest.map(|stage| stage.name.clone()),
            stages,
        }
    }
}

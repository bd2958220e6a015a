//! The data that the doctor's rules read.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use jiff::Timestamp;
use menshen_metrics::{
    CERTIFICATE_EXPIRY, COOKIE_MISSES, FLEET_NODES, FLEET_STALENESS, Kind, Metrics,
    RESUME_EVICTIONS, UDP_BUFFER,
};
use rusqlite::Connection;

use super::model_health::{self, ModelHealth};
use crate::activity::Activity;
use crate::history::load;
use crate::history::load::{Compression, EngineMinute};
use crate::{Period, history};

/// Fewer requests than this are too few to diagnose.
pub const MIN_REQUESTS: u64 = 10;

#[derive(Default)]
pub struct Evidence {
    pub now: Timestamp,
    /// Over the whole period.
    pub model_sites: BTreeSet<String>,
    pub subjects: BTreeMap<(Kind, String), Activity>,
    /// All gates together, by the minute.
    pub gates: BTreeMap<i64, Activity>,
    pub engine: BTreeMap<i64, EngineMinute>,
    /// Each route's latest responses, and the last minute in which it compressed one.
    pub compression: Vec<(String, Compression, Option<i64>)>,
    /// Per route, since the node started.
    pub cookie_misses: Vec<(String, i64)>,
    /// By listener.
    pub udp_buffers: Vec<(String, i64)>,
    /// By site.
    pub certificates: Vec<(String, Timestamp)>,
    /// On an edge: the time since its replica was last confirmed current.
    pub stale_seconds: i64,
    pub silent_edges: i64,
    pub models: Vec<ModelHealth>,
    /// Since the node started.
    pub resume_evictions: i64,
}

impl Evidence {
    pub fn gather(
        sql: &Connection,
        metrics: &Metrics,
        period: Period,
        now: Timestamp,
    ) -> rusqlite::Result<Self> {
        let gauges = |family| {
            metrics
                .read(family)
                .into_iter()
                .map(|(labels, value)| (labels.concat(), value))
        };
        let expiries = gauges(CERTIFICATE_EXPIRY)
            .filter_map(|(site, micros)| Some((site, Timestamp::from_microsecond(micros).ok()?)));
        let generations = history::generations::totals(sql, period)?;
        let mut evidence = Self {
            now,
            engine: load::engine(sql, period)?,
            cookie_misses: gauges(COOKIE_MISSES).collect(),
            udp_buffers: gauges(UDP_BUFFER).collect(),
            certificates: expiries.collect(),
            stale_seconds: gauges(FLEET_STALENESS)
                .map(|(_, micros)| micros / 1_000_000)
                .sum(),
            silent_edges: (gauges(FLEET_NODES).find(|(state, _)| state == "silent"))
                .map_or(0, |(_, count)| count),
            models: model_health::gather(&generations),
            model_sites: generations.into_iter().map(|it| it.labels.site).collect(),
            resume_evictions: gauges(RESUME_EVICTIONS).map(|(_, count)| count).sum(),
            ..Self::default()
        };
        history::activity::for_each_minute(sql, period, None, |minute, kind, name, activity| {
            if kind == Kind::Gate {
                evidence.gates.entry(minute).or_default().merge(&activity);
            }
            evidence
                .subjects
                .entry((kind, name))
                .or_default()
                .merge(&activity);
            ControlFlow::Continue(())
        })?;
        for (route, latest) in load::latest_compression(sql, period, MIN_REQUESTS as i64)? {
            if latest.plain > latest.compressed {
                let last = load::last_compressed(sql, &route, period.end)?;
                evidence.compression.push((route, latest, last));
            }
        }
        Ok(evidence)
    }

    /// Each subject with its name as shown in a finding, such as "gate lobby".
    pub fn subjects_of_kind(&self, kind: Kind) -> impl Iterator<Item = (String, &Activity)> {
        let of_kind = self.subjects.iter().filter(move |((of, _), _)| *of == kind);
        of_kind.map(|((kind, name), activity)| (format!("{} {name}", kind.name()), activity))
    }

    pub fn all_subjects(&self) -> impl Iterator<Item = (String, &Activity)> {
        self.subjects_of_kind(Kind::Gate)
            .chain(self.subjects_of_kind(Kind::Site))
    }
}

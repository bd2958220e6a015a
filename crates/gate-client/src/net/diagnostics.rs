//! Measures each network path to each node, for `menshen gate doctor`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use menshen_gate_protocol::wire::HelloResponse;
use serde::Serialize;
use tokio::time::timeout;

use super::{Link, LinkSettings};
use crate::NodeUrl;

pub const PROBES: usize = 200;
/// A probe that takes longer counts as lost.
const PROBE_TIMEOUT: Duration = Duration::from_millis(800);
const MAX_CONSECUTIVE_LOST: usize = 5;

#[derive(Default, Serialize)]
pub struct Measurement {
    pub node: String,
    pub link: String,
    pub http3: Option<bool>,
    pub dns_ms: Option<f64>,
    pub handshake_ms: Option<f64>,
    pub answered: usize,
    pub p50_ms: Option<f64>,
    pub p95_ms: Option<f64>,
    pub max_ms: Option<f64>,
    pub clock_skew_ms: Option<i64>,
    pub problem: Option<String>,
}

pub fn milliseconds(time: Duration) -> f64 {
    (time.as_secs_f64() * 1e4).round() / 10.0
}

/// Each node over each uplink.
pub async fn measure(nodes: &[NodeUrl], settings: &LinkSettings) -> Vec<Measurement> {
    let mut all = Vec::new();
    for (node, uplink) in nodes.iter().flat_map(|node| {
        (0..settings.uplinks.len().max(1)).map(move |it| (node, settings.uplinks.get(it)))
    }) {
        let link = Link::new(
            node.clone(),
            LinkSettings {
                uplinks: uplink.cloned().into_iter().collect(),
                ..settings.clone()
            },
        );
        let mut measurement = Measurement {
            node: node.to_string(),
            link: uplink.map_or("default", |it| &it.name).to_owned(),
            ..Measurement::default()
        };
        measurement.problem = measurement
            .fill(&link)
            .await
            .err()
            .map(|error| format!("{error:#}"));
        link.close().await;
        all.push(measurement);
    }
    all
}

impl Measurement {
    async fn fill(&mut self, link: &Link) -> Result<()> {
        let (origin, began) = (&link.node.origin, Instant::now());
        let _ = tokio::net::lookup_host((&*origin.host, origin.port))
            .await
            .context("the name does not resolve")?;
        self.dns_ms = Some(milliseconds(began.elapsed()));
        let connection = link.connect().await?;
        (self.handshake_ms, self.http3) = (
            Some(milliseconds(connection.handshake)),
            Some(!connection.path.get().tcp),
        );
        let (mut times, mut lost) = (Vec::new(), 0);
        for _ in 0..PROBES {
            let began = Instant::now();
            let Ok(Ok(reply)) = timeout(PROBE_TIMEOUT, link.call("hello", &())).await else {
                lost += 1;
                ensure!(
                    lost < MAX_CONSECUTIVE_LOST,
                    "it stopped answering after {} probes",
                    times.len()
                );
                continue;
            };
            let took = *times.push_mut(began.elapsed());
            let hello: HelloResponse = serde_json::from_value(reply.body.clone())
                .ok()
                .with_context(|| reply.error_message(&link.node))?;
            (self.clock_skew_ms, lost) = (
                Some((Timestamp::now() - took / 2).as_millisecond() - hello.now.as_millisecond()),
                0,
            );
        }
        times.sort();
        let at = |percent: usize| {
            times
                .get(times.len().saturating_sub(1) * percent / 100)
                .copied()
                .map(milliseconds)
        };
        (self.answered, self.p50_ms, self.p95_ms, self.max_ms) =
            (times.len(), at(50), at(95), at(100));
        Ok(())
    }
}

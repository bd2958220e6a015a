//! Request statistics of one site or gate over a period. The history stores one per minute.

use std::collections::BTreeMap;

use menshen_metrics::RecordDetails;
use menshen_runtime::timings::Stage;

use crate::histogram::LatencyHistogram;

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Activity {
    #[prost(message, required, tag = "1")]
    pub latency: LatencyHistogram,
    /// Keyed by the stage's number.
    #[prost(btree_map = "uint32, message", tag = "2")]
    pub stages: BTreeMap<u32, LatencyHistogram>,
    #[prost(uint64, tag = "3")]
    pub failed: u64,
    /// Keyed by decision and reason, separated by a space.
    #[prost(btree_map = "string, uint64", tag = "4")]
    pub verdicts: BTreeMap<String, u64>,
    #[prost(message, required, tag = "5")]
    pub round_trip: LatencyHistogram,
    #[prost(message, required, tag = "6")]
    pub jitter: LatencyHistogram,
    #[prost(uint64, tag = "7")]
    pub packets_sent: u64,
    #[prost(uint64, tag = "8")]
    pub packets_lost: u64,
    /// The most recent value.
    #[prost(sint64, optional, tag = "9")]
    pub skew_seconds: Option<i64>,
}

impl Activity {
    pub fn observe(&mut self, extra: &RecordDetails, with_stages: bool) {
        for span in extra.spans.iter().filter(|_| with_stages) {
            self.stages
                .entry(span.stage as u32)
                .or_default()
                .observe(span.spent);
        }
        if let Some((decision, reason)) = extra.decision {
            *self
                .verdicts
                .entry(format!("{decision} {reason}"))
                .or_default() += 1;
        }
        if let Some(link) = extra.connection {
            self.round_trip.observe(link.round_trip);
            self.jitter.observe(link.jitter);
            self.packets_sent += link.sent;
            self.packets_lost += link.lost;
        }
        self.skew_seconds = extra.skew_seconds.or(self.skew_seconds);
    }

    pub fn merge(&mut self, later: &Self) {
        self.latency.merge(&later.latency);
        for (stage, times) in &later.stages {
            self.stages.entry(*stage).or_default().merge(times);
        }
        for (verdict, count) in &later.verdicts {
            *self.verdicts.entry(verdict.clone()).or_default() += count;
        }
        self.round_trip.merge(&later.round_trip);
        self.jitter.merge(&later.jitter);
        self.failed += later.failed;
        self.packets_sent += later.packets_sent;
        self.packets_lost += later.packets_lost;
        self.skew_seconds = later.skew_seconds.or(self.skew_seconds);
    }

    /// The stages that ran, in pipeline order.
    pub fn stages(&self) -> impl Iterator<Item = (Stage, &LatencyHistogram)> {
        let times = |stage: &Stage| Some((*stage, self.stages.get(&(*stage as u32))?));
        Stage::ALL.iter().filter_map(times)
    }

    /// Each stage's share of the total client wait time, largest first.
    pub fn stage_shares(&self) -> Vec<(Stage, f64, &LatencyHistogram)> {
        let at_gates = self.stages().filter(|(stage, _)| stage.is_at_gate());
        let whole = self.latency.sum + at_gates.map(|(_, times)| times.sum).sum::<u64>();
        let share = |times: &LatencyHistogram| (times.sum as f64 / whole.max(1) as f64).min(1.0);
        let mut shares: Vec<_> = (self
            .stages()
            .map(|(stage, times)| (stage, share(times), times)))
        .collect();
        shares.sort_by(|a, b| b.1.total_cmp(&a.1));
        shares
    }

    /// Each decision and reason, with its count.
    pub fn verdicts(&self) -> impl Iterator<Item = (&str, &str, u64)> {
        self.verdicts.iter().filter_map(|(verdict, count)| {
            let (decision, reason) = verdict.split_once(' ')?;
            Some((decision, reason, *count))
        })
    }
}

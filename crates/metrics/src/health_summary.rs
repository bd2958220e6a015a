//! A summary of a node's traffic, which a rollout uses to judge the node's health.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::exposition::BUCKET_BOUNDS;
use crate::{Count, Kind, Metrics, REQUEST_TIME, UsageCounters};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct HealthSummary {
    pub responses: u64,
    /// With a status of 500 or more.
    pub errors: u64,
    /// Streams that completed, failed or timed out. Those that a client cancelled are excluded.
    pub streams: u64,
    pub broken_streams: u64,
    /// Request counts in each latency bucket.
    pub times: Vec<u64>,
}

impl HealthSummary {
    pub fn collect(usage: &UsageCounters, metrics: &Metrics) -> Self {
        use Count::*;
        let totals = usage.totals();
        let sum = |counts: &[Count]| {
            let sites = totals
                .iter()
                .filter(|(subject, _)| subject.kind == Kind::Site);
            sites
                .flat_map(|(_, all)| counts.iter().map(|count| all[*count as usize]))
                .sum()
        };
        Self {
            responses: sum(&[Status1xx, Status2xx, Status3xx, Status4xx, Status5xx]),
            errors: sum(&[Status5xx]),
            streams: sum(&[Completed, TimedOut, Failed]),
            broken_streams: sum(&[TimedOut, Failed]),
            times: metrics.buckets(REQUEST_TIME),
        }
    }

    pub fn plus(&self, other: &Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    pub fn since(&self, earlier: &Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    fn combine(&self, other: &Self, join: fn(u64, u64) -> u64) -> Self {
        let time = |summary: &Self, bucket| summary.times.get(bucket).copied().unwrap_or(0);
        Self {
            responses: join(self.responses, other.responses),
            errors: join(self.errors, other.errors),
            streams: join(self.streams, other.streams),
            broken_streams: join(self.broken_streams, other.broken_streams),
            times: (0..=BUCKET_BOUNDS.len())
                .map(|it| join(time(self, it), time(other, it)))
                .collect(),
        }
    }

    /// The upper bound of the P95's bucket, or `None` with fewer than `min_requests` requests.
    pub fn p95(&self, min_requests: u64) -> Option<Duration> {
        let total = self
            .times
            .iter()
            .fold(0u64, |sum, count| sum.saturating_add(*count));
        let mut left = total - total / 20;
        let bucket = self.times.iter().position(|count| {
            left = left.saturating_sub(*count);
            left == 0
        });
        let bound = BUCKET_BOUNDS.get(bucket?).or(BUCKET_BOUNDS.last())?;
        (total >= min_requests).then_some(Duration::from_micros(*bound))
    }
}

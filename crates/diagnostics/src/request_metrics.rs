//! Updates the Prometheus series that are derived from request records.

use std::collections::HashMap;

use menshen_metrics::families::*;
use menshen_metrics::{Counter, Gauge, Histogram, Kind, Metrics, Subject};

use crate::activity::Activity;
use crate::histogram::LatencyHistogram;

type Series<T> = HashMap<(&'static str, Vec<String>), T>;

pub(super) struct RequestMetrics {
    metrics: Metrics,
    histograms: Series<Histogram>,
    counters: Series<Counter>,
    gauges: Series<Gauge>,
}

/// Creates the series on first use.
fn series<'a, T>(
    known: &'a mut Series<T>,
    family: Family,
    labels: &[(&str, &str)],
    make: impl FnOnce() -> T,
) -> &'a T {
    let values = labels.iter().map(|(_, value)| (*value).to_owned());
    known
        .entry((family.name, values.collect()))
        .or_insert_with(make)
}

impl RequestMetrics {
    pub fn new(metrics: Metrics) -> Self {
        Self {
            metrics,
            histograms: Series::new(),
            counters: Series::new(),
            gauges: Series::new(),
        }
    }

    pub fn add(&mut self, subject: &Subject, activity: &Activity) {
        let own = (subject.kind.name(), subject.name.as_str());
        let (latency, clients) = match subject.kind {
            Kind::Site | Kind::Key => (REQUEST_TIME, [("clients", "sites")]),
            Kind::Gate => (DECISION_TIME, [("clients", "gates")]),
        };
        self.add_histogram(latency, &[own], &activity.latency);
        for (stage, times) in activity.stages() {
            self.add_histogram(STAGE_TIME, &[clients[0], ("stage", stage.name())], times);
        }
        for (decision, reason, count) in activity.verdicts() {
            let labels = [own, ("decision", decision), ("reason", reason)];
            self.add_count(DECISIONS, &labels, count);
        }
        self.add_histogram(ROUND_TRIP, &clients, &activity.round_trip);
        self.add_histogram(JITTER, &clients, &activity.jitter);
        self.add_count(PACKETS_SENT, &clients, activity.packets_sent);
        self.add_count(PACKETS_LOST, &clients, activity.packets_lost);
        if let Some(seconds) = activity.skew_seconds {
            let make = || self.metrics.gauge(GATE_CLOCK_SKEW, &[own]);
            series(&mut self.gauges, GATE_CLOCK_SKEW, &[own], make)
                .set(seconds.saturating_mul(1_000_000));
        }
    }

    fn add_histogram(
        &mut self,
        family: Family,
        labels: &[(&str, &str)],
        histogram: &LatencyHistogram,
    ) {
        let make = || self.metrics.histogram(family, labels);
        series(&mut self.histograms, family, labels, make)
            .add(histogram.bucket_counts(), histogram.sum);
    }

    fn add_count(&mut self, family: Family, labels: &[(&str, &str)], count: u64) {
        let make = || self.metrics.counter(family, labels);
        series(&mut self.counters, family, labels, make).add(count);
    }
}

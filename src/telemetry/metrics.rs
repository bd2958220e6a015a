//! Counters that workers bump without sharing anything, summed when they are scraped.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Family {
    pub name: &'static str,
    pub help: &'static str,
}

/// Two cache lines, since processors fetch them in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Shard(AtomicU64);

#[derive(Clone, Default)]
pub struct Counter(Arc<Shard>);

impl Counter {
    pub fn increment(&self) {
        self.0.0.fetch_add(1, Ordering::Relaxed);
    }
}

type Series = BTreeMap<String, Vec<Counter>>;

/// Its lock is taken when a worker starts and when metrics are scraped, never by a request.
#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<BTreeMap<Family, Series>>>);

impl Metrics {
    /// A new shard of this series, for the caller to keep.
    pub fn counter(&self, family: Family, labels: &[(&str, &str)]) -> Counter {
        let pairs = labels.iter().map(|(name, value)| {
            let value = value
                .replace('\\', r"\\")
                .replace('"', "\\\"")
                .replace('\n', r"\n");
            format!("{name}=\"{value}\"")
        });
        let labels = pairs.collect::<Vec<_>>().join(",");
        let counter = Counter::default();
        let mut families = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let series = families.entry(family).or_default();
        series.entry(labels).or_default().push(counter.clone());
        counter
    }

    /// Prometheus's text format.
    pub fn render(&self) -> String {
        let mut text = String::new();
        let families = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for (Family { name, help }, series) in families.iter() {
            let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} counter");
            for (labels, shards) in series {
                let counts = shards.iter().map(|shard| shard.0.0.load(Ordering::Relaxed));
                let _ = writeln!(text, "{name}{{{labels}}} {}", counts.sum::<u64>());
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_of_a_series_are_summed_and_labels_stay_text() {
        let (metrics, family) = (
            Metrics::default(),
            Family {
                name: "n_total",
                help: "Things.",
            },
        );
        metrics.counter(family, &[("site", "a\"\n")]).increment();
        metrics.counter(family, &[("site", "a\"\n")]).increment();

        assert_eq!(
            metrics.render(),
            "# HELP n_total Things.\n# TYPE n_total counter\nn_total{site=\"a\\\"\\n\"} 2\n"
        );
    }
}

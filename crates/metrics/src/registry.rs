//! Series that each thread updates in a shard of its own, summed when they are scraped.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use crate::Family;
use crate::exposition::{BUCKET_BOUNDS, Exposition, labels_text};

#[derive(Clone, Default)]
pub struct Counter(Arc<CachePadded<AtomicI64>>);

impl Counter {
    pub fn increment(&self) {
        self.add(1);
    }

    pub fn add(&self, count: u64) {
        self.0.fetch_add(count as i64, Relaxed);
    }

    /// For a family in seconds.
    pub fn add_time(&self, time: Duration) {
        self.add(time.as_micros() as u64);
    }
}

#[derive(Clone, Default)]
pub struct Gauge(Arc<CachePadded<AtomicI64>>);

impl Gauge {
    /// A family in seconds takes microseconds.
    pub fn set(&self, value: i64) {
        self.0.store(value, Relaxed);
    }

    pub fn add(&self, change: i64) {
        self.0.fetch_add(change, Relaxed);
    }
}

/// A histogram of durations.
#[derive(Clone, Default)]
pub struct Histogram(Arc<CachePadded<Buckets>>);

#[derive(Default)]
struct Buckets {
    counts: [AtomicU64; BUCKET_BOUNDS.len() + 1],
    micros: AtomicU64,
}

impl Histogram {
    pub fn observe(&self, time: Duration) {
        let micros = time.as_micros() as u64;
        self.add([(micros, 1)], micros);
    }

    /// Adds a batch of `(microseconds, count)` pairs, and their sum in microseconds.
    pub fn add(&self, times: impl IntoIterator<Item = (u64, u64)>, sum: u64) {
        for (micros, count) in times {
            let bucket = BUCKET_BOUNDS.partition_point(|bound| *bound < micros);
            self.0.counts[bucket].fetch_add(count, Relaxed);
        }
        self.0.micros.fetch_add(sum, Relaxed);
    }
}

enum Shard {
    Counter(Counter),
    Gauge(Gauge),
    Callback(Box<dyn Fn() -> i64 + Send>),
    Histogram(Histogram),
}

#[derive(Default)]
struct Series {
    label_values: Vec<String>,
    shards: Vec<Shard>,
}

impl Series {
    /// Drops the shards that have no other owner. Counters' values are merged into one shard.
    fn prune(&mut self) {
        let mut merged: Option<Counter> = None;
        self.shards.retain_mut(|shard| match shard {
            Shard::Gauge(Gauge(number)) => Arc::get_mut(number).is_none(),
            Shard::Counter(counter) => match (Arc::get_mut(&mut counter.0), &merged) {
                (Some(count), Some(merged)) => {
                    merged.0.fetch_add(*count.get_mut(), Relaxed);
                    false
                }
                (Some(_), None) => merged.replace(counter.clone()).is_none(),
                (None, _) => true,
            },
            _ => true,
        });
    }

    fn value(&self) -> i64 {
        let read = |shard: &Shard| match shard {
            Shard::Counter(Counter(number)) | Shard::Gauge(Gauge(number)) => number.load(Relaxed),
            Shard::Callback(read) => read(),
            Shard::Histogram(_) => 0,
        };
        self.shards.iter().map(read).sum()
    }

    /// The count in each bucket and the sum, if this is a histogram.
    fn buckets(&self) -> Option<([u64; BUCKET_BOUNDS.len() + 1], u64)> {
        let (mut counts, mut micros) = ([0; BUCKET_BOUNDS.len() + 1], 0);
        for shard in &self.shards {
            let Shard::Histogram(Histogram(buckets)) = shard else {
                return None;
            };
            micros += buckets.micros.load(Relaxed);
            for (total, count) in counts.iter_mut().zip(&buckets.counts) {
                *total += count.load(Relaxed);
            }
        }
        Some((counts, micros))
    }
}

type Families = BTreeMap<Family, BTreeMap<String, Series>>;

/// The registry. It is locked to build routes and to read metrics, never by a request.
#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<Families>>);

impl Metrics {
    /// A new shard of this series, for the caller to keep.
    pub fn counter(&self, family: Family, labels: &[(&str, &str)]) -> Counter {
        let counter = Counter::default();
        self.register(family, labels, Shard::Counter(counter.clone()));
        counter
    }

    /// A gauge's shards are summed too. A dropped shard no longer contributes.
    pub fn gauge(&self, family: Family, labels: &[(&str, &str)]) -> Gauge {
        let gauge = Gauge::default();
        self.register(family, labels, Shard::Gauge(gauge.clone()));
        gauge
    }

    pub fn histogram(&self, family: Family, labels: &[(&str, &str)]) -> Histogram {
        let histogram = Histogram::default();
        self.register(family, labels, Shard::Histogram(histogram.clone()));
        histogram
    }

    /// Registers a value that is computed on each scrape.
    pub fn register_callback(
        &self,
        family: Family,
        labels: &[(&str, &str)],
        read: impl Fn() -> i64 + Send + 'static,
    ) {
        self.register(family, labels, Shard::Callback(Box::new(read)));
    }

    fn register(&self, family: Family, labels: &[(&str, &str)], shard: Shard) {
        let mut families = self.families();
        let all = families.entry(family).or_default();
        let series = all.entry(labels_text(labels)).or_default();
        series.label_values = labels.iter().map(|(_, value)| (*value).into()).collect();
        series.shards.push(shard);
    }

    /// The label values and current value of each series of a counter or gauge.
    pub fn read(&self, family: Family) -> Vec<(Vec<String>, i64)> {
        let families = self.lock_pruned();
        let all = families.get(&family).into_iter().flat_map(BTreeMap::values);
        all.map(|series| (series.label_values.clone(), series.value()))
            .collect()
    }

    /// The count in each bucket, over all of a family's series.
    pub fn buckets(&self, family: Family) -> Vec<u64> {
        let (families, mut sums) = (self.families(), vec![0; BUCKET_BOUNDS.len() + 1]);
        let all = families.get(&family).into_iter().flat_map(BTreeMap::values);
        for (counts, _) in all.filter_map(Series::buckets) {
            sums.iter_mut()
                .zip(counts)
                .for_each(|(sum, count)| *sum += count);
        }
        sums
    }

    /// The label values of each series of a histogram, and the bound in microseconds that this
    /// percentage of its times are within. `None` past the last bound.
    pub fn percentiles(&self, family: Family, percent: u64) -> Vec<(Vec<String>, Option<u64>)> {
        let families = self.families();
        let all = families.get(&family).into_iter().flat_map(BTreeMap::values);
        let percentile = |series: &Series| {
            let (counts, _) = series.buckets()?;
            let mut left =
                Some((counts.iter().sum::<u64>() * percent).div_ceil(100)).filter(|it| *it > 0)?;
            let bucket = counts.iter().position(|count| {
                left = left.saturating_sub(*count);
                left == 0
            })?;
            Some((
                series.label_values.clone(),
                BUCKET_BOUNDS.get(bucket).copied(),
            ))
        };
        all.filter_map(percentile).collect()
    }

    pub fn render(&self, out: &mut Exposition) {
        for (family, all) in self.lock_pruned().iter() {
            out.begin(*family);
            for (labels, series) in all {
                match series.buckets() {
                    Some((counts, micros)) => out.histogram(*family, labels, counts, micros),
                    None => out.number(*family, labels, series.value()),
                }
            }
        }
    }

    /// Frees the shards that a reload leaves behind.
    pub fn prune(&self) {
        drop(self.lock_pruned());
    }

    fn lock_pruned(&self) -> MutexGuard<'_, Families> {
        let mut families = self.families();
        for all in families.values_mut() {
            all.values_mut().for_each(Series::prune);
            all.retain(|_, series| !series.shards.is_empty());
        }
        families
    }

    fn families(&self) -> MutexGuard<'_, Families> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ENGINE_BUSY, ENGINE_WAITING, REQUESTS, STREAM_FIRST_BYTE};

    fn text(metrics: &Metrics) -> String {
        let mut out = Exposition::default();
        metrics.render(&mut out);
        out.finish()
    }

    #[test]
    fn shards_of_a_series_are_summed_and_labels_stay_text() {
        let metrics = Metrics::default();
        metrics.counter(REQUESTS, &[("site", "a\"\n")]).increment();
        metrics.counter(REQUESTS, &[("site", "a\"\n")]).increment();

        let expected = "counter\nmenshen_requests_total{site=\"a\\\"\\n\"} 2\n";
        assert!(text(&metrics).contains(expected), "{}", text(&metrics));
    }

    #[test]
    fn what_nobody_holds_keeps_its_count_in_one_shard_and_its_gauge_in_none() {
        let metrics = Metrics::default();
        (0..100).for_each(|_| metrics.counter(REQUESTS, &[]).increment());
        let held = metrics.gauge(ENGINE_WAITING, &[("kept", "yes")]);
        held.set(2);
        metrics.gauge(ENGINE_WAITING, &[("kept", "no")]).set(1);

        assert_eq!(metrics.read(REQUESTS), [(vec![], 100)]);
        assert_eq!(metrics.families()[&REQUESTS][""].shards.len(), 1);
        assert_eq!(metrics.read(ENGINE_WAITING), [(vec!["yes".into()], 2)]);
    }

    #[test]
    fn times_are_in_seconds_and_a_bound_belongs_to_its_bucket() {
        let metrics = Metrics::default();
        let time = Duration::from_millis(800);
        metrics.counter(ENGINE_BUSY, &[]).add_time(time);
        metrics.histogram(STREAM_FIRST_BYTE, &[]).observe(time);
        metrics
            .histogram(STREAM_FIRST_BYTE, &[])
            .observe(100 * time);

        for line in [
            "menshen_engine_busy_seconds_total 0.8\n",
            "_bucket{le=\"0.6\"} 0\n",
            "_bucket{le=\"0.8\"} 1\n",
            "_bucket{le=\"+Inf\"} 2\n",
            "_sum 80.8\n",
            "_count 2\n",
        ] {
            assert!(text(&metrics).contains(line), "{line} {}", text(&metrics));
        }
    }
}

//! A mergeable latency histogram whose buckets are a value's first two digits. A percentile is
//! within 5% of the true one, and no bucket straddles a Prometheus histogram bound.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct LatencyHistogram {
    /// Ascending.
    #[prost(uint32, repeated, tag = "1")]
    buckets: Vec<u32>,
    #[prost(uint64, repeated, tag = "2")]
    counts: Vec<u64>,
    /// In microseconds, like every value here.
    #[prost(uint64, tag = "3")]
    pub sum: u64,
    #[prost(uint64, tag = "4")]
    max: u64,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Percentiles {
    pub count: u64,
    pub p50_ms: f64,
    pub p95_ms: f64,
    pub p99_ms: f64,
    pub max_ms: f64,
}

/// Returns the number of digits after the first two, and those two.
#[inline]
fn split_digits(micros: u64) -> (usize, usize) {
    let (mut digits, mut dropped) = (micros, 0);
    while digits >= 100 {
        (digits, dropped) = (digits / 10, dropped + 1);
    }
    (dropped, digits as usize)
}

fn bucket_of(micros: u64) -> u32 {
    let (decade, digits) = split_digits(micros);
    (decade * 100 + digits) as u32
}

fn bucket_midpoint(bucket: u32) -> u64 {
    let width = 10u64.saturating_pow(bucket / 100);
    (u64::from(bucket % 100).saturating_mul(width)).saturating_add(width / 2)
}

/// Counts in constant time: 100 buckets for each power of ten seen so far.
#[derive(Default)]
pub(super) struct HistogramBuilder {
    decades: Vec<Option<Box<[u32; 100]>>>,
    sum: u64,
    max: u64,
}

impl HistogramBuilder {
    #[inline]
    pub fn observe(&mut self, micros: u64) {
        let (decade, digits) = split_digits(micros);
        match self.decades.get_mut(decade) {
            Some(Some(counts)) => counts[digits] += 1,
            _ => self.add_decade(decade)[digits] = 1,
        }
        self.sum += micros;
        self.max = self.max.max(micros);
    }

    #[cold]
    fn add_decade(&mut self, decade: usize) -> &mut [u32; 100] {
        self.decades
            .resize(self.decades.len().max(decade + 1), None);
        self.decades[decade].insert(Box::new([0; 100]))
    }

    pub fn build(self) -> LatencyHistogram {
        let decades = (0..)
            .zip(&self.decades)
            .filter_map(|(decade, counts)| Some((decade, counts.as_ref()?)));
        let all =
            decades.flat_map(|(decade, counts)| (decade * 100u32..).zip(counts.map(u64::from)));
        let (buckets, counts) = all.filter(|(_, count)| *count > 0).unzip();
        LatencyHistogram {
            buckets,
            counts,
            sum: self.sum,
            max: self.max,
        }
    }
}

impl LatencyHistogram {
    pub fn observe(&mut self, time: Duration) {
        let micros = time.as_micros() as u64;
        self.add_to_bucket(bucket_of(micros), 1);
        self.sum += micros;
        self.max = self.max.max(micros);
    }

    pub fn merge(&mut self, other: &Self) {
        for (bucket, count) in other.buckets.iter().zip(&other.counts) {
            self.add_to_bucket(*bucket, *count);
        }
        self.sum = self.sum.saturating_add(other.sum);
        self.max = self.max.max(other.max);
    }

    fn add_to_bucket(&mut self, bucket: u32, count: u64) {
        match self.buckets.binary_search(&bucket) {
            Ok(index) => self.counts[index] += count,
            Err(index) => {
                self.buckets.insert(index, bucket);
                self.counts.insert(index, count);
            }
        }
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Each bucket's midpoint and count.
    pub fn bucket_counts(&self) -> impl Iterator<Item = (u64, u64)> {
        let middles = self.buckets.iter().map(|bucket| bucket_midpoint(*bucket));
        middles.zip(self.counts.iter().copied())
    }

    /// Uses the nearest rank. Returns 0 if the histogram is empty.
    pub fn percentile_ms(&self, percent: u64) -> f64 {
        let (rank, mut seen) = ((self.count() * percent).div_ceil(100), 0);
        let reached = self.bucket_counts().find(|(_, count)| {
            seen += count;
            seen >= rank
        });
        reached.map_or(0, |(micros, _)| micros.min(self.max)) as f64 / 1e3
    }

    pub fn percentiles(&self) -> Percentiles {
        Percentiles {
            count: self.count(),
            p50_ms: self.percentile_ms(50),
            p95_ms: self.percentile_ms(95),
            p99_ms: self.percentile_ms(99),
            max_ms: self.max as f64 / 1e3,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use prost::Message;

    use super::*;

    fn time() -> impl Strategy<Value = u64> {
        (0..37u32).prop_flat_map(|bits| 0..=1u64 << bits)
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn percentiles_are_within_five_percent_after_storing_and_merging(
            mut times in prop::collection::vec(time(), 1..300),
            percent in 1..=100u64,
        ) {
            let mut merged = LatencyHistogram::default();
            for part in times.chunks(40) {
                let mut sketch = LatencyHistogram::default();
                part.iter().for_each(|time| sketch.observe(Duration::from_micros(*time)));
                let mut tallies = HistogramBuilder::default();
                part.iter().for_each(|time| tallies.observe(*time));
                prop_assert_eq!(&tallies.build(), &sketch);
                merged.merge(&LatencyHistogram::decode(&sketch.encode_to_vec()[..]).unwrap());
            }
            times.sort();
            let exact = times[(times.len() * percent as usize).div_ceil(100) - 1] as f64 / 1e3;

            prop_assert!((merged.percentile_ms(percent) - exact).abs() <= exact * 0.050_001);
            prop_assert_eq!((merged.count(), merged.sum), (times.len() as u64, times.iter().sum()));
        }
    }

    #[test]
    fn no_bucket_straddles_a_histogram_bound() {
        for bound in menshen_metrics::exposition::BUCKET_BOUNDS {
            assert_ne!(bucket_of(bound - 1), bucket_of(bound));
        }
    }
}

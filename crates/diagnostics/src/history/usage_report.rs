//! Usage totals, tokens and 95th-percentile bandwidth over a period.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use jiff::Timestamp;
use menshen_metrics::{Count, Kind, TokenLabels, USAGE_COUNTS};
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::generations::{self, TokenRow, TokenUsage};
use crate::Period;

/// Carriers bill by samples of five minutes.
const SAMPLE_MINUTES: i64 = 5;

/// What a report has one row for. Models and origins have only tokens and generations.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = Kind)]
pub enum Grouping {
    Site,
    Gate,
    Key,
    Model,
    Origin,
}

impl Grouping {
    pub fn kind(self) -> Option<Kind> {
        match self {
            Self::Site => Some(Kind::Site),
            Self::Gate => Some(Kind::Gate),
            Self::Key => Some(Kind::Key),
            Self::Model | Self::Origin => None,
        }
    }

    pub fn name(self) -> &'static str {
        match (self.kind(), self) {
            (Some(kind), _) => kind.name(),
            (None, Self::Model) => "model",
            (None, _) => "origin",
        }
    }

    /// The row that these labels count in, if any.
    fn row_of(self, labels: &TokenLabels) -> Option<&String> {
        match self {
            Self::Site => Some(&labels.site),
            Self::Gate => None,
            Self::Key => Some(&labels.key).filter(|key| !key.is_empty()),
            Self::Model => Some(&labels.model),
            Self::Origin => Some(&labels.origin),
        }
    }
}

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Usage {
    pub since: Timestamp,
    pub until: Timestamp,
    pub by: Grouping,
    pub usage: Vec<UsageRow>,
    /// The percentiles here are of all rows' traffic combined.
    pub total: UsageRow,
    /// The same tokens, by site, key, model and origin together.
    #[serde(default)]
    pub tokens: Vec<TokenRow>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct UsageRow {
    pub name: String,
    pub requests: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub origin_bytes: u64,
    pub cache_hits: u64,
    pub cache_stale: u64,
    pub cache_misses: u64,
    pub cache_bypasses: u64,
    pub stream_seconds: f64,
    pub p95_in_bits_per_second: u64,
    pub p95_out_bits_per_second: u64,
    #[serde(flatten)]
    pub tokens: TokenUsage,
}

/// The period is clamped to the node's first usage, because idle samples from before the node
/// existed would lower the percentile.
pub fn report(
    sql: &Connection,
    mut period: Period,
    by: Grouping,
    name: Option<&str>,
) -> rusqlite::Result<Usage> {
    let oldest: Option<i64> =
        sql.query_row("SELECT min(minute) FROM usage", [], |row| row.get(0))?;
    period.first = period.first.max(
        oldest
            .filter(|oldest| *oldest < period.end)
            .unwrap_or(period.first),
    );
    let samples = sample_of(period.end - 1) - sample_of(period.first) + 1;
    let new = || UsageSum::new(samples as usize / 20);
    let (mut sums, mut total) = (BTreeMap::<String, _>::new(), new());

    let mut select = sql.prepare(
        "SELECT * FROM usage
         WHERE minute >= ?1 AND minute < ?2 AND kind = ?3 AND (?4 IS NULL OR name = ?4)
         ORDER BY minute",
    )?;
    let mut rows = select.query(params![period.first, period.end, by.name(), name])?;
    while let Some(row) = rows.next()? {
        let (sample, mut counts) = (sample_of(row.get(0)?), [0; USAGE_COUNTS]);
        for (column, count) in (3..).zip(&mut counts) {
            *count = row.get::<usize, i64>(column)? as u64;
        }
        total.add(sample, counts);
        sums.entry(row.get(2)?)
            .or_insert_with(new)
            .add(sample, counts);
    }
    let mut lines = generations::totals(sql, period)?;
    lines.retain(|it| {
        by.row_of(&it.labels)
            .is_some_and(|row| name.is_none_or(|name| name == row))
    });
    let mut rows = BTreeMap::<_, Vec<_>>::new();
    for (row, line) in lines
        .iter()
        .filter_map(|it| Some((by.row_of(&it.labels)?, it)))
    {
        sums.entry(row.clone()).or_insert_with(new);
        rows.entry(row).or_default().push(line);
    }
    let row = |name: String, sum: UsageSum, tokens: TokenUsage| {
        let row = sum.row(name);
        let requests = by.kind().map_or(tokens.generations, |_| row.requests);
        UsageRow {
            requests,
            tokens,
            ..row
        }
    };
    let usage = sums.into_iter().map(|(name, sum)| {
        let tokens = TokenUsage::sum(rows.remove(&name).unwrap_or_default());
        row(name, sum, tokens)
    });
    let tokens = lines.iter().map(|line| TokenRow {
        labels: line.labels.clone(),
        usage: TokenUsage::sum([line]),
    });
    Ok(Usage {
        tokens: tokens.collect(),
        since: period.since(),
        until: period.until(),
        by,
        usage: usage.collect(),
        total: row("total".into(), total, TokenUsage::sum(&lines)),
    })
}

fn sample_of(minute: i64) -> i64 {
    minute.div_euclid(SAMPLE_MINUTES)
}

struct UsageSum {
    counts: [u64; USAGE_COUNTS],
    sample: i64,
    /// In, then out.
    peaks: [TopSamples; 2],
}

/// The largest samples: those that the 95th percentile discards, and the percentile itself.
struct TopSamples {
    discarded: usize,
    largest: BinaryHeap<Reverse<u64>>,
    current: u64,
}

impl TopSamples {
    fn close_sample(&mut self) {
        self.largest
            .push(Reverse(std::mem::take(&mut self.current)));
        if self.largest.len() > self.discarded + 1 {
            self.largest.pop();
        }
    }

    fn bits_per_second(mut self) -> u64 {
        self.close_sample();
        let reached = self.largest.len() > self.discarded;
        let bytes = self.largest.pop().filter(|_| reached).unwrap_or_default().0;
        (bytes * 8).div_ceil(SAMPLE_MINUTES as u64 * 60)
    }
}

impl UsageSum {
    fn new(discarded: usize) -> Self {
        Self {
            counts: [0; USAGE_COUNTS],
            sample: 0,
            peaks: [(); 2].map(|()| TopSamples {
                discarded,
                largest: BinaryHeap::new(),
                current: 0,
            }),
        }
    }

    /// Samples must arrive in time order.
    fn add(&mut self, sample: i64, counts: [u64; USAGE_COUNTS]) {
        if std::mem::replace(&mut self.sample, sample) != sample {
            self.peaks.iter_mut().for_each(TopSamples::close_sample);
        }
        self.peaks[0].current += counts[Count::BytesIn as usize];
        self.peaks[1].current += counts[Count::BytesOut as usize];
        for (total, count) in self.counts.iter_mut().zip(counts) {
            *total += count;
        }
    }

    fn row(self, name: String) -> UsageRow {
        let of = |count: Count| self.counts[count as usize];
        let [p95_in, p95_out] = self.peaks.map(TopSamples::bits_per_second);
        UsageRow {
            name,
            requests: of(Count::Requests),
            bytes_in: of(Count::BytesIn),
            bytes_out: of(Count::BytesOut),
            origin_bytes: of(Count::OriginBytes),
            cache_hits: of(Count::CacheHits),
            cache_stale: of(Count::CacheStale),
            cache_misses: of(Count::CacheMisses),
            cache_bypasses: of(Count::CacheBypasses),
            stream_seconds: (of(Count::StreamMicros) / 1000) as f64 / 1e3,
            p95_in_bits_per_second: p95_in,
            p95_out_bits_per_second: p95_out,
            tokens: TokenUsage::default(),
        }
    }
}

//! Usage by the minute, and its totals and 95th-percentile bandwidth over a period.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use jiff::Timestamp;
use menshen_metrics::{Count, Kind, Subject, USAGE_COUNTS};
use rusqlite::types::Value;
use rusqlite::{Connection, params, params_from_iter};
use serde::{Deserialize, Serialize};

use crate::Period;

/// Carriers bill by samples of five minutes.
const SAMPLE_MINUTES: i64 = 5;

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Usage {
    pub since: Timestamp,
    pub until: Timestamp,
    pub by: Kind,
    pub usage: Vec<UsageRow>,
    /// The percentiles here are of all rows' traffic combined.
    pub total: UsageRow,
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
}

pub(super) fn add(
    sql: &Connection,
    minute: i64,
    subject: &Subject,
    counts: [u64; USAGE_COUNTS],
) -> rusqlite::Result<()> {
    let mut add = sql.prepare_cached(
        "INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0)
         ON CONFLICT DO UPDATE SET
            requests = requests + excluded.requests,
            bytes_in = bytes_in + excluded.bytes_in,
            bytes_out = bytes_out + excluded.bytes_out,
            origin_bytes = origin_bytes + excluded.origin_bytes,
            cache_hits = cache_hits + excluded.cache_hits,
            cache_stale = cache_stale + excluded.cache_stale,
            cache_misses = cache_misses + excluded.cache_misses,
            cache_bypasses = cache_bypasses + excluded.cache_bypasses,
            stream_micros = stream_micros + excluded.stream_micros",
    )?;
    let key = [
        Value::Integer(minute),
        Value::Text(subject.kind.name().into()),
        Value::Text(subject.name.clone()),
    ];
    let counts = counts.map(|count| Value::Integer(count as i64));
    add.execute(params_from_iter(key.iter().chain(&counts)))
        .map(drop)
}

/// One subject's usage in one minute, as an edge sends it to its centre.
#[derive(Debug, Serialize, Deserialize)]
pub struct UsageLine {
    pub minute: i64,
    kind: Kind,
    name: String,
    counts: [i64; USAGE_COUNTS],
}

/// Returns whole minutes, stopping once there are `min_lines` lines.
pub fn lines_after(
    sql: &Connection,
    minute: i64,
    min_lines: usize,
) -> rusqlite::Result<Vec<UsageLine>> {
    let mut select = sql.prepare("SELECT * FROM usage WHERE minute > ? ORDER BY minute")?;
    let (mut rows, mut lines) = (select.query([minute])?, Vec::<UsageLine>::new());
    while let Some(row) = rows.next()? {
        let (minute, kind, mut counts) = (row.get(0)?, row.get::<_, String>(1)?, [0; USAGE_COUNTS]);
        if lines.len() >= min_lines && lines.last().is_some_and(|last| last.minute != minute) {
            break;
        }
        for (column, count) in (3..).zip(&mut counts) {
            *count = row.get::<usize, _>(column)?;
        }
        let kind = [Kind::Site, Kind::Gate, Kind::Key]
            .into_iter()
            .find(|it| it.name() == kind);
        let name = row.get(2)?;
        lines.extend(kind.map(|kind| UsageLine {
            minute,
            kind,
            name,
            counts,
        }));
    }
    Ok(lines)
}

/// A line holds its minute's running totals, so duplicates and reordering are harmless.
pub fn archive(sql: &Connection, node: u32, lines: &[UsageLine]) -> rusqlite::Result<()> {
    let mut put = sql.prepare_cached(
        "INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
         ON CONFLICT DO UPDATE SET
            requests = max(requests, excluded.requests),
            bytes_in = max(bytes_in, excluded.bytes_in),
            bytes_out = max(bytes_out, excluded.bytes_out),
            origin_bytes = max(origin_bytes, excluded.origin_bytes),
            cache_hits = max(cache_hits, excluded.cache_hits),
            cache_stale = max(cache_stale, excluded.cache_stale),
            cache_misses = max(cache_misses, excluded.cache_misses),
            cache_bypasses = max(cache_bypasses, excluded.cache_bypasses),
            stream_micros = max(stream_micros, excluded.stream_micros)",
    )?;
    // An edge running the first release reports each phone as a gate.
    for line in lines
        .iter()
        .filter(|it| it.kind != Kind::Gate || !it.name.starts_with("phone-"))
    {
        let key = [
            line.minute.into(),
            line.kind.name().to_owned().into(),
            line.name.clone().into(),
        ];
        // Clamped so that sums cannot overflow.
        let counts = line
            .counts
            .map(|count| Value::Integer(count.clamp(0, 1 << 48)));
        put.execute(params_from_iter(
            key.into_iter()
                .chain(counts)
                .chain([Value::Integer(node.into())]),
        ))?;
    }
    Ok(())
}

/// The period is clamped to the node's first usage, because idle samples from before the node
/// existed would lower the percentile.
pub fn report(
    sql: &Connection,
    mut period: Period,
    by: Kind,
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
    let (mut sums, mut total) = (BTreeMap::new(), new());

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
    Ok(Usage {
        since: period.since(),
        until: period.until(),
        by,
        usage: sums.into_iter().map(|(name, sum)| sum.row(name)).collect(),
        total: total.row("total".into()),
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
        }
    }
}

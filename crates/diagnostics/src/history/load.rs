//! Per-minute counters for the doctor: how busy the engine was, and whether origins compressed.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use menshen_metrics::Metrics;
use menshen_metrics::families::*;
use rusqlite::{Connection, params};

use crate::Period;

/// Work is counted when it ends, so a shorter sample would be inaccurate.
const MIN_SAMPLE_INTERVAL: Duration = Duration::from_millis(1500);
const SATURATED: f64 = 0.95;

#[derive(Debug, Clone, Copy, Default)]
pub struct EngineMinute {
    pub busy: Duration,
    pub saturated: Duration,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Compression {
    pub compressed: i64,
    pub plain: i64,
}

#[derive(Default)]
pub(super) struct Sample {
    engine: EngineMinute,
    routes: Vec<(String, Compression)>,
}

pub(super) struct Sampler {
    metrics: Metrics,
    /// The time of the last engine sample, and the busy counter then.
    engine: (Instant, i64),
    routes: HashMap<String, Compression>,
}

impl Sampler {
    pub fn new(metrics: Metrics) -> Self {
        Self {
            metrics,
            engine: (Instant::now(), 0),
            routes: HashMap::new(),
        }
    }

    /// Returns the change since the previous sample.
    pub fn sample(&mut self, now: Instant) -> Sample {
        let mut sample = Sample::default();
        let sum = |family| {
            self.metrics
                .read(family)
                .iter()
                .map(|(_, n)| n)
                .sum::<i64>()
        };
        let elapsed = now - self.engine.0;
        if elapsed >= MIN_SAMPLE_INTERVAL {
            let (total, threads) = (sum(ENGINE_BUSY), sum(ENGINE_THREADS).max(1));
            let busy = Duration::from_micros(((total - self.engine.1) / threads) as u64);
            self.engine = (now, total);
            sample.engine.busy = busy;
            if busy.div_duration_f64(elapsed) > SATURATED {
                sample.engine.saturated = elapsed;
            }
        }
        // A route has both series or neither, so they come in the same order.
        let both = (self.metrics.read(ORIGIN_COMPRESSED).into_iter())
            .zip(self.metrics.read(ORIGIN_UNCOMPRESSED));
        for ((labels, compressed), (_, plain)) in both.filter(|((_, a), (_, b))| a + b > 0) {
            let (route, total) = (labels.concat(), Compression { compressed, plain });
            let before = self.routes.insert(route.clone(), total).unwrap_or_default();
            if before != total {
                let (compressed, plain) = (compressed - before.compressed, plain - before.plain);
                sample
                    .routes
                    .push((route, Compression { compressed, plain }));
            }
        }
        sample
    }
}

impl Sample {
    pub fn add(&self, sql: &Connection, minute: i64) -> rusqlite::Result<()> {
        let [busy, saturated] =
            [self.engine.busy, self.engine.saturated].map(|time| time.as_micros() as i64);
        // An idle engine still does a little housekeeping.
        if busy >= 1000 {
            sql.prepare_cached(
                "INSERT INTO engine VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET
                    busy_micros = busy_micros + ?2, saturated_micros = saturated_micros + ?3",
            )?
            .execute([minute, busy, saturated])?;
        }
        for (route, counts) in &self.routes {
            sql.prepare_cached(
                "INSERT INTO compression VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET
                    compressed = compressed + ?3, plain = plain + ?4",
            )?
            .execute(params![minute, route, counts.compressed, counts.plain])?;
        }
        Ok(())
    }
}

pub fn engine(sql: &Connection, period: Period) -> rusqlite::Result<BTreeMap<i64, EngineMinute>> {
    let time = |micros: i64| Duration::from_micros(micros as u64);
    sql.prepare("SELECT * FROM engine WHERE minute >= ? AND minute < ?")?
        .query_map([period.first, period.end], |row| {
            let (busy, saturated) = (time(row.get(1)?), time(row.get(2)?));
            Ok((row.get(0)?, EngineMinute { busy, saturated }))
        })?
        .collect()
}

/// Sums each route's latest minutes until it has `min_responses`.
pub fn latest_compression(
    sql: &Connection,
    period: Period,
    min_responses: i64,
) -> rusqlite::Result<BTreeMap<String, Compression>> {
    let mut routes = BTreeMap::<String, Compression>::new();
    let mut select = sql.prepare(
        "SELECT route, compressed, plain FROM compression
         WHERE minute >= ? AND minute < ? ORDER BY minute DESC",
    )?;
    let mut rows = select.query([period.first, period.end])?;
    while let Some(row) = rows.next()? {
        let sum = routes.entry(row.get(0)?).or_default();
        if sum.compressed + sum.plain < min_responses {
            sum.compressed += row.get::<_, i64>(1)?;
            sum.plain += row.get::<_, i64>(2)?;
        }
    }
    Ok(routes)
}

/// The last minute before `end` in which this route's origin compressed anything.
pub fn last_compressed(sql: &Connection, route: &str, end: i64) -> rusqlite::Result<Option<i64>> {
    sql.query_row(
        "SELECT max(minute) FROM compression WHERE minute < ? AND route = ? AND compressed > 0",
        params![end, route],
        |row| row.get(0),
    )
}

//! Stores usage by the minute, and moves it from an edge to its centre.

use menshen_metrics::{Kind, USAGE_COUNTS};
use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};
use serde::{Deserialize, Serialize};

use super::generations::{self, GenerationLine};
use crate::Period;

pub(super) fn add(
    sql: &Connection,
    minute: i64,
    (kind, name): (Kind, &str),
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
        Value::Text(kind.name().into()),
        Value::Text(name.into()),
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
    /// Only a site has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    generations: Vec<GenerationLine>,
}

/// Returns whole minutes, stopping once there are `min_lines` lines.
pub fn lines_after(
    sql: &Connection,
    minute: i64,
    min_lines: usize,
) -> rusqlite::Result<Vec<UsageLine>> {
    let mut select = sql.prepare("SELECT * FROM usage WHERE minute > ? ORDER BY minute")?;
    let (mut rows, mut lines) = (select.query([minute])?, Vec::<UsageLine>::new());
    let (mut size, mut of_minute) = (0, Vec::new());
    while let Some(row) = rows.next()? {
        let (minute, kind, mut counts) = (row.get(0)?, row.get::<_, String>(1)?, [0; USAGE_COUNTS]);
        if lines.last().is_none_or(|last| last.minute != minute) {
            if size >= min_lines {
                break;
            }
            of_minute = generations::totals(
                sql,
                Period {
                    first: minute,
                    end: minute + 1,
                },
            )?;
        }
        for (column, count) in (3..).zip(&mut counts) {
            *count = row.get::<usize, _>(column)?;
        }
        let kind = [Kind::Site, Kind::Gate, Kind::Key]
            .into_iter()
            .find(|it| it.name() == kind);
        let name: String = row.get(2)?;
        let is_own = |it: &mut GenerationLine| kind == Some(Kind::Site) && it.labels.site == name;
        let generations = Vec::from_iter(of_minute.extract_if(.., is_own));
        size += 1 + generations.len();
        lines.extend(kind.map(|kind| UsageLine {
            minute,
            kind,
            name,
            counts,
            generations,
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
        if !line.generations.is_empty() {
            generations::put(sql, line.minute, Some(node), &line.generations)?;
        }
    }
    Ok(())
}

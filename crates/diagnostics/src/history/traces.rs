//! Stores, prunes and reads traces on disk.

use menshen_exchange::TraceId;
use menshen_metrics::{Kind, Record, RetentionReason};
use rusqlite::{Connection, Params, params};

use super::RETENTION_MINUTES;
use crate::{Period, Trace};

const MICROS_PER_MINUTE: i64 = 60_000_000;

/// The retention in minutes, and the maximum count. Each kind has its own limit, so a flood of one
/// does not evict the others.
fn retention(reason: RetentionReason) -> (i64, i64) {
    match reason {
        RetentionReason::Failed | RetentionReason::Slow => (RETENTION_MINUTES, 100_000),
        RetentionReason::Gate => (24 * 60, 200_000),
    }
}

/// A stream's closing record replaces its opening record.
pub(super) fn add(sql: &Connection, retained: &[Vec<Record>; 3]) -> anyhow::Result<()> {
    let mut insert =
        sql.prepare_cached("INSERT OR REPLACE INTO traces VALUES (?, ?, ?, ?, ?, ?, ?)")?;
    // Failures go last, since a stream that opened slowly and then failed is in both lists.
    for (reason, records) in RetentionReason::ALL.iter().zip(retained).rev() {
        for record in records {
            let trace = Trace::from(record);
            insert.execute(params![
                record.trace.id.to_bytes(),
                record.trace.span as i64,
                reason.name(),
                trace.started_at.as_microsecond(),
                trace.site,
                trace.gate,
                serde_json::to_string(&trace)?,
            ])?;
        }
    }
    Ok(())
}

pub(super) fn prune(sql: &Connection, minute: i64) -> rusqlite::Result<()> {
    for reason in RetentionReason::ALL {
        let (minutes, limit) = retention(reason);
        sql.execute(
            "DELETE FROM traces WHERE why = ?1 AND started_micros <= max(?2, ifnull((
                SELECT started_micros FROM traces WHERE why = ?1
                ORDER BY started_micros DESC LIMIT 1 OFFSET ?3), 0))",
            params![reason.name(), (minute - minutes) * MICROS_PER_MINUTE, limit],
        )?;
    }
    Ok(())
}

pub fn with_id(sql: &Connection, id: TraceId, limit: usize) -> rusqlite::Result<Vec<Trace>> {
    let newest = "SELECT trace FROM traces WHERE trace_id = ? ORDER BY started_micros DESC LIMIT ?";
    select(sql, newest, params![id.to_bytes(), limit as i64])
}

/// The newest first.
pub fn list(
    sql: &Connection,
    period: Period,
    kinds: &[RetentionReason],
    filter: Option<(Kind, &str)>,
    limit: usize,
) -> rusqlite::Result<Vec<Trace>> {
    let newest = "
        SELECT trace FROM traces
        WHERE why = ?1 AND started_micros >= ?2 AND started_micros < ?3
            AND (?4 IS NULL OR iif(?4 = 'gate', gate, site) = ?5)
        ORDER BY started_micros DESC LIMIT ?6";
    let [since, until] = [period.first, period.end].map(|minute| minute * MICROS_PER_MINUTE);
    let (kind, name) = filter.map(|(kind, name)| (kind.name(), name)).unzip();
    let mut traces = Vec::new();
    for reason in kinds {
        let wanted = params![reason.name(), since, until, kind, name, limit as i64];
        traces.extend(select(sql, newest, wanted)?);
    }
    traces.sort_by_key(|trace| std::cmp::Reverse(trace.started_at));
    traces.truncate(limit);
    Ok(traces)
}

fn select(sql: &Connection, query: &str, params: impl Params) -> rusqlite::Result<Vec<Trace>> {
    let mut select = sql.prepare(query)?;
    let texts = select.query_map(params, |row| row.get::<_, String>(0))?;
    let readable = |text: rusqlite::Result<String>| {
        text.map(|text| serde_json::from_str(&text).ok())
            .transpose()
    };
    texts.filter_map(readable).collect()
}

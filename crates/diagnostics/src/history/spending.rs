//! Each key's tokens for the day and the month, which its budget is checked against.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

const THIS_NODE: i64 = 0;
pub const REST_OF_FLEET: i64 = -1;
/// Long enough that a clock which is briefly wrong does not clear the present month.
const RETENTION: SignedDuration = SignedDuration::from_hours(400 * 24);

/// A period, a key's name, and its tokens.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SpendingLine(String, pub String, i64);

fn periods(time: Timestamp) -> [String; 2] {
    ["%F", "%Y-%m"].map(|format| time.strftime(format).to_string())
}

pub(super) fn add(
    sql: &Connection,
    time: Timestamp,
    key: &str,
    tokens: u64,
) -> rusqlite::Result<()> {
    let mut add = sql.prepare_cached(
        "INSERT INTO spending VALUES (?, ?, ?, ?)
         ON CONFLICT DO UPDATE SET tokens = tokens + excluded.tokens",
    )?;
    (periods(time).iter()).try_for_each(|it| {
        add.execute(params![it, key, THIS_NODE, tokens as i64])
            .map(drop)
    })
}

/// Lines hold running totals, so duplicates and reordering are harmless.
pub(super) fn archive(sql: &Connection, node: i64, lines: &[SpendingLine]) -> rusqlite::Result<()> {
    let mut put = sql.prepare_cached(
        "INSERT INTO spending VALUES (?, ?, ?, ?)
         ON CONFLICT DO UPDATE SET tokens = excluded.tokens WHERE excluded.tokens > tokens",
    )?;
    lines
        .iter()
        .try_for_each(|SpendingLine(period, key, tokens)| {
            // Clamped so that sums cannot overflow.
            put.execute(params![period, key, node, (*tokens).clamp(0, 1 << 52)])
                .map(drop)
        })
}

/// Whose spending to add up.
pub enum Spenders {
    All,
    ThisNode,
    AllBut(i64),
}

/// For the present day and month.
pub fn lines(
    sql: &Connection,
    now: Timestamp,
    of: Spenders,
) -> rusqlite::Result<Vec<SpendingLine>> {
    let mut select = sql.prepare_cached(
        "SELECT period, key, sum(tokens) FROM spending
         WHERE period IN (?1, ?2) AND (?3 IS NULL OR node = ?3) AND node IS NOT ?4 GROUP BY period, key",
    )?;
    let ([day, month], (only, except)) = (
        periods(now),
        match of {
            Spenders::All => (None, None),
            Spenders::ThisNode => (Some(THIS_NODE), None),
            Spenders::AllBut(node) => (None, Some(node)),
        },
    );
    let line = |row: &rusqlite::Row<'_>| Ok(SpendingLine(row.get(0)?, row.get(1)?, row.get(2)?));
    select
        .query_map(params![day, month, only, except], line)?
        .collect()
}

/// Each key's tokens for the day, and for the month.
pub fn by_key(sql: &Connection, now: Timestamp) -> rusqlite::Result<HashMap<String, [u64; 2]>> {
    let ([_, month], mut keys) = (periods(now), HashMap::<_, [u64; 2]>::new());
    for SpendingLine(period, key, tokens) in lines(sql, now, Spenders::All)? {
        keys.entry(key).or_default()[usize::from(period == month)] = tokens as u64;
    }
    Ok(keys)
}

pub(super) fn prune(sql: &Connection, now: Timestamp) -> rusqlite::Result<()> {
    let [_, oldest] = periods(now.checked_sub(RETENTION).unwrap_or(now));
    sql.execute("DELETE FROM spending WHERE period < ?", [oldest])
        .map(drop)
}

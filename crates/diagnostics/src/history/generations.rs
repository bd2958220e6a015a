//! Tokens and generations by the minute, for each site, key, model and origin.

use menshen_metrics::{TOKEN_COUNTS, TokenCount, TokenCounts, TokenLabels};
use rusqlite::types::Value;
use rusqlite::{Connection, Row, params_from_iter};
use serde::{Deserialize, Serialize};

use crate::Period;

/// In the order of [`TokenCount`].
const COLUMNS: [&str; TOKEN_COUNTS] = [
    "input",
    "output",
    "cached",
    "cache_write",
    "estimated",
    "completed",
    "cancelled",
    "failed",
    "resumed",
    "failed_over",
    "first_tokens",
    "first_token_micros",
    "timed_output",
    "timed_output_micros",
];

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct GenerationLine {
    pub labels: TokenLabels,
    pub counts: TokenCounts,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default)]
pub struct TokenUsage {
    /// The whole prompt, with what the provider's cache held or took.
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cached_tokens: u64,
    pub cache_write_tokens: u64,
    /// How many of the input and output tokens are estimates.
    pub estimated_tokens: u64,
    /// Requests to a model, each counted at its last origin.
    pub generations: u64,
    pub completed: u64,
    pub failed: u64,
    pub resumed: u64,
    /// Attempts that moved on to another origin.
    pub failed_over: u64,
    /// The mean over streams.
    pub first_token_ms: Option<f64>,
    /// After the first token, over completed streams.
    pub tokens_per_second: Option<f64>,
}

/// The usage of one model at one origin, by one key on one site.
#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct TokenRow {
    #[serde(flatten)]
    pub labels: TokenLabels,
    #[serde(flatten)]
    pub usage: TokenUsage,
}

impl TokenUsage {
    pub(crate) fn sum<'a>(lines: impl IntoIterator<Item = &'a GenerationLine>) -> Self {
        let mut counts = TokenCounts::default();
        for line in lines {
            counts
                .iter_mut()
                .zip(line.counts)
                .for_each(|(sum, it)| *sum = sum.saturating_add(it));
        }
        let of = |count: TokenCount| counts[count as usize];
        let ratio = |amount, per, scale: f64| {
            (of(per) > 0)
                .then(|| (of(amount) as f64 / of(per) as f64 * scale * 10.0).round() / 10.0)
        };
        Self {
            input_tokens: of(TokenCount::Input),
            output_tokens: of(TokenCount::Output),
            cached_tokens: of(TokenCount::Cached),
            cache_write_tokens: of(TokenCount::CacheWrite),
            estimated_tokens: of(TokenCount::Estimated),
            generations: of(TokenCount::Completed)
                + of(TokenCount::Cancelled)
                + of(TokenCount::Failed),
            completed: of(TokenCount::Completed),
            failed: of(TokenCount::Failed),
            resumed: of(TokenCount::Resumed),
            failed_over: of(TokenCount::FailedOver),
            first_token_ms: ratio(TokenCount::FirstTokenMicros, TokenCount::FirstTokens, 1e-3),
            tokens_per_second: ratio(TokenCount::TimedOutput, TokenCount::TimedOutputMicros, 1e6),
        }
    }
}

fn each_column(expression: impl Fn(&str) -> String) -> String {
    COLUMNS.map(expression).join(", ")
}

/// This node's own counts are added. An edge's are running totals, of which the highest stands.
pub(super) fn put<'a>(
    sql: &Connection,
    minute: i64,
    edge: Option<u32>,
    lines: impl IntoIterator<Item = &'a GenerationLine>,
) -> rusqlite::Result<()> {
    let merge = each_column(|it| match edge {
        Some(_) => format!("{it} = max({it}, excluded.{it})"),
        None => format!("{it} = {it} + excluded.{it}"),
    });
    let mut put = sql.prepare_cached(&format!(
        "INSERT INTO generations VALUES (?, ?, ?, ?, ?, ?, {}) ON CONFLICT DO UPDATE SET {merge}",
        each_column(|_| "?".into())
    ))?;
    for GenerationLine { labels, counts } in lines {
        let labels = [&labels.site, &labels.key, &labels.model, &labels.origin];
        let values = [Value::Integer(minute)]
            .into_iter()
            .chain(labels.map(|it| Value::Text(it.clone())))
            .chain([Value::Integer(edge.unwrap_or(0).into())])
            // Clamped so that sums cannot overflow.
            .chain(counts.map(|count| Value::Integer(count.min(1 << 44) as i64)));
        put.execute(params_from_iter(values))?;
    }
    Ok(())
}

/// One line for each set of labels, in their order.
pub fn totals(sql: &Connection, period: Period) -> rusqlite::Result<Vec<GenerationLine>> {
    let mut select = sql.prepare_cached(&format!(
        "SELECT site, key, model, origin, {} FROM generations WHERE minute >= ? AND minute < ?
         GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4",
        each_column(|it| format!("sum({it})"))
    ))?;
    let line = |row: &Row<'_>| {
        let mut counts = TokenCounts::default();
        for (column, count) in (4..).zip(&mut counts) {
            *count = row.get::<usize, i64>(column)? as u64;
        }
        let labels = TokenLabels {
            site: row.get(0)?,
            key: row.get(1)?,
            model: row.get(2)?,
            origin: row.get(3)?,
        };
        Ok(GenerationLine { labels, counts })
    };
    select
        .query_map([period.first, period.end], line)?
        .collect()
}

//! The persistent history: usage, per-minute percentiles and notable traces, in one SQLite file.

pub(super) mod activity;
mod file;
pub(super) mod generations;
pub(super) mod load;
pub(super) mod spending;
#[cfg(test)]
mod tests;
pub(super) mod timeline;
pub(super) mod traces;
pub(super) mod usage;
pub(super) mod usage_report;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use menshen_metrics::{
    Kind, Metrics, Subject, TokenCount, TokenCounts, TokenLabels, USAGE_COUNTS, UsageCounters,
};
use rusqlite::{Connection, TransactionBehavior};

pub(super) use self::file::open_reader;
pub use self::file::{FILE, catch_up};
use self::generations::GenerationLine;
use crate::activity::Activity;
use crate::period::{minute_of, start_of};
use crate::recorder::Unsaved;

/// Also the most usage that a crash can lose.
pub(super) const SAVE_INTERVAL: Duration = Duration::from_secs(2);
/// Percentiles are read, merged and written back, so they are saved less often.
const ACTIVITY_SAVE_INTERVAL: Duration = Duration::from_secs(10);
/// Applies to percentiles and to slow and failed traces.
const RETENTION_MINUTES: i64 = 14 * 24 * 60;

pub(super) struct History {
    sql: Connection,
    counters: UsageCounters,
    usage_retention: Duration,
    /// Each subject's usage totals on disk, by index. A failed save leaves this unchanged, so the
    /// next save includes the difference.
    saved: HashMap<usize, [u64; USAGE_COUNTS]>,
    saved_tokens: HashMap<Arc<TokenLabels>, TokenCounts>,
    load: load::Sampler,
    /// The minute of the last save, to which everything since then is attributed. Saves run on even
    /// seconds, so one falls on each minute boundary.
    minute: i64,
    activity: HashMap<usize, (&'static Subject, Activity)>,
    activity_saved: Instant,
    last_pruned_minute: Option<i64>,
    pub may_prune: bool,
}

impl History {
    pub fn open(
        file: &Path,
        (counters, metrics): (UsageCounters, Metrics),
        usage_retention: Duration,
        now: Timestamp,
    ) -> Result<Self> {
        let cannot = || {
            let file = file.display();
            format!(
                "cannot open the usage and traces in {file}; to start without them, move it away"
            )
        };
        Ok(Self {
            sql: file::open_writer(file).with_context(cannot)?,
            counters,
            usage_retention,
            saved: HashMap::new(),
            saved_tokens: HashMap::new(),
            load: load::Sampler::new(metrics),
            minute: minute_of(now),
            activity: HashMap::new(),
            activity_saved: Instant::now(),
            last_pruned_minute: None,
            may_prune: true,
        })
    }

    pub fn archive(&mut self, node: u32, lines: &[usage::UsageLine]) -> rusqlite::Result<()> {
        let sql = (self.sql).transaction_with_behavior(TransactionBehavior::Immediate)?;
        usage::archive(&sql, node, lines)?;
        sql.commit()
    }

    pub fn archive_spending(
        &mut self,
        node: i64,
        lines: &[spending::SpendingLine],
    ) -> rusqlite::Result<()> {
        let sql = (self.sql).transaction_with_behavior(TransactionBehavior::Immediate)?;
        spending::archive(&sql, node, lines)?;
        sql.commit()
    }

    pub fn sql(&self) -> &Connection {
        &self.sql
    }

    /// With `flush_all`, percentiles are saved even if they are not yet due.
    pub fn save(&mut self, mut unsaved: Unsaved, now: Timestamp, flush_all: bool) -> Result<()> {
        let minute = std::mem::replace(&mut self.minute, minute_of(now));
        for (subject, activity) in unsaved.activity.drain() {
            let gathered = self.activity.entry(subject.index);
            let new = || (subject, Activity::default());
            gathered.or_insert_with(new).1.merge(&activity);
        }
        let mut due = HashMap::new();
        if flush_all
            || minute != self.minute
            || self.activity_saved.elapsed() >= ACTIVITY_SAVE_INTERVAL
        {
            due = std::mem::take(&mut self.activity);
            self.activity_saved = Instant::now();
        }
        let (totals, load) = (self.counters.totals(), self.load.sample(Instant::now()));
        let mut tokens = self.counters.tokens().totals();
        tokens.retain(|(labels, total)| self.saved_tokens.get(labels) != Some(total));
        let new_tokens = Vec::from_iter(tokens.iter().map(|(labels, total)| {
            let saved = self.saved_tokens.get(labels).copied().unwrap_or_default();
            let counts = std::array::from_fn(|count| total[count].wrapping_sub(saved[count]));
            GenerationLine {
                labels: TokenLabels::clone(labels),
                counts,
            }
        }));

        // An empty transaction writes nothing, so an idle node does not touch the disk.
        let sql = (self.sql).transaction_with_behavior(TransactionBehavior::Immediate)?;
        let mut changed = Vec::new();
        for (subject, counts) in totals {
            let total: [u64; USAGE_COUNTS] = std::array::from_fn(|count| counts[count]);
            let saved = self.saved.get(&subject.index).copied().unwrap_or_default();
            if total != saved {
                let since = std::array::from_fn(|count| total[count].wrapping_sub(saved[count]));
                usage::add(&sql, minute, (subject.kind, &subject.name), since)?;
                changed.push((subject.index, total));
            }
        }
        add_generations(&sql, minute, &new_tokens)?;
        for (subject, activity) in due.values() {
            activity::add(&sql, minute, subject, activity)?;
        }
        load.add(&sql, minute)?;
        traces::add(&sql, &unsaved.traces)?;
        if self.may_prune && self.last_pruned_minute.replace(minute) != Some(minute) {
            prune(&sql, minute, self.usage_retention)?;
        }
        sql.commit()?;
        self.saved.extend(changed);
        self.saved_tokens.extend(tokens);
        Ok(())
    }
}

fn add_generations(
    sql: &Connection,
    minute: i64,
    lines: &[GenerationLine],
) -> rusqlite::Result<()> {
    for GenerationLine { labels, counts } in lines {
        // An edge sends a site's generations with its usage, so that minute must have some.
        usage::add(sql, minute, (Kind::Site, &labels.site), Default::default())?;
        let tokens = counts[TokenCount::Input as usize] + counts[TokenCount::Output as usize];
        if tokens > 0 && !labels.key.is_empty() {
            spending::add(sql, start_of(minute), &labels.key, tokens)?;
        }
    }
    generations::put(sql, minute, None, lines)
}

fn prune(sql: &Connection, minute: i64, usage_retention: Duration) -> rusqlite::Result<()> {
    // Delete a little at a time, so a clock that briefly jumps years ahead loses little.
    let oldest_usage = minute - (usage_retention.as_secs() / 60) as i64;
    sql.execute(
        "DELETE FROM usage WHERE minute < min(?1, (SELECT min(minute) FROM usage) + 10)",
        [oldest_usage],
    )?;
    sql.execute(
        "DELETE FROM generations WHERE minute < (SELECT min(minute) FROM usage)",
        [],
    )?;
    spending::prune(sql, start_of(minute))?;
    for table in ["activity", "engine", "compression"] {
        let old = format!("DELETE FROM {table} WHERE minute < ?1");
        sql.execute(&old, [minute - RETENTION_MINUTES])?;
    }
    traces::prune(sql, minute)
}

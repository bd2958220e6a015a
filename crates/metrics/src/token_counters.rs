//! Tokens and generations by site, key, model and origin. Each worker counts in its own shard, and
//! readers sum the shards.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use dashmap::{DashMap, DashSet};
use serde::{Deserialize, Serialize};

use super::families::*;
use crate::exposition::{Exposition, labels_text};

/// Clients name the model, so these limits hold until a restart. Past either, further models are
/// counted together. Keys never are, since budgets depend on them.
const MAX_MODELS: usize = 1000;
const MAX_SERIES: usize = 50_000;
pub const OTHER_MODELS: &str = "(other models)";

#[derive(
    Debug,
    Clone,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    utoipa::ToSchema,
)]
pub struct TokenLabels {
    pub site: String,
    /// Empty for requests without a key.
    pub key: String,
    pub model: String,
    pub origin: String,
}

#[derive(Debug, Clone, Copy)]
pub enum TokenCount {
    Input,
    Output,
    Cached,
    CacheWrite,
    Estimated,
    Completed,
    Cancelled,
    Failed,
    Resumed,
    FailedOver,
    /// Streams that had a first token, and the sum of their waits for it.
    FirstTokens,
    FirstTokenMicros,
    /// The output of completed streams after their first token, and the time that it took.
    TimedOutput,
    TimedOutputMicros,
}

pub const TOKEN_COUNTS: usize = TokenCount::TimedOutputMicros as usize + 1;
pub type TokenCounts = [u64; TOKEN_COUNTS];
type Cells = [AtomicU64; TOKEN_COUNTS];

/// One thread's counts for one set of labels. It is not `Sync`, so it has one writer.
pub struct TokenShard {
    cells: Arc<Cells>,
    one_writer: PhantomData<Cell<()>>,
}

impl TokenShard {
    pub fn add(&self, count: TokenCount, amount: u64) {
        let cell = &self.cells[count as usize];
        cell.store(cell.load(Relaxed).wrapping_add(amount), Release);
    }
}

#[derive(Clone, Default)]
pub struct TokenCounters(Arc<Table>);

#[derive(Default)]
struct Table {
    series: DashMap<Arc<TokenLabels>, Vec<Arc<Cells>>>,
    series_count: AtomicUsize,
    models: DashSet<String>,
}

/// A family, whether it has the label `key`, and each of its series: a further label, and the count.
type FamilySeries = (Family, bool, &'static [(&'static str, TokenCount)]);

const FAMILIES: &[FamilySeries] = &[
    (
        LLM_TOKENS,
        true,
        &[
            (r#",kind="input""#, TokenCount::Input),
            (r#",kind="output""#, TokenCount::Output),
        ],
    ),
    (
        LLM_CACHE_TOKENS,
        true,
        &[
            (r#",kind="read""#, TokenCount::Cached),
            (r#",kind="write""#, TokenCount::CacheWrite),
        ],
    ),
    (LLM_ESTIMATED_TOKENS, true, &[("", TokenCount::Estimated)]),
    (
        LLM_GENERATIONS,
        false,
        &[
            (r#",outcome="completed""#, TokenCount::Completed),
            (r#",outcome="cancelled""#, TokenCount::Cancelled),
            (r#",outcome="failed""#, TokenCount::Failed),
        ],
    ),
    (LLM_RESUMED, false, &[("", TokenCount::Resumed)]),
    (LLM_FAILOVERS, false, &[("", TokenCount::FailedOver)]),
    (LLM_STREAMED_TOKENS, false, &[("", TokenCount::TimedOutput)]),
    (
        LLM_STREAMING_TIME,
        false,
        &[("", TokenCount::TimedOutputMicros)],
    ),
];

impl TokenCounters {
    /// Whether these labels may have a series of their own. `is_real` says that an origin has
    /// accepted the model's name, so that made-up ones add nothing.
    pub fn admits(&self, labels: &TokenLabels, is_real: bool) -> bool {
        let table = &*self.0;
        let has_model = table.models.contains(&labels.model)
            || is_real && table.models.len() < MAX_MODELS && {
                table.models.insert(labels.model.clone());
                true
            };
        has_model
            && (table.series_count.load(Relaxed) < MAX_SERIES || table.series.contains_key(labels))
    }

    /// This briefly takes a lock, so a worker calls it once and keeps the shard.
    pub fn shard(&self, labels: TokenLabels) -> TokenShard {
        let (mut shards, cells) = (
            self.0.series.entry(labels.into()).or_default(),
            Arc::default(),
        );
        self.0
            .series_count
            .fetch_add(shards.is_empty().into(), Relaxed);
        shards.push(Arc::clone(&cells));
        TokenShard {
            cells,
            one_writer: PhantomData,
        }
    }

    /// The counts since the start, indexed by [`TokenCount`].
    pub fn totals(&self) -> Vec<(Arc<TokenLabels>, TokenCounts)> {
        let sum = |shards: &[Arc<Cells>]| {
            std::array::from_fn(|count| shards.iter().map(|it| it[count].load(Acquire)).sum())
        };
        let all = self.0.series.iter();
        all.map(|it| (it.key().clone(), sum(it.value()))).collect()
    }

    pub fn render(&self, out: &mut Exposition) {
        let totals = self.totals();
        let [without_key, with_key] = [false, true].map(|has_key| {
            let mut sums = BTreeMap::<String, TokenCounts>::new();
            for (labels, counts) in &totals {
                let TokenLabels {
                    site,
                    key,
                    model,
                    origin,
                } = &**labels;
                let all = [
                    ("site", &**site),
                    ("model", model),
                    ("origin", origin),
                    ("key", key),
                ];
                let sum = sums
                    .entry(labels_text(&all[..3 + usize::from(has_key)]))
                    .or_default();
                sum.iter_mut().zip(counts).for_each(|(sum, it)| *sum += it);
            }
            sums
        });
        for (family, has_key, series) in FAMILIES {
            out.begin(*family);
            for (labels, counts) in if *has_key { &with_key } else { &without_key } {
                for (more, count) in *series {
                    out.number(
                        *family,
                        &format!("{labels}{more}"),
                        counts[*count as usize] as i64,
                    );
                }
            }
        }
    }
}

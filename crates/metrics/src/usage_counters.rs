//! Usage per site, gate and key. Each worker counts in its own shard, and readers sum the shards.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crossbeam_utils::CachePadded;
use dashmap::DashMap;
use serde::{Deserialize, Serialize};

use super::families::*;
use crate::TokenCounters;
use crate::exposition::{Exposition, labels_text};

/// The number of gates, and of keys, counted separately. Any more share one account until a
/// restart.
const MAX_ACCOUNTS: usize = 10_000;
const OTHER_GATES: &str = "(other gates)";
const OTHER_KEYS: &str = "(other keys)";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Site,
    Gate,
    Key,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Site => "site",
            Self::Gate => "gate",
            Self::Key => "key",
        }
    }
}

/// A site, gate or key. It is never freed, so that a record can refer to it without touching a
/// shared reference count.
#[derive(Debug)]
pub struct Subject {
    pub kind: Kind,
    pub name: String,
    /// A small unique number.
    pub index: usize,
}

#[derive(Debug, Clone, Copy)]
pub enum Count {
    Requests,
    BytesIn,
    BytesOut,
    OriginBytes,
    CacheHits,
    CacheStale,
    CacheMisses,
    CacheBypasses,
    StreamMicros,
    // Only the counts above are stored as usage.
    StreamsOpen,
    Http1,
    Http2,
    Http3,
    Completed,
    Cancelled,
    Stalled,
    TimedOut,
    Failed,
    Status1xx,
    Status2xx,
    Status3xx,
    Status4xx,
    Status5xx,
}

const COUNTS: usize = Count::Status5xx as usize + 1;
pub const USAGE_COUNTS: usize = Count::StreamsOpen as usize;

type Cells = CachePadded<[AtomicU64; COUNTS]>;

/// One thread's counts for one subject. It is not `Sync`, so adding needs no locked instruction.
pub struct UsageShard {
    pub subject: &'static Subject,
    cells: Arc<Cells>,
    one_writer: PhantomData<Cell<()>>,
}

impl UsageShard {
    #[inline]
    pub fn add(&self, count: Count, amount: u64) {
        self.set(count, self.get(count).wrapping_add(amount));
    }

    #[inline]
    pub fn get(&self, count: Count) -> u64 {
        self.cells[count as usize].load(Relaxed)
    }

    #[inline]
    pub fn set(&self, count: Count, value: u64) {
        self.cells[count as usize].store(value, Relaxed);
    }
}

struct Account {
    subject: &'static Subject,
    shards: Vec<Arc<Cells>>,
}

#[derive(Clone, Default)]
pub struct UsageCounters(Arc<UsageTable>);

#[derive(Default)]
struct UsageTable {
    accounts: DashMap<(Kind, String), Account>,
    next_index: AtomicUsize,
    accounts_by_kind: [AtomicUsize; 3],
    tokens: TokenCounters,
}

/// A family, and each of its series: the second label, if it has one, and the count.
type FamilySeries = (Family, &'static [(&'static str, Count)]);

const BY_SITE: &[FamilySeries] = &[
    (REQUESTS, &[("", Count::Requests)]),
    (RECEIVED_BYTES, &[("", Count::BytesIn)]),
    (SENT_BYTES, &[("", Count::BytesOut)]),
    (ORIGIN_BYTES, &[("", Count::OriginBytes)]),
    (STREAM_TIME, &[("", Count::StreamMicros)]),
    (STREAMS_OPEN, &[("", Count::StreamsOpen)]),
    (
        PROTOCOL_REQUESTS,
        &[
            (r#",protocol="h1""#, Count::Http1),
            (r#",protocol="h2""#, Count::Http2),
            (r#",protocol="h3""#, Count::Http3),
        ],
    ),
    (
        STREAMS,
        &[
            (r#",outcome="completed""#, Count::Completed),
            (r#",outcome="cancelled""#, Count::Cancelled),
            (r#",outcome="stalled""#, Count::Stalled),
            (r#",outcome="timed_out""#, Count::TimedOut),
            (r#",outcome="failed""#, Count::Failed),
        ],
    ),
    (
        CACHE_REQUESTS,
        &[
            (r#",outcome="hit""#, Count::CacheHits),
            (r#",outcome="stale""#, Count::CacheStale),
            (r#",outcome="miss""#, Count::CacheMisses),
            (r#",outcome="bypass""#, Count::CacheBypasses),
        ],
    ),
    (
        RESPONSES,
        &[
            (r#",status="1xx""#, Count::Status1xx),
            (r#",status="2xx""#, Count::Status2xx),
            (r#",status="3xx""#, Count::Status3xx),
            (r#",status="4xx""#, Count::Status4xx),
            (r#",status="5xx""#, Count::Status5xx),
        ],
    ),
];

const BY_GATE: &[FamilySeries] = &[
    (GATE_REQUESTS, &[("", Count::Requests)]),
    (GATE_RECEIVED_BYTES, &[("", Count::BytesIn)]),
    (GATE_SENT_BYTES, &[("", Count::BytesOut)]),
    (GATE_STREAM_TIME, &[("", Count::StreamMicros)]),
];

const BY_KEY: &[FamilySeries] = &[
    (KEY_REQUESTS, &[("", Count::Requests)]),
    (KEY_RECEIVED_BYTES, &[("", Count::BytesIn)]),
    (KEY_SENT_BYTES, &[("", Count::BytesOut)]),
];

impl UsageCounters {
    pub fn tokens(&self) -> &TokenCounters {
        &self.0.tokens
    }

    /// Returns `name`, or the shared overflow account's name once `MAX_ACCOUNTS` is reached.
    pub fn account_name<'a>(&self, kind: Kind, name: &'a str) -> &'a str {
        let is_known = || self.0.accounts.contains_key(&(kind, name.to_owned()));
        match kind {
            _ if self.0.accounts_by_kind[kind as usize].load(Relaxed) < MAX_ACCOUNTS
                || is_known() =>
            {
                name
            }
            Kind::Site => name,
            Kind::Gate => OTHER_GATES,
            Kind::Key => OTHER_KEYS,
        }
    }

    /// This briefly takes a lock, so a worker calls it once and keeps the shard.
    pub fn shard(&self, kind: Kind, name: &str) -> UsageShard {
        let table = &*self.0;
        let name = self.account_name(kind, name).to_owned();
        let key = (kind, name.clone());
        let mut account = table.accounts.entry(key).or_insert_with(|| {
            table.accounts_by_kind[kind as usize].fetch_add(1, Relaxed);
            let index = table.next_index.fetch_add(1, Relaxed);
            Account {
                subject: Box::leak(Box::new(Subject { kind, name, index })),
                shards: Vec::new(),
            }
        });
        let cells = Arc::<Cells>::default();
        account.shards.push(cells.clone());
        UsageShard {
            subject: account.subject,
            cells,
            one_writer: PhantomData,
        }
    }

    /// Each subject's counts since the start, indexed by [`Count`].
    pub fn totals(&self) -> Vec<(&'static Subject, [u64; COUNTS])> {
        let sum = |account: &Account| {
            std::array::from_fn(|count| {
                let shards = account.shards.iter();
                shards.map(|cells| cells[count].load(Relaxed)).sum()
            })
        };
        let accounts = self.0.accounts.iter();
        accounts.map(|each| (each.subject, sum(&each))).collect()
    }

    pub fn render(&self, out: &mut Exposition) {
        self.0.tokens.render(out);
        let mut totals = self.totals();
        totals.sort_by_key(|(subject, _)| &subject.name);
        for (kind, families) in [
            (Kind::Site, BY_SITE),
            (Kind::Gate, BY_GATE),
            (Kind::Key, BY_KEY),
        ] {
            let of_kind = totals.iter().filter(|(subject, _)| subject.kind == kind);
            let labelled: Vec<_> = of_kind
                .map(|(subject, counts)| (labels_text(&[(kind.name(), &subject.name)]), counts))
                .collect();
            for (family, series) in families {
                out.begin(*family);
                for (label, counts) in &labelled {
                    for (second, count) in *series {
                        let value = counts[*count as usize] as i64;
                        out.number(*family, &format!("{label}{second}"), value);
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_many_threads_count_sums_exactly() {
        let usage = UsageCounters::default();
        std::thread::scope(|scope| {
            for _ in 0..8 {
                let shard = usage.shard(Kind::Site, "hot");
                scope.spawn(move || (0..10_000).for_each(|_| shard.add(Count::BytesOut, 3)));
            }
        });
        let [(subject, counts)] = usage.totals()[..] else {
            panic!("one site has one account");
        };
        assert_eq!(subject.name, "hot");
        assert_eq!(counts[Count::BytesOut as usize], 240_000);
    }

    #[test]
    fn gates_past_the_cap_share_an_account_and_lose_no_count() {
        let usage = UsageCounters::default();
        for gate in (0..MAX_ACCOUNTS + 50).chain([7]) {
            let shard = usage.shard(Kind::Gate, &gate.to_string());
            shard.add(Count::Requests, 1);
        }
        let totals = usage.totals();
        let requests = |name| {
            let found = totals.iter().find(|(subject, _)| subject.name == name);
            found.unwrap().1[Count::Requests as usize]
        };
        assert_eq!(totals.len(), MAX_ACCOUNTS + 1);
        assert_eq!((requests(OTHER_GATES), requests("7")), (50, 2));
    }
}

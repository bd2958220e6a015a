//! The response store that all workers share: a memory tier, with a disk tier behind it.

mod disk;
mod index;
mod parts;
mod purge;
mod purge_epoch;
mod purge_times;

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use http::StatusCode;
use menshen_exchange::{Failure, Headers};
use menshen_runtime::memory_budget::{MemoryBudget, Reservation};
use moka::ops::compute::Op;
use moka::policy::EvictionPolicy;
use proxy_config::{CacheRules, Config};
use smallvec::SmallVec;
use tokio::sync::mpsc;

use self::disk::Disk;
use self::index::{IndexEntry, PurgeIndex};
pub use self::parts::{Part, StoredBody};
pub use self::purge::{Purge, PurgeOrder, PurgeTarget};
pub use self::purge_epoch::PurgeEpoch;
use self::purge_epoch::PurgeTracker;
use super::fill::Fill;
use super::key::Key;
use super::object::{BodyId, Content, Head, Object};
use super::policy::VaryKey;
use super::singleflight::SingleFlight;
use super::spill::SpillDir;

/// The most `Vary` variants stored for one key.
const MAX_VARIANTS: usize = 32;
/// How long a key stays marked after an uncacheable response.
const UNCACHEABLE_TTL: Duration = Duration::from_secs(60);
/// moka evicts in batches. Inserting an entry this heavy forces an immediate eviction pass.
const EVICT_NOW_WEIGHT: usize = 64 << 10;

/// Keys share change counters by hash. A collision only costs a lookup.
const CHANGE_COUNTERS: usize = 4096;

/// A snapshot that later shows whether a key's responses have changed.
#[derive(Clone, Copy)]
pub struct KeyVersion {
    pub hash: u64,
    changes: u64,
    epoch: PurgeEpoch,
}

/// What the leader of a flight publishes to its followers.
pub enum FlightResult {
    /// With the purge epoch at the start of the fetch, and the time when the head arrived.
    Object(Arc<Object>, PurgeEpoch, SystemTime),
    Uncacheable,
    ServerError(StatusCode),
    Failed(Failure),
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum EntryKey {
    Url(Key),
    Part(BodyId, Box<str>),
}

#[derive(Clone)]
enum Entry {
    Url(Arc<UrlSlot>),
    Part(Bytes),
}

#[derive(Clone, Default)]
pub struct UrlSlot {
    /// The newest first.
    pub variants: SmallVec<[Arc<Object>; 1]>,
    index_entries: SmallVec<[(BodyId, Arc<IndexEntry>); 1]>,
    uncacheable_until: Option<SystemTime>,
}

impl UrlSlot {
    pub fn is_uncacheable(&self, now: SystemTime) -> bool {
        self.uncacheable_until.is_some_and(|until| now < until)
    }
}

pub struct Storage {
    memory: moka::sync::Cache<EntryKey, Entry>,
    /// Empty while no route caches, and after the disk is handed over to another process.
    disk: ArcSwapOption<Disk>,
    /// Another process owns the disk tier, so a purge from this one would not reach it.
    handed_over: AtomicBool,
    /// Sends the URLs of unsafe requests to the process that has taken over.
    write_subscriber: ArcSwapOption<mpsc::Sender<String>>,
    /// Held by an operator's purge, and never by a worker.
    purge_lock: Mutex<()>,
    purges: PurgeTracker,
    pub purge_times: purge_times::PurgeTimes,
    index: Arc<PurgeIndex>,
    changes: Box<[AtomicU64]>,
    hasher: foldhash::fast::RandomState,
    /// Covers every live body: stored, in flight, or evicted and still being read.
    body_budget: MemoryBudget,
    spill: SpillDir,
    /// Larger bodies are sliced or not stored.
    pub max_body_size: usize,
    pub flights: SingleFlight<(Key, VaryKey), FlightResult>,
    part_flights: SingleFlight<(BodyId, Box<str>), Result<Content, Failure>>,
}

impl Storage {
    /// Five eighths of `cache.memory` hold responses. Three sixteenths more hold bodies that are in
    /// flight, queued for the disk or retained by slow readers. The rest is for receive buffers and
    /// the allocator's rounding.
    pub fn new(config: &Config) -> Arc<Self> {
        let sixteenth = config.cache.memory / 16;
        Arc::new(Self {
            memory: moka::sync::Cache::builder()
                .max_capacity(10 * sixteenth as u64)
                .weigher(|entry_key, entry| weight(entry_key, entry).try_into().unwrap_or(u32::MAX))
                // moka's default policy may refuse to admit a new response to a full cache.
                .eviction_policy(EvictionPolicy::lru())
                .build(),
            disk: ArcSwapOption::empty(),
            handed_over: false.into(),
            write_subscriber: ArcSwapOption::empty(),
            purge_lock: Mutex::default(),
            purges: PurgeTracker::default(),
            purge_times: purge_times::PurgeTimes::new(config.data_dir.join("purges.json")),
            index: Arc::default(),
            changes: (0..CHANGE_COUNTERS).map(|_| 0.into()).collect(),
            hasher: Default::default(),
            body_budget: MemoryBudget::new(13 * sixteenth),
            spill: SpillDir::new(config.data_dir.clone(), config.cache.disk),
            max_body_size: sixteenth.min(256 << 20),
            flights: SingleFlight::default(),
            part_flights: SingleFlight::default(),
        })
    }

    /// Opens the disk tier if the config needs it and it is not open yet.
    pub fn open_disk(&self, config: &Config) -> std::io::Result<()> {
        self.purge_times.load();
        let settings = &config.cache;
        let dir = (settings.dir.clone()).unwrap_or_else(|| config.data_dir.join("cache"));
        if self.disk().is_some() {
            return Ok(());
        }
        let is_wanted = settings.disk > 0 && config.uses_cache();
        // The file would miss, or has missed, removals, and would revive their objects.
        if !is_wanted || self.handed_over.load(Ordering::SeqCst) {
            menshen_disk_cache::discard(&dir)?;
        }
        if is_wanted {
            let disk = Disk::start(dir, settings.disk, settings.memory / 16)?;
            self.disk.store(Some(disk.into()));
        }
        self.handed_over.store(false, Ordering::SeqCst);
        Ok(())
    }

    /// Blocks until queued writes are on disk and the file is closed.
    pub fn close_disk(&self) {
        // So that a purge has either reached the disk or is refused.
        let purging = self.purge_lock.lock();
        self.purge_times.save();
        self.handed_over.store(true, Ordering::SeqCst);
        self.purges.record(b"");
        drop(purging);
        self.disk.swap(None).iter().for_each(|disk| disk.close());
    }

    /// The bytes of responses in memory, and their limit. It may block.
    pub fn memory_use(&self) -> (u64, u64) {
        self.memory.run_pending_tasks();
        (
            self.memory.weighted_size(),
            self.memory.policy().max_capacity().unwrap_or(0),
        )
    }

    fn disk(&self) -> Option<Arc<Disk>> {
        self.disk.load_full()
    }

    /// Call it before reading from the origin or the disk, to detect a purge that happens
    /// meanwhile.
    pub fn epoch(&self) -> PurgeEpoch {
        self.purges.epoch()
    }

    pub fn was_purged(&self, key: &Key, head: &Head, since: PurgeEpoch) -> bool {
        self.purges.was_purged(key, head, since)
    }

    pub fn hash(&self, key: &Key) -> u64 {
        self.hasher.hash_one(key)
    }

    fn changes(&self, hash: u64) -> &AtomicU64 {
        &self.changes[hash as usize % CHANGE_COUNTERS]
    }

    /// Call it before [`Self::get`].
    pub fn version(&self, key: &Key) -> KeyVersion {
        let hash = self.hash(key);
        KeyVersion {
            hash,
            changes: self.changes(hash).load(Ordering::SeqCst),
            epoch: self.epoch(),
        }
    }

    pub fn is_unchanged(&self, seen: KeyVersion) -> bool {
        self.changes(seen.hash).load(Ordering::SeqCst) == seen.changes
    }

    /// Whether the object has been neither replaced nor purged since `seen`. It writes no shared
    /// memory.
    pub fn is_current(&self, key: &Key, head: &Head, seen: KeyVersion) -> bool {
        self.is_unchanged(seen) && !self.was_purged(key, head, seen.epoch)
    }

    pub fn get(&self, key: &Key) -> Option<Arc<UrlSlot>> {
        match self.memory.get(&EntryKey::Url(key.clone()))? {
            Entry::Url(slot) => Some(slot),
            Entry::Part(_) => None,
        }
    }

    /// Loads the response to this request from disk, and inserts it in the memory tier.
    pub async fn load(
        &self,
        key: &Key,
        request: &Headers,
        rules: &CacheRules,
    ) -> Option<Arc<Object>> {
        let (disk, epoch) = (self.disk()?, self.epoch());
        let heads = disk.heads(key).await?;
        let (head, stored) = heads.into_iter().find_map(|stored| {
            Some((Head::decode(stored.record.clone())?, stored))
                .filter(|(head, _)| head.matches(request))
        })?;
        let content = match head.sliced_length {
            Some(length) => Content::Sliced { length },
            None => {
                Content::Complete(self.charge_to_budget(disk.part(head.id, disk::BODY).await?)?)
            }
        };
        let mut object = Object::new(head, content, rules)?;
        if let Some(moment) = stored.expired_at {
            object.lifetime = object.lifetime.expired_at(moment);
        }
        let object = Arc::new(object);
        self.insert_in_memory(key, &object, epoch, None, || ());
        (!self.was_purged(key, &object.head, epoch)).then_some(object)
    }

    /// Stores a complete or sliced object, unless it was purged while it was being fetched.
    pub fn put(
        &self,
        key: &Key,
        object: &Arc<Object>,
        epoch: PurgeEpoch,
        replaced: Option<BodyId>,
    ) {
        let write = || {
            self.disk()
                .iter()
                .for_each(|disk| disk.put_object(key, object, replaced))
        };
        self.insert_in_memory(key, object, epoch, replaced, write);
    }

    /// `None` while slow readers hold the whole budget.
    pub fn reserve(&self, size: usize) -> Option<Reservation> {
        let mut reservation = self.body_budget.reservation();
        if !reservation.grow(size) {
            // Evicted entries may still be waiting to be dropped.
            self.memory.run_pending_tasks();
            reservation.grow(size).then_some(())?;
        }
        Some(reservation)
    }

    fn charge_to_budget(&self, body: Bytes) -> Option<Bytes> {
        Some(self.reserve(body.len())?.attach_to(body))
    }

    pub fn fill(&self, fill: Fill, memory: Reservation, store: impl FnOnce(Bytes) + 'static) {
        fill.start(self.max_body_size, memory, self.spill.clone(), store);
    }

    fn insert_in_memory(
        &self,
        key: &Key,
        object: &Arc<Object>,
        epoch: PurgeEpoch,
        replaced: Option<BodyId>,
        on_insert: impl FnOnce(),
    ) {
        self.update_slot(key, |slot| {
            // Either a concurrent purge sees the index entry, or this sees the purge's epoch.
            let index_entry = self.index.insert(key, &object.head);
            std::sync::atomic::fence(Ordering::SeqCst);
            if !self.was_purged(key, &object.head, epoch) {
                slot.variants.retain(|old| {
                    old.head.vary_key != object.head.vary_key && Some(old.head.id) != replaced
                });
                slot.variants.truncate(MAX_VARIANTS - 1);
                slot.variants.insert(0, object.clone());
                slot.index_entries.retain(|(id, _)| *id != object.head.id);
                slot.index_entries
                    .push((object.head.id, index_entry.into()));
                slot.uncacheable_until = None;
                on_insert();
            }
        });
        self.evict_if_large(object.weight());
    }

    /// Makes later requests go straight to the origin, unmodified and without collapsing.
    pub fn mark_uncacheable(&self, key: &Key, now: SystemTime) {
        if !self
            .get(key)
            .is_some_and(|slot| slot.is_uncacheable(now + UNCACHEABLE_TTL / 2))
        {
            self.update_slot(key, |slot| {
                slot.uncacheable_until = Some(now + UNCACHEABLE_TTL)
            });
        }
    }

    /// Removes a response that is no longer valid at the origin.
    pub fn remove(&self, key: &Key, id: BodyId) {
        self.update_slot(key, |slot| {
            slot.variants.retain(|old| old.head.id != id);
            self.disk().iter().for_each(|disk| disk.remove_body(id));
        });
    }

    /// Updates to one key are serialized, so their disk jobs are queued in the same order.
    fn update_slot(&self, key: &Key, change: impl FnOnce(&mut UrlSlot)) {
        self.memory
            .entry(EntryKey::Url(key.clone()))
            .and_compute_with(|old| {
                let mut slot = match old.map(moka::Entry::into_value) {
                    Some(Entry::Url(slot)) => Arc::unwrap_or_clone(slot),
                    _ => UrlSlot::default(),
                };
                change(&mut slot);
                let UrlSlot {
                    variants,
                    index_entries,
                    ..
                } = &mut slot;
                index_entries.retain(|(id, _)| variants.iter().any(|it| it.head.id == *id));
                match slot.variants.is_empty() && slot.uncacheable_until.is_none() {
                    true => Op::Remove,
                    false => Op::Put(Entry::Url(Arc::new(slot))),
                }
            });
        self.changes(self.hash(key)).fetch_add(1, Ordering::SeqCst);
    }

    fn evict_if_large(&self, added: usize) {
        if added >= EVICT_NOW_WEIGHT {
            self.memory.run_pending_tasks();
        }
    }
}

fn weight(entry_key: &EntryKey, entry: &Entry) -> usize {
    /// moka's bookkeeping for one entry.
    const OVERHEAD: usize = 400;
    let name = match entry_key {
        EntryKey::Url(key) => key.bytes().len(),
        EntryKey::Part(_, name) => name.len(),
    };
    let held = match entry {
        Entry::Url(slot) => {
            let index_entries = slot.index_entries.iter().map(|(_, it)| it.weight());
            (slot
                .variants
                .iter()
                .map(|it| it.weight())
                .chain(index_entries))
            .sum()
        }
        Entry::Part(bytes) => bytes.len(),
    };
    OVERHEAD + name + held
}

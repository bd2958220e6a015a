//! The response store that all workers share: a memory tier, with a disk tier behind it.

mod disk;
mod index;
mod parts;
mod purge;
mod purge_epoch;

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use menshen_exchange::Failure;
use menshen_runtime::memory_budget::{Allowance, Share};
use moka::ops::compute::Op;
use moka::policy::EvictionPolicy;
use proxy_config::{CacheRules, Config};
use tokio::sync::mpsc;

use self::disk::Disk;
use self::index::{Index, Listing};
pub use self::parts::{Part, StoredBody};
pub use self::purge::{Purge, PurgeOrder, Target};
use self::purge_epoch::Fence;
pub use self::purge_epoch::Stamp;
use super::fill::Fill;
use super::key::Key;
use super::object::{BodyId, Content, Head, Object};
use super::policy::Selector;
use super::singleflight::Flights;
use super::spill::SpillRoom;

/// The most `Vary` variants stored for one key.
const MAX_VARIANTS: usize = 32;
/// How long a key stays marked after an uncacheable response.
const UNCACHEABLE_FOR: Duration = Duration::from_secs(60);
/// moka evicts in batches. Inserting an entry this heavy forces an immediate eviction pass.
const HEAVY: usize = 64 << 10;

/// Keys share change counters by hash. A collision only costs a lookup.
const CHANGE_COUNTS: usize = 4096;

/// A snapshot that later shows whether a key's responses have changed.
#[derive(Clone, Copy)]
pub struct Edition {
    pub hash: u64,
    changes: u64,
    stamp: Stamp,
}

/// What the leader of a flight publishes to its followers.
pub enum Landing {
    /// With the purge epoch at the start of the fetch, and the time when the head arrived.
    Object(Arc<Object>, Stamp, SystemTime),
    NotForSharing,
    ServerError(StatusCode),
    Failed(Failure),
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Address {
    Url(Key),
    Part(BodyId, Box<str>),
}

#[derive(Clone)]
enum Entry {
    Url(Arc<Slot>),
    Part(Bytes),
}

#[derive(Clone, Default)]
pub struct Slot {
    /// The newest first.
    pub variants: Vec<Arc<Object>>,
    listings: Vec<(BodyId, Arc<Listing>)>,
    uncacheable_until: Option<SystemTime>,
}

impl Slot {
    pub fn is_uncacheable(&self, now: SystemTime) -> bool {
        self.uncacheable_until.is_some_and(|until| now < until)
    }
}

pub struct Storage {
    memory: moka::sync::Cache<Address, Entry>,
    /// Empty while no route caches, and after the disk is handed over to another process.
    disk: ArcSwapOption<Disk>,
    /// Another process owns the disk tier, so a purge from this one would not reach it.
    handed_over: AtomicBool,
    /// Sends the URLs of unsafe requests to the process that has taken over.
    late_writes: ArcSwapOption<mpsc::Sender<String>>,
    /// Held by an operator's purge, and never by a worker.
    purging: Mutex<()>,
    fence: Fence,
    index: Arc<Index>,
    changes: Box<[AtomicU64]>,
    hasher: foldhash::fast::RandomState,
    /// Covers every live body: stored, in flight, or evicted and still being read.
    bodies: Allowance,
    spill: SpillRoom,
    /// Larger bodies are sliced or not stored.
    pub largest: usize,
    pub flights: Flights<(Key, Selector), Landing>,
    part_flights: Flights<(BodyId, Box<str>), Result<Content, Failure>>,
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
                .weigher(|address, entry| weight(address, entry).try_into().unwrap_or(u32::MAX))
                // moka's default policy may refuse to admit a new response to a full cache.
                .eviction_policy(EvictionPolicy::lru())
                .build(),
            disk: ArcSwapOption::empty(),
            handed_over: false.into(),
            late_writes: ArcSwapOption::empty(),
            purging: Mutex::default(),
            fence: Fence::default(),
            index: Arc::default(),
            changes: (0..CHANGE_COUNTS).map(|_| 0.into()).collect(),
            hasher: Default::default(),
            bodies: Allowance::new(13 * sixteenth),
            spill: SpillRoom::new(config.data_dir.clone(), config.cache.disk),
            largest: sixteenth.min(256 << 20),
            flights: Flights::default(),
            part_flights: Flights::default(),
        })
    }

    /// Opens the disk tier if the config needs it and it is not open yet.
    pub fn take_disk(&self, config: &Config) -> std::io::Result<()> {
        let settings = &config.cache;
        let dir = (settings.dir.clone()).unwrap_or_else(|| config.data_dir.join("cache"));
        if self.disk().is_some() {
            return Ok(());
        }
        let is_wanted = settings.disk > 0 && config.caches();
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
    pub fn release_disk(&self) {
        // So that a purge has either reached the disk or is refused.
        let purging = self.purging.lock();
        self.handed_over.store(true, Ordering::SeqCst);
        self.fence.raise(b"");
        drop(purging);
        self.disk.swap(None).iter().for_each(|disk| disk.close());
    }

    fn disk(&self) -> Option<Arc<Disk>> {
        self.disk.load_full()
    }

    /// Call it before reading from the origin or the disk, to detect a purge that happens
    /// meanwhile.
    pub fn stamp(&self) -> Stamp {
        self.fence.stamp()
    }

    pub fn was_purged(&self, key: &Key, head: &Head, since: Stamp) -> bool {
        self.fence.was_raised(key, head, since)
    }

    pub fn hash(&self, key: &Key) -> u64 {
        self.hasher.hash_one(key)
    }

    fn changes(&self, hash: u64) -> &AtomicU64 {
        &self.changes[hash as usize % CHANGE_COUNTS]
    }

    /// Call it before [`Self::get`].
    pub fn edition(&self, key: &Key) -> Edition {
        let hash = self.hash(key);
        Edition {
            hash,
            changes: self.changes(hash).load(Ordering::SeqCst),
            stamp: self.stamp(),
        }
    }

    pub fn is_unchanged(&self, then: Edition) -> bool {
        self.changes(then.hash).load(Ordering::SeqCst) == then.changes
    }

    /// Whether the object has been neither replaced nor purged since `seen`. It writes no shared
    /// memory.
    pub fn still_has(&self, key: &Key, head: &Head, then: Edition) -> bool {
        self.is_unchanged(then) && !self.was_purged(key, head, then.stamp)
    }

    pub fn get(&self, key: &Key) -> Option<Arc<Slot>> {
        match self.memory.get(&Address::Url(key.clone()))? {
            Entry::Url(slot) => Some(slot),
            Entry::Part(_) => None,
        }
    }

    /// Loads the response to this request from disk, and inserts it in the memory tier.
    pub async fn load(
        &self,
        key: &Key,
        request: &HeaderMap,
        rules: &CacheRules,
    ) -> Option<Arc<Object>> {
        let (disk, stamp) = (self.disk()?, self.stamp());
        let heads = disk.heads(key).await?;
        let (head, kept) = heads.into_iter().find_map(|kept| {
            Some((Head::decode(kept.record.clone())?, kept))
                .filter(|(head, _)| head.matches(request))
        })?;
        let content = match head.sliced_length {
            Some(length) => Content::Sliced { length },
            None => Content::Whole(self.counted(disk.part(head.id, disk::BODY).await?)?),
        };
        let mut object = Object::from_record(kept.record, content, rules)?;
        if let Some(moment) = kept.expired_at {
            object.lifetime = object.lifetime.expired_at(moment);
        }
        let object = Arc::new(object);
        self.admit(key, &object, stamp, None, || ());
        (!self.was_purged(key, &object.head, stamp)).then_some(object)
    }

    /// Stores a complete or sliced object, unless it was purged while it was being fetched.
    pub fn put(&self, key: &Key, object: &Arc<Object>, stamp: Stamp, replaced: Option<BodyId>) {
        let write = || {
            self.disk()
                .iter()
                .for_each(|disk| disk.put_object(key, object, replaced))
        };
        self.admit(key, object, stamp, replaced, write);
    }

    /// `None` while slow readers hold the whole budget.
    pub fn reserve(&self, size: usize) -> Option<Share> {
        let mut share = self.bodies.share();
        if !share.grow(size) {
            // Evicted entries may still be waiting to be dropped.
            self.memory.run_pending_tasks();
            share.grow(size).then_some(())?;
        }
        Some(share)
    }

    fn counted(&self, body: Bytes) -> Option<Bytes> {
        Some(self.reserve(body.len())?.counting(body))
    }

    pub fn fill(&self, fill: Fill, memory: Share, keep: impl FnOnce(Bytes) + 'static) {
        fill.start(self.largest, memory, self.spill.clone(), keep);
    }

    fn admit(
        &self,
        key: &Key,
        object: &Arc<Object>,
        stamp: Stamp,
        replaced: Option<BodyId>,
        also: impl FnOnce(),
    ) {
        self.change(key, |slot| {
            // Either a concurrent purge sees the index entry, or this sees the purge's epoch.
            let listing = self.index.list(key, &object.head);
            std::sync::atomic::fence(Ordering::SeqCst);
            if !self.was_purged(key, &object.head, stamp) {
                slot.variants.retain(|old| {
                    old.head.selector != object.head.selector && Some(old.head.id) != replaced
                });
                slot.variants.truncate(MAX_VARIANTS - 1);
                slot.variants.insert(0, object.clone());
                slot.listings.retain(|(id, _)| *id != object.head.id);
                slot.listings.push((object.head.id, listing.into()));
                slot.uncacheable_until = None;
                also();
            }
        });
        self.settle(object.weight());
    }

    /// Makes later requests go straight to the origin, unmodified and without collapsing.
    pub fn mark_uncacheable(&self, key: &Key, now: SystemTime) {
        if !self
            .get(key)
            .is_some_and(|slot| slot.is_uncacheable(now + UNCACHEABLE_FOR / 2))
        {
            self.change(key, |slot| {
                slot.uncacheable_until = Some(now + UNCACHEABLE_FOR)
            });
        }
    }

    /// Removes a response that is no longer valid at the origin.
    pub fn remove(&self, key: &Key, id: BodyId) {
        self.change(key, |slot| {
            slot.variants.retain(|old| old.head.id != id);
            self.disk().iter().for_each(|disk| disk.forget_body(id));
        });
    }

    /// Updates to one key are serialized, so their disk jobs are queued in the same order.
    fn change(&self, key: &Key, change: impl FnOnce(&mut Slot)) {
        self.memory
            .entry(Address::Url(key.clone()))
            .and_compute_with(|old| {
                let mut slot = match old.map(moka::Entry::into_value) {
                    Some(Entry::Url(slot)) => Arc::unwrap_or_clone(slot),
                    _ => Slot::default(),
                };
                change(&mut slot);
                let Slot {
                    variants, listings, ..
                } = &mut slot;
                listings.retain(|(id, _)| variants.iter().any(|it| it.head.id == *id));
                match slot.variants.is_empty() && slot.uncacheable_until.is_none() {
                    true => Op::Remove,
                    false => Op::Put(Entry::Url(Arc::new(slot))),
                }
            });
        self.changes(self.hash(key)).fetch_add(1, Ordering::SeqCst);
    }

    fn settle(&self, added: usize) {
        if added >= HEAVY {
            self.memory.run_pending_tasks();
        }
    }
}

fn weight(address: &Address, entry: &Entry) -> usize {
    /// moka's bookkeeping for one entry.
    const OVERHEAD: usize = 400;
    let name = match address {
        Address::Url(key) => key.bytes().len(),
        Address::Part(_, name) => name.len(),
    };
    let held = match entry {
        Entry::Url(slot) => {
            let listings = slot.listings.iter().map(|(_, it)| it.weight());
            (slot.variants.iter().map(|it| it.weight()).chain(listings)).sum()
        }
        Entry::Part(bytes) => bytes.len(),
    };
    OVERHEAD + name + held
}

//! A worker's prepared responses for its hottest small objects, each valid until its `Age` changes.
//! A hit builds no head and writes to no shared memory. Hot uncacheable keys are also remembered
//! here, for a second.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use menshen_exchange::{CacheOutcome, Caller, Headers, Renditions, Response};

use super::key::Key;
use super::object::{Content, Object};
use super::policy::Freshness;
use super::request::CacheRequest;
use super::storage::{KeyVersion, Storage};

const SLOTS: usize = 256;
/// Head and body together. A worker thus holds about 4 MiB, and pins as much of the shared cache.
const MAX_ENTRY_SIZE: usize = 16 << 10;

const UNCACHEABLE_TTL: Duration = Duration::from_secs(1);

pub struct WorkerCache {
    pub(crate) storage: Arc<Storage>,
    slots: RefCell<Vec<HotSlot>>,
}

#[derive(Default)]
struct HotSlot {
    /// The hash of the last key that hit this slot. A response is prepared on its second hit in a
    /// row.
    last_hash: u64,
    prepared: Option<Box<PreparedResponse>>,
    /// With the time at which it was seen to be uncacheable.
    uncacheable: Option<(Key, KeyVersion, SystemTime)>,
}

struct PreparedResponse {
    key: Key,
    version: KeyVersion,
    object: Arc<Object>,
    header_times: (u64, i64),
    headers: Headers,
    body: Bytes,
    stored: Option<Arc<dyn Renditions>>,
}

fn age_and_ttl(object: &Object, now: SystemTime) -> (u64, i64) {
    (object.lifetime.age(now).as_secs(), object.lifetime.ttl(now))
}

impl WorkerCache {
    pub fn new(storage: &Arc<Storage>) -> Rc<Self> {
        Rc::new(Self {
            storage: storage.clone(),
            slots: RefCell::new((0..SLOTS).map(|_| HotSlot::default()).collect()),
        })
    }

    pub(super) fn get(&self, request: &CacheRequest, caller: &Caller) -> Option<Response> {
        let slots = self.slots.borrow();
        let prepared = slots[self.storage.hash(&request.key) as usize % SLOTS]
            .prepared
            .as_ref()?;
        let object = &prepared.object;
        let is_usable = prepared.key == request.key
            && prepared.header_times == age_and_ttl(object, request.arrived_at)
            && object.lifetime.at(request.arrived_at, &request.directives) == Freshness::Fresh
            && request.is_unconditional_get()
            && request.can_use(object)
            && self
                .storage
                .is_current(&request.key, &object.head, prepared.version);
        if !is_usable {
            return None;
        }
        caller.context.cache.set(Some(CacheOutcome::Hit));
        let mut response = Response::new(prepared.body.clone().into());
        (*response.status_mut(), *response.headers_mut()) =
            (object.head.status, prepared.headers.clone());
        response.head.renditions = prepared.stored.clone();
        Some(response)
    }

    pub(super) fn is_uncacheable(&self, request: &CacheRequest) -> bool {
        let slot = &self.slots.borrow()[self.storage.hash(&request.key) as usize % SLOTS];
        slot.uncacheable
            .as_ref()
            .is_some_and(|(key, version, since)| {
                let is_new = request
                    .arrived_at
                    .duration_since(*since)
                    .is_ok_and(|age| age < UNCACHEABLE_TTL);
                is_new && *key == request.key && self.storage.is_unchanged(*version)
            })
    }

    /// The mark applies only to later requests, so that this one still renews the shared cache's
    /// mark.
    pub(super) fn mark_uncacheable(&self, request: &CacheRequest, version: KeyVersion) {
        let since = request.arrived_at + Duration::from_nanos(1);
        self.slots.borrow_mut()[version.hash as usize % SLOTS].uncacheable =
            Some((request.key.clone(), version, since));
    }

    /// `response` is a hit on this object, which was looked up at `now`.
    pub(super) fn insert_if_hot(
        &self,
        request: &CacheRequest,
        (object, version): (&Arc<Object>, KeyVersion),
        now: SystemTime,
        response: &Response,
    ) {
        let Content::Complete(body) = &object.content else {
            return;
        };
        let slot = &mut self.slots.borrow_mut()[version.hash as usize % SLOTS];
        let (is_hot, header_times) = (
            std::mem::replace(&mut slot.last_hash, version.hash) == version.hash,
            age_and_ttl(object, now),
        );
        // Variants of one key would otherwise evict each other on every request.
        let is_occupied = |prepared: &PreparedResponse| {
            prepared.header_times == age_and_ttl(&prepared.object, now)
                && self
                    .storage
                    .is_current(&prepared.key, &prepared.object.head, prepared.version)
        };
        if is_hot
            && header_times.1 >= 0
            && body.len() + object.head.headers.http1_length() + request.key.bytes().len()
                <= MAX_ENTRY_SIZE
            && request.is_unconditional_get()
            && !slot.prepared.as_deref().is_some_and(is_occupied)
        {
            slot.prepared = Some(Box::new(PreparedResponse {
                key: request.key.clone(),
                version,
                object: object.clone(),
                header_times,
                headers: response.headers().compact(),
                body: Bytes::copy_from_slice(body),
                stored: response.head.renditions.clone(),
            }));
        }
    }
}

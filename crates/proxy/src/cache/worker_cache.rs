//! A worker's prepared responses for its hottest small objects, each valid until its `Age` changes.
//! A hit builds no head and writes to no shared memory. Hot uncacheable keys are also remembered
//! here, for a second.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use menshen_exchange::{CacheOutcome, Caller, Response, Stored};

use super::key::Key;
use super::object::{Content, Object};
use super::policy::Freshness;
use super::request::Ask;
use super::storage::{Edition, Storage};

const PLACES: usize = 256;
/// Head and body together. A worker thus holds about 4 MiB, and pins as much of the shared cache.
const LARGEST: usize = 16 << 10;
/// Spare capacity for the headers that later stages add.
const ADDED_FIELDS: usize = 3;

const PASSES_FOR: Duration = Duration::from_secs(1);

pub struct Recent {
    pub(super) storage: Arc<Storage>,
    places: RefCell<Vec<Place>>,
}

#[derive(Default)]
struct Place {
    /// The hash of the last key that hit this slot. A response is prepared on its second hit in a
    /// row.
    last: u64,
    ready: Option<Box<Ready>>,
    /// With the time at which it was seen to be uncacheable.
    passing: Option<(Key, Edition, SystemTime)>,
}

struct Ready {
    key: Key,
    edition: Edition,
    object: Arc<Object>,
    said: (u64, i64),
    headers: HeaderMap,
    body: Bytes,
    stored: Option<Stored>,
}

fn times(object: &Object, now: SystemTime) -> (u64, i64) {
    (object.lifetime.age(now).as_secs(), object.lifetime.ttl(now))
}

impl Recent {
    pub fn new(storage: &Arc<Storage>) -> Rc<Self> {
        Rc::new(Self {
            storage: storage.clone(),
            places: RefCell::new((0..PLACES).map(|_| Place::default()).collect()),
        })
    }

    pub(super) fn answer(&self, ask: &Ask, caller: &Caller) -> Option<Response> {
        let places = self.places.borrow();
        let ready = places[self.storage.hash(&ask.key) as usize % PLACES]
            .ready
            .as_ref()?;
        let object = &ready.object;
        let fits = ready.key == ask.key
            && ready.said == times(object, ask.arrived)
            && object.lifetime.at(ask.arrived, &ask.wish) == Freshness::Fresh
            && ask.is_plain()
            && ask.may_have(object)
            && self
                .storage
                .still_has(&ask.key, &object.head, ready.edition);
        if !fits {
            return None;
        }
        caller.trail.cache.set(Some(CacheOutcome::Hit));
        let mut response = Response::new(ready.body.clone().into());
        (*response.status_mut(), *response.headers_mut()) =
            (object.head.status, ready.headers.clone());
        if let Some(stored) = &ready.stored {
            response.extensions_mut().insert(stored.clone());
        }
        Some(response)
    }

    pub(super) fn passes(&self, ask: &Ask) -> bool {
        let place = &self.places.borrow()[self.storage.hash(&ask.key) as usize % PLACES];
        place.passing.as_ref().is_some_and(|(key, edition, since)| {
            let is_new = ask
                .arrived
                .duration_since(*since)
                .is_ok_and(|age| age < PASSES_FOR);
            is_new && *key == ask.key && self.storage.is_unchanged(*edition)
        })
    }

    /// The mark applies only to later requests, so that this one still renews the shared cache's
    /// mark.
    pub(super) fn note_passing(&self, ask: &Ask, edition: Edition) {
        let since = ask.arrived + Duration::from_nanos(1);
        self.places.borrow_mut()[edition.hash as usize % PLACES].passing =
            Some((ask.key.clone(), edition, since));
    }

    /// `response` is a hit on this object, which was looked up at `now`.
    pub(super) fn offer(
        &self,
        ask: &Ask,
        (object, edition): (&Arc<Object>, Edition),
        now: SystemTime,
        response: &Response,
    ) {
        let Content::Whole(body) = &object.content else {
            return;
        };
        let place = &mut self.places.borrow_mut()[edition.hash as usize % PLACES];
        let (is_hot, said) = (
            std::mem::replace(&mut place.last, edition.hash) == edition.hash,
            times(object, now),
        );
        // Variants of one key would otherwise evict each other on every request.
        let is_taken = |ready: &Ready| {
            ready.said == times(&ready.object, now)
                && self
                    .storage
                    .still_has(&ready.key, &ready.object.head, ready.edition)
        };
        if is_hot
            && said.1 >= 0
            && body.len() + object.record.len() + ask.key.bytes().len() <= LARGEST
            && ask.is_plain()
            && !place.ready.as_deref().is_some_and(is_taken)
        {
            place.ready = Some(Box::new(Ready {
                key: ask.key.clone(),
                edition,
                object: object.clone(),
                said,
                headers: own_copy(response.headers()),
                body: Bytes::copy_from_slice(body),
                stored: response.extensions().get().cloned(),
            }));
        }
    }
}

/// A clone would share the object's reference count with every other worker.
fn own_copy(headers: &HeaderMap) -> HeaderMap {
    let mut copy = HeaderMap::with_capacity(headers.len() + ADDED_FIELDS);
    for (name, value) in headers {
        copy.append(
            HeaderName::from_bytes(name.as_ref()).unwrap_or_else(|_| name.clone()),
            HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone()),
        );
    }
    copy
}

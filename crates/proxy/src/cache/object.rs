//! A stored response, and the binary record that its head is serialized to.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderName, StatusCode};
use menshen_exchange::headers::names::{CACHE_TAG, SURROGATE_KEY};
use menshen_exchange::headers::{Name, Value, list_items};
use menshen_exchange::{Body, Failure, Headers};
use proxy_config::CacheRules;

use super::fill::InFlight;
use super::policy::{Lifetime, VaryKey};

/// The delay after a failed refresh. It doubles with each further failure.
const INITIAL_BACKOFF: Duration = Duration::from_secs(1);
const MAX_DOUBLINGS: u64 = 6;

/// Identifies a body, with its slices and renditions. Revalidation keeps the id; a new body gets a
/// new one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct BodyId(pub [u8; 16]);

impl BodyId {
    pub fn new() -> Self {
        Self(fastrand::u128(..).to_be_bytes())
    }
}

#[derive(Clone)]
pub enum Content {
    Complete(Bytes),
    InFlight(InFlight),
    /// Too large to store whole. Its slices are fetched and stored separately.
    Sliced {
        length: u64,
    },
}

impl Content {
    pub fn length(&self) -> Option<u64> {
        match self {
            Self::Complete(bytes) => Some(bytes.len() as u64),
            Self::InFlight(in_flight) => in_flight.length,
            Self::Sliced { length } => Some(*length),
        }
    }

    /// `range` must lie within the length. A sliced body is read through its slices, not here.
    pub fn read(&self, range: Option<Range<u64>>) -> Body {
        match (self, range) {
            (Self::Complete(bytes), None) => bytes.clone().into(),
            (Self::Complete(bytes), Some(range)) if range.end <= bytes.len() as u64 => {
                bytes.slice(range.start as usize..range.end as usize).into()
            }
            (Self::InFlight(in_flight), range) => in_flight.read(range),
            _ => Body::failed(Failure::OriginAborted),
        }
    }
}

pub struct Head {
    pub id: BodyId,
    pub status: StatusCode,
    pub headers: Headers,
    pub vary_key: VaryKey,
    pub generated_at: SystemTime,
    pub sliced_length: Option<u64>,
}

/// A copy is stored too, so it has no spare capacity.
impl Clone for Head {
    fn clone(&self) -> Self {
        Self {
            headers: self.headers.compact(),
            vary_key: self.vary_key.clone(),
            ..*self
        }
    }
}

impl Head {
    pub fn encode(&self) -> Bytes {
        let mut record = self.id.0.to_vec();
        record.put_u16(self.status.as_u16());
        record.put_u64(millis(self.generated_at));
        record.put_u64(self.sliced_length.unwrap_or(0));
        record.extend(self.encode_vary_key());
        for (name, value) in self.headers.iter() {
            put_bytes(&mut record, name.as_bytes());
            put_bytes(&mut record, value.as_bytes());
        }
        record.into()
    }

    pub fn encode_vary_key(&self) -> Vec<u8> {
        let mut record = Vec::new();
        record.put_u32(self.vary_key.0.len() as u32);
        for (name, value) in &self.vary_key.0 {
            put_bytes(&mut record, name.as_ref());
            record.put_u8(value.is_some().into());
            put_bytes(&mut record, value.as_deref().unwrap_or_default());
        }
        record
    }

    pub fn decode(mut record: Bytes) -> Option<Self> {
        let record = &mut record;
        let id = BodyId(record.try_get_u128().ok()?.to_be_bytes());
        let status = StatusCode::from_u16(record.try_get_u16().ok()?).ok()?;
        let generated_at =
            UNIX_EPOCH.checked_add(Duration::from_millis(record.try_get_u64().ok()?))?;
        let sliced_length = Some(record.try_get_u64().ok()?).filter(|length| *length > 0);
        let (mut vary_key, mut headers) = (VaryKey::default(), Headers::new());
        for _ in 0..record.try_get_u32().ok()? {
            let (name, present, value) = (
                take_bytes(record)?,
                record.try_get_u8().ok()?,
                take_bytes(record)?,
            );
            vary_key.0.push((
                HeaderName::from_bytes(&name).ok()?,
                (present == 1).then(|| value.to_vec()),
            ));
        }
        while !record.is_empty() {
            let (name, value) = (take_bytes(record)?, take_bytes(record)?);
            headers.append(Name::new(&name)?, Value::new(&value)?);
        }
        Some(Self {
            id,
            status,
            headers,
            vary_key,
            generated_at,
            sliced_length,
        })
    }

    pub fn matches(&self, request: &Headers) -> bool {
        self.vary_key.matches(&self.headers, request)
    }

    /// The origin's `Cache-Tag` and `Surrogate-Key` values, for purging.
    pub fn tags(&self) -> impl Iterator<Item = &[u8]> {
        tags(&self.headers)
    }
}

pub fn tags(response: &Headers) -> impl Iterator<Item = &[u8]> {
    let spaced =
        list_items(response, SURROGATE_KEY).flat_map(|keys| keys.split(u8::is_ascii_whitespace));
    list_items(response, CACHE_TAG)
        .chain(spaced)
        .filter(|tag| !tag.is_empty())
}

pub fn millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_millis() as u64)
}

fn put_bytes(record: &mut Vec<u8>, bytes: &[u8]) {
    record.put_u32(bytes.len() as u32);
    record.put_slice(bytes);
}

fn take_bytes(record: &mut Bytes) -> Option<Bytes> {
    let length = record.try_get_u32().ok()? as usize;
    (length <= record.len()).then(|| record.split_to(length))
}

#[derive(Clone)]
pub struct Object {
    pub head: Head,

    pub lifetime: Lifetime,
    pub content: Content,
    pub backoff: Backoff,
}

impl Object {
    /// `None` if it may not be stored.
    pub fn new(mut head: Head, content: Content, rules: &CacheRules) -> Option<Self> {
        let lifetime =
            Lifetime::from_response(head.status, &head.headers, head.generated_at, rules)?;
        head.headers = head.headers.compact();
        Some(Self {
            head,
            lifetime,
            content,
            backoff: Backoff::default(),
        })
    }

    /// Its approximate memory use, including bookkeeping.
    pub fn weight(&self) -> usize {
        let body = match &self.content {
            Content::Complete(bytes) => bytes.len(),
            _ => 0,
        };
        let varies = self
            .head
            .vary_key
            .0
            .iter()
            .map(|(_, value)| 96 + value.as_ref().map_or(0, Vec::len));
        body + self.head.headers.capacity_bytes() + varies.sum::<usize>() + size_of::<Self>() + 128
    }
}

/// Delays background refreshes while the origin is failing them.
#[derive(Default)]
pub struct Backoff {
    failures: AtomicU64,
    until: AtomicU64,
}

/// A copy of an object has had no failures.
impl Clone for Backoff {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Backoff {
    pub fn has_elapsed(&self, now: SystemTime) -> bool {
        self.until.load(Ordering::Relaxed) <= millis(now)
    }

    pub fn record_failure(&self, now: SystemTime) {
        let doublings = self
            .failures
            .fetch_add(1, Ordering::Relaxed)
            .min(MAX_DOUBLINGS);
        self.until.store(
            millis(now + INITIAL_BACKOFF * (1 << doublings)),
            Ordering::Relaxed,
        );
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_wait_after_a_failed_refresh_doubles_up_to_about_a_minute() {
        let (backoff, now) = (Backoff::default(), UNIX_EPOCH);
        assert!(backoff.has_elapsed(now));
        for wait in [1, 2, 4, 8, 16, 32, 64, 64].map(Duration::from_secs) {
            backoff.record_failure(now);
            assert!(
                !backoff.has_elapsed(now + wait - Duration::from_millis(1))
                    && backoff.has_elapsed(now + wait)
            );
        }
    }

    proptest! {
            #![proptest_config(menshen_testing::seeded())]

            #[test]
            fn a_head_survives_its_record_and_a_damaged_record_never_panics(
                fields in prop::collection::vec(("[a-c]{1,2}", "[!-~]{0,9}"), 0..6),
                selected in prop::option::of(prop::collection::vec(any::<u8>(), 0..4)),
                damage in any::<(prop::sample::Index, u8)>(),
            ) {
                let head = Head {
                    id: BodyId([7; 16]),
                    status: StatusCode::GONE,
                    headers: fields.iter().map(|(name, value)| (Name::from_static(name), value)).collect(),
                    vary_key: VaryKey(vec![(http::header::COOKIE, selected)]),
                    generated_at: UNIX_EPOCH + Duration::from_millis(1234),
                    sliced_length: Some(5),
                };
                let read = Head::decode(head.encode()).unwrap();
                prop_assert_eq!((&read.headers, &read.vary_key, read.generated_at), (&head.headers, &head.vary_key, head.generated_at));
                prop_assert_eq!(read.encode(), head.encode());
    prop_assert!(head.clone().headers.capacity_bytes() < 300);

                let mut damaged = head.encode().to_vec();
                *damage.0.get_mut(&mut damaged) = damage.1;
                Head::decode(damaged.into());
            }
        }
}

//! A stored response, and the binary record that its head is serialized to.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use menshen_exchange::headers::items;
use menshen_exchange::{Body, Failure};
use proxy_config::CacheRules;

use super::fill::Arriving;
use super::policy::{Lifetime, Selector};

/// The delay after a failed refresh. It doubles with each further failure.
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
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
    Whole(Bytes),
    Arriving(Arriving),
    /// Too large to store whole. Its slices are fetched and stored separately.
    Sliced {
        length: u64,
    },
}

impl Content {
    pub fn length(&self) -> Option<u64> {
        match self {
            Self::Whole(bytes) => Some(bytes.len() as u64),
            Self::Arriving(arriving) => arriving.length,
            Self::Sliced { length } => Some(*length),
        }
    }

    /// `range` must lie within the length. A sliced body is read through its slices, not here.
    pub fn read(&self, range: Option<Range<u64>>) -> Body {
        match (self, range) {
            (Self::Whole(bytes), None) => bytes.clone().into(),
            (Self::Whole(bytes), Some(range)) if range.end <= bytes.len() as u64 => {
                bytes.slice(range.start as usize..range.end as usize).into()
            }
            (Self::Arriving(arriving), range) => arriving.read(range),
            _ => Body::failed(Failure::OriginAborted),
        }
    }
}

#[derive(Clone)]
pub struct Head {
    pub id: BodyId,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub selector: Selector,
    pub born: SystemTime,
    pub sliced_length: Option<u64>,
}

impl Head {
    pub fn encode(&self) -> Bytes {
        let mut record = self.id.0.to_vec();
        record.put_u16(self.status.as_u16());
        record.put_u64(millis(self.born));
        record.put_u64(self.sliced_length.unwrap_or(0));
        record.extend(self.encode_selector());
        for (name, value) in &self.headers {
            put(&mut record, name.as_ref());
            put(&mut record, value.as_bytes());
        }
        Bytes::copy_from_slice(&record)
    }

    pub fn encode_selector(&self) -> Vec<u8> {
        let mut record = Vec::new();
        record.put_u32(self.selector.0.len() as u32);
        for (name, value) in &self.selector.0 {
            put(&mut record, name.as_ref());
            record.put_u8(value.is_some().into());
            put(&mut record, value.as_deref().unwrap_or_default());
        }
        record
    }

    /// The values share the record's allocation.
    pub fn decode(mut record: Bytes) -> Option<Self> {
        let record = &mut record;
        let id = BodyId(record.try_get_u128().ok()?.to_be_bytes());
        let status = StatusCode::from_u16(record.try_get_u16().ok()?).ok()?;
        let born = UNIX_EPOCH.checked_add(Duration::from_millis(record.try_get_u64().ok()?))?;
        let sliced_length = Some(record.try_get_u64().ok()?).filter(|length| *length > 0);
        let (mut selector, mut headers) = (Selector::default(), HeaderMap::new());
        for _ in 0..record.try_get_u32().ok()? {
            let (name, present, value) = (take(record)?, record.try_get_u8().ok()?, take(record)?);
            selector.0.push((
                HeaderName::from_bytes(&name).ok()?,
                (present == 1).then(|| value.to_vec()),
            ));
        }
        while !record.is_empty() {
            let name = HeaderName::from_bytes(&take(record)?).ok()?;
            headers
                .try_append(name, HeaderValue::from_maybe_shared(take(record)?).ok()?)
                .ok()?;
        }
        Some(Self {
            id,
            status,
            headers,
            selector,
            born,
            sliced_length,
        })
    }

    pub fn matches(&self, request: &HeaderMap) -> bool {
        self.selector.matches(&self.headers, request)
    }

    /// The origin's `Cache-Tag` and `Surrogate-Key` values, for purging.
    pub fn tags(&self) -> impl Iterator<Item = &[u8]> {
        let labelled = |name| items(&self.headers, HeaderName::from_static(name));
        let spaced = labelled("surrogate-key").flat_map(|keys| keys.split(u8::is_ascii_whitespace));
        labelled("cache-tag")
            .chain(spaced)
            .filter(|tag| !tag.is_empty())
    }
}

pub fn millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_millis() as u64)
}

fn put(record: &mut Vec<u8>, bytes: &[u8]) {
    record.put_u32(bytes.len() as u32);
    record.put_slice(bytes);
}

fn take(record: &mut Bytes) -> Option<Bytes> {
    let length = record.try_get_u32().ok()? as usize;
    (length <= record.len()).then(|| record.split_to(length))
}

#[derive(Clone)]
pub struct Object {
    pub head: Head,
    pub record: Bytes,
    pub lifetime: Lifetime,
    pub content: Content,
    pub backoff: Arc<Backoff>,
}

impl Object {
    /// `None` if it may not be stored. Decoding from the record detaches the head from the origin
    /// connection's buffer, which each header value would otherwise keep alive.
    pub fn from_record(record: Bytes, content: Content, rules: &CacheRules) -> Option<Self> {
        let head = Head::decode(record.clone())?;
        let lifetime = Lifetime::of(head.status, &head.headers, head.born, rules)?;
        Some(Self {
            head,
            record,
            lifetime,
            content,
            backoff: Arc::default(),
        })
    }

    /// Its approximate memory use, including bookkeeping.
    pub fn weight(&self) -> usize {
        let body = match &self.content {
            Content::Whole(bytes) => bytes.len(),
            _ => 0,
        };
        body + 2 * self.record.len() + 128 * self.head.headers.capacity() + size_of::<Self>() + 128
    }
}

/// Delays background refreshes while the origin is failing them.
#[derive(Default)]
pub struct Backoff {
    failures: AtomicU64,
    until: AtomicU64,
}

impl Backoff {
    pub fn is_over(&self, now: SystemTime) -> bool {
        self.until.load(Ordering::Relaxed) <= millis(now)
    }

    pub fn failed(&self, now: SystemTime) {
        let doublings = self
            .failures
            .fetch_add(1, Ordering::Relaxed)
            .min(MAX_DOUBLINGS);
        self.until.store(
            millis(now + FIRST_BACKOFF * (1 << doublings)),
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
        assert!(backoff.is_over(now));
        for wait in [1, 2, 4, 8, 16, 32, 64, 64].map(Duration::from_secs) {
            backoff.failed(now);
            assert!(
                !backoff.is_over(now + wait - Duration::from_millis(1))
                    && backoff.is_over(now + wait)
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
                headers: fields.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect(),
                selector: Selector(vec![(http::header::COOKIE, selected)]),
                born: UNIX_EPOCH + Duration::from_millis(1234),
                sliced_length: Some(5),
            };
            let read = Head::decode(head.encode()).unwrap();
            prop_assert_eq!((&read.headers, &read.selector, read.born), (&head.headers, &head.selector, head.born));
            prop_assert_eq!(read.encode(), head.encode());

            let mut damaged = head.encode().to_vec();
            *damage.0.get_mut(&mut damaged) = damage.1;
            Head::decode(damaged.into());
        }
    }
}

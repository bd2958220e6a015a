//! Reads an object that is too large to store whole, slice by slice. Missing slices are fetched in
//! one response, so that a download depends on its origin no more than it would without a cache.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::{StreamExt, stream};
use http::StatusCode;
use http_body_util::BodyExt;
use menshen_exchange::headers::names::{CONTENT_ENCODING, IF_RANGE, RANGE};
use menshen_exchange::{Body, Caller, Failure, Headers, PinnedOrigin, Response};

use super::RouteCache;
use super::object::Object;
use super::policy::conditions::{content_range, strong_validator};
use super::request::CacheRequest;
use super::slice_reader::SliceReader;
use super::storage::Part;

pub const SLICE_SIZE: u64 = 1 << 20;
const CHANGED: Failure =
    Failure::OriginMalformed("the object has changed, or it did not send the range asked for");

/// Sets `Range` to the whole slices that cover these bytes. `last` may be past the object's end.
pub fn set_slice_range(request: &mut Headers, first: u64, last: u64) {
    let end = (last < i64::MAX as u64).then(|| (last | (SLICE_SIZE - 1)).to_string());
    let range = format!(
        "bytes={}-{}",
        first - first % SLICE_SIZE,
        end.unwrap_or_default()
    );
    request.append(RANGE, range);
}

/// The response's byte range and the object's length, if it holds whole slices starting with the
/// one that contains `first`.
pub fn slice_range_of(response: &Response, first: u64) -> Option<(Range<u64>, u64)> {
    let (range, length) = content_range(response.headers())?;
    let is_whole = range.start == first - first % SLICE_SIZE
        && (range.end % SLICE_SIZE == 0 || range.end == length);
    (response.status() == StatusCode::PARTIAL_CONTENT && is_whole).then_some((range, length))
}

pub struct SlicedObject {
    cache: Rc<RouteCache>,
    request: CacheRequest,
    caller: Caller,
    object: Arc<Object>,
    length: u64,
}

/// One client's progress through the object.
struct Download {
    slices: SlicedObject,
    remaining: Range<u64>,
    /// The body of the current slice.
    body: Body,
    reader: Option<SliceReader>,
    /// The origin may reject another request, so keep reading this response even for stored slices.
    keeps_reader: bool,
}

impl SlicedObject {
    pub fn new(
        cache: &Rc<RouteCache>,
        request: &CacheRequest,
        caller: &Caller,
        object: &Arc<Object>,
        length: u64,
    ) -> Self {
        Self {
            cache: cache.clone(),
            request: request.clone(),
            caller: caller.detached(),
            object: object.clone(),
            length,
        }
    }

    /// Returns once the first slice has started. `reader` is an origin response that is already
    /// open.
    pub async fn read(
        self,
        range: Range<u64>,
        mut reader: Option<SliceReader>,
    ) -> Result<Body, Failure> {
        let (length, keeps_reader) = (range.end - range.start, self.request.has_expiring_auth());
        if reader.is_none() {
            reader = self.check_version(&range).await?;
        }
        let mut download = Download {
            slices: self,
            remaining: range,
            body: Body::empty(),
            reader,
            keeps_reader,
        };
        download.open_next_slice().await?;
        let chunks = stream::try_unfold(download, async |mut download: Download| {
            let mut may_retry = true;
            while !download.remaining.is_empty() {
                match download.body.frame().await.transpose() {
                    Ok(Some(frame)) => {
                        let data = frame.into_data().unwrap_or_default();
                        download.remaining.start += data.len() as u64;
                        return Ok(Some((data, download)));
                    }
                    Ok(None) => {}
                    // An origin may close a response that a slow client has stalled, so retry once.
                    Err(Failure::OriginAborted) if std::mem::take(&mut may_retry) => {
                        download.reader = None
                    }
                    Err(failure) => return Err(failure),
                }
                download.open_next_slice().await?;
            }
            Ok(None)
        });
        Ok(Body::from_chunks(chunks.boxed_local(), Some(length)))
    }

    /// Fetches the first missing slice, to detect a replaced file before any of the old one is
    /// sent. Returns the origin response if it must be kept open.
    async fn check_version(&self, range: &Range<u64>) -> Result<Option<SliceReader>, Failure> {
        let (storage, id) = (&self.cache.storage, self.object.head.id);
        for index in range.start / SLICE_SIZE..=(range.end - 1) / SLICE_SIZE {
            if storage.has_part(id, Part::Slice(index)).await {
                continue;
            } else if self.request.has_expiring_auth() {
                return self.fetch(range.clone()).await.map(Some);
            } else if index > range.start / SLICE_SIZE {
                let slice = index * SLICE_SIZE..((index + 1) * SLICE_SIZE).min(self.length);
                let make = async || Ok(self.fetch(slice.clone()).await?.read_slice(slice.clone()));
                storage
                    .get_or_fill_part(id, Part::Slice(index), make)
                    .await?;
            }
            break;
        }
        Ok(None)
    }

    /// Tries the origins until one has this exact version, since each may give the same file a
    /// different `ETag`.
    async fn fetch(&self, range: Range<u64>) -> Result<SliceReader, Failure> {
        let (stored, others) = (
            &self.object.head,
            (0..self.cache.origin_count).filter(|_| self.cache.origin_count > 1),
        );
        let (mut failure, mut ignores_ranges) = (None, false);
        for origin in [None].into_iter().chain(others.map(Some)) {
            let mut request = self.request.to_fill_request(None);
            set_slice_range(request.headers_mut(), range.start, range.end - 1);
            (request.headers_mut())
                .extend(strong_validator(&stored.headers).map(|it| (IF_RANGE, it)));
            origin.map(|index| request.extensions_mut().insert(PinnedOrigin(index)));
            let response = match self.cache.next.fetch(request, &self.caller).await {
                Ok(response) if !response.status().is_server_error() => response,
                other => {
                    failure = Some(other.err().unwrap_or(Failure::OriginAborted));
                    continue;
                }
            };
            let headers = response.headers();
            let same = strong_validator(headers) == strong_validator(&stored.headers)
                && headers.get(CONTENT_ENCODING) == stored.headers.get(CONTENT_ENCODING);
            match slice_range_of(&response, range.start) {
                Some((received, length)) if same && length == self.length => {
                    return SliceReader::new(response.into_body(), received);
                }
                _ => (failure, ignores_ranges) = (None, ignores_ranges || same),
            }
        }
        if let Some(failure) = failure {
            return Err(failure);
        }
        if self.cache.log.allows() {
            tracing::warn!(
                path = self.request.path(),
                "dropped a sliced object: {CHANGED}"
            );
        }
        self.cache.storage.remove(&self.request.key, stored.id);
        if ignores_ranges {
            (self.cache.storage).mark_uncacheable(&self.request.key, SystemTime::now());
        }
        Err(CHANGED)
    }
}

impl Download {
    async fn open_next_slice(&mut self) -> Result<(), Failure> {
        let Self {
            slices, remaining, ..
        } = &*self;
        let (index, id) = (remaining.start / SLICE_SIZE, slices.object.head.id);
        let slice = index * SLICE_SIZE..((index + 1) * SLICE_SIZE).min(slices.length);
        let (open_reader, mut used) = (
            self.reader.take().filter(|reader| reader.is_at(&slice)),
            None,
        );
        let (storage, part) = (&self.slices.cache.storage, Part::Slice(index));
        let content = match open_reader {
            Some(reader) if self.keeps_reader => storage.fill_part(
                id,
                part,
                used.insert(reader).clone().read_slice(slice.clone()),
                None,
            ),
            open_reader => {
                let make = async || {
                    let reader = match open_reader {
                        Some(reader) => reader,
                        None => self.slices.fetch(self.remaining.clone()).await?,
                    };
                    Ok(used.insert(reader).clone().read_slice(slice.clone()))
                };
                storage.get_or_fill_part(id, part, make).await?
            }
        };
        self.reader = used;
        self.body = content.read(Some(
            self.remaining.start - slice.start..self.remaining.end.min(slice.end) - slice.start,
        ));
        Ok(())
    }
}

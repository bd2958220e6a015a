//! Reads an object that is too large to store whole, slice by slice. Missing slices are fetched in
//! one response, so that a download depends on its origin no more than it would without a cache.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::{StreamExt, stream};
use http::header::{CONTENT_ENCODING, IF_RANGE, RANGE};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body_util::BodyExt;
use menshen_exchange::{Body, Caller, Failure, FromOrigin, Response};

use super::Stage;
use super::object::Object;
use super::policy::conditions::{content_range, strong_validator};
use super::request::Ask;
use super::slice_reader::Run;
use super::storage::Part;

pub const SLICE: u64 = 1 << 20;
const CHANGED: Failure =
    Failure::OriginMalformed("the object has changed, or it did not send the range asked for");

/// Sets `Range` to the whole slices that cover these bytes. `last` may be past the object's end.
pub fn ask_for_slices(request: &mut HeaderMap, first: u64, last: u64) {
    let end = (last < i64::MAX as u64).then(|| (last | (SLICE - 1)).to_string());
    let range = format!(
        "bytes={}-{}",
        first - first % SLICE,
        end.unwrap_or_default()
    );
    request.extend(HeaderValue::try_from(range).map(|value| (RANGE, value)));
}

/// The response's byte range and the object's length, if it holds whole slices starting with the
/// one that contains `first`.
pub fn slices_in(response: &Response, first: u64) -> Option<(Range<u64>, u64)> {
    let (range, length) = content_range(response.headers())?;
    let is_whole =
        range.start == first - first % SLICE && (range.end % SLICE == 0 || range.end == length);
    (response.status() == StatusCode::PARTIAL_CONTENT && is_whole).then_some((range, length))
}

pub struct Slices {
    stage: Rc<Stage>,
    ask: Ask,
    caller: Caller,
    object: Arc<Object>,
    length: u64,
}

/// One client's progress through the object.
struct Download {
    slices: Slices,
    left: Range<u64>,
    /// The body of the current slice.
    body: Body,
    run: Option<Run>,
    /// The origin may reject another request, so keep reading this response even for stored slices.
    keeps_run: bool,
}

impl Slices {
    pub fn new(
        stage: &Rc<Stage>,
        ask: &Ask,
        caller: &Caller,
        object: &Arc<Object>,
        length: u64,
    ) -> Self {
        Self {
            stage: stage.clone(),
            ask: ask.clone(),
            caller: caller.detached(),
            object: object.clone(),
            length,
        }
    }

    /// Returns once the first slice has started. `reader` is an origin response that is already
    /// open.
    pub async fn read(self, range: Range<u64>, mut run: Option<Run>) -> Result<Body, Failure> {
        let (length, keeps_run) = (range.end - range.start, self.ask.may_expire());
        if run.is_none() {
            run = self.check_version(&range).await?;
        }
        let mut download = Download {
            slices: self,
            left: range,
            body: Body::empty(),
            run,
            keeps_run,
        };
        download.open().await?;
        let pieces = stream::try_unfold(download, async |mut download: Download| {
            let mut may_break = true;
            while !download.left.is_empty() {
                match download.body.frame().await.transpose() {
                    Ok(Some(frame)) => {
                        let data = frame.into_data().unwrap_or_default();
                        download.left.start += data.len() as u64;
                        return Ok(Some((data, download)));
                    }
                    Ok(None) => {}
                    // An origin may close a response that a slow client has stalled, so retry once.
                    Err(Failure::OriginAborted) if std::mem::take(&mut may_break) => {
                        download.run = None
                    }
                    Err(failure) => return Err(failure),
                }
                download.open().await?;
            }
            Ok(None)
        });
        Ok(Body::of_pieces(pieces.boxed_local(), Some(length)))
    }

    /// Fetches the first missing slice, to detect a replaced file before any of the old one is
    /// sent. Returns the origin response if it must be kept open.
    async fn check_version(&self, range: &Range<u64>) -> Result<Option<Run>, Failure> {
        let (storage, id) = (&self.stage.storage, self.object.head.id);
        for index in range.start / SLICE..=(range.end - 1) / SLICE {
            if storage.has_part(id, Part::Slice(index)).await {
                continue;
            } else if self.ask.may_expire() {
                return self.fetch(range.clone()).await.map(Some);
            } else if index > range.start / SLICE {
                let slice = index * SLICE..((index + 1) * SLICE).min(self.length);
                let make = async || Ok(self.fetch(slice.clone()).await?.take(slice.clone()));
                storage.part(id, Part::Slice(index), make).await?;
            }
            break;
        }
        Ok(None)
    }

    /// Tries the origins until one has this exact version, since each may give the same file a
    /// different `ETag`.
    async fn fetch(&self, range: Range<u64>) -> Result<Run, Failure> {
        let (stored, others) = (
            &self.object.head,
            (0..self.stage.origins).filter(|_| self.stage.origins > 1),
        );
        let (mut failure, mut ignores_ranges) = (None, false);
        for origin in [None].into_iter().chain(others.map(Some)) {
            let mut request = self.ask.for_storing(None);
            ask_for_slices(request.headers_mut(), range.start, range.end - 1);
            (request.headers_mut())
                .extend(strong_validator(&stored.headers).map(|it| (IF_RANGE, it.clone())));
            origin.map(|index| request.extensions_mut().insert(FromOrigin(index)));
            let response = match self.stage.next.fetch(request, &self.caller).await {
                Ok(response) if !response.status().is_server_error() => response,
                other => {
                    failure = Some(other.err().unwrap_or(Failure::OriginAborted));
                    continue;
                }
            };
            let headers = response.headers();
            let same = strong_validator(headers) == strong_validator(&stored.headers)
                && headers.get(CONTENT_ENCODING) == stored.headers.get(CONTENT_ENCODING);
            match slices_in(&response, range.start) {
                Some((holds, length)) if same && length == self.length => {
                    return Run::new(response.into_body(), holds);
                }
                _ => (failure, ignores_ranges) = (None, ignores_ranges || same),
            }
        }
        if let Some(failure) = failure {
            return Err(failure);
        }
        if self.stage.log.allows() {
            tracing::warn!(path = self.ask.path(), "dropped a sliced object: {CHANGED}");
        }
        self.stage.storage.remove(&self.ask.key, stored.id);
        if ignores_ranges {
            (self.stage.storage).mark_uncacheable(&self.ask.key, SystemTime::now());
        }
        Err(CHANGED)
    }
}

impl Download {
    async fn open(&mut self) -> Result<(), Failure> {
        let Self { slices, left, .. } = &*self;
        let (index, id) = (left.start / SLICE, slices.object.head.id);
        let slice = index * SLICE..((index + 1) * SLICE).min(slices.length);
        let (at_hand, mut used) = (self.run.take().filter(|run| run.is_at(&slice)), None);
        let (storage, part) = (&self.slices.stage.storage, Part::Slice(index));
        let content = match at_hand {
            Some(run) if self.keeps_run => {
                storage.fill_part(id, part, used.insert(run).clone().take(slice.clone()), None)
            }
            at_hand => {
                let make = async || {
                    let run = match at_hand {
                        Some(run) => run,
                        None => self.slices.fetch(self.left.clone()).await?,
                    };
                    Ok(used.insert(run).clone().take(slice.clone()))
                };
                storage.part(id, part, make).await?
            }
        };
        self.run = used;
        self.body = content.read(Some(
            self.left.start - slice.start..self.left.end.min(slice.end) - slice.start,
        ));
        Ok(())
    }
}

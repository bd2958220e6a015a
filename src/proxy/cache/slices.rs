//! An object too large to keep whole, read through slices that are each fetched by `Range`.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{CONTENT_ENCODING, IF_RANGE, RANGE};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body_util::BodyExt;

use super::Stage;
use super::ask::Ask;
use super::object::Object;
use super::policy::conditions::{content_range, strong_validator};
use super::storage::Part;
use crate::exchange::{Body, Caller, Declared, Failure, Response};

pub const SLICE: u64 = 1 << 20;
const CHANGED: Failure =
    Failure::OriginMalformed("it did not send the range asked for, of the same object");

pub fn ask_for_slice(request: &mut HeaderMap, index: u64) {
    let first = index * SLICE;
    request.extend(
        HeaderValue::try_from(format!("bytes={first}-{}", first + (SLICE - 1)))
            .map(|value| (RANGE, value)),
    );
}

/// The length of the whole object, if the response holds exactly this slice of it.
pub fn length_if_slice(response: &Response, index: u64) -> Option<u64> {
    let (range, length) = content_range(response.headers())?;
    (response.status() == StatusCode::PARTIAL_CONTENT && range == bounds(index, length))
        .then_some(length)
}

fn bounds(index: u64, length: u64) -> Range<u64> {
    index * SLICE..(index * SLICE).saturating_add(SLICE).min(length)
}

/// Holds the body to the length of its slice.
pub fn slice_body(response: Response, index: u64, length: u64) -> Result<Body, Failure> {
    let Range { start, end } = bounds(index, length);
    Declared::hold(
        response.into_body(),
        Some(end - start),
        Failure::OriginMalformed,
    )
}

pub struct Slices {
    stage: Rc<Stage>,
    ask: Ask,
    caller: Caller,
    object: Arc<Object>,
    length: u64,
}

impl Slices {
    pub fn new(
        stage: &Rc<Stage>,
        ask: &Ask,
        caller: &Caller,
        object: &Arc<Object>,
        length: u64,
    ) -> Rc<Self> {
        let caller = caller.detached();
        Rc::new(Self {
            stage: stage.clone(),
            ask: ask.clone(),
            caller,
            object: object.clone(),
            length,
        })
    }

    /// Returns once the first slice has begun. One more is fetched ahead of the reader.
    pub async fn read(self: Rc<Self>, range: Range<u64>) -> Result<Body, Failure> {
        let (first, last, length) = (
            range.start / SLICE,
            (range.end - 1) / SLICE,
            range.end - range.start,
        );
        let opened = self.clone().open(first, range.clone()).await?;
        let rest = stream::iter(first + 1..=last)
            .map(move |index| self.clone().open(index, range.clone()));
        let bodies = stream::iter([Ok(opened)]).chain(rest.buffered(2));
        Ok(Body::of_pieces(
            bodies
                .map_ok(BodyExt::into_data_stream)
                .try_flatten()
                .boxed_local(),
            Some(length),
        ))
    }

    /// The bytes of this slice that lie in the range.
    async fn open(self: Rc<Self>, index: u64, range: Range<u64>) -> Result<Body, Failure> {
        let content = self
            .stage
            .storage
            .part(self.object.head.id, Part::Slice(index), async || {
                self.fetch(index).await
            })
            .await?;
        let Range { start, end } = bounds(index, self.length);
        Ok(content.read(Some(
            range.start.max(start) - start..range.end.min(end) - start,
        )))
    }

    async fn fetch(&self, index: u64) -> Result<Body, Failure> {
        let (stored, mut request) = (&self.object.head, self.ask.for_storing(None));
        ask_for_slice(request.headers_mut(), index);
        request.headers_mut().extend(
            strong_validator(&stored.headers).map(|validator| (IF_RANGE, validator.clone())),
        );
        let response = self.stage.next.fetch(request, &self.caller).await?;
        if response.status().is_server_error() {
            return Err(Failure::OriginAborted);
        }
        let headers = response.headers();
        let same = strong_validator(headers) == strong_validator(&stored.headers)
            && headers.get(CONTENT_ENCODING) == stored.headers.get(CONTENT_ENCODING);
        if same && length_if_slice(&response, index) == Some(self.length) {
            return slice_body(response, index, self.length);
        }
        if self.stage.log.allows() {
            tracing::warn!(path = self.ask.path(), "dropped a sliced object: {CHANGED}");
        }
        self.stage.storage.remove(&self.ask.key, stored.id);
        if same {
            // It offers ranges and does not serve them.
            self.stage
                .storage
                .mark_uncacheable(&self.ask.key, SystemTime::now());
        }
        Err(CHANGED)
    }
}

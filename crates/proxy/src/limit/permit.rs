//! What an admitted request holds until it ends: concurrency slots and bandwidth throttles.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};
use menshen_exchange::{Body, Failure, Request, Response, Throttled, Timer};
use proxy_config::LimitKind;
use tokio::time::Instant;

use super::LocalRule;
use super::concurrency::SlotIndex;
use super::plan::RuleState;
use super::table::Key;

/// Streams that share a bandwidth limit send chunks worth 10 ms each, within these sizes.
const CHUNKS_PER_SECOND: f64 = 100.0;
const MIN_CHUNK: usize = 256;
/// Applies without a throttle too, or a cached body would go in one frame and free its slots early.
const MAX_CHUNK: usize = 64 << 10;

#[derive(Default)]
pub struct Permit {
    slots: Vec<SlotGuard>,
    throttles: Vec<(Rc<LocalRule>, Key)>,
}

struct SlotGuard(Rc<LocalRule>, SlotIndex);

impl Drop for SlotGuard {
    fn drop(&mut self) {
        if let RuleState::Streams(limit) = &self.0.rule.state {
            limit.release(self.1);
        }
    }
}

impl Permit {
    pub(super) fn add_slot(&mut self, local_rule: &Rc<LocalRule>, slot: SlotIndex) {
        self.slots.push(SlotGuard(local_rule.clone(), slot));
    }

    pub(super) fn add_throttle(&mut self, local_rule: &Rc<LocalRule>, key: Key) {
        self.throttles.push((local_rule.clone(), key));
    }

    pub fn wrap_request(&self, request: &mut Request) {
        if !request.body().is_end_stream() {
            let upstream =
                |(local_rule, key): &(Rc<LocalRule>, Key)| (local_rule.clone(), key.secondary());
            let permit = Self {
                slots: Vec::new(),
                throttles: self.throttles.iter().map(upstream).collect(),
            };
            *request.body_mut() = permit.wrap_body(std::mem::take(request.body_mut()));
        }
    }

    pub fn wrap_response(self, response: Response) -> Response {
        response.map(|body| self.wrap_body(body))
    }

    fn wrap_body(self, body: Body) -> Body {
        if self.slots.is_empty() && self.throttles.is_empty() {
            return body;
        }
        let chunk_size = |(local_rule, _): &(Rc<LocalRule>, Key)| match local_rule.rule.quota.amount
        {
            LimitKind::Bytes(rate) => rate
                .burst
                .min((rate.per_second / CHUNKS_PER_SECOND) as usize),
            _ => MAX_CHUNK,
        };
        let chunk_size = self
            .throttles
            .iter()
            .map(chunk_size)
            .min()
            .unwrap_or(MAX_CHUNK);
        Body::throttled(ThrottledBody {
            body,
            permit: self,
            chunk_size: chunk_size.clamp(MIN_CHUNK, MAX_CHUNK),
            unsent: Bytes::new(),
            reserved_until: None,
            timer: Timer::default(),
        })
    }

    /// Reserves bandwidth, and returns when the bytes may be sent, or `None` for at once.
    fn reserve(&self, bytes: usize) -> Option<Instant> {
        let now = Instant::now();
        let reserve = |(local_rule, key): &(Rc<LocalRule>, Key)| {
            Some(
                local_rule
                    .leases
                    .as_ref()?
                    .reserve(*key, bytes as u64, local_rule.micros_at(now)),
            )
        };
        let wait = self.throttles.iter().filter_map(reserve).max()?;
        (wait > 0).then(|| now + Duration::from_micros(wait))
    }
}

/// The inner body is not read while bytes wait here, so its sender's timers do not run.
struct ThrottledBody {
    body: Body,
    permit: Permit,
    chunk_size: usize,
    unsent: Bytes,
    reserved_until: Option<Instant>,
    timer: Timer,
}

impl HttpBody for ThrottledBody {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let this = self.get_mut();
        while this.unsent.is_empty() {
            let frame = ready!(Pin::new(&mut this.body).poll_frame(cx)).transpose()?;
            match frame.map(Frame::into_data) {
                Some(Ok(data)) => this.unsent = data,
                last => return Poll::Ready(last.and_then(Result::err).map(Ok)),
            }
        }
        let size = this.unsent.len().min(this.chunk_size);
        this.reserved_until = this.reserved_until.or_else(|| this.permit.reserve(size));
        if let Some(due) = this.reserved_until {
            ready!(this.timer.poll_until(cx, due));
            this.reserved_until = None;
        }
        // The last chunk takes ownership of the buffer, so an idle stream holds none.
        let piece = match size < this.unsent.len() {
            true => this.unsent.split_to(size),
            false => std::mem::take(&mut this.unsent),
        };
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.unsent.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let exact = self.body.size_hint().exact();
        exact.map_or_else(SizeHint::new, |rest| {
            SizeHint::with_exact(rest + self.unsent.len() as u64)
        })
    }
}

impl Throttled for ThrottledBody {
    fn throttled_until(&self) -> Option<Instant> {
        self.reserved_until
    }
}

//! What an admitted request holds until it ends: concurrency slots and bandwidth throttles.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};
use menshen_exchange::{Body, Failure, Request, Response, Throttled, Timer};
use proxy_config::Amount;
use tokio::time::Instant;

use super::Hold;
use super::concurrency::Seat;
use super::plan::Counts;
use super::table::Key;

/// Streams that share a bandwidth limit send chunks worth 10 ms each, within these sizes.
const TURNS_A_SECOND: f64 = 100.0;
const MIN_TURN: usize = 256;
/// Applies without a throttle too, or a cached body would go in one frame and free its slots early.
const MAX_TURN: usize = 64 << 10;

#[derive(Default)]
pub struct Pass {
    seats: Vec<Seated>,
    bandwidths: Vec<(Rc<Hold>, Key)>,
}

struct Seated(Rc<Hold>, Seat);

impl Drop for Seated {
    fn drop(&mut self) {
        if let Counts::Streams(seats) = &self.0.rule.counts {
            seats.leave(self.1);
        }
    }
}

impl Pass {
    pub(super) fn seat(&mut self, hold: &Rc<Hold>, seat: Seat) {
        self.seats.push(Seated(hold.clone(), seat));
    }

    pub(super) fn throttle(&mut self, hold: &Rc<Hold>, key: Key) {
        self.bandwidths.push((hold.clone(), key));
    }

    pub fn upload(&self, request: &mut Request) {
        if !request.body().is_end_stream() {
            let upstream = |(hold, key): &(Rc<Hold>, Key)| (hold.clone(), key.twin());
            let pass = Self {
                seats: Vec::new(),
                bandwidths: self.bandwidths.iter().map(upstream).collect(),
            };
            *request.body_mut() = pass.carry(std::mem::take(request.body_mut()));
        }
    }

    pub fn download(self, response: Response) -> Response {
        response.map(|body| self.carry(body))
    }

    fn carry(self, body: Body) -> Body {
        if self.seats.is_empty() && self.bandwidths.is_empty() {
            return body;
        }
        let turn = |(hold, _): &(Rc<Hold>, Key)| match hold.rule.quota.amount {
            Amount::Bytes(rate) => rate.burst.min((rate.per_second / TURNS_A_SECOND) as usize),
            _ => MAX_TURN,
        };
        let turn = self.bandwidths.iter().map(turn).min().unwrap_or(MAX_TURN);
        Body::throttled(Carried {
            body,
            pass: self,
            turn: turn.clamp(MIN_TURN, MAX_TURN),
            unsent: Bytes::new(),
            booked_for: None,
            timer: Timer::default(),
        })
    }

    /// Reserves bandwidth, and returns when the bytes may be sent, or `None` for at once.
    fn book(&self, bytes: usize) -> Option<Instant> {
        let now = Instant::now();
        let book = |(hold, key): &(Rc<Hold>, Key)| {
            Some(
                hold.leases
                    .as_ref()?
                    .book(*key, bytes as u64, hold.clock(now)),
            )
        };
        let wait = self.bandwidths.iter().filter_map(book).max()?;
        (wait > 0).then(|| now + Duration::from_micros(wait))
    }
}

/// The inner body is not read while bytes wait here, so its sender's timers do not run.
struct Carried {
    body: Body,
    pass: Pass,
    turn: usize,
    unsent: Bytes,
    booked_for: Option<Instant>,
    timer: Timer,
}

impl HttpBody for Carried {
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
        let size = this.unsent.len().min(this.turn);
        this.booked_for = this.booked_for.or_else(|| this.pass.book(size));
        if let Some(due) = this.booked_for {
            ready!(this.timer.poll_until(cx, due));
            this.booked_for = None;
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

impl Throttled for Carried {
    fn held_until(&self) -> Option<Instant> {
        self.booked_for
    }
}

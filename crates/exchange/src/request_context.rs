//! Per-request state that the stages update, and that ends up in the request's record.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use std::time::Instant;

use menshen_runtime::timings::Timings;

use crate::{Leg, Legs, TraceContext, TraceId};

pub struct Trail {
    pub context: Cell<TraceContext>,
    pub started: Instant,
    /// When the last phase ended. This and similar times are microseconds since `started`.
    lapped: Cell<u64>,
    legs: RefCell<Legs>,
    /// `None` on a route without a cache.
    pub cache: Cell<Option<CacheOutcome>>,
    pub received: Cell<u64>,
    /// Bytes read from origins and not yet counted towards the API key's usage.
    pub fetched: Cell<u64>,
    /// For a background fetch, the request that triggered it.
    pub(super) payer: RefCell<Option<Rc<Trail>>>,
    /// Once this is set, the rest of an upload no longer counts as latency.
    pub answered: Cell<bool>,
    /// The listener gave up on a client that read too slowly.
    pub stalled: Cell<bool>,
    decisions: RefCell<Vec<Decided>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CacheOutcome {
    Hit,
    /// Served after it expired.
    Stale,
    Miss,
    /// The request could not have been answered from the cache.
    Bypass,
}

/// The result of one attempt at a gate. A gRPC stream carries many.
pub struct Decided {
    pub trace_id: TraceId,
    pub timings: Timings,
    pub decision: &'static str,
    pub reason: &'static str,
}

impl Trail {
    #[inline(never)]
    pub(super) fn start() -> Self {
        Self {
            context: TraceContext::NONE.into(),
            started: Instant::now(),
            lapped: 0.into(),
            legs: RefCell::default(),
            cache: None.into(),
            received: 0.into(),
            fetched: 0.into(),
            payer: None.into(),
            answered: false.into(),
            stalled: false.into(),
            decisions: RefCell::default(),
        }
    }

    pub fn count_fetched(&self, bytes: u64) {
        match &*self.payer.borrow() {
            Some(payer) => payer.count_fetched(bytes),
            None => self.fetched.update(|sum| sum + bytes),
        }
    }

    pub fn trace_id(&self) -> TraceId {
        self.context.get().id
    }

    pub fn now(&self) -> u64 {
        self.micros_to(Instant::now())
    }

    #[inline]
    pub fn micros_to(&self, now: Instant) -> u64 {
        (now - self.started).as_micros() as u64
    }

    pub fn lapped(&self) -> u64 {
        self.lapped.get()
    }

    pub fn legs(&self) -> RefMut<'_, Legs> {
        self.legs.borrow_mut()
    }

    /// Attributes the time since the last lap to `phase`.
    #[inline(never)]
    pub fn lap(&self, leg: Leg) {
        self.lap_at(leg, self.now());
    }

    #[inline]
    pub fn lap_at(&self, leg: Leg, now: u64) {
        let began = self.lapped.replace(now);
        self.legs().add(leg, began, now - began);
    }

    /// The phase ends when the guard is dropped, so a cancelled request's wait is counted too.
    pub fn enter(&self, leg: Leg) -> OnLeg<'_> {
        OnLeg(self, leg)
    }

    /// Call this just before sending the response, which is when the meter collects decisions.
    pub fn decided(&self, attempt: Decided) {
        self.decisions.borrow_mut().push(attempt);
    }

    pub fn take_decisions(&self) -> Vec<Decided> {
        self.decisions.take()
    }
}

pub struct OnLeg<'a>(&'a Trail, Leg);

impl Drop for OnLeg<'_> {
    fn drop(&mut self) {
        self.0.lap(self.1);
    }
}

impl CacheOutcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hit => "hit",
            Self::Stale => "stale",
            Self::Miss => "miss",
            Self::Bypass => "bypass",
        }
    }
}

//! Per-request state that the stages update, and that ends up in the request's record.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use std::time::Instant;

use menshen_runtime::timings::Timings;

use crate::{Generation, Label, Phase, PhaseTimings, TraceContext, TraceId};

pub struct RequestContext {
    pub trace: Cell<TraceContext>,
    pub started: Instant,
    /// When the last phase ended. This and similar times are microseconds since `started`.
    last_lap: Cell<u64>,
    phases: RefCell<PhaseTimings>,
    /// `None` on a route without a cache.
    pub cache: Cell<Option<CacheOutcome>>,
    /// The last origin that was tried.
    pub origin: Cell<Option<&'static Label>>,
    pub grpc_status: Cell<Option<u8>>,
    pub request_body_bytes: Cell<u64>,
    /// Bytes read from origins and not yet counted towards the API key's usage.
    pub origin_bytes: Cell<u64>,
    /// For a background fetch, the request that triggered it.
    pub(super) parent: RefCell<Option<Rc<RequestContext>>>,
    /// Once this is set, the rest of an upload no longer counts as latency.
    pub response_started: Cell<bool>,
    /// The listener gave up on a client that read too slowly.
    pub client_stalled: Cell<bool>,
    decisions: RefCell<Vec<GateDecision>>,
    /// Boxed, since few routes use it.
    stream_state: RefCell<Option<Box<StreamState>>>,
}

/// What the stages of a route with `llm`, `retry_on` or `resume` tell each other, and what went wrong.
#[derive(Default)]
pub struct StreamState {
    pub generation: Generation,
    origin_failures: Vec<String>,
    /// Called if the client resets the stream, but not if it loses its connection.
    pub on_reset: Option<Box<dyn FnOnce()>>,
    /// Called when another request first resumes or joins this one's answer.
    pub on_resumed: Option<Box<dyn FnOnce()>>,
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
pub struct GateDecision {
    pub trace_id: TraceId,
    pub timings: Timings,
    pub decision: &'static str,
    pub reason: &'static str,
}

impl RequestContext {
    #[inline(never)]
    pub(super) fn start() -> Self {
        Self {
            trace: TraceContext::NONE.into(),
            started: Instant::now(),
            last_lap: 0.into(),
            phases: RefCell::default(),
            cache: None.into(),
            origin: None.into(),
            grpc_status: None.into(),
            request_body_bytes: 0.into(),
            origin_bytes: 0.into(),
            parent: None.into(),
            response_started: false.into(),
            client_stalled: false.into(),
            decisions: RefCell::default(),
            stream_state: RefCell::default(),
        }
    }

    pub fn stream_state(&self) -> RefMut<'_, StreamState> {
        RefMut::map(self.stream_state.borrow_mut(), |it| {
            &mut **it.get_or_insert_default()
        })
    }

    /// `None` unless a stage has had something to say.
    #[inline]
    pub fn generation(&self) -> Option<Box<Generation>> {
        let state = self.stream_state.borrow();
        let generation = &state.as_ref()?.generation;
        (*generation != Generation::default()).then(|| generation.clone().into())
    }

    /// The listener calls this when the client has reset the stream.
    pub fn on_reset(&self) {
        let hook = (self.stream_state.borrow_mut().as_mut()).and_then(|it| it.on_reset.take());
        hook.into_iter().for_each(|hook| hook());
    }

    pub fn set_origin(&self, origin: &'static Label) {
        self.origin.set(Some(origin));
        if let Some(parent) = &*self.parent.borrow() {
            parent.set_origin(origin);
        }
    }

    #[cold]
    pub fn note_origin_failure(&self, origin: &Label, cause: &dyn std::fmt::Display) {
        const MAX_FAILURES: usize = 8;
        if let Some(parent) = &*self.parent.borrow() {
            return parent.note_origin_failure(origin, cause);
        }
        let failures = &mut self.stream_state().origin_failures;
        failures.truncate(MAX_FAILURES - 1);
        failures.push(format!("{}: {cause}", origin.0));
    }

    #[inline]
    pub fn origin_failures(&self) -> Option<Vec<String>> {
        let state = self.stream_state.borrow();
        Some(&state.as_ref()?.origin_failures)
            .filter(|it| !it.is_empty())
            .cloned()
    }

    pub fn add_origin_bytes(&self, bytes: u64) {
        match &*self.parent.borrow() {
            Some(parent) => parent.add_origin_bytes(bytes),
            None => self.origin_bytes.update(|sum| sum + bytes),
        }
    }

    pub fn trace_id(&self) -> TraceId {
        self.trace.get().id
    }

    pub fn elapsed_micros(&self) -> u64 {
        self.micros_at(Instant::now())
    }

    #[inline]
    pub fn micros_at(&self, now: Instant) -> u64 {
        (now - self.started).as_micros() as u64
    }

    pub fn last_lap(&self) -> u64 {
        self.last_lap.get()
    }

    pub fn phases(&self) -> RefMut<'_, PhaseTimings> {
        self.phases.borrow_mut()
    }

    /// Attributes the time since the last lap to `phase`.
    #[inline(never)]
    pub fn lap(&self, phase: Phase) {
        self.lap_at(phase, self.elapsed_micros());
    }

    #[inline]
    pub fn lap_at(&self, phase: Phase, now: u64) {
        let began = self.last_lap.replace(now);
        self.phases().add(phase, began, now - began);
    }

    /// The phase ends when the guard is dropped, so a cancelled request's wait is counted too.
    pub fn enter(&self, phase: Phase) -> InPhase<'_> {
        InPhase(self, phase)
    }

    /// Call this just before sending the response, which is when the meter collects decisions.
    pub fn record_decision(&self, attempt: GateDecision) {
        self.decisions.borrow_mut().push(attempt);
    }

    pub fn take_decisions(&self) -> Vec<GateDecision> {
        self.decisions.take()
    }
}

pub struct InPhase<'a>(&'a RequestContext, Phase);

impl Drop for InPhase<'_> {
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

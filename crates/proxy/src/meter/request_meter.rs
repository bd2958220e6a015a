//! Meters one request, and writes its record on drop, however the request ends.

use std::mem::take;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, Version};
use http_body::Body as _;
use menshen_exchange::headers::{GRPC_STATUS, Grpc, is_stream};
use menshen_exchange::local_service::{ClientTimings, LocalService};
use menshen_exchange::{
    Body, Caller, Decided, Failure, Leg, Legs, Link, Request, Response, TraceContext, Trail,
};
use menshen_metrics::{Count, Extra, Outcome, Part, Record};

use super::account::Payers;
use super::bodies::{Download, PIECE, Upload};
use super::first_event::FirstData;
use super::{Account, Meter};

pub struct Tab {
    meter: Rc<Meter>,
    payers: Payers,
    trail: Rc<Trail>,
    link: Option<Rc<Link>>,
    record: Record,
    /// Whether the request has been counted in a site's account.
    charged: bool,
    /// Whether the local service handles it. That service times its own stages.
    own: bool,
    /// When the response began, if its body had to be waited for.
    answered: Option<u64>,
    stream: Option<Stream>,
    /// Set for a gRPC call, which is counted at its end: the HTTP equivalent of its status.
    call: Option<Option<StatusCode>>,
}

enum Stream {
    Awaiting(FirstData),
    /// The first data has been sent, which fixed the record's latency and phases.
    Flowing,
}

impl Tab {
    #[inline(never)]
    pub fn open(meter: &Rc<Meter>, request: &Request, caller: &Caller) -> Self {
        let context = TraceContext::of(request.headers(), meter.sample);
        caller.trail.context.set(context);
        Self {
            record: Record::new(request, caller, meter.no_site.tally.subject),
            payers: Payers {
                site: meter.no_site.clone(),
                holder: None,
            },
            meter: meter.clone(),
            trail: caller.trail.clone(),
            link: caller.link.clone(),
            charged: false,
            own: false,
            answered: None,
            stream: None,
            call: None,
        }
    }

    #[inline(never)]
    pub fn charge(&mut self, site: &Rc<Account>) {
        let protocol = match self.record.version {
            Version::HTTP_3 => Count::Http3,
            Version::HTTP_2 => Count::Http2,
            _ => Count::Http1,
        };
        site.tally.add(Count::Requests, 1);
        site.tally.add(protocol, 1);
        (self.payers.site, self.charged) = (site.clone(), true);
        self.record.site = site.tally.subject;
    }

    pub fn at_local_service(&mut self, service: &dyn LocalService, request: &Request) {
        self.own = true;
        let Some(principal) = service.principal(request) else {
            return;
        };
        if principal.pseudonym.is_some() {
            self.record.client = std::net::Ipv4Addr::UNSPECIFIED.into();
        }
        let account = self
            .meter
            .gate(principal.pseudonym.unwrap_or(&principal.id));
        account.tally.add(Count::Requests, 1);
        self.record.gate = Some(account.tally.subject);
        self.payers.holder = Some(account);
        let ClientTimings {
            spans,
            skew_seconds,
        } = service.client_timings(request.headers(), self.trail.started);
        self.record.extra = Some(Box::new(Extra {
            spans,
            skew_seconds,
            ..Extra::default()
        }));
    }

    pub fn with_key(&mut self, name: &str) {
        let account = self.meter.key(name);
        account.tally.add(Count::Requests, 1);
        self.payers.holder = Some(account);
    }

    #[inline(never)]
    pub fn count_upload(&self, body: &mut Body) {
        if !body.is_end_stream() {
            *body = Body::new(Upload {
                body: take(body),
                payers: self.payers.clone(),
                trail: self.trail.clone(),
            });
        }
    }

    /// Records that the response will be this failure.
    pub fn refuse(&mut self, failure: &Failure) {
        let is_plain_refusal =
            failure.status().is_client_error() && *failure != Failure::ClientAborted;
        self.ended(Some(failure));
        if is_plain_refusal {
            self.record.outcome = Outcome::Completed;
        }
    }

    /// `stream_types` are the route's own.
    #[inline(never)]
    pub fn answer(mut self, response: &mut Response, stream_types: &[String]) {
        let status = response.status();
        self.record.status = Some(status);
        self.trail.answered.set(true);
        self.payers.site.count_cache(self.trail.cache.get());
        let may_be_call = status == StatusCode::OK && self.record.method == Method::POST;
        if may_be_call && Grpc::of(response.headers()) == Some(Grpc::Native) {
            self.call = Some(None);
            self.read_call_status(response.headers());
        } else {
            self.payers.site.count_status(status);
        }
        let bodiless = self.record.method == Method::HEAD
            || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        let at_hand = response
            .body()
            .in_memory()
            .filter(|length| *length <= PIECE);
        if let Some(length) = if bodiless { Some(0) } else { at_hand } {
            self.count_out(length);
            return self.ended(None);
        }

        // An origin's head has just been timed.
        if !self.own && self.trail.legs().spent(Leg::OriginWait) == 0 {
            self.trail.lap(Leg::Edge);
        }
        self.answered = Some(if self.own {
            self.trail.now()
        } else {
            self.trail.lapped()
        });
        let is_endless = response.body().size_hint().exact().is_none();
        if !(self.own && self.take_decision())
            && is_endless
            && (status.is_informational() || is_stream(response.headers(), stream_types))
        {
            let now = Instant::now();
            self.payers.each(|account| account.stream_opened(now));
            self.stream = Some(Stream::Awaiting(FirstData::of(response.headers())));
        }
        *response.body_mut() = Body::new(Download {
            body: take(response.body_mut()),
            rest: Bytes::new(),
            tab: self,
        });
    }

    #[inline(never)]
    pub(super) fn sent(&mut self, data: &[u8], last: bool) {
        self.count_out(data.len());
        if last {
            self.ended(None);
        }
        if let Some(Stream::Awaiting(first_data)) = &mut self.stream
            && first_data.is_in(data)
        {
            self.begin_flow();
        }
        if self.own && self.stream.is_some() {
            self.record_attempts();
        }
    }

    /// The first failure is the one that counts.
    pub(super) fn ended(&mut self, failure: Option<&Failure>) {
        if self.record.error.is_none() {
            self.record.outcome = failure.map_or(Outcome::Completed, outcome_of);
            self.record.error = failure.map(Failure::code);
        }
    }

    pub(super) fn read_call_status(&mut self, fields: &HeaderMap) {
        if let Some((call, code)) = self.call.as_mut().zip(fields.get(GRPC_STATUS)) {
            *call = Some(match code.as_bytes() {
                b"0" => StatusCode::OK,
                // Client errors, as google.rpc.Code maps them.
                b"1" | b"3" | b"5" | b"6" | b"7" | b"8" | b"9" | b"10" | b"11" | b"16" => {
                    StatusCode::BAD_REQUEST
                }
                _ => StatusCode::INTERNAL_SERVER_ERROR,
            });
        }
    }

    fn count_call(&mut self, said: Option<StatusCode>) {
        let status = said.unwrap_or(match self.record.outcome {
            Outcome::Cancelled | Outcome::Stalled => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        });
        if status.is_server_error() && self.record.outcome == Outcome::Completed {
            self.record.outcome = Outcome::Failed;
        }
        self.payers.site.count_status(status);
    }

    fn count_fetched(&self) {
        if let Some(holder) = &self.payers.holder {
            holder
                .tally
                .add(Count::OriginBytes, self.trail.fetched.take());
        }
    }

    fn count_out(&mut self, bytes: usize) {
        self.count_fetched();
        self.record.bytes_out += bytes as u64;
        self.payers.add(Count::BytesOut, bytes as u64);
    }

    /// Moves the request's gate decision, if there is one, into its record.
    fn take_decision(&mut self) -> bool {
        let Some(mut attempt) = self.trail.take_decisions().pop() else {
            return false;
        };
        let extra = self.record.extra.get_or_insert_default();
        extra.verdict = Some((attempt.decision, attempt.reason));
        extra.spans.extend(attempt.timings.take_spans());
        self.trail.legs().clear(Leg::Upload);
        true
    }

    /// Fixes the latency. Time since the head, except waits for the origin, counts as delivery.
    #[inline]
    fn settle(&mut self, now: u64) {
        let (record, legs) = (&mut self.record, *self.trail.legs());
        (record.latency, record.legs) = (now, legs);
        if let Some(began) = self.answered {
            let spent = (now - began).saturating_sub(legs.spent(Leg::OriginBody));
            record.legs.add(Leg::Delivery, began, spent);
        }
    }

    fn begin_flow(&mut self) {
        let now = Instant::now();
        self.stream = Some(Stream::Flowing);
        self.settle(self.trail.micros_to(now));
        if let Some(histogram) = &self.payers.site.first_data {
            histogram.observe(Duration::from_micros(self.record.latency));
        }
        // Local streams wait for events or gates, so that latency is not worth a record.
        if !self.own {
            let mut opening = self.record.clone();
            (opening.part, opening.outcome) = (Part::Opening, Outcome::Completed);
            opening.duration = opening.latency;
            self.send(opening, now);
        }
    }

    /// Each attempt on a gate's stream has a record of its own.
    fn record_attempts(&mut self) {
        for Decided {
            trace_id,
            mut timings,
            decision,
            reason,
        } in self.trail.take_decisions()
        {
            let (now, started) = (Instant::now(), timings.started());
            let latency = (now - started).as_micros() as u64;
            let extra = Extra {
                verdict: Some((decision, reason)),
                spans: timings.take_spans(),
                ..Extra::default()
            };
            let attempt = Record {
                context: self.record.context.sibling(trace_id),
                outcome: Outcome::Completed,
                error: None,
                bytes_out: 0,
                started,
                latency,
                duration: latency,
                legs: Legs::default(),
                extra: Some(extra.into()),
                ..self.record.clone()
            };
            self.send(attempt, now);
        }
    }

    fn close_stream(&mut self, stream: Stream, now: Instant) {
        self.record_attempts();
        self.payers
            .each(|account| account.stream_ended(now, self.record.outcome));
        let head = self.answered.unwrap_or(0);
        match stream {
            _ if self.own => {
                (self.record.part, self.record.latency) = (Part::Closing, head);
                self.record.legs = Legs::default();
            }
            Stream::Flowing => self.record.part = Part::Closing,
            Stream::Awaiting(_) if self.record.outcome != Outcome::Completed => {
                self.settle(self.record.duration)
            }
            // It completed without any data.
            Stream::Awaiting(_) => {
                self.settle(head);
                self.record.legs.clear(Leg::OriginBody);
            }
        }
    }

    #[inline]
    fn send(&self, mut record: Record, now: Instant) {
        if let Some(link) = &self.link
            && (self.record.gate.is_some() || link.is_due(now))
        {
            record.extra.get_or_insert_default().link = link.sample(now);
        }
        record.cache = self.trail.cache.get();
        self.meter.chute.borrow_mut().send(record);
    }
}

impl Drop for Tab {
    #[inline(never)]
    fn drop(&mut self) {
        let now = Instant::now();
        let micros = self.trail.micros_to(now);
        self.record.duration = micros;
        if !self.charged {
            self.payers.site.tally.add(Count::Requests, 1);
        }
        if self.trail.stalled.get() {
            self.record.outcome = Outcome::Stalled;
        }
        self.count_fetched();
        if let Some(said) = self.call {
            self.count_call(said);
        }
        match self.stream.take() {
            Some(stream) => self.close_stream(stream, now),
            None => {
                if self.own {
                    self.take_decision();
                } else if self.answered.is_none() {
                    self.trail.lap_at(Leg::Edge, micros);
                }
                self.settle(micros);
            }
        }
        let record = Record {
            method: take(&mut self.record.method),
            target: take(&mut self.record.target),
            extra: take(&mut self.record.extra),
            bytes_in: self.trail.received.get(),
            ..self.record
        };
        self.send(record, now);
    }
}

fn outcome_of(failure: &Failure) -> Outcome {
    match failure {
        Failure::ClientAborted => Outcome::Cancelled,
        Failure::BodyTimeout => Outcome::Stalled,
        _ if failure.status() == StatusCode::GATEWAY_TIMEOUT => Outcome::TimedOut,
        _ => Outcome::Failed,
    }
}

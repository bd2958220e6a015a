//! Meters one request, and writes its record on drop, however the request ends.

use std::mem::take;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Method, StatusCode, Version};
use http_body::Body as _;
use menshen_exchange::headers::names::GRPC_STATUS;
use menshen_exchange::headers::{GrpcKind, Value, is_stream};
use menshen_exchange::local_service::{ClientTimings, LocalService};
use menshen_exchange::{
    Body, Caller, ConnectionInfo, Failure, GateDecision, Label, Phase, PhaseTimings, Request,
    RequestContext, Response, TraceContext,
};
use menshen_metrics::{Count, LogFields, Outcome, Record, RecordDetails, RecordKind};

use super::account::RequestAccounts;
use super::bodies::{MAX_CHUNK, MeteredRequestBody, MeteredResponseBody};
use super::first_event::FirstEventScanner;
use super::{Account, Meter};

pub struct RequestMeter {
    meter: Rc<Meter>,
    accounts: RequestAccounts,
    context: Rc<RequestContext>,
    connection: Option<Rc<ConnectionInfo>>,
    record: Record,
    /// Whether the request has been counted in a site's account.
    has_site: bool,
    /// Whether the local service handles it. That service times its own stages.
    is_local: bool,
    /// When the response began, if its body had to be waited for.
    response_started_at: Option<u64>,
    stream: Option<StreamState>,
    /// Set for a gRPC call, which is counted at its end: the HTTP equivalent of its status.
    grpc_status: Option<Option<StatusCode>>,
}

enum StreamState {
    AwaitingFirstEvent(FirstEventScanner),
    /// The first data has been sent, which fixed the record's latency and phases.
    Flowing,
}

impl RequestMeter {
    #[inline(never)]
    pub fn start(meter: &Rc<Meter>, request: &Request, caller: &Caller) -> Self {
        let trace = TraceContext::from_headers(request.headers(), meter.sample_rate);
        caller.context.trace.set(trace);
        let mut started = Self {
            record: Record::new(request, caller, meter.no_site.usage.subject),
            accounts: RequestAccounts {
                site: meter.no_site.clone(),
                principal: None,
            },
            meter: meter.clone(),
            context: caller.context.clone(),
            connection: caller.connection.clone(),
            has_site: false,
            is_local: false,
            response_started_at: None,
            stream: None,
            grpc_status: None,
        };
        if let Some(with_query) = meter.logs_query {
            started.record.details.get_or_insert_default().log_fields =
                LogFields::new(request, with_query);
        }
        started
    }

    pub fn set_route(&mut self, route: &'static Label) {
        self.record.route = Some(route);
    }

    #[inline(never)]
    pub fn set_site(&mut self, site: &Rc<Account>, caller: &Caller) {
        let protocol = match self.record.version {
            Version::HTTP_3 => Count::Http3,
            Version::HTTP_2 => Count::Http2,
            _ => Count::Http1,
        };
        site.usage.add(Count::Requests, 1);
        site.usage.add(protocol, 1);
        (self.accounts.site, self.has_site) = (site.clone(), true);
        self.record.site = site.usage.subject;
        // By now the address that a trusted proxy forwarded is known.
        self.record.client = caller.client.get();
    }

    pub fn set_local_service(&mut self, service: &dyn LocalService, request: &Request) {
        // A gate's query may hold a card's number, and a phone's agent may identify its owner.
        (self.is_local, self.record.details) = (true, None);
        let Some(principal) = service.principal(request) else {
            return;
        };
        if principal.pseudonym.is_some() {
            self.record.client = std::net::Ipv4Addr::UNSPECIFIED.into();
        }
        let account = self
            .meter
            .gate(principal.pseudonym.unwrap_or(&principal.id));
        account.usage.add(Count::Requests, 1);
        self.record.gate = Some(account.usage.subject);
        self.accounts.principal = Some(account);
        let ClientTimings {
            spans,
            skew_seconds,
        } = service.client_timings(request.headers(), self.context.started);
        self.record.details = Some(Box::new(RecordDetails {
            spans,
            skew_seconds,
            ..RecordDetails::default()
        }));
    }

    pub fn set_api_key(&mut self, name: &str) {
        let account = self.meter.key(name);
        account.usage.add(Count::Requests, 1);
        self.record.key = Some(account.usage.subject);
        self.accounts.principal = Some(account);
    }

    #[inline(never)]
    pub fn meter_request_body(&self, body: &mut Body) {
        if !body.is_end_stream() {
            *body = Body::new(MeteredRequestBody {
                body: take(body),
                accounts: self.accounts.clone(),
                context: self.context.clone(),
            });
        }
    }

    /// Records that the response will be this failure.
    pub fn on_rejected(&mut self, failure: &Failure) {
        let is_plain_refusal =
            failure.status().is_client_error() && *failure != Failure::ClientAborted;
        self.on_end(Some(failure));
        if is_plain_refusal {
            self.record.outcome = Outcome::Completed;
        }
    }

    /// `stream_types` are the route's own.
    #[inline(never)]
    pub fn on_response(mut self, response: &mut Response, stream_types: &[String]) {
        let status = response.status();
        self.record.status = Some(status);
        self.context.response_started.set(true);
        self.accounts.site.count_cache(self.context.cache.get());
        let may_be_call = status == StatusCode::OK && self.record.method == Method::POST;
        if may_be_call && GrpcKind::from_headers(response.headers()) == Some(GrpcKind::Native) {
            self.grpc_status = Some(None);
            self.read_grpc_status(response.headers().get(GRPC_STATUS));
        } else {
            self.accounts.site.count_status(status);
        }
        let bodiless = self.record.method == Method::HEAD
            || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        let buffered = response
            .body()
            .buffered_len()
            .filter(|length| *length <= MAX_CHUNK);
        if let Some(length) = if bodiless { Some(0) } else { buffered } {
            self.count_sent_bytes(length);
            return self.on_end(None);
        }

        // An origin's head has just been timed.
        if !self.is_local && self.context.phases().duration(Phase::OriginWait) == 0 {
            self.context.lap(Phase::Edge);
        }
        self.response_started_at = Some(if self.is_local {
            self.context.elapsed_micros()
        } else {
            self.context.last_lap()
        });
        let is_unbounded = response.body().size_hint().exact().is_none();
        if !(self.is_local && self.take_decision())
            && is_unbounded
            && (status.is_informational() || is_stream(response.headers(), stream_types))
        {
            let now = Instant::now();
            self.accounts.for_each(|account| account.stream_opened(now));
            self.stream = Some(StreamState::AwaitingFirstEvent(
                FirstEventScanner::for_response(response.headers()),
            ));
        }
        *response.body_mut() = Body::new(MeteredResponseBody {
            body: take(response.body_mut()),
            rest: Bytes::new(),
            request_meter: self,
        });
    }

    #[inline(never)]
    pub(super) fn on_data(&mut self, data: &[u8], last: bool) {
        self.count_sent_bytes(data.len());
        if last {
            self.on_end(None);
        }
        if let Some(StreamState::AwaitingFirstEvent(scanner)) = &mut self.stream
            && scanner.feed(data)
        {
            self.on_first_event();
        }
        if self.is_local && self.stream.is_some() {
            self.record_attempts();
        }
    }

    /// The first failure is the one that counts.
    pub(super) fn on_end(&mut self, failure: Option<&Failure>) {
        if self.record.error.is_none() {
            self.record.outcome = failure.map_or(Outcome::Completed, outcome_of);
            self.record.error = failure.map(Failure::code);
        }
    }

    pub(super) fn read_grpc_status(&mut self, code: Option<Value<'_>>) {
        if let Some((call, code)) = self.grpc_status.as_mut().zip(code) {
            // Any other code means UNKNOWN.
            let number = code
                .to_str()
                .and_then(|it| it.parse().ok())
                .filter(|it| *it <= 16);
            self.context.grpc_status.set(number.or(Some(2)));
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

    fn count_grpc_status(&mut self, reported: Option<StatusCode>) {
        let status = reported.unwrap_or(match self.record.outcome {
            Outcome::Cancelled | Outcome::Stalled => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        });
        if status.is_server_error() && self.record.outcome == Outcome::Completed {
            self.record.outcome = Outcome::Failed;
        }
        self.accounts.site.count_status(status);
    }

    fn count_origin_bytes(&self) {
        if let Some(principal) = &self.accounts.principal {
            principal
                .usage
                .add(Count::OriginBytes, self.context.origin_bytes.take());
        }
    }

    fn count_sent_bytes(&mut self, bytes: usize) {
        self.count_origin_bytes();
        self.record.bytes_out += bytes as u64;
        self.accounts.add(Count::BytesOut, bytes as u64);
    }

    /// Moves the request's gate decision, if there is one, into its record.
    fn take_decision(&mut self) -> bool {
        let Some(mut attempt) = self.context.take_decisions().pop() else {
            return false;
        };
        let details = self.record.details.get_or_insert_default();
        details.decision = Some((attempt.decision, attempt.reason));
        details.spans.extend(attempt.timings.take_spans());
        self.context.phases().clear(Phase::Upload);
        true
    }

    /// Fixes the latency. Time since the head, except waits for the origin, counts as delivery.
    #[inline]
    fn finish_latency(&mut self, now: u64) {
        let (record, phases) = (&mut self.record, *self.context.phases());
        (record.latency, record.phases) = (now, phases);
        if let Some(began) = self.response_started_at {
            let spent = (now - began).saturating_sub(phases.duration(Phase::OriginBody));
            record.phases.add(Phase::Delivery, began, spent);
        }
    }

    fn on_first_event(&mut self) {
        let now = Instant::now();
        self.stream = Some(StreamState::Flowing);
        self.finish_latency(self.context.micros_at(now));
        if let Some(histogram) = &self.accounts.site.first_event_latency {
            histogram.observe(Duration::from_micros(self.record.latency));
        }
        // Local streams wait for events or gates, so that latency is not worth a record.
        if !self.is_local {
            let mut opening = self.record.clone();
            (opening.kind, opening.outcome) = (RecordKind::StreamStart, Outcome::Completed);
            opening.duration = opening.latency;
            self.send(opening, now);
        }
    }

    /// Each attempt on a gate's stream has a record of its own.
    fn record_attempts(&mut self) {
        for GateDecision {
            trace_id,
            mut timings,
            decision,
            reason,
        } in self.context.take_decisions()
        {
            let (now, started) = (Instant::now(), timings.started());
            let latency = (now - started).as_micros() as u64;
            let details = RecordDetails {
                decision: Some((decision, reason)),
                spans: timings.take_spans(),
                ..RecordDetails::default()
            };
            let attempt = Record {
                trace: self.record.trace.sibling(trace_id),
                outcome: Outcome::Completed,
                error: None,
                bytes_out: 0,
                started,
                latency,
                duration: latency,
                phases: PhaseTimings::default(),
                details: Some(details.into()),
                ..self.record.clone()
            };
            self.send(attempt, now);
        }
    }

    fn close_stream(&mut self, stream: StreamState, now: Instant) {
        self.record_attempts();
        self.accounts
            .for_each(|account| account.stream_ended(now, self.record.outcome));
        let head = self.response_started_at.unwrap_or(0);
        match stream {
            _ if self.is_local => {
                (self.record.kind, self.record.latency) = (RecordKind::StreamEnd, head);
                self.record.phases = PhaseTimings::default();
            }
            StreamState::Flowing => self.record.kind = RecordKind::StreamEnd,
            StreamState::AwaitingFirstEvent(_) if self.record.outcome != Outcome::Completed => {
                self.finish_latency(self.record.duration)
            }
            // It completed without any data.
            StreamState::AwaitingFirstEvent(_) => {
                self.finish_latency(head);
                self.record.phases.clear(Phase::OriginBody);
            }
        }
    }

    #[inline]
    fn send(&self, mut record: Record, now: Instant) {
        if let Some(connection) = &self.connection
            && (self.record.gate.is_some() || connection.is_sample_due(now))
        {
            record.details.get_or_insert_default().connection = connection.sample(now);
        }
        if let Some(generation) = self.context.generation() {
            record.details.get_or_insert_default().generation = Some(generation);
        }
        if let Some(failures) = self.context.origin_failures() {
            record.details.get_or_insert_default().origin_failures = failures;
        }
        record.cache = self.context.cache.get();
        (record.origin, record.grpc_status) =
            (self.context.origin.get(), self.context.grpc_status.get());
        self.meter.records.borrow_mut().send(record);
    }
}

impl Drop for RequestMeter {
    #[inline(never)]
    fn drop(&mut self) {
        let now = Instant::now();
        let micros = self.context.micros_at(now);
        self.record.duration = micros;
        if !self.has_site {
            self.accounts.site.usage.add(Count::Requests, 1);
        }
        if self.context.client_stalled.get() {
            self.record.outcome = Outcome::Stalled;
        }
        self.count_origin_bytes();
        if let Some(reported) = self.grpc_status {
            self.count_grpc_status(reported);
        }
        match self.stream.take() {
            Some(stream) => self.close_stream(stream, now),
            None => {
                if self.is_local {
                    self.take_decision();
                } else if self.response_started_at.is_none() {
                    self.context.lap_at(Phase::Edge, micros);
                }
                self.finish_latency(micros);
            }
        }
        let record = Record {
            method: take(&mut self.record.method),
            target: take(&mut self.record.target),
            details: take(&mut self.record.details),
            bytes_in: self.context.request_body_bytes.get(),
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

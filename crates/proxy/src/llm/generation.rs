//! Meters one request to a model, and records its tokens once, however it ends.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};
use jiff::Timestamp;
use menshen_exchange::headers::names::CONTENT_LENGTH;
use menshen_exchange::sse::is_plain_event_stream;
use menshen_exchange::{Body, Failure, RequestContext, Response, Tokens};
use menshen_keys::Charge;
use menshen_llm::{AnswerScanner, UsageFilter};
use menshen_metrics::{TokenCount, TokenLabels};

use super::stored_contexts;
use super::token_meter::{Series, TokenMeter};
use crate::buffered_body::is_json;

/// A guess at what a model writes while a client waits for an answer that is not streamed.
const UNSEEN_TOKENS_PER_SECOND: f64 = 100.0;
/// A stream that takes longer than this over its first token is taken to be reasoning unseen.
const READING_SECONDS: f64 = 5.0;

pub struct GenerationMeter {
    /// The most that the origin can generate before it sends anything.
    pub max_unseen_output: u64,
    pub is_stream: bool,
    tokens: Rc<TokenMeter>,
    /// With the present attempt's origin.
    labels: TokenLabels,
    context: Rc<RequestContext>,
    /// `None` for an API that is counted only if its answer reports tokens.
    estimated_input: Option<u64>,
    charge: Option<Charge>,
    is_managed: bool,
    /// Each origin that was given up, and what it had reported.
    given_up: Vec<(String, Option<Tokens>)>,
    attempt_began: Instant,
    first_token_at: Option<Instant>,
    /// Set once an origin has accepted the request.
    answer: Option<AnswerScanner>,
    outcome: TokenCount,
    /// For an answer that is stored: its opening, and the conversation that it adds to.
    stored: Option<Box<(Vec<u8>, Option<String>)>>,
}

impl GenerationMeter {
    pub fn new(
        tokens: &Rc<TokenMeter>,
        labels: TokenLabels,
        estimated_input: Option<u64>,
        charge: Option<Charge>,
        context: &Rc<RequestContext>,
    ) -> Self {
        Self {
            max_unseen_output: 0,
            is_stream: false,
            tokens: tokens.clone(),
            labels,
            context: context.clone(),
            estimated_input,
            is_managed: charge.is_some(),
            charge,
            given_up: Vec::new(),
            attempt_began: context.started,
            first_token_at: None,
            answer: None,
            outcome: TokenCount::Cancelled,
            stored: None,
        }
    }

    /// Remembers the answer's size, for the requests that continue it.
    pub fn follow_context(&mut self, continues: Option<&str>) {
        let conversation = continues.filter(|it| !it.starts_with("resp_"));
        self.stored = Some(Box::new((Vec::new(), conversation.map(str::to_owned))));
    }

    pub fn begin_attempt(&mut self, origin: &str) {
        (self.labels.origin, self.attempt_began) = (origin.to_owned(), Instant::now());
    }

    pub fn give_up_attempt(&mut self, reported: Option<Tokens>) {
        (self.given_up).push((std::mem::take(&mut self.labels.origin), reported));
    }

    fn series(&self, labels: &TokenLabels) -> Rc<Series> {
        (self.tokens).series(labels, self.answer.is_some(), self.is_managed)
    }

    /// With `hides_usage`, the client did not ask for the usage chunk that we asked for.
    pub fn wrap(
        mut self,
        outcome: Result<Response, Failure>,
        hides_usage: bool,
    ) -> Result<Response, Failure> {
        let mut response = match outcome {
            Ok(response) if response.status().is_success() => response,
            refused => {
                self.outcome = TokenCount::Failed;
                return refused;
            }
        };
        let is_stream = is_plain_event_stream(response.headers());
        if self.estimated_input.is_none() && !is_stream && !is_json(response.headers()) {
            return Ok(response);
        }
        self.answer = Some(AnswerScanner::new(is_stream));
        if self.estimated_input.is_some() {
            let series = self.series(&self.labels);
            let count = move || series.counts.add(TokenCount::Resumed, 1);
            self.context.stream_state().on_resumed = Some(Box::new(count));
        }
        let filter = (hides_usage && is_stream).then(UsageFilter::default);
        if filter.is_some() {
            response.headers_mut().remove(CONTENT_LENGTH);
        }
        Ok(response.map(|body| {
            Body::new(MeteredAnswer {
                body,
                filter,
                meter: Some(self),
            })
        }))
    }

    /// What the origin may have generated before it sent a token.
    fn unseen_output(&self) -> u64 {
        let waited = self.first_token_at.unwrap_or_else(Instant::now) - self.attempt_began;
        let seconds = waited.as_secs_f64() - if self.is_stream { READING_SECONDS } else { 0.0 };
        self.max_unseen_output
            .min((seconds * UNSEEN_TOKENS_PER_SECOND).ceil() as u64)
    }

    fn record_given_up(&mut self) {
        for (origin, reported) in std::mem::take(&mut self.given_up) {
            let mut labels = TokenLabels {
                origin,
                ..self.labels.clone()
            };
            self.series(&labels).counts.add(TokenCount::FailedOver, 1);
            // The provider may bill the operator for these, but the key got nothing for them.
            if let Some(tokens) = reported {
                labels.key.clear();
                self.series(&labels).add_tokens(tokens);
            }
        }
    }

    fn record_speed(&self, series: &Series, tokens: Tokens) {
        let Some(at) = self.first_token_at else {
            return;
        };
        let (wait, streaming) = (at - self.attempt_began, at.elapsed());
        series.first_token.observe(wait);
        series.counts.add(TokenCount::FirstTokens, 1);
        series
            .counts
            .add(TokenCount::FirstTokenMicros, wait.as_micros() as u64);
        if matches!(self.outcome, TokenCount::Completed) && tokens.output > 1 {
            series
                .counts
                .add(TokenCount::TimedOutput, tokens.output - 1);
            series
                .counts
                .add(TokenCount::TimedOutputMicros, streaming.as_micros() as u64);
            let speed = (tokens.output - 1) as f64 / streaming.as_secs_f64().max(1e-6);
            self.context.stream_state().generation.tokens_per_second =
                Some((speed * 10.0).round() / 10.0);
        }
    }
}

impl Drop for GenerationMeter {
    fn drop(&mut self) {
        let input = self.estimated_input.unwrap_or_default();
        let unseen = self.unseen_output();
        let tokens = match &mut self.answer {
            Some(answer) => {
                let mut tokens = answer.finish(input);
                if answer.has_failed() {
                    self.outcome = TokenCount::Failed;
                    // An error in place of the answer costs only what the provider says.
                    if !answer.has_token() && tokens.estimated == tokens.total() {
                        tokens = Tokens::default();
                    }
                } else if answer.has_ended() {
                    // SDKs hang up at the last event, without waiting for the body's end.
                    self.outcome = TokenCount::Completed;
                } else if answer.is_cut_short() && matches!(self.outcome, TokenCount::Completed) {
                    self.outcome = TokenCount::Failed;
                } else if matches!(self.outcome, TokenCount::Cancelled) && !answer.is_output_final()
                {
                    tokens.output += unseen;
                    tokens.estimated += unseen;
                }
                tokens
            }
            // The client left, but the origin had the prompt.
            None if matches!(self.outcome, TokenCount::Cancelled) => Tokens {
                input,
                output: unseen,
                estimated: input + unseen,
                ..Tokens::default()
            },
            None => Tokens::default(),
        };
        if self.labels.origin.is_empty() || self.estimated_input.is_none() && tokens.input == 0 {
            return;
        }
        if let Some((opening, conversation)) = self.stored.as_deref().filter(|_| tokens.input > 0) {
            let ids = [
                stored_contexts::response_id(opening),
                conversation.as_deref().map(str::as_bytes),
            ];
            (ids.into_iter().flatten())
                .for_each(|id| stored_contexts::remember(id, tokens.total()));
        }
        self.record_given_up();
        let series = self.series(&self.labels);
        series.add_tokens(tokens);
        series.counts.add(self.outcome, 1);
        self.record_speed(&series, tokens);
        self.context.stream_state().generation.tokens = Some(tokens);
        if let Some(charge) = self.charge.take() {
            charge.settle(tokens.total(), Timestamp::now());
        }
    }
}

struct MeteredAnswer {
    body: Body,
    filter: Option<UsageFilter>,
    /// Dropped before the last bytes go out, so that a client's next request finds them counted.
    meter: Option<GenerationMeter>,
}

impl MeteredAnswer {
    fn scan(&mut self, mut data: Bytes) -> Bytes {
        let Some(meter) = &mut self.meter else {
            return data;
        };
        let Some(answer) = &mut meter.answer else {
            return data;
        };
        if let Some((opening, _)) = meter.stored.as_deref_mut() {
            opening.extend(
                data.iter()
                    .take(stored_contexts::OPENING_BYTES - opening.len()),
            );
        }
        match &mut self.filter {
            Some(filter) => data = filter.feed(answer, &data),
            None => answer.feed(&data),
        }
        if meter.first_token_at.is_none() && answer.has_token() {
            let now = *meter.first_token_at.insert(Instant::now());
            let micros = (now - meter.attempt_began).as_micros();
            meter.context.stream_state().generation.first_token_ms = Some(micros as f64 / 1e3);
        }
        if answer.is_closed() || self.body.is_end_stream() {
            self.end(TokenCount::Completed);
            if let Some(rest) = self.filter.take().map(UsageFilter::finish) {
                data = [data, rest].concat().into();
            }
        }
        data
    }

    fn end(&mut self, outcome: TokenCount) {
        if let Some(mut meter) = self.meter.take() {
            meter.outcome = outcome;
        }
    }
}

impl HttpBody for MeteredAnswer {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let this = self.get_mut();
        loop {
            let frame = match ready!(Pin::new(&mut this.body).poll_frame(cx)) {
                Some(Ok(frame)) => frame.map_data(|data| this.scan(data)),
                Some(Err(failure)) => {
                    this.end(TokenCount::Failed);
                    return Poll::Ready(Some(Err(failure)));
                }
                None => {
                    this.end(TokenCount::Completed);
                    this.body = Body::empty();
                    let rest = this.filter.take().map(UsageFilter::finish);
                    return Poll::Ready(rest.filter(|it| !it.is_empty()).map(Frame::data).map(Ok));
                }
            };
            if frame.is_trailers() {
                this.end(TokenCount::Completed);
            }
            if frame.data_ref().is_none_or(|data| !data.is_empty()) {
                return Poll::Ready(Some(Ok(frame)));
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        match self.filter {
            Some(_) => SizeHint::new(),
            None => self.body.size_hint(),
        }
    }
}

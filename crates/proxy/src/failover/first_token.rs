//! Holds back the start of an answer until its first token, so that another origin can still
//! replace it.

use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use menshen_exchange::sse::is_plain_event_stream;
use menshen_exchange::{Body, Failure, Fetching, Response, Tokens};
use menshen_llm::AnswerScanner;

/// An answer that has sent this much has begun, whatever it holds.
const MAX_HELD: usize = 256 << 10;

/// One attempt. Its waits can be cancelled and begun again.
pub struct Opening<'a> {
    fetching: Fetching<'a>,
    outcome: Option<Result<Response, Failure>>,
    /// Without `llm`, any event counts as the first token.
    is_llm: bool,
    scanner: AnswerScanner,
    held: Vec<u8>,
    /// What came after the held bytes, if it was not more data.
    last: Option<Result<Frame<bytes::Bytes>, Failure>>,
}

impl<'a> Opening<'a> {
    pub fn new(is_llm: bool, fetching: Fetching<'a>) -> Self {
        Self {
            fetching,
            outcome: None,
            is_llm,
            scanner: AnswerScanner::new(true),
            held: Vec::new(),
            last: None,
        }
    }

    pub fn outcome(&self) -> Option<&Result<Response, Failure>> {
        self.outcome.as_ref()
    }

    pub async fn head(&mut self) {
        if self.outcome.is_none() {
            self.outcome = Some((&mut self.fetching).await);
        }
    }

    pub async fn first_token(&mut self) {
        self.head().await;
        let Some(Ok(response)) = &mut self.outcome else {
            return;
        };
        if !response.status().is_success() || !is_plain_event_stream(response.headers()) {
            return;
        }
        let has_begun = |it: &AnswerScanner| match self.is_llm {
            true => it.has_token() || it.has_begun() || it.has_ended() || it.has_failed(),
            false => it.has_event(),
        };
        while !has_begun(&self.scanner) && self.held.len() < MAX_HELD {
            let frame = response.body.frame().await;
            let Some(data) = (frame.as_ref()).and_then(|it| it.as_ref().ok()?.data_ref()) else {
                (self.last, response.body) = (frame, Body::empty());
                return;
            };
            self.scanner.feed(data);
            self.held.extend_from_slice(data);
        }
    }

    /// How the stream failed before its first token, if it did.
    pub fn early_end(&self) -> Option<String> {
        match &self.last {
            Some(Err(failure)) => Some(failure.to_string()),
            _ => (self.is_llm && self.scanner.has_failed() && !self.scanner.has_token())
                .then(|| "its stream began with an error".into()),
        }
    }

    /// What the provider has said that the attempt cost.
    pub fn into_reported(mut self) -> Option<Tokens> {
        Some(self.scanner.finish(0)).filter(|tokens| tokens.input > 0)
    }

    pub async fn into_response(self) -> Result<Response, Failure> {
        let response = match self.outcome {
            Some(outcome) => outcome?,
            None => self.fetching.await?,
        };
        if self.held.is_empty() && self.last.is_none() {
            return Ok(response);
        }
        let held = [Ok(Frame::data(self.held.into()))]
            .into_iter()
            .chain(self.last);
        let frames = |rest| stream::iter(held).chain(BodyStream::new(rest));
        Ok(response.map(|rest| Body::new(StreamBody::new(frames(rest)))))
    }
}

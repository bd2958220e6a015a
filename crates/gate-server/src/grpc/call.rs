//! One gRPC call by a gate: reads its attempts and answers each.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use menshen_exchange::headers::grpc_timeout;
use menshen_exchange::{Headers, RequestContext, TraceId};
use menshen_gate_protocol::grpc as proto;
use menshen_gate_protocol::grpc::outcome::Outcome;
use menshen_runtime::memory_budget::Reservation;
use menshen_runtime::timings::Timings;
use tokio::time::{Instant, sleep, timeout_at};

use super::attempt;
use super::framing::{MessageReader, ReadError, encode_message};
use super::status::{Code, Status};
use crate::auth::CallerCredential;
use crate::{Answer, GateApi, GateError, finish_attempt};

/// How often an idle stream checks whether its gate has been revoked.
const REAUTH_INTERVAL: Duration = Duration::from_secs(1);

pub struct Call {
    api: GateApi,
    /// Copied from the headers, so that a long call pins none of its connection's buffers.
    credential: CallerCredential,
    messages: MessageReader,
    context: Rc<RequestContext>,
    deadline: Option<Instant>,
}

/// A complete message, and the memory reserved for it.
type Received = Result<(proto::Attempt, Reservation), GateError>;

impl Call {
    pub fn new(
        api: &GateApi,
        (headers, credential): (&Headers, CallerCredential),
        messages: MessageReader,
        context: &Rc<RequestContext>,
    ) -> Result<Self, Status> {
        api.authenticate_gate(credential)?;
        Ok(Self {
            api: api.clone(),
            credential,
            messages,
            context: context.clone(),
            deadline: grpc_timeout(headers).map(|timeout| Instant::now() + timeout),
        })
    }

    pub async fn unary(&mut self, timings: &mut Timings) -> Result<Bytes, Status> {
        with_deadline(self.deadline, async {
            let received = self.receive().await?;
            if self.messages.has_next_timed().await? {
                let detail = "Recognize takes one attempt; RecognizeStream takes many";
                return Err(GateError::BadRequest(detail.to_owned()).into());
            }
            let answer = self
                .decide(received, self.context.trace_id(), timings)
                .await?;
            Ok(encode_message(&attempt::answer(answer, timings)))
        })
        .await
    }

    /// The outcome of a stream's next attempt, or `None` after its last.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Status> {
        with_deadline(self.deadline, async {
            match self.has_next().await? {
                // Boxed, so that an idle stream's future is small.
                true => Box::pin(self.outcome()).await.map(Some),
                false => Ok(None),
            }
        })
        .await
    }

    async fn has_next(&mut self) -> Result<bool, Status> {
        loop {
            tokio::select! {
                biased;
                () = self.api.0.feed.draining() => {
                    return Err(Status::new(Code::Unavailable, "draining", "the node is stopping"));
                }
                follows = self.messages.has_next() => return Ok(follows?),
                () = sleep(REAUTH_INTERVAL) => drop(self.api.authenticate_gate(self.credential)?),
            }
        }
    }

    async fn outcome(&mut self) -> Result<Bytes, Status> {
        let mut timings = Timings::start();
        let received = self.receive().await?;
        let message = received.as_ref().ok().map(|(message, _)| message);
        let trace_id = attempt::trace(message, &mut timings);
        let outcome = match self.decide(received, trace_id, &mut timings).await {
            Ok(answer) => Outcome::Answer(attempt::answer(answer, &timings)),
            Err(error @ GateError::Unauthorized(_)) => return Err(error.into()),
            Err(error) => Outcome::Problem(Status::from(error).into_problem(trace_id)),
        };
        let outcome = Some(outcome);
        Ok(encode_message(&proto::Outcome { outcome }))
    }

    /// After an outer error, no more can be read.
    async fn receive(&mut self) -> Result<Received, Status> {
        let (dispatcher, gate) = (
            self.api.dispatcher(),
            self.api.authenticate_gate(self.credential)?,
        );
        // The attempt's own purpose is not known until the whole message has arrived.
        let mut memory = dispatcher.reserve_memory(&gate, gate.purpose);
        let limit = dispatcher.image_limit().for_attempt().bytes;
        let bytes = match self.messages.next(limit, Some(&mut memory)).await {
            Err(ReadError::NoMemory) => return Ok(Err(GateError::Overloaded)),
            read => read?,
        };
        let decoded =
            dispatcher.offload(bytes.len(), move || Ok((attempt::decode(bytes)?, memory)));
        Ok(decoded.await.unwrap_or_else(|error| Err(error.into())))
    }

    async fn decide(
        &self,
        received: Received,
        trace_id: TraceId,
        timings: &mut Timings,
    ) -> Result<Answer, GateError> {
        // Authenticated again, since the gate may have changed during the upload.
        let gate = self.api.authenticate_gate(self.credential)?;
        let parsed = received.and_then(|(message, mut memory)| {
            let mut attempt_request = attempt::attempt_request(message, trace_id)?;
            let left = self.deadline.map(|at| at.into_std() - timings.started());
            attempt_request.deadline = attempt_request.deadline.into_iter().chain(left).min();
            if let Some(purpose) = attempt_request
                .purpose
                .filter(|purpose| *purpose != gate.purpose)
            {
                let held = memory.size();
                memory = self.api.dispatcher().reserve_memory(&gate, purpose);
                memory
                    .grow(held)
                    .then_some(())
                    .ok_or(GateError::Overloaded)?;
            }
            Ok((attempt_request, memory))
        });
        match parsed {
            Ok((attempt_request, memory)) => {
                self.api
                    .decide(gate, attempt_request, memory, &self.context, timings)
                    .await
            }
            Err(error) => finish_attempt(Err(error), trace_id, &self.context, timings),
        }
    }
}

async fn with_deadline<T>(
    deadline: Option<Instant>,
    work: impl Future<Output = Result<T, Status>>,
) -> Result<T, Status> {
    let Some(deadline) = deadline else {
        return work.await;
    };
    let late = |_| {
        Status::new(
            Code::DeadlineExceeded,
            "deadline",
            "the call's grpc-timeout has passed",
        )
    };
    timeout_at(deadline, work).await.map_err(late)?
}

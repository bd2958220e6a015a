//! One gRPC call by a gate: reads its attempts and answers each.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use menshen_exchange::headers::grpc_timeout;
use menshen_exchange::{TraceId, Trail};
use menshen_gate_protocol::grpc as proto;
use menshen_gate_protocol::grpc::outcome::Outcome;
use menshen_runtime::memory_budget::Share;
use menshen_runtime::timings::Timings;
use tokio::time::{Instant, sleep, timeout_at};

use super::attempt;
use super::framing::{Messages, Unread, framed};
use super::status::{Code, Status};
use crate::auth::Proof;
use crate::{Answer, GateApi, Refusal, conclude};

/// How often an idle stream checks whether its gate has been revoked.
const RECHECK: Duration = Duration::from_secs(1);

pub struct Call {
    api: GateApi,
    /// Copied from the headers, so that a long call pins none of its connection's buffers.
    proof: Proof,
    messages: Messages,
    trail: Rc<Trail>,
    deadline: Option<Instant>,
}

/// A complete message, and the memory reserved for it.
type Received = Result<(proto::Attempt, Share), Refusal>;

impl Call {
    pub fn new(
        api: &GateApi,
        (headers, proof): (&HeaderMap, Proof),
        messages: Messages,
        trail: &Rc<Trail>,
    ) -> Result<Self, Status> {
        api.gate(proof)?;
        Ok(Self {
            api: api.clone(),
            proof,
            messages,
            trail: trail.clone(),
            deadline: grpc_timeout(headers).map(|timeout| Instant::now() + timeout),
        })
    }

    pub async fn only(&mut self, timings: &mut Timings) -> Result<Bytes, Status> {
        within(self.deadline, async {
            let received = self.receive().await?;
            if self.messages.has_next_soon().await? {
                let detail = "Recognize takes one attempt; RecognizeStream takes many";
                return Err(Refusal::BadRequest(detail.to_owned()).into());
            }
            let answer = self
                .decide(received, self.trail.trace_id(), timings)
                .await?;
            Ok(framed(&attempt::answer(answer, timings)))
        })
        .await
    }

    /// The outcome of a stream's next attempt, or `None` after its last.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Status> {
        within(self.deadline, async {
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
                () = self.api.0.feed.ended() => {
                    return Err(Status::new(Code::Unavailable, "draining", "the node is stopping"));
                }
                follows = self.messages.has_next() => return Ok(follows?),
                () = sleep(RECHECK) => drop(self.api.gate(self.proof)?),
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
            Err(refusal @ Refusal::Unauthorized(_)) => return Err(refusal.into()),
            Err(refusal) => Outcome::Problem(Status::from(refusal).into_problem(trace_id)),
        };
        let outcome = Some(outcome);
        Ok(framed(&proto::Outcome { outcome }))
    }

    /// After an outer error, no more can be read.
    async fn receive(&mut self) -> Result<Received, Status> {
        let (desk, gate) = (self.api.desk(), self.api.gate(self.proof)?);
        // The attempt's own purpose is not known until the whole message has arrived.
        let mut memory = desk.memory(&gate, gate.purpose);
        let limit = desk.limit().for_attempt().bytes;
        let bytes = match self.messages.next(limit, Some(&mut memory)).await {
            Err(Unread::NoMemory) => return Ok(Err(Refusal::Overloaded)),
            read => read?,
        };
        let decoded = desk.crunch(bytes.len(), move || Ok((attempt::decode(bytes)?, memory)));
        Ok(decoded.await.unwrap_or_else(|error| Err(error.into())))
    }

    async fn decide(
        &self,
        received: Received,
        trace_id: TraceId,
        timings: &mut Timings,
    ) -> Result<Answer, Refusal> {
        // Authenticated again, since the gate may have changed during the upload.
        let gate = self.api.gate(self.proof)?;
        let asked = received.and_then(|(message, mut memory)| {
            let mut ask = attempt::ask(message, trace_id)?;
            let left = self.deadline.map(|at| at.into_std() - timings.started());
            ask.deadline = ask.deadline.into_iter().chain(left).min();
            if let Some(purpose) = ask.purpose.filter(|purpose| *purpose != gate.purpose) {
                let held = memory.held();
                memory = self.api.desk().memory(&gate, purpose);
                memory.grow(held).then_some(()).ok_or(Refusal::Overloaded)?;
            }
            Ok((ask, memory))
        });
        match asked {
            Ok((ask, memory)) => {
                self.api
                    .decide(gate, ask, memory, &self.trail, timings)
                    .await
            }
            Err(refusal) => conclude(Err(refusal), trace_id, &self.trail, timings),
        }
    }
}

async fn within<T>(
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
